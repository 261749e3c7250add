#include "engine/placement.h"

#include <algorithm>

#include "lockstep/crc32.h"
#include "topology/readers/discovery.h"
#include "trace/log.h"

namespace lockstep {
namespace {

// What one process finds of its machine.
struct MachineReport {
  std::string failure;  // Why NVML does not show all its ranks' GPUs, or "".
  std::string fingerprint;
  int gpus = 0;
  std::vector<int> numbers;  // Of its ranks' GPUs: NVML's, or else CUDA's.
  LOCKSTEP_FIELDS(failure, fingerprint, gpus, numbers)
};

MachineReport report_machine(const CommContext& comm) {
  MachineReport report;
  for (const int rank : comm.local_ranks()) report.numbers.push_back(comm.devices[rank].index());
  if (comm.devices[0].backend() != Backend::cuda) return report;
  const LocalMachine* machine = discovered_machine(comm.devices[0]);
  if (machine == nullptr) return {.failure = why_undiscovered(), .numbers = report.numbers};
  std::vector<int> numbers;
  for (const int rank : comm.local_ranks()) {
    const std::optional<int> number = machine->number_of(device_identity(comm.devices[rank]));
    if (!number)
      return {.failure = fmt::format("NVML does not show the GPU of rank {}", rank),
              .numbers = report.numbers};
    numbers.push_back(*number);
  }
  return {"", machine->topology.fingerprint(), machine->topology.gpus_per_node(), numbers};
}

// By rank. Nothing if the processes of a host number its GPUs differently, as when each sees only its own.
std::optional<std::vector<int>> common_numbers(const CommContext& comm,
                                               std::span<const MachineReport> reports) {
  std::vector<int> numbers, seen(reports.size());
  std::map<std::pair<int, int>, int> gpu_with_number, number_of_gpu;
  for (int rank = 0; rank < comm.ranks(); ++rank) {
    const int process = comm.process_of(rank), host = comm.routes.host[process], gpu = comm.routes.gpu[rank];
    const int number = numbers.emplace_back(reports[process].numbers.at(seen[process]++));
    if (gpu_with_number.try_emplace({host, number}, gpu).first->second != gpu ||
        number_of_gpu.try_emplace({host, gpu}, number).first->second != number)
      return std::nullopt;
  }
  return numbers;
}

int host_count(const CommContext& comm) { return 1 + *std::ranges::max_element(comm.routes.host); }

// Each host is one such node, and each rank is on the GPU with its number there.
Layout layout_on(const Topology& node, const CommContext& comm, std::vector<int> numbers) {
  const int per_node = node.gpus_per_node();
  for (int rank = 0; rank < comm.ranks(); ++rank)
    numbers[rank] = comm.routes.host[comm.process_of(rank)] * per_node + numbers[rank] % per_node;
  return Layout::of(node.with_nodes(host_count(comm)), numbers);
}

// Where nothing is known, the ranks of several hosts are taken to be on the GPUs of as many H100 nodes.
Layout assumed_layout(const CommContext& comm) {
  if (host_count(comm) > 1) return layout_on(Topology::preset("dgx-h100"), comm, comm.routes.gpu);
  if (comm.group->processes() > 1) return Layout::flat(comm.ranks());
  std::vector<int> indices(comm.ranks());
  std::ranges::transform(comm.devices, indices.begin(), &Device::index);
  return default_layout(indices);
}

Layout given_layout(const CommContext& comm, const Topology& node) {
  if (comm.on_host()) return layout_on(node, comm, comm.routes.gpu);
  const auto reports = comm.group->all_or_none([&] { return report_machine(comm); });
  std::vector<int> numbers = common_numbers(comm, reports).value_or(comm.routes.gpu);
  if (const auto last = std::ranges::max_element(numbers); *last >= node.gpus_per_node()) {
    refuse("LOCKSTEP_TOPOLOGY: {} has {} GPUs in a node, and rank {} is on GPU {}", quote(node.name()),
           node.gpus_per_node(), last - numbers.begin(), *last);
  }
  return layout_on(node, comm, std::move(numbers));
}

// A topology's nodes are all alike, so the first of the machines with the most GPUs stands for all.
Layout discovered_layout(const CommContext& comm) {
  const RankMap& ranks = comm.group->ranks;
  const auto reports = comm.group->all_or_none([&] { return report_machine(comm); });
  const auto assume = [&](const std::string& cause) {
    log_at(LogLevel::warn,
           "algorithms are chosen as for H100s on an NVSwitch, since {}. Set LOCKSTEP_TOPOLOGY", cause);
    return assumed_layout(comm);
  };
  for (int process = 0; process < ranks.processes(); ++process) {
    if (!reports[process].failure.empty())
      return assume(
          fmt::format("discovery failed on {}: {}", ranks.describe(process), reports[process].failure));
  }
  std::optional<std::vector<int>> numbers = common_numbers(comm, reports);
  if (!numbers) return assume("NVML shows the processes of one machine different GPUs");

  const int model =
      static_cast<int>(std::ranges::max_element(reports, {}, &MachineReport::gpus) - reports.begin());
  std::vector<int> unlike;
  for (int process = 0; process < ranks.processes(); ++process) {
    if (reports[process].fingerprint != reports[model].fingerprint) unlike.push_back(process);
  }
  if (!unlike.empty()) {
    log_at(LogLevel::warn, "the machine of {} differs from that of {}, for which algorithms are chosen",
           ranks.describe(unlike), ranks.describe(model));
  }
  const std::vector<std::string> texts = comm.group->all_or_none(
      [&] { return ranks.self == model ? discovered_machine(comm.devices[0])->topology.to_json() : ""; });
  return layout_on(Topology::parse(texts[model], "local"), comm, std::move(*numbers));
}

}  // namespace

MachineVariables MachineVariables::read(const CommContext& comm) {
  const Environment& environment = comm.group->platform().environment();
  const AlgorithmCollection& algorithms = comm.settings.algorithms;
  MachineVariables variables;
  if (!comm.settings.layout) {
    variables.topology = environment.parsed(
        "LOCKSTEP_TOPOLOGY", [](std::string_view name) { return Topology::load(std::string(name)); });
  }
  if (!algorithms.selects_by_cost()) return variables;
  variables.profile = environment.parsed("LOCKSTEP_PROFILE", [&](std::string_view path) {
    Profile tuned = Profile::read(std::string(path));
    for (const ProfileEntry& entry : tuned.entries) algorithms.find(entry.algorithm);
    return tuned;
  });
  return variables;
}

NamedValues MachineVariables::fingerprints() const {
  const std::string text = profile ? profile->text() : "";
  return {
      {"LOCKSTEP_TOPOLOGY", topology ? "one with the fingerprint " + topology->fingerprint() : "none"},
      {"LOCKSTEP_PROFILE",
       profile ? fmt::format("one with the CRC-32 {:08x}", crc32(std::as_bytes(std::span(text)))) : "none"}};
}

Layout agree_on_layout(const CommContext& comm, const MachineVariables& variables) {
  if (comm.settings.layout) return *comm.settings.layout;
  const bool uses_links = *std::ranges::max_element(comm.routes.domain) > 0;
  if (!variables.topology && (comm.devices[0].backend() != Backend::cuda || !uses_links))
    return assumed_layout(comm);
  Layout layout = variables.topology ? given_layout(comm, *variables.topology) : discovered_layout(comm);
  log_at(LogLevel::info, "{} ranks on {} nodes have the layout {}, with {:.1f} GB/s to a peer within a node",
         layout.ranks, layout.nodes(), layout.fingerprint(), layout.inside_node.one_peer_gbs);
  return layout;
}

// A program has communicators of many sizes, and on the host too, so one that the profile does not fit is no
// error.
AlgorithmCollection tuned_algorithms(const CommContext& comm, const Layout& layout, Profile profile) {
  const Device& device = comm.devices[comm.local_ranks()[0]];
  const std::vector<std::string> devices =
      comm.group->all_or_none([&] { return fmt::format("{} {}", name(device.backend()), device.name()); });
  const auto odd =
      std::ranges::find_if(devices, [&](const auto& it) { return it != profile.machine.device; });
  const Machine here = Machine::of(layout, odd != devices.end() ? *odd : devices[0]);
  // With no topology, `tune` records one of default_layout's two, and on the host all ranks have one device.
  const auto was_tuned_for = [&](const Layout& it) {
    return it.fingerprint() == profile.machine.fingerprint;
  };
  if (was_tuned_for(Layout::flat(layout.ranks)) ||
      (comm.on_host() && was_tuned_for(default_layout(std::vector<int>(layout.ranks)))))
    profile.machine.fingerprint = here.fingerprint;
  CollectionBuilder builder;
  for (const SharedAlgorithm& algorithm : comm.settings.algorithms.algorithms()) builder.add(*algorithm);
  try {
    builder.selector(select_by_profile(std::move(profile), here));
  } catch (const Error& error) {
    log_at(LogLevel::warn, "a communicator of {} ranks does without LOCKSTEP_PROFILE: {}", layout.ranks,
           error.what());
  }
  return builder.build();
}

}  // namespace lockstep
