#include "topology/blueprint.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

// Two CPUs, each above half of the PCIe switches, which share the eight GPUs and the NICs evenly.
struct Server {
  std::string_view gpu;
  int pcie_switches;
  int nics;
  double cpu_link_gbs;
  PciePeers pcie_peers;
};

Blueprint eight_gpu_server(const Server& server) {
  const GpuFacts& facts = gpu_facts(server.gpu);
  const double slot_gbs = pcie_gbs(facts.pcie_generation);
  Blueprint blueprint{.gpu = facts.model(), .pcie_peers = server.pcie_peers};
  const auto plug = [&](ComponentKind kind, int count, const std::vector<int>& parents, double port_gbs = 0) {
    std::vector<int> devices;
    for (int i = 0; i < count; ++i) {
      devices.push_back(add_numbered_device(blueprint, kind, port_gbs));
      add_cable(blueprint, devices.back(), parents[i * parents.size() / count], LinkKind::pcie, slot_gbs);
    }
    return devices;
  };
  const std::vector<int> cpus = {add_numbered_device(blueprint, ComponentKind::cpu),
                                 add_numbered_device(blueprint, ComponentKind::cpu)};
  const std::vector<int> switches = plug(ComponentKind::pcie_switch, server.pcie_switches, cpus);
  plug(ComponentKind::gpu, 8, switches);
  plug(ComponentKind::nic, server.nics, switches, usual_port_gbs(slot_gbs));
  join_cpus(blueprint, server.cpu_link_gbs);
  if (facts.nvlinks > 0) add_usual_fabric(blueprint, LinkKind::nvlink);
  return blueprint;
}

// A node is a compute tray, which runs one operating system: two Grace CPUs, each with two GPUs and two NICs.
Blueprint nvl72_rack(std::string_view gpu) {
  const GpuFacts& facts = gpu_facts(gpu);
  const double slot_gbs = pcie_gbs(facts.pcie_generation);
  constexpr int trays = 18;
  constexpr double chip_to_chip_gbs = 225;
  Blueprint blueprint{.gpu = facts.model(),
                      .pcie_peers = PciePeers::all,
                      .network = {.nodes_per_leaf = trays, .nvlink_domain_nodes = trays},
                      .nodes = trays};
  for (int socket = 0; socket < 2; ++socket) {
    const int cpu = add_numbered_device(blueprint, ComponentKind::cpu);
    for (int i = 0; i < 2; ++i) {
      add_cable(blueprint, add_numbered_device(blueprint, ComponentKind::gpu), cpu, LinkKind::cpu,
                chip_to_chip_gbs);
      add_cable(blueprint, add_numbered_device(blueprint, ComponentKind::nic, usual_port_gbs(slot_gbs)), cpu,
                LinkKind::pcie, slot_gbs);
    }
  }
  join_cpus(blueprint, 300);
  add_usual_fabric(blueprint, LinkKind::nvlink);
  return blueprint;
}

struct Preset {
  std::string_view name;
  std::optional<Server> server;  // Or else it is a rack, of the GPU with which its name begins.
};

constexpr Preset presets[] = {
    {"dgx-h100", Server{"h100", 8, 8, 96, PciePeers::all}},
    {"dgx-a100", Server{"a100", 4, 8, 96, PciePeers::all}},
    {"dgx-1", Server{"v100", 4, 4, 38.4, PciePeers::same_cpu}},
    {"pcie-8", Server{"l40s", 4, 2, usual_cpu_link_gbs, PciePeers::same_cpu}},
    {"gb200-nvl72", std::nullopt},
    {"dgx-b200", Server{"b200", 8, 8, 96, PciePeers::all}},
    {"dgx-b300", Server{"b300", 8, 8, 96, PciePeers::all}},
    {"gb300-nvl72", std::nullopt},
};

}  // namespace

std::vector<std::string> Topology::preset_names() {
  std::vector<std::string> names;
  for (const Preset& preset : presets) names.emplace_back(preset.name);
  return names;
}

Topology Topology::preset(std::string_view name, const TopologyOptions& options) {
  for (const Preset& preset : presets) {
    if (!same_name(preset.name, name)) continue;
    Blueprint blueprint = preset.server ? eight_gpu_server(*preset.server) : nvl72_rack(preset.name);
    blueprint.name = preset.name;
    if (options.gpu) replace_gpus(blueprint, gpu_model(*options.gpu));
    blueprint.nodes = options.nodes.value_or(blueprint.nodes);
    return Topology(std::move(blueprint));
  }
  refuse("unknown topology {}; the presets are {}", quote(name), join(preset_names()));
}

}  // namespace lockstep
