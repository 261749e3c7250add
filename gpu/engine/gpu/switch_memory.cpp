#include "engine/gpu/switch_memory.h"

#include <algorithm>
#include <set>

#include "net/descriptor_inbox.h"
#include "trace/log.h"

namespace lockstep {
namespace {

// Two GPUs gain nothing by it, and a machine has few multicast objects.
bool could_use_switch(const CommContext& comm) {
  const std::set<int> gpus(comm.routes.gpu.begin(), comm.routes.gpu.end());
  return comm.routes.all_near && comm.ranks() >= 3 && std::ssize(gpus) == comm.ranks() &&
         comm.settings.scratch.empty() &&
         (comm.group->processes() == 1 || &comm.group->platform() == &net::operating_system());
}

// Runs a step in all processes, and gives the first failure of the driver or the system in any, or "".
template <class Step>
std::string first_failure(ProcessGroup& group, Step step) {
  const std::vector<std::string> failures = group.all_or_none([&]() -> std::string {
    try {
      step();
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  });
  const auto first = std::ranges::find_if_not(failures, &std::string::empty);
  return first == failures.end() ? "" : *first;
}

}  // namespace

SwitchMemory::SwitchMemory(CommContext& comm, std::size_t bytes) {
  if (!could_use_switch(comm)) return;
  ProcessGroup& group = *comm.group;
  const bool is_maker = group.self() == 0;
  std::optional<net::DescriptorInbox> inbox;
  const auto offers = group.all_or_none([&] {
    const auto is_offered = [&](int rank) { return Multicast::is_offered(*comm.devices[rank].gpu()); };
    const bool offers_it = comm.settings.uses_switch && std::ranges::all_of(comm.local_ranks(), is_offered);
    return std::pair(offers_it, offers_it && !is_maker ? inbox.emplace().ticket() : "");
  });
  if (!std::ranges::all_of(offers, [](const auto& offer) { return offer.first; })) return;

  const Device& device = comm.devices[comm.local_ranks()[0]];
  const std::function<void()> steps[] = {
      [&] {
        if (!is_maker) return;
        object = std::make_unique<Multicast>(device, comm.ranks(), bytes);
        for (const auto& [offers_it, ticket] : std::span(offers).subspan(1))
          net::DescriptorInbox::send(ticket, object->share().number());
      },
      [&] {
        if (!is_maker) object = std::make_unique<Multicast>(device, comm.ranks(), bytes, inbox->take());
        for (const int rank : comm.local_ranks()) object->add(comm.devices[rank]);
      },
      [&] {
        for (const int rank : comm.local_ranks()) addresses[rank] = object->bind(comm.devices[rank]);
      }};
  for (const std::function<void()>& step : steps) {
    const std::string failure = first_failure(group, step);
    if (failure.empty()) continue;
    log_at(LogLevel::warn, "the GPUs offer multicast, but calls go without the switch, which is slower: {}",
           failure);
    addresses.clear();
    object.reset();
    return;
  }
}

}  // namespace lockstep
