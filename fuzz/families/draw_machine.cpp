#include "fuzz/families/draw_machine.h"

#include <algorithm>

#include "lockstep/settings.h"
#include "topology/blueprint.h"

namespace lockstep::fuzz {
namespace {

int draw_ranks(Draw& draw, const Scope& scope) {
  if (!scope.filter.ranks.empty()) return draw.among(scope.filter.ranks);
  if (!scope.filter.algorithms.empty()) {
    if (const PlanSet* file = scope.options.plan_file(draw.among(scope.filter.algorithms)))
      return file->ranks;
  }
  // Past 16, a launch's buffers no longer fit among the kernel's arguments.
  if (draw.one_in(32)) return draw.pick({9, 10, 11, 12, 13, 15, 16, 17, 18});
  return draw.pick({1, 2, 2, 2, 2, 2, 3, 3, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 7, 8});
}

// A few GPUs, so that a few ranks already meet uneven links, GPUs that can't reach each other, and several
// nodes.
Topology draw_small_cluster(Draw& draw) {
  Blueprint blueprint{
      .name = "drawn", .gpu = gpu_model("a100"), .pcie_peers = static_cast<PciePeers>(draw.below(4))};
  std::vector<int> cpus(draw.between(1, 2)), gpus(draw.between(1, 4));
  for (int& cpu : cpus) cpu = add_numbered_device(blueprint, ComponentKind::cpu);
  join_cpus(blueprint, 40);
  for (int& gpu : gpus) {
    gpu = add_numbered_device(blueprint, ComponentKind::gpu);
    add_cable(blueprint, gpu, draw.among(cpus), LinkKind::pcie, 32);
  }
  for (int nics = draw.between(1, 2); nics > 0; --nics) {
    const int nic = add_numbered_device(blueprint, ComponentKind::nic, 25);
    add_cable(blueprint, nic, draw.among(cpus), LinkKind::pcie, 32);
  }
  const int odds = draw.pick({0, 1, 2});
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) {
      if (draw.one_in(odds))
        add_cable(blueprint, gpus[j], gpus[i], LinkKind::nvlink, 25 * draw.between(1, 4));
    }
  }
  blueprint.nodes = draw.between(1, 4);
  return Topology(std::move(blueprint));
}

void draw_placement(Draw& draw, const Scope& scope, harness::Case& drawn) {
  if (scope.filter.topology) {
    drawn.topology = scope.filter.topology;
  } else if (draw.one_in(4)) {
    drawn.topology = draw_small_cluster(draw);
  } else if (draw.one_in(5)) {
    const std::string preset = draw.among(Topology::preset_names());
    drawn.topology = Topology::preset(preset, {.nodes = draw.between(1, 3)});
  } else {
    drawn.settings.gpus = draw.pick({0, 0, 0, 1, 2, draw.between(1, drawn.ranks)});
  }
}

}  // namespace

void draw_settings(Draw& draw, harness::Case& drawn) {
  harness::CaseSettings& settings = drawn.settings;
  if (!draw.one_in(6)) {
    settings.scratch_bytes =
        (Settings::least_scratch_bytes << draw.below(6)) + (draw.one_in(3) ? draw.below(256) : 0);
    settings.own_scratch = draw.one_in(6);
  }
  if (draw.one_in(2))
    settings.first_epoch = draw.pick<std::uint32_t>({0, 1U << 31, 1U << 16}) - draw.between(1, 4);
  if (draw.one_in(5)) settings.launch = {draw.pick({0, 1, 2, 3, 8}), draw.pick({0, 1, 2, 3, 5})};
  if (draw.one_in(8)) settings.device.threads_per_block = draw.pick({1, 2, 3, 7});
  if (draw.one_in(12)) settings.threads = draw.between(1, std::min(drawn.ranks, 8));
  if (draw.one_in(12)) settings.max_blocks = draw.pick({1, 2, 3, 16});
  if (draw.one_in(8)) settings.multicast = draw.one_in(2);
  settings.guards = draw.one_in(2);
}

harness::Case draw_machine(Draw& draw, const Scope& scope) {
  harness::Case drawn{.ranks = draw_ranks(draw, scope), .seed = draw.below(1'000'000)};
  draw_placement(draw, scope, drawn);
  draw_settings(draw, drawn);
  if (scope.options.launched != nullptr) drawn.settings.own_scratch = false;  // Processes can't share it.
  return drawn;
}

}  // namespace lockstep::fuzz
