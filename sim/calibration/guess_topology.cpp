#include "calibration/guess_topology.h"

#include <algorithm>
#include <map>

#include "calibration/logs/benchmark_size.h"
#include "topology/blueprint.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::timing {
namespace {

constexpr double most_pcie_gbs = 60;      // Bus bandwidth that GPUs without NVLink can reach.
constexpr double fastest_port_gbs = 100;  // 800 Gb/s.
constexpr double least_rack_gbs = 250;    // What large calls reach within an NVLink domain.
constexpr std::uint64_t large_bytes = 256 << 20;

double bus_gbs_of(const Measurement& point) {
  return bus_gbs(point.collective, point.job.ranks(), point.bytes, point.time_us);
}

// What each GPU sent over the network, were so many nodes an NVLink domain.
double nic_gbs_of(const Measurement& point, int domain_nodes) {
  const int domains = (point.job.nodes + domain_nodes - 1) / domain_nodes;
  if (domains == 1) return 0;
  const double gpus = 1.0 * point.job.ranks() / domains;
  const double size_gbs = static_cast<double>(point.bytes) / point.time_us / 1e3;
  if (point.collective == Collective::all_reduce && domains == 2) return size_gbs / gpus;
  if (point.collective == Collective::all_to_all) return size_gbs * (1 - 1.0 / domains);
  return point.collective == Collective::send_recv ? size_gbs : bus_gbs_of(point) / gpus;
}

// A GPU that has a node nearly to itself may send by several NICs.
bool outruns_any_nic(const Measurement& point, int domain_nodes) {
  return nic_gbs_of(point, domain_nodes) > 1.1 * fastest_port_gbs * (point.job.gpus_per_node < 4 ? 2 : 1);
}

// For a GPU that the catalogue lacks: the slowest that could give the bandwidths seen.
const GpuFacts& stand_in(const Measurements& measurements) {
  double peak_gbs = 0;
  bool has_one_node = false;
  for (const Measurement& point : measurements.points) {
    if (point.job.gpus_per_node == 4 && outruns_any_nic(point, 1)) return gpu_facts("gb200");
    if (point.job.ranks() > 1) peak_gbs = std::max(peak_gbs, bus_gbs_of(point));
    has_one_node = has_one_node || (point.job.nodes == 1 && point.bytes >= 1 << 24);
  }
  // Nearly all products with NVLink are in the catalogue, or have their socket in their name.
  const std::string& product = measurements.gpu;
  const bool seems_a_card = !product.empty() && product.find("SXM") == std::string::npos;
  if ((has_one_node || seems_a_card) && peak_gbs < most_pcie_gbs) return gpu_facts("l40s");
  return gpu_facts(peak_gbs < 250 ? "a100" : peak_gbs < 500 ? "h100" : "b200");
}

const GpuFacts& find_gpu(const Measurements& measurements, std::vector<std::string>& assumptions) {
  if (const GpuFacts* found = gpu_in_product_name(measurements.gpu)) return *found;
  const GpuFacts& facts = stand_in(measurements);
  assumptions.push_back(
      fmt::format("{}, so the nominal rates of the {} stand in; --gpu MODEL overrides this.",
                  measurements.gpu.empty() ? "The logs do not name the GPU"
                                           : "The GPU " + quote(measurements.gpu) + " is not known",
                  facts.name));
  return facts;
}

// The largest usual NVLink domain in which no run on several nodes is as slow as a network.
int rack_nodes(const std::vector<Measurement>& points) {
  std::map<int, double> peaks_gbs;  // By nodes.
  for (const Measurement& point : points) {
    if (point.job.nodes > 1 && point.bytes >= large_bytes)
      peaks_gbs[point.job.nodes] = std::max(peaks_gbs[point.job.nodes], bus_gbs_of(point));
  }
  const auto slow =
      std::ranges::find_if(peaks_gbs, [](const auto& it) { return it.second < least_rack_gbs; });
  return slow == peaks_gbs.end() || slow->first > 18 ? 18 : slow->first > 9 ? 9 : 1;
}

// The most that any run sent over the network, for each GPU.
double peak_nic_gbs(const std::vector<Measurement>& points, int domain_nodes) {
  double peak_gbs = 0;
  for (const Measurement& point : points) {
    const double gbs = nic_gbs_of(point, domain_nodes);
    if (outruns_any_nic(point, domain_nodes)) {
      refuse(
          "{}: each GPU would need {:.0f} Gb/s of NIC for this, so the {} nodes must share an NVLink "
          "domain; give --topology, or --gpu for a rack of gb200 or gb300",
          point.place, 8 * gbs, point.job.nodes);
    }
    peak_gbs = std::max(peak_gbs, gbs);
  }
  return peak_gbs;
}

void join_gpus(Blueprint& blueprint, const GpuFacts& facts) {
  const std::vector<int> gpus = devices_of_kind(blueprint, ComponentKind::gpu);
  if (facts.nvlinks == 0 || (gpus.size() < 2 && blueprint.network.nvlink_domain_nodes == 1)) return;
  // Grace Hopper modules are wired each to each, as are boards of four P100s or V100s.
  if (facts.name != "gh200" && (facts.nvlinks > 6 || gpus.size() > 4)) {
    blueprint.assumptions.push_back(
        fmt::format("The GPUs are assumed to be joined {}.", add_usual_fabric(blueprint, facts.fabric)));
    return;
  }
  const double pair_gbs = facts.nvlinks * facts.nvlink_gbs / static_cast<double>(gpus.size() - 1);
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    for (std::size_t j = 0; j < i; ++j) add_cable(blueprint, gpus[j], gpus[i], facts.fabric, pair_gbs);
  }
  blueprint.assumptions.emplace_back("The GPUs are assumed to be joined each to each, with no switch.");
}

Topology draw_node(Blueprint blueprint, const GpuFacts& facts, int gpus, double port_gbs) {
  const double slot_gbs = std::max(pcie_gbs(facts.pcie_generation), 1.26 * port_gbs);
  const int cpu = add_numbered_device(blueprint, ComponentKind::cpu);
  for (int i = 0; i < gpus; ++i) {
    const int hub = add_numbered_device(blueprint, ComponentKind::pcie_switch);
    for (const int part : {cpu, add_numbered_device(blueprint, ComponentKind::gpu),
                           add_numbered_device(blueprint, ComponentKind::nic, port_gbs)}) {
      add_cable(blueprint, part, hub, LinkKind::pcie, slot_gbs);
    }
  }
  join_gpus(blueprint, facts);
  blueprint.assumptions.push_back(fmt::format(
      "Each GPU is assumed to have {:g} Gb/s of NIC, on a non-blocking fat tree with rails.", 8 * port_gbs));
  return Topology(std::move(blueprint));
}

}  // namespace

std::vector<GuessedTopology> guess_topologies(const Measurements& measurements) {
  Blueprint blueprint{.name = "calibrated", .pcie_peers = PciePeers::all};
  const GpuFacts& facts = find_gpu(measurements, blueprint.assumptions);
  blueprint.gpu = facts.model();
  int gpus = std::max(measurements.node_gpus, 1);
  for (const Measurement& point : measurements.points) gpus = std::max(gpus, point.job.gpus_per_node);
  if (const int rack = rack_nodes(measurements.points);
      facts.name.starts_with("gb") && gpus <= 4 && rack > 1) {
    gpus = 4;
    blueprint.network = {.nodes_per_leaf = 18, .nvlink_domain_nodes = rack};
    blueprint.assumptions.push_back(
        fmt::format("An NVLink domain is assumed to be a rack of {} nodes, or {} GPUs.", rack, rack * gpus));
  }
  const double peak_gbs = peak_nic_gbs(measurements.points, blueprint.network.nvlink_domain_nodes);
  const double usual_gbs = usual_port_gbs(pcie_gbs(facts.pcie_generation));
  const auto with_nics = [&](double gbs, double cost) {
    return GuessedTopology{draw_node(blueprint, facts, gpus, gbs), cost};
  };
  if (peak_gbs == 0) return {with_nics(usual_gbs, 0)};
  // Port speeds double from one generation to the next. A short sweep, or a ring, may have used under half.
  double port_gbs = 100.0 / 1024;
  while (port_gbs < peak_gbs && port_gbs < fastest_port_gbs) port_gbs *= 2;
  // A rack has so many NICs that something else may have been the limit.
  if (blueprint.network.nvlink_domain_nodes > 1) return {with_nics(usual_gbs, 0), with_nics(port_gbs, 5)};
  // An all-reduce on two nodes looks the same by a tree as by a ring on NICs of twice the speed.
  const bool is_open = std::all_of(measurements.points.begin(), measurements.points.end(), [](auto& point) {
    return point.job.nodes == 1 || (point.job.nodes == 2 && point.collective == Collective::all_reduce);
  });
  if (port_gbs == fastest_port_gbs) return {with_nics(port_gbs, 0)};
  const double likelier_gbs = is_open && 2 * port_gbs == usual_gbs ? usual_gbs : port_gbs;
  return {with_nics(likelier_gbs, 0), with_nics(3 * port_gbs - likelier_gbs, is_open ? 0.5 : 5)};
}

}  // namespace lockstep::timing
