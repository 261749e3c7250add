// NVML knows the GPUs and their NVLinks; sysfs knows the PCIe tree and the NICs.
#include "topology/readers/discovery.h"

#include <dlfcn.h>
#include <fmt/format.h>
#include <glob.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <map>
#include <memory>

#include "topology/readers/readers.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

using Handle = void*;

constexpr int success = 0;
constexpr int function_not_found = 13;
constexpr unsigned most_links = 36;
constexpr int switch_device_type = 2;
constexpr int read_capability = 0;
constexpr int peer_status_ok = 0;

// NVML between its initialisation and its shutdown.
class Nvml {
 public:
  explicit Nvml(const NvmlSymbols& symbols) : symbols_(symbols) { require("nvmlInit_v2"); }
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml() { call("nvmlShutdown"); }

  // The arguments must have exactly the types of the function's parameters.
  template <class... Arguments>
  int call(const char* name, Arguments... arguments) const {
    const auto function = reinterpret_cast<int (*)(Arguments...)>(symbols_(name));
    return function ? function(arguments...) : function_not_found;
  }

  template <class... Arguments>
  void require(const char* name, Arguments... arguments) const {
    const int status = call(name, arguments...);
    if (status == success) return;
    const auto explain = reinterpret_cast<const char* (*)(int)>(symbols_("nvmlErrorString"));
    fail(ErrorCode::unavailable, "cannot discover this machine's topology: {} failed: {} (NVML error {})",
         name, explain ? explain(status) : "unknown cause", status);
  }

 private:
  const NvmlSymbols& symbols_;
};

std::string bus_id_of(const NvmlPciInfo& pci) {
  return fmt::format("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device);
}

// A link that a GPU lacks gives an error. A virtual machine may hide the far end, which is then a switch.
std::vector<std::string> nvlink_peers(const Nvml& nvml, Handle gpu) {
  std::vector<std::string> peers;
  for (unsigned link = 0; link < most_links; ++link) {
    int active = 0;
    if (nvml.call("nvmlDeviceGetNvLinkState", gpu, link, &active) != success || active == 0) continue;
    int type = 0;
    NvmlPciInfo pci{};
    const bool is_switch = (nvml.call("nvmlDeviceGetNvLinkRemoteDeviceType", gpu, link, &type) == success &&
                            type == switch_device_type) ||
                           nvml.call("nvmlDeviceGetNvLinkRemotePciInfo_v2", gpu, link, &pci) != success ||
                           pci.bus > 0xff || pci.device > 0x1f;
    peers.push_back(is_switch ? "" : bus_id_of(pci));
  }
  return peers;
}

struct LiveGpu {
  Handle handle;
  std::string product;
  std::string uuid;
  std::string bus_id;                     // As sysfs writes it.
  std::vector<std::string> nvlink_peers;  // The bus id at the far end of each live link; empty for a switch.
  std::vector<bool> can_read;             // By GPU.
};

// NVML writes "GPU-" and five groups of digits.
std::string uuid_of(const Nvml& nvml, Handle gpu) {
  char text[97] = {};
  if (nvml.call("nvmlDeviceGetUUID", gpu, &text[0], unsigned{sizeof text - 1}) != success) return "";
  std::string digits = text;
  std::erase(digits.erase(0, digits.find('-')), '-');
  return digits;
}

LiveGpu query_gpu(const Nvml& nvml, unsigned index) {
  Handle handle = nullptr;
  char product[97] = {};
  NvmlPciInfo pci{};
  nvml.require("nvmlDeviceGetHandleByIndex_v2", index, &handle);
  nvml.require("nvmlDeviceGetName", handle, &product[0], unsigned{sizeof product - 1});
  nvml.require("nvmlDeviceGetPciInfo_v3", handle, &pci);
  return {handle, product, uuid_of(nvml, handle), bus_id_of(pci), nvlink_peers(nvml, handle)};
}

std::vector<LiveGpu> query_gpus(const NvmlSymbols& symbols, Survey& survey) {
  const Nvml nvml(symbols);
  unsigned count = 0;
  nvml.require("nvmlDeviceGetCount_v2", &count);
  if (count == 0)
    fail(ErrorCode::unavailable, "cannot discover this machine's topology: NVIDIA's driver finds no GPU");
  std::vector<LiveGpu> gpus;
  for (unsigned index = 0; index < count; ++index) {
    try {
      gpus.push_back(query_gpu(nvml, index));
    } catch (const Error&) {
      if (gpus.empty() && index + 1 == count) throw;
      survey.assume("NVML will not show its GPU {}, which is left out.", index);
    }
  }
  for (LiveGpu& gpu : gpus) {
    for (const LiveGpu& peer : gpus) {
      int status = -1;
      const int result =
          nvml.call("nvmlDeviceGetP2PStatus", gpu.handle, peer.handle, read_capability, &status);
      gpu.can_read.push_back(result == success && status == peer_status_ok);
    }
  }
  return gpus;
}

// Many attributes are absent or unreadable, on virtual machines above all; they read as empty.
std::string attribute(const std::string& path) {
  std::string line;
  std::getline(std::ifstream(path), line);
  return line;
}

double leading_number(const std::string& path) {
  const std::string text = attribute(path);
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  return value > 0 && value < 1e9 ? value : 0;
}

std::vector<std::string> matching(const std::string& pattern) {
  glob_t found{};
  glob(pattern.c_str(), 0, nullptr, &found);
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  globfree(&found);
  return paths;
}

// The folders of the PCI functions on the way to a device: a root port, two ports a switch, and itself.
std::vector<std::string> pci_chain(const std::string& link) {
  const std::unique_ptr<char, void (*)(void*)> real(realpath(link.c_str(), nullptr), std::free);
  std::vector<std::string> chain;
  const std::string_view path = real ? real.get() : "";
  for (const std::string_view name : split(path, '/')) {
    if (std::ranges::count(name, ':') == 2 && name.find('.') == name.size() - 2) {
      chain.emplace_back(path.data(), name.data() + name.size());
    }
  }
  return chain;
}

// An idle link slows down, so this goes by what its two ends can do.
double link_gbs(const std::vector<std::string>& chain, int index) {
  double slowest_gbs = 0;
  for (int end = std::max(index - 1, 0); end <= index; ++end) {
    const int lanes = leading_number(chain[end] + "/max_link_width");
    const double end_gbs = pcie_gbs_at(leading_number(chain[end] + "/max_link_speed"), lanes);
    if (end_gbs > 0 && (slowest_gbs == 0 || end_gbs < slowest_gbs)) slowest_gbs = end_gbs;
  }
  return slowest_gbs;
}

class PciTree {
 public:
  explicit PciTree(Survey& survey) : survey_(survey) {}

  int add(const std::vector<std::string>& chain, Survey::Part part) {
    const int numa_node = chain.empty() ? 0 : leading_number(chain.back() + "/numa_node");
    part.parent = shared(std::to_string(numa_node), {.kind = ComponentKind::cpu, .order = {numa_node, ""}});
    const int last = static_cast<int>(chain.size()) - 1;
    for (int i = 2 - last % 2; i < last; i += 2) {
      part.parent = shared(chain[i], {ComponentKind::pcie_switch, part.parent, link_gbs(chain, i)});
    }
    if (chain.empty()) {
      survey_.assume("GPUs that sysfs does not list are assumed to be plugged into the first CPU.");
    } else {
      part.link_gbs = link_gbs(chain, last);
    }
    return survey_.add(std::move(part));
  }

 private:
  int shared(const std::string& key, Survey::Part part) {
    const auto found = parts_.find(key);
    return found != parts_.end() ? found->second : parts_[key] = survey_.add(std::move(part));
  }

  Survey& survey_;
  std::map<std::string, int> parts_;
};

struct RdmaNic {
  std::string port;
  std::vector<std::string> chain;
};

// RDMA devices with a live port, which it returns, or, if there are none, Ethernet ones.
std::vector<RdmaNic> add_nics(const std::string& sysfs, PciTree& tree) {
  const auto add = [&](const std::string& folder, double port_gbs) {
    const std::vector<std::string> chain = pci_chain(folder + "/device");
    if (port_gbs == 0 || chain.empty()) return false;
    tree.add(chain, {.kind = ComponentKind::nic, .port_gbs = port_gbs});
    return true;
  };
  const auto last_name = [](const std::string& path) { return path.substr(path.rfind('/') + 1); };
  std::vector<RdmaNic> nics;
  for (const std::string& device : matching(sysfs + "/class/infiniband/*")) {
    double port_gbs = 0;
    std::vector<std::string> live;
    for (const std::string& port : matching(device + "/ports/*")) {
      if (!attribute(port + "/state").ends_with("ACTIVE")) continue;
      port_gbs += leading_number(port + "/rate") / 8;
      live.push_back(last_name(device) + ":" + last_name(port));
    }
    if (add(device, port_gbs))
      nics.push_back({fmt::format("{}", fmt::join(live, ",")), pci_chain(device + "/device")});
  }
  if (!nics.empty()) return nics;
  for (const std::string& device : matching(sysfs + "/class/net/*"))
    add(device, leading_number(device + "/speed") / 8000);
  return {};
}

bool has_peer_memory(const std::string& sysfs) {
  return std::ranges::any_of(
      std::array{"/kernel/mm/memory_peers/nv_mem*", "/module/nvidia_peermem", "/module/nv_peer_mem"},
      [&](const char* module) { return !matching(sysfs + module + "/version").empty(); });
}

void add_nvlinks(const std::vector<LiveGpu>& gpus, const std::map<std::string, int>& parts,
                 const std::string& sysfs, Survey& survey) {
  for (const LiveGpu& gpu : gpus) {
    for (const std::string& peer : gpu.nvlink_peers) {
      if (parts.contains(peer) && peer != gpu.bus_id) {
        survey.gpu_links.push_back({parts.at(gpu.bus_id), parts.at(peer), 1});
      } else if (peer.empty() ||
                 attribute(fmt::format("{}/bus/pci/devices/{}/class", sysfs, peer)) == "0x068000") {
        survey.gpu_links.push_back({parts.at(gpu.bus_id), Survey::nvswitch, 1});
      } else {
        survey.assume("NVLinks to a CPU, or to a GPU that this process can't see, are left out.");
      }
    }
  }
}

// The widest range that promises no access which the driver denies.
PciePeers pcie_peers_of(Blueprint blueprint, const std::vector<LiveGpu>& gpus) {
  for (const PciePeers range : {PciePeers::all, PciePeers::same_cpu, PciePeers::same_switch}) {
    blueprint.pcie_peers = range;
    const Topology topology(blueprint);
    bool holds = true;
    for (int from = 0; from < gpus.size(); ++from) {
      for (int to = 0; to < gpus.size(); ++to) {
        holds = holds && (gpus[from].can_read[to] || topology.has_nvlink(from, to) ||
                          !topology.can_access_peer(from, to));
      }
    }
    if (holds) return range;
  }
  return PciePeers::none;
}

}  // namespace

NvmlSymbols load_nvml(const std::string& library) {
  // NVML may leave threads behind, so it stays loaded.
  void* handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle) {
    fail(ErrorCode::unavailable,
         "cannot discover this machine's topology without NVIDIA's driver ({}); "
         "give a preset or a file instead",
         dlerror());
  }
  return [handle](const char* name) { return dlsym(handle, name); };
}

std::optional<int> LocalMachine::number_of(const std::string& uuid) const {
  const auto found = std::ranges::find(uuids, uuid);
  return found == uuids.end() ? std::nullopt : std::optional<int>(found - uuids.begin());
}

LocalMachine discover_machine(const NvmlSymbols& symbols, const std::string& sysfs,
                              const TopologyOptions& options) {
  Survey survey{.pcie_peers_known = true};
  const std::vector<LiveGpu> gpus = query_gpus(symbols, survey);
  const GpuFacts* known = gpu_in_product_name(gpus[0].product);
  survey.settle_gpu(options, known ? *known : gpu_facts(gpus[0].nvlink_peers.empty() ? "l40s" : "h100"),
                    known ? "" : "their links, since " + quote(gpus[0].product) + " is not a known model");
  PciTree tree(survey);
  std::map<std::string, int> parts;
  std::vector<std::string> uuids;
  for (const LiveGpu& gpu : gpus) {
    uuids.push_back(gpu.uuid);
    if (gpu.product != gpus[0].product)
      survey.assume("The GPUs differ: all are assumed to be like the first.");
    parts[gpu.bus_id] = tree.add(pci_chain(sysfs + "/bus/pci/devices/" + gpu.bus_id), {ComponentKind::gpu});
  }
  const std::vector<RdmaNic> nics = add_nics(sysfs, tree);
  add_nvlinks(gpus, parts, sysfs, survey);
  Blueprint blueprint = draw_up(std::move(survey));
  blueprint.name = "local";
  blueprint.pcie_peers = pcie_peers_of(blueprint, gpus);
  LocalMachine machine{
      with_assumed_network(std::move(blueprint), options), std::move(uuids), {}, has_peer_memory(sysfs)};
  for (int gpu = 0; !nics.empty() && gpu < std::ssize(gpus); ++gpu) {
    const RdmaNic& nic = nics.at(machine.topology.nic_of(gpu));
    const std::vector<std::string> chain = pci_chain(sysfs + "/bus/pci/devices/" + gpus[gpu].bus_id);
    machine.ports.push_back({nic.port, chain.size() > 2 && chain[0] == nic.chain[0]});
  }
  return machine;
}

Topology Topology::discover(const TopologyOptions& options) {
  return discover_machine(load_nvml("libnvidia-ml.so.1"), "/sys", options).topology;
}

}  // namespace lockstep
