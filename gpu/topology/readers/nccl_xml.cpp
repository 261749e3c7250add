// NCCL's and RCCL's topology XML: <system> holds <cpu>s, which hold trees of <pci>. A dump has a <gpu> or
// <nic> in each leaf; the files that clouds supply stop at <pci>, whose class then tells what it is.
#include <algorithm>
#include <cctype>
#include <charconv>
#include <map>
#include <pugixml.hpp>
#include <set>

#include "files/text_file.h"
#include "topology/readers/readers.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

using Element = pugi::xml_node;

constexpr int nvidia_vendor = 0x10de;
constexpr int amd_vendor = 0x1002;
constexpr int nvswitch_class = 0x068000;
constexpr int cpu_bridge_class = 0x068001;
constexpr int most_id = 0xffffff;

std::string bus_id(Element element, const char* attribute) {
  std::string id(trim(element.attribute(attribute).value()));
  for (char& letter : id) letter = std::tolower(static_cast<unsigned char>(letter));
  while (id.starts_with('0') && id.find(':') > 4 && id.find(':') <= 8) id.erase(0, 1);  // NVML's wide domain.
  return id;
}

bool is_gpu_class(int pci_class) { return pci_class >> 16 == 0x03 || pci_class >> 16 == 0x12; }

bool is_named(Element net, std::initializer_list<std::string_view> stems) {
  const std::string_view name = net.attribute("name").value();
  return std::ranges::any_of(stems, [&](std::string_view stem) { return name.starts_with(stem); });
}

bool is_rdma_net(Element net) {
  return net.attribute("gdr").as_int() > 0 ||
         is_named(net, {"mlx", "rdma", "roce", "bnxt_re", "ionic", "cxi"});
}

bool is_container_net(Element net) {
  return is_named(net, {"docker", "veth", "br-", "virbr", "cni", "cali", "flannel", "cilium", "lxc", "podman",
                        "tun", "tap", "vxlan", "lo"});
}

class XmlReader {
 public:
  XmlReader(std::string_view text, const std::string& source) : text_(text), source_(source) {}

  Survey read(const TopologyOptions& options) {
    const Element system = parse();
    read_cpus(system);
    if (gpus_.empty())
      refuse_at(system, "no GPU is listed: expected a <pci> of class 0x0302 or 0x0300, or one with a <gpu>");
    for (const auto& [part, pci] : gpus_) read_gpu_links(part, pci.child("gpu"));
    identify_gpu(options);
    return std::move(survey_);
  }

 private:
  [[noreturn]] void refuse_at(Element element, const std::string& cause) const {
    refuse("{}:{}: {}", source_, line_at(text_, element.offset_debug()), cause);
  }

  // A decimal or 0x number; `absent` if the attribute is missing or empty.
  int number(Element element, const char* attribute, int least, int most, int absent) const {
    const std::string_view text = trim(element.attribute(attribute).value());
    if (text.empty()) return absent;
    const bool hex = text.starts_with("0x") || text.starts_with("0X");
    int value = 0;
    const auto [end, error] = std::from_chars(text.begin() + (hex ? 2 : 0), text.end(), value, hex ? 16 : 10);
    if (error != std::errc() || end != text.end() || value < least || value > most) {
      refuse_at(element, fmt::format("{} of <{}> is {}, but must be a whole number from {} to {}", attribute,
                                     element.name(), quote(text), least, most));
    }
    return value;
  }

  Element parse() {
    const auto result =
        document_.load_buffer(text_.data(), text_.size(), pugi::parse_default, pugi::encoding_utf8);
    if (!result)
      refuse("{}:{}: not valid XML: {}", source_, line_at(text_, result.offset), result.description());
    const Element root = document_.document_element();
    if (const std::string_view name = root.name(); name != "system")
      refuse_at(root, fmt::format("the root element is {}, but that of a topology is <system>", quote(name)));
    if (const Element second = root.next_sibling("system"))
      refuse_at(second, "a second <system>: give the file of one node");
    return root;
  }

  int add(Element element, Survey::Part part) try {
    return survey_.add(std::move(part));
  } catch (const Error& error) {
    refuse_at(element, error.what());
  }

  // The dump of a multi-node NVLink domain lists all its hosts.
  void read_cpus(Element system) {
    if (const Element stray = system.child("pci")) refuse_at(stray, "a <pci> must be inside a <cpu>");
    const std::string_view first_host = system.child("cpu").attribute("host_hash").value();
    std::set<std::string_view> hosts = {first_host};
    std::vector<std::pair<int, Element>> unplaced;
    for (const Element cpu : system.children("cpu")) {
      const std::string_view host = cpu.attribute("host_hash").value();
      if (host != first_host && !host.empty() && !first_host.empty()) {
        hosts.insert(host);
        continue;
      }
      const int part =
          add(cpu, {.kind = ComponentKind::cpu, .order = {number(cpu, "numaid", -1, most_id, 0), ""}});
      for (const Element pci : cpu.children("pci")) read_pci(pci, part, part, 3);
      for (const Element nic : cpu.children("nic")) {
        for (const Element net : nic.children("net")) unplaced.emplace_back(part, net);
        if (!nic.child("net")) add_nic(nic, nic, {.parent = part});
      }
    }
    add_unplaced_nets(unplaced);
    survey_.domain_nodes = hosts.size();
    if (hosts.size() > 1)
      survey_.assume("The {} hosts listed are assumed to be like the first.", hosts.size());
  }

  // Linux writes "Unknown", and a width of 0 or 255, for a link that it can't see.
  double link_gbs(Element pci) const {
    const std::string_view speed = trim(pci.attribute("link_speed").value());
    const int lanes = number(pci, "link_width", 0, 255, 0);
    if (speed.empty() || same_name(speed.substr(0, 7), "unknown")) return 0;
    double giga_transfers = 0;
    std::from_chars(speed.begin(), speed.end(), giga_transfers);
    if (pcie_gbs_at(giga_transfers, 16) == 0) {
      refuse_at(pci, fmt::format("link_speed is {}, but must be 2.5, 5, 8, 16, 32 or 64 GT/s", quote(speed)));
    }
    return pcie_gbs_at(giga_transfers, lanes);
  }

  void read_pci(Element pci, int parent, int cpu, int depth) {
    if (depth > max_nesting)
      refuse_at(pci, fmt::format("elements are nested over the limit of {} deep", max_nesting));
    const std::string id = bus_id(pci, "busid");
    if (id.empty()) refuse_at(pci, "<pci> has no busid");
    const int pci_class = number(pci, "class", 0, most_id, -1);
    const int vendor = number(pci, "vendor", 0, most_id, nvidia_vendor);
    const Survey::Part part{
        .kind = ComponentKind::pcie_switch, .parent = parent, .link_gbs = link_gbs(pci), .order = {0, id}};
    const bool can_compute = vendor == nvidia_vendor || vendor == amd_vendor || pci_class >> 8 == 0x0302;
    if (pci.child("gpu") || (is_gpu_class(pci_class) && can_compute)) {
      add_gpu(pci, part, cpu);
    } else if (pci.child("nic") || pci_class >> 16 == 0x02) {
      add_nic(pci, pci.child("nic"), part);
    } else if (pci.child("pci")) {
      const int bridge = add(pci, part);
      for (const Element child : pci.children("pci")) read_pci(child, bridge, cpu, depth + 1);
    } else if (pci_class < 0) {
      survey_.assume("A <pci> with no class and no contents is assumed to be neither GPU nor NIC.");
    }
  }

  void add_gpu(Element pci, Survey::Part part, int cpu) {
    const Element gpu = pci.child("gpu");
    if (gpu.next_sibling("gpu")) survey_.assume("Partitions of one GPU are counted as one GPU.");
    part.kind = ComponentKind::gpu;
    part.order.first = number(gpu, "dev", -1, most_id, most_id);
    if (const Element chip_link = gpu.child("c2c")) {
      part.parent = cpu;
      part.link_kind = LinkKind::cpu;
      part.link_gbs =
          number(chip_link, "bw", 0, most_id, 0) / 1000.0 * number(chip_link, "count", 0, 1024, 1);
    }
    const int added = add(pci, part);
    if (!gpu_at_.emplace(part.order.second, added).second)
      refuse_at(pci, "two GPUs have the busid " + quote(part.order.second));
    gpus_.emplace_back(added, pci);
    if (gpus_.size() > max_node_gpus)
      refuse_at(pci, fmt::format("the node is over the limit of {} GPUs", max_node_gpus));
  }

  // Speeds are in Mb/s, and -1 if unknown.
  double port_gbs(Element net) const { return std::max(0, number(net, "speed", -1, most_id, 0)) / 8000.0; }

  // The ports of one <nic> act as one.
  void add_nic(Element place, Element nic, Survey::Part part) {
    part.kind = ComponentKind::nic;
    part.order.first = number(nic.child("net"), "dev", -1, most_id, most_id);
    for (const Element net : nic.children("net")) part.port_gbs += is_container_net(net) ? 0 : port_gbs(net);
    add(place, part);
  }

  // NCCL puts all interfaces that have no PCI device in one <nic> of a CPU. Those that are not RDMA devices
  // are bridges, bonds, tunnels or a container's, and carry nothing by themselves. Each is given with its
  // CPU.
  void add_unplaced_nets(const std::vector<std::pair<int, Element>>& nets) {
    const auto add_net = [&](int cpu, Element net, double gbs) {
      add(net, {.kind = ComponentKind::nic,
                .parent = cpu,
                .port_gbs = gbs,
                .order = {number(net, "dev", -1, most_id, most_id), ""}});
    };
    const std::pair<int, Element>* best = nullptr;
    const auto merit = [&](Element net) { return std::pair(!is_container_net(net), port_gbs(net)); };
    for (const auto& entry : nets) {
      if (is_rdma_net(entry.second)) {
        add_net(entry.first, entry.second, port_gbs(entry.second));
      } else if (best == nullptr || merit(entry.second) > merit(best->second)) {
        best = &entry;
      }
    }
    if (best == nullptr) return;
    if (std::ranges::count(survey_.parts, ComponentKind::nic, &Survey::Part::kind) > 0)
      return survey_.assume("Interfaces with no PCI device are taken to be virtual, and are left out.");
    add_net(best->first, best->second, port_gbs(best->second));
    survey_.assume(
        "No interface has a PCI device, so {} alone is taken for the NIC, at the speed that it claims.",
        quote(best->second.attribute("name").value()));
  }

  void read_gpu_links(int part, Element gpu) {
    for (const Element link : gpu.children()) {
      const std::string_view kind = link.name();
      if (kind != "nvlink" && kind != "xgmi") continue;
      survey_.fabric = kind == "xgmi" ? LinkKind::xgmi : LinkKind::nvlink;
      const int count = number(link, "count", 0, 1024, -1);
      if (count < 0) refuse_at(link, fmt::format("<{}> has no count", kind));
      const auto peer = gpu_at_.find(bus_id(link, "target"));
      const int target_class = number(link, "tclass", 0, most_id, -1);
      if (count == 0) continue;
      if (target_class == nvswitch_class || (target_class < 0 && peer == gpu_at_.end())) {
        survey_.gpu_links.push_back({part, Survey::nvswitch, count});
      } else if (peer != gpu_at_.end() && peer->second != part) {
        survey_.gpu_links.push_back({part, peer->second, count});
      } else if (is_gpu_class(target_class) || target_class == cpu_bridge_class) {
        survey_.assume("NVLinks to a CPU, or to a GPU that is not listed, are left out.");
      } else {
        refuse_at(link, fmt::format("tclass is {:#08x}, which is not that of a GPU, an NVSwitch or a CPU",
                                    target_class));
      }
    }
  }

  void identify_gpu(const TopologyOptions& options) {
    const int part = gpus_.front().first;
    const Element pci = gpus_.front().second;
    const int device = number(pci, "device", 0, most_id, -1);
    for (const auto& [other, other_pci] : gpus_) {
      if (number(other_pci, "device", 0, most_id, device) != device)
        survey_.assume("The GPUs differ: all are assumed to be like the first.");
    }
    const GpuFacts* known = gpu_with(&GpuFacts::pci_device, device);
    // A dump lists every NVLink there is, but a <gpu> may have been written by hand.
    survey_.gpu_links_known =
        survey_.fabric || (pci.child("gpu") && !options.gpu && (!known || known->nvlinks == 0));
    if (known) return survey_.settle_gpu(options, *known, "");
    const auto require_model = [&](const std::string& what) {
      if (!options.gpu) refuse_at(pci, what + "; give --gpu MODEL, one of " + join(gpu_model_names()));
      survey_.settle_gpu(options, gpu_facts(*options.gpu), "");
    };
    const std::string_view gcn = trim(pci.child("gpu").attribute("gcn").value());
    if (const GpuFacts* alike = gpu_with_gcn(gcn))
      return survey_.settle_gpu(options, *alike, fmt::format("their architecture (gcn {})", gcn));
    if (!gcn.empty() || number(pci, "vendor", 0, most_id, 0) == amd_vendor)
      return require_model("its AMD GPUs are of no known device or architecture");
    const int architecture = number(pci.child("gpu"), "sm", -1, most_id, 0);
    const GpuFacts* alike = architecture > 0 ? gpu_with(&GpuFacts::architecture, architecture) : nullptr;
    if (alike) {
      const GpuFacts* card =
          survey_.fabric ? nullptr : gpu_in_product_name(fmt::format("{} pcie", alike->name));
      return survey_.settle_gpu(options, card != nullptr ? *card : *alike,
                                fmt::format("their compute capability (sm {})", architecture));
    }
    if (device > 0 && !survey_.gpu_links_known && gpus_.size() > 1)
      return require_model(fmt::format(
          "its GPUs are the unknown device {:#06x}, and nothing says if they have NVLink", device));
    const double slot_gbs = survey_.parts[part].link_gbs;
    const char* model = slot_gbs == 0 || slot_gbs > pcie_gbs(4) ? "h100"
                        : slot_gbs > pcie_gbs(3)                ? "a100"
                                                                : "v100";
    survey_.settle_gpu(options, gpu_facts(model),
                       slot_gbs == 0 ? "nothing in the file" : "the speed of their PCIe links");
  }

  std::string_view text_;
  const std::string& source_;
  pugi::xml_document document_;
  Survey survey_;
  std::vector<std::pair<int, Element>> gpus_;  // Each one's part and <pci>.
  std::map<std::string, int> gpu_at_;          // Parts by bus id.
};

}  // namespace

Survey read_nccl_xml(std::string_view text, const std::string& source, const TopologyOptions& options) {
  return XmlReader(text, source).read(options);
}

}  // namespace lockstep
