#include "engine/routes.h"

#include <algorithm>
#include <map>
#include <set>

#include "lockstep/topology.h"
#include "progress/process_group.h"
#include "vocabulary/agreement.h"

namespace lockstep {
namespace {

struct Introduction {
  std::string host;
  std::vector<std::pair<std::string, std::string>> settings;  // What all processes must have alike, by name.
  std::vector<std::string> gpus;                              // For each of its ranks.
  LOCKSTEP_FIELDS(host, settings, gpus)
};

struct Abilities {
  bool has_ucx = false;
  bool has_mpi = false;
  std::vector<int> out_of_reach;
  LOCKSTEP_FIELDS(has_ucx, has_mpi, out_of_reach)
};

std::optional<TransportKind> wanted_transport(const ProcessGroup& group, const Settings& settings) {
  if (group.processes() == 1) return std::nullopt;
  if (!settings.transport.empty()) return parse_transport(settings.transport);
  return group.platform().environment().parsed("LOCKSTEP_TRANSPORT", parse_transport);
}

std::vector<Introduction> introduce(ProcessGroup& group, std::span<const Device> devices,
                                    const Settings& settings) {
  std::vector<Introduction> all = group.all_or_none([&] {
    Introduction own;
    for (const int rank : group.ranks.local_ranks()) own.gpus.push_back(device_identity(devices[rank]));
    if (group.processes() == 1) return own;
    const std::optional<TransportKind> transport = wanted_transport(group, settings);
    own.host = group.platform().host_identity();
    own.settings = {
        {"backend", std::string(name(devices[0].backend()))},
        {"transport", transport ? std::string(name(*transport)) : "none"},
        {"scratch_bytes", std::to_string(settings.scratch_bytes)},
        {"compare_results", fmt::format("{}", settings.compare_results)},
        {"sends", std::string(name(settings.sends))},
        {"first_epoch", std::to_string(settings.first_epoch)},
        {"shape", fmt::format("{} blocks of {} threads", settings.shape.blocks, settings.shape.threads)},
        {"layout", settings.layout ? settings.layout->fingerprint() : "none"},
        {"algorithms or their tuning profile", settings.algorithms.fingerprint()}};
    return own;
  });
  for (std::size_t i = 0; i < all[0].settings.size(); ++i) {
    std::vector<Claim> claims;
    for (int rank = 0; const int process : group.ranks.process_of)
      claims.push_back({rank++, all[process].settings.at(i).second});
    require_agreement(all[0].settings[i].first, claims);
  }
  return all;
}

// Numbers things in the order in which they first come.
template <class Key>
int number_in(std::map<Key, int>& known, const Key& key) {
  return known.emplace(key, known.size()).first->second;
}

void place_ranks(const RankMap& ranks, std::span<const Introduction> all, Routes& routes) {
  std::map<std::string, int> hosts;
  for (const Introduction& one : all) routes.host.push_back(number_in(hosts, one.host));
  std::vector<std::map<std::string, int>> gpus(hosts.size());
  std::map<std::pair<int, int>, int> domains;
  std::vector<int> seen(ranks.processes());
  for (int rank = 0; rank < ranks.ranks(); ++rank) {
    const int process = ranks.process_of[rank];
    const std::string& gpu = all[process].gpus[seen[process]++];
    routes.gpu.push_back(number_in(gpus[routes.host[process]], gpu.empty() ? std::to_string(rank) : gpu));
    routes.domain.push_back(number_in(domains, {process, routes.gpu.back()}));
  }
}

// The processes of this host, this one included, some of whose GPUs one of ours can't map.
std::vector<int> out_of_reach(const RankMap& ranks, std::span<const Device> devices,
                              std::span<const Introduction> all) {
  std::vector<int> far;
  std::map<int, const Device*> own;
  for (const int rank : ranks.ranks_of[ranks.self]) own[devices[rank].index()] = &devices[rank];
  for (int process = 0; process < ranks.processes() && devices[0].gpu() != nullptr; ++process) {
    if (all[process].host != all[ranks.self].host) continue;
    bool reaches = true;
    for (const auto& [index, device] : own) {
      for (const std::string& gpu : std::set(all[process].gpus.begin(), all[process].gpus.end()))
        reaches = reaches && can_map(*device, gpu);
    }
    if (!reaches) far.push_back(process);
  }
  return far;
}

}  // namespace

Routes agree_on_routes(ProcessGroup& group, std::span<const Device> devices, const Settings& settings) {
  const RankMap& ranks = group.ranks;
  const std::vector<Introduction> all = introduce(group, devices, settings);
  const std::optional<TransportKind> wanted = wanted_transport(group, settings);
  const bool on_gpus = devices[0].gpu() != nullptr;
  Routes routes;
  place_ranks(ranks, all, routes);
  const bool forced_network = wanted > TransportKind::shm;
  const auto abroad = std::ranges::find(routes.host, 1);
  routes.uses_network = forced_network || abroad != routes.host.end();
  if (wanted == TransportKind::peer && !on_gpus)
    refuse("transport peer is CUDA IPC, which the host backend has not; use shm");
  if (wanted && !forced_network && routes.uses_network) {
    fail(ErrorCode::unavailable, "transport {} works within a host, and {} and {} are on different hosts",
         name(*wanted), ranks.describe(0), ranks.describe(static_cast<int>(abroad - routes.host.begin())));
  }

  const std::vector<Abilities> abilities = group.all_or_none([&] {
    const auto has = [&](TransportKind kind) {
      return routes.uses_network && !wanted &&
             why_unavailable(kind, group.platform(), group.job->mpi.get()).empty();
    };
    return Abilities{has(TransportKind::ucx), has(TransportKind::mpi), out_of_reach(ranks, devices, all)};
  });
  routes.to.assign(ranks.processes(),
                   on_gpus && wanted != TransportKind::shm ? TransportKind::peer : TransportKind::shm);
  routes.all_near = !routes.uses_network && (!on_gpus || wanted != TransportKind::shm);
  for (int process = 0; process < ranks.processes(); ++process) {
    for (const int other : abilities[process].out_of_reach) {
      if (wanted == TransportKind::peer && other != process) {
        fail(ErrorCode::unavailable,
             "transport peer needs peer access, and the GPUs of {} can't map those of {}",
             ranks.describe(process), ranks.describe(other));
      }
      routes.all_near = false;
      if (process == ranks.self) routes.to[other] = TransportKind::shm;
      if (other == ranks.self) routes.to[process] = TransportKind::shm;
    }
    routes.island.push_back(forced_network ? process : routes.host[process]);
  }
  if (std::ranges::all_of(abilities, &Abilities::has_mpi)) routes.network = TransportKind::mpi;
  if (std::ranges::all_of(abilities, &Abilities::has_ucx)) routes.network = TransportKind::ucx;
  if (forced_network) routes.network = *wanted;
  for (int process = 0; process < ranks.processes(); ++process) {
    if (routes.need_proxy(ranks.self, process)) routes.to[process] = routes.network;
  }
  return routes;
}

std::string_view name(SendMode mode) {
  constexpr std::string_view names[] = {"standard", "buffered", "synchronous"};
  return names[static_cast<int>(mode)];
}

Layout default_layout(std::span<const int> device_of_rank) {
  const int ranks = static_cast<int>(device_of_rank.size());
  if (std::ranges::count(device_of_rank, device_of_rank[0]) < ranks) return Layout::flat(ranks);
  static const Topology any_machine = Topology::preset("dgx-h100");
  return Layout::of(any_machine, std::vector<int>(ranks, 0));
}

}  // namespace lockstep
