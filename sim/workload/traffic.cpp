#include "workload/traffic.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <set>
#include <unordered_map>

#include "calibration/logs/benchmark_size.h"
#include "vocabulary/fail.h"

namespace lockstep::workload {
namespace {

// A call that gets less than this of its busiest link's rate is held back by something else, and leaves the
// link free for the rest of its time.
constexpr double least_link_efficiency = 0.8;
constexpr double most_routes = 3e8;

timing::Conditions conditions_of(const Cluster& cluster) {
  const timing::Values& values = cluster.model.values;
  timing::Costs costs = timing::costs_of(values);
  if (cluster.library == timing::Library::nccl) {
    const timing::Hardware hardware = timing::Hardware::of(cluster.model.topology);
    costs.local_speed = values[timing::Parameter::local_gbs] / hardware.local_gbs;
    costs.network_speed = values[timing::Parameter::network_gbs] / hardware.nic_gbs;
  }
  return {.costs = costs, .links = cluster.links, .stages_on_host = cluster.stages_on_host};
}

// Whole NVLink domains change places.
std::vector<int> scattered_gpus(const Topology& topology, std::uint64_t seed) {
  const int span = topology.gpus_per_domain();
  std::vector<int> domains(topology.total_gpus() / span);
  std::iota(domains.begin(), domains.end(), 0);
  std::mt19937_64 engine(seed);
  for (std::size_t left = domains.size(); left > 1; --left)
    std::swap(domains[left - 1], domains[engine() % left]);
  std::vector<int> place(topology.total_gpus());
  for (int gpu = 0; gpu < std::ssize(place); ++gpu)
    place[gpu] = gpu / span < std::ssize(domains) ? domains[gpu / span] * span + gpu % span : gpu;
  return place;
}

int gpu_of_rank(int rank, int ranks_per_node, const Topology& topology) {
  return rank / ranks_per_node * topology.gpus_per_node() + rank % ranks_per_node;
}

}  // namespace

Traffic::Traffic(const Cluster& cluster, CallTimes& times)
    : cluster_(cluster),
      times_(times),
      conditions_(conditions_of(cluster)),
      links_(cluster, cluster.model.topology, conditions_, cluster.hashed_flows) {
  if (cluster.is_scattered) place_ = scattered_gpus(cluster.model.topology, cluster.seed);
}

int Traffic::add_phase(const Pattern& pattern, std::span<const Group> groups) {
  const bool is_all_pairs = pattern.kind == Pattern::Kind::dispatch || pattern.kind == Pattern::Kind::combine;
  for (const Group& group : groups) routes_followed_ += std::pow(group.size(), is_all_pairs ? 2 : 1);
  if (routes_followed_ > most_routes)
    refuse("the step's all-to-all calls join over {:g} pairs of ranks, the limit; use smaller groups",
           most_routes);
  const Topology& topology = cluster_.model.topology;
  std::vector<GroupLoads>& phase = phases_.emplace_back();
  std::vector<std::vector<int>> used;
  for (const Group& group : groups) {
    std::vector<int> gpus;
    for (const int rank : group) gpus.push_back(gpu_of_rank(rank, cluster_.gpus_per_node, topology));
    used.push_back(links_.add(pattern, gpus, place_));
    phase.push_back({GroupShape::of(topology, gpus)});
  }
  for (std::size_t i = 0; i < groups.size(); ++i) {
    for (const int link : used[i]) {
      const Load& load = phase[i].loads.emplace_back(Load{link, links_.us_per_byte(link)});
      if (load.us_per_byte > phase[i].busiest.us_per_byte) phase[i].busiest = load;
    }
  }
  for (const std::vector<int>& links : used) links_.clear(links);
  kinds_.push_back(pattern.kind);
  return static_cast<int>(phases_.size() - 1);
}

double Traffic::us_per_byte(int phase, std::size_t first_group, std::size_t groups) const {
  double most = 0;
  for (const GroupLoads& group : std::span(phases_[phase]).subspan(first_group, groups))
    most = std::max(most, group.busiest.us_per_byte);
  return most;
}

int Traffic::add_route(int phase, std::size_t first_group, std::size_t groups) {
  Route& route = routes_.emplace_back(Route{phase});
  for (const GroupLoads& group : std::span(phases_[phase]).subspan(first_group, groups)) {
    Load& busiest = route.busiest.try_emplace(group.shape, group.busiest).first->second;
    if (group.busiest.us_per_byte > busiest.us_per_byte) busiest = group.busiest;
    route.loads.insert(route.loads.end(), group.loads.begin(), group.loads.end());
  }
  std::ranges::sort(route.loads, {}, &Load::link);
  const auto is_same = [](const Load& one, const Load& other) { return one.link == other.link; };
  route.loads.erase(std::unique(route.loads.begin(), route.loads.end(), is_same), route.loads.end());
  return static_cast<int>(routes_.size() - 1);
}

double Traffic::us_per_byte_alone(const GroupShape& shape, Pattern::Kind kind) {
  const auto [entry, is_new] = alone_.try_emplace({shape, kind});
  if (!is_new) return entry->second;
  const Topology topology = times_.topology_for(shape);
  LinkLoads links(cluster_, topology,
                  {.costs = conditions_.costs, .stages_on_host = conditions_.stages_on_host}, 0);
  std::vector<int> gpus(static_cast<std::size_t>(shape.nodes) * shape.gpus_per_node);
  for (int rank = 0; rank < std::ssize(gpus); ++rank)
    gpus[rank] = gpu_of_rank(rank, shape.gpus_per_node, topology);
  for (const int link : links.add({kind}, gpus))
    entry->second = std::max(entry->second, links.us_per_byte(link));
  return entry->second;
}

int Traffic::transfer(int route, Activity activity, Collective collective, std::uint64_t bytes) {
  const auto [entry, is_new] = numbers_.try_emplace({route, collective, bytes}, calls_.size());
  if (!is_new) return entry->second;
  CallSummary slowest;
  double share = 0;
  for (const auto& [shape, busiest] : routes_[route].busiest) {
    const int ranks = shape.nodes * shape.gpus_per_node;
    const timing::Prediction& alone = times_.alone(shape, collective, bytes);
    const Pattern::Kind kind = kinds_[routes_[route].phase];
    const double sent = static_cast<double>(bytes) *
                        (kind == Pattern::Kind::ring ? timing::bus_factor(collective, ranks) : 1);
    const double alone_us_per_byte = us_per_byte_alone(shape, kind);
    const double busy_us = std::min(alone.time_us, sent * alone_us_per_byte / least_link_efficiency);
    const double stretch = busiest.us_per_byte / alone_us_per_byte;
    const double time_us = std::max(alone.time_us - busy_us * std::max(1 - stretch, 0.0), busy_us * stretch);
    if (time_us <= slowest.time_us) continue;
    const double growth = time_us / alone.time_us;
    slowest = {activity,
               collective,
               ranks,
               bytes,
               alone.time_us,
               time_us,
               {alone.range.low_us * growth, alone.range.high_us * growth},
               alone.algorithm,
               links_.name(busiest.link)};
    share = busy_us / alone_us_per_byte / time_us;
  }
  calls_.push_back(std::move(slowest));
  shares_.emplace_back(route, share);
  return entry->second;
}

// By route. Most links that two phases have in common are loaded alike, so only the one that both load most
// is kept.
std::vector<std::vector<Traffic::Load>> Traffic::contested_loads() const {
  struct PhaseLoad {
    int phase;
    double share;  // Of what its route's busiest link carries.
  };
  std::vector<double> peaks;
  std::unordered_map<int, std::vector<PhaseLoad>> users;
  for (const Route& route : routes_) {
    double& peak = peaks.emplace_back();
    for (const Load& load : route.loads) peak = std::max(peak, load.us_per_byte);
    for (const Load& load : route.loads) {
      std::vector<PhaseLoad>& others = users[load.link];
      if (std::ranges::count(others, route.phase, &PhaseLoad::phase) == 0)
        others.push_back({route.phase, load.us_per_byte / peak});
    }
  }
  std::set<std::pair<int, int>> kept;  // Phases and links.
  for (std::size_t i = 0; i < routes_.size(); ++i) {
    std::map<int, std::pair<double, int>> worst;  // By other phase: the two shares together, and the link.
    for (const Load& load : routes_[i].loads) {
      for (const auto& [phase, share] : users.at(load.link)) {
        if (phase != routes_[i].phase)
          worst[phase] = std::max(worst[phase], {share + load.us_per_byte / peaks[i], -load.link});
      }
    }
    for (const auto& [phase, found] : worst)
      kept.insert({{phase, -found.second}, {routes_[i].phase, -found.second}});
  }
  std::vector<std::vector<Load>> contested;
  for (const Route& route : routes_) {
    std::ranges::copy_if(route.loads, std::back_inserter(contested.emplace_back()), [&](const Load& load) {
      return kept.contains({route.phase, load.link});
    });
  }
  return contested;
}

std::vector<Transfer> Traffic::transfers() const {
  const std::vector<std::vector<Load>> contested = contested_loads();
  std::map<int, std::int32_t> dense;
  std::vector<Transfer> all;
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const auto [route, share] = shares_[i];
    Transfer& transfer = all.emplace_back(Transfer{calls_[i].time_us, routes_[route].phase});
    for (const auto& [link, us_per_byte] : contested[route]) {
      transfer.loads.push_back({dense.try_emplace(link, dense.size()).first->second,
                                static_cast<float>(std::min(share * us_per_byte, 1.0))});
    }
  }
  return all;
}

}  // namespace lockstep::workload
