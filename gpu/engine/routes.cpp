#include "engine/routes.h"

#include <algorithm>
#include <cereal/types/set.hpp>
#include <map>
#include <set>

#include "lockstep/topology.h"
#include "progress/process_group.h"
#include "topology/readers/discovery.h"
#include "trace/log.h"
#include "vocabulary/agreement.h"

namespace lockstep {
namespace {

struct Introduction {
  std::string host;
  NamedValues settings;           // What all processes must have alike, by name.
  std::vector<std::string> gpus;  // For each of its ranks.
  LOCKSTEP_FIELDS(host, settings, gpus)
};

struct Abilities {
  bool has_ucx = false;
  bool has_mpi = false;
  std::map<int, std::string> out_of_reach;  // By process, with the cause.
  std::set<std::string> hidden;             // GPUs of this host that it can't see, and has yet to try.
  LOCKSTEP_FIELDS(has_ucx, has_mpi, out_of_reach, hidden)
};

struct DiscoveryResult {
  std::optional<LocalMachine> machine;
  std::string failure;
};

// Emulated GPUs come with an NVML of their own, and have no place in this machine's sysfs.
const DiscoveryResult& discovery_result() {
  static const DiscoveryResult result = []() -> DiscoveryResult {
    try {
      return {discover_machine(load_nvml("libnvidia-ml.so.1"),
                               is_emulated(Backend::cuda) ? "/dev/null" : "/sys", {})};
    } catch (const Error& error) {
      return {.failure = error.what()};
    }
  }();
  return result;
}

bool has_nvlink_to(const Device& device, const std::string& gpu) {
  const LocalMachine* machine = discovered_machine(device);
  if (machine == nullptr) return false;
  const std::optional<int> from = machine->number_of(device_identity(device)), to = machine->number_of(gpu);
  return from && to && machine->topology.has_nvlink(*from, *to);
}

std::optional<TransportKind> wanted_transport(const ProcessGroup& group, const Settings& settings) {
  if (group.processes() == 1) return std::nullopt;
  if (!settings.transport.empty()) return parse_transport(settings.transport);
  return group.platform().environment().parsed("LOCKSTEP_TRANSPORT", parse_transport);
}

std::vector<Introduction> introduce(ProcessGroup& group, std::span<const Device> devices,
                                    const Settings& settings, const NamedValues& alike) {
  std::vector<Introduction> all = group.all_or_none([&] {
    Introduction own;
    for (const int rank : group.ranks.local_ranks()) own.gpus.push_back(device_identity(devices[rank]));
    if (group.processes() == 1) return own;
    const std::optional<TransportKind> transport = wanted_transport(group, settings);
    own.host = group.platform().host_identity();
    own.settings = {
        {"backend", std::string(name(devices[0].backend()))},
        {"transport", transport ? std::string(name(*transport)) : "none"},
        {"LOCKSTEP_GPU_DIRECT", std::string(name(wanted_gpu_direct(group.platform())))},
        {"scratch_bytes", std::to_string(settings.scratch_bytes)},
        {"compare_results", fmt::format("{}", settings.compare_results)},
        {"sends", std::string(name(settings.sends))},
        {"first_epoch", std::to_string(settings.first_epoch)},
        {"shape", fmt::format("{} blocks of {} threads", settings.shape.blocks, settings.shape.threads)},
        {"layout", settings.layout ? settings.layout->fingerprint() : "none"},
        {"algorithms or their tuning profile", settings.algorithms.fingerprint()}};
    own.settings.insert(own.settings.end(), alike.begin(), alike.end());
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

// A little memory on a GPU, for the processes that can't see it to try to map.
struct Sample {
  std::string ticket, failure;
  LOCKSTEP_FIELDS(ticket, failure)
};
using Samples = std::map<std::string, Sample>;  // By GPU.

std::string why_unmappable(const Device& device, const std::string& gpu, const Samples& samples) {
  if (can_map(device, gpu)) return "";
  if (!is_hidden(device, gpu))
    return has_nvlink_to(device, gpu) ? "the driver denies peer access, though NVLink joins the GPUs"
                                      : "the GPUs have no peer access";
  const Sample& sample = samples.at(gpu);
  const std::string why = sample.ticket.empty()
                              ? sample.failure
                              : try_hidden_peer(device, gpu, sample.ticket, has_nvlink_to(device, gpu));
  return why.empty() ? ""
                     : "the peer's GPU is hidden, as by CUDA_VISIBLE_DEVICES, and CUDA IPC failed: " + why;
}

// Finds the processes of this host, this one included, some of whose GPUs one of ours can't map. Without
// `samples`, which are by process, hidden GPUs are only listed.
void find_reach(const RankMap& ranks, std::span<const Device> devices, std::span<const Introduction> all,
                const Samples* samples, Abilities& found) {
  std::map<int, const Device*> own;
  for (const int rank : ranks.ranks_of[ranks.self]) own[devices[rank].index()] = &devices[rank];
  for (int process = 0; process < ranks.processes() && devices[0].gpu() != nullptr; ++process) {
    if (all[process].host != all[ranks.self].host) continue;
    for (const auto& [index, device] : own) {
      for (const std::string& gpu : std::set(all[process].gpus.begin(), all[process].gpus.end())) {
        if (samples == nullptr && is_hidden(*device, gpu) && !can_map(*device, gpu)) {
          found.hidden.insert(gpu);
        } else if (std::string why =
                       why_unmappable(*device, gpu, samples == nullptr ? Samples() : samples[process]);
                   !why.empty()) {
          found.out_of_reach.emplace(process, std::move(why));
        }
      }
    }
  }
}

// CUDA IPC opens the memory of a GPU that the process can't see, but the driver can't be asked about it
// first.
void try_hidden_gpus(ProcessGroup& group, std::span<const Device> devices, std::span<const Introduction> all,
                     std::vector<Abilities>& abilities) {
  std::set<std::string> hidden;
  for (const Abilities& it : abilities) hidden.insert(it.hidden.begin(), it.hidden.end());
  if (hidden.empty()) return;
  std::vector<SharedMemory> lent;
  const std::vector<Samples> samples = group.all_or_none([&] {
    Samples own;
    for (const int rank : group.ranks.local_ranks()) {
      const std::string gpu = device_identity(devices[rank]);
      if (!hidden.contains(gpu) || own.contains(gpu)) continue;
      lent.push_back(SharedMemory::allocate(devices[rank], 1, SharedMemory::Where::device));
      try {
        own[gpu].ticket = lent.back().ticket();
      } catch (const Error& error) {
        own[gpu].failure = error.what();
      }
    }
    return own;
  });
  abilities = group.all_or_none([&] {
    Abilities own = abilities[group.self()];
    find_reach(group.ranks, devices, all, samples.data(), own);
    return own;
  });
}

void warn_within_host(const RankMap& ranks, const Routes& routes, std::optional<TransportKind> wanted,
                      std::span<const Abilities> abilities) {
  std::map<std::string, std::vector<int>> by_cause;
  const auto cause_at = [&](int process, int other) {
    const auto found = abilities[process].out_of_reach.find(other);
    return found == abilities[process].out_of_reach.end() ? "" : found->second;
  };
  for (int process = 0; process < ranks.processes(); ++process) {
    if (routes.host[process] != routes.host[ranks.self]) continue;
    std::string cause = std::max(cause_at(ranks.self, process), cause_at(process, ranks.self));
    if (routes.is_direct() && routes.need_proxy(ranks.self, process)) continue;
    if (wanted > TransportKind::peer && process != ranks.self && cause.empty())
      cause = fmt::format("LOCKSTEP_TRANSPORT or the settings ask for {}", name(*wanted));
    if (!cause.empty()) by_cause[cause].push_back(process);
  }
  for (const auto& [cause, processes] : by_cause) {
    log_at(LogLevel::warn, "data between {} and {} goes through host memory, and not from GPU to GPU: {}",
           ranks.describe(ranks.self), ranks.describe(processes), cause);
  }
}

void warn_across_hosts(const RankMap& ranks, const Routes& routes, const Device& device,
                       std::span<const Introduction> all, const std::string& why_staged) {
  const LocalMachine* machine = routes.uses_network ? discovered_machine(device) : nullptr;
  if (machine == nullptr) return;
  std::vector<int> here, abroad;
  for (int process = 0; process < ranks.processes(); ++process) {
    if (routes.host[process] != routes.host[ranks.self])
      (machine->number_of(all[process].gpus[0]) ? here : abroad).push_back(process);
  }
  if (!here.empty()) {
    log_at(
        LogLevel::warn,
        "data between {} and {} goes over {}, though they are on one machine: their users, or their network, "
        "process or user namespaces, differ",
        ranks.describe(ranks.self), ranks.describe(here), name(routes.network));
  }
  if (abroad.empty() || machine->ports.empty() || routes.is_direct()) return;
  log_at(LogLevel::warn,
         "data between {} and {} goes through host memory and over {}, though the machine has RDMA: {}",
         ranks.describe(ranks.self), ranks.describe(abroad), name(routes.network),
         routes.network == TransportKind::tcp ? "tcp was asked for, or some process lacks UCX" : why_staged);
}

// Returns why not, or "".
std::string agree_on_gpu_direct(ProcessGroup& group, std::span<const Device> devices, Routes& routes) {
  const std::vector<std::string> obstacles = group.all_or_none([&] {
    std::string why;
    for (const int rank : group.ranks.local_ranks()) {
      if (why.empty())
        why = why_not_direct(devices[rank], routes.network, group.platform(), group.job->mpi.get());
    }
    return why;
  });
  for (int process = 0; process < group.processes(); ++process) {
    if (!obstacles[process].empty())
      return fmt::format("on {}, {}", group.ranks.describe(process), obstacles[process]);
  }
  routes.gpu_direct = wanted_gpu_direct(group.platform());
  return "";
}

}  // namespace

Routes agree_on_routes(ProcessGroup& group, std::span<const Device> devices, const Settings& settings,
                       const NamedValues& alike) {
  const RankMap& ranks = group.ranks;
  const std::vector<Introduction> all = introduce(group, devices, settings, alike);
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

  std::vector<Abilities> abilities = group.all_or_none([&] {
    const auto has = [&](TransportKind kind) {
      if (!routes.uses_network || wanted) return false;
      const std::string why = why_unavailable(kind, group.platform(), group.job->mpi.get());
      if (!why.empty()) log_at(LogLevel::info, "transport {} is passed over: {}", name(kind), why);
      return why.empty();
    };
    Abilities own{has(TransportKind::ucx), has(TransportKind::mpi)};
    find_reach(ranks, devices, all, nullptr, own);
    return own;
  });
  if (wanted <= TransportKind::peer) try_hidden_gpus(group, devices, all, abilities);
  routes.to.assign(ranks.processes(),
                   on_gpus && wanted != TransportKind::shm ? TransportKind::peer : TransportKind::shm);
  routes.all_near = !routes.uses_network && (!on_gpus || wanted != TransportKind::shm);
  for (int process = 0; process < ranks.processes(); ++process) {
    for (const auto& [other, cause] : abilities[process].out_of_reach) {
      if (wanted == TransportKind::peer && other != process) {
        fail(ErrorCode::unavailable,
             "transport peer needs peer access, and the GPUs of {} can't map those of {}: {}",
             ranks.describe(process), ranks.describe(other), cause);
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
  std::string why_staged;
  if (on_gpus && routes.uses_network) {
    why_staged = agree_on_gpu_direct(group, devices, routes);
    log_at(LogLevel::info, "GPU memory goes over {} {}", name(routes.network),
           routes.is_direct() ? "directly" : "through host memory: " + why_staged);
  }
  if (on_gpus && logs(LogLevel::warn)) {
    warn_within_host(ranks, routes, wanted, abilities);
    warn_across_hosts(ranks, routes, devices[ranks.local_ranks()[0]], all, why_staged);
  }
  return routes;
}

const LocalMachine* discovered_machine(const Device& device) {
  if (device.backend() != Backend::cuda || !discovery_result().machine) return nullptr;
  return &*discovery_result().machine;
}

const std::string& why_undiscovered() { return discovery_result().failure; }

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
