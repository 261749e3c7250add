#include "nccl/strictness.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "lockstep/gpu.h"
#include "nccl/report.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::nccl {
namespace {

// The process's one T for a key, for as long as somebody holds it.
template <class T, class Key, class... Arguments>
std::shared_ptr<T> shared_for(Key key, const Arguments&... arguments) {
  struct Known {
    net::Mutex mutex;
    std::map<Key, std::weak_ptr<T>> by_key;
  };
  Known& known = net::process_local<Known>();
  const std::lock_guard lock(known.mutex);
  std::erase_if(known.by_key, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<T> shared = known.by_key[key].lock();
  if (!shared) known.by_key[key] = shared = std::make_shared<T>(arguments...);
  return shared;
}

void require_a_gpu_each(const Communicator& ours) {
  std::map<int, std::vector<int>> tenants;
  for (int rank = 0; const int gpu : ours.gpu_numbers()) tenants[gpu].push_back(rank++);
  for (const auto& [gpu, ranks] : tenants) {
    if (ranks.size() == 1) continue;
    misuse(fmt::format(
        "{} are on one GPU, which NCCL does not allow; give each rank its own, with cudaSetDevice before "
        "ncclCommInitRank, or in the list of ncclCommInitAll",
        describe_ranks(ranks)));
  }
}

}  // namespace

// The nth collective of each rank is one call, and so are the nth send and the nth receive of a pair.
struct Strictness::OpenCalls {
  using Route = std::pair<int, int>;  // A sender and a receiver; for collectives, -1 twice.
  struct Part {
    int rank;
    Caller caller;
  };

  // Returns the rank for which the caller's thread made a part of the call in another group, if it did.
  std::optional<int> add(int rank, const CallInfo& info, const Caller& caller) {
    const Route route = !info.is_message() ? Route(-1, -1)
                        : info.receives    ? Route(info.root, rank)
                                           : Route(rank, info.root);
    const std::pair call(route, made[{route, rank, info.receives}]++);
    if (info.is_message() && !ranks.contains(info.root)) return std::nullopt;
    std::vector<Part>& others = parts[call];
    for (const Part& other : others) {
      if (other.caller.thread == caller.thread && other.caller.group != caller.group) return other.rank;
    }
    others.push_back({rank, caller});
    if (others.size() >= (info.is_message() ? 2 : ranks.size())) parts.erase(call);
    return std::nullopt;
  }

  net::Mutex mutex;
  std::set<int> ranks;
  std::map<std::tuple<Route, int, bool>, std::uint64_t> made;  // By route, rank, and whether it receives.
  std::map<std::pair<Route, std::uint64_t>, std::vector<Part>> parts;  // Of the calls that still lack some.
};

struct Strictness::LastSend {
  explicit LastSend(const Device& device) : end(device, Event::Timing::off) {}

  net::Mutex mutex;
  Event end;
};

Caller Caller::next() {
  static std::atomic<std::uint64_t> groups = 0;
  const std::uint64_t group = ++groups;
  std::uint64_t& thread = thread_context().nccl_caller;
  if (thread == 0) thread = group;
  return {thread, group};
}

Strictness::Strictness(const Communicator& ours)
    : ours_(ours),
      open_calls_(shared_for<OpenCalls>(ours.handle().get())),
      last_send_(shared_for<LastSend>(ours.device().index(), ours.device())) {
  require_a_gpu_each(ours);
  const std::lock_guard lock(open_calls_->mutex);
  open_calls_->ranks.insert(ours.rank());
}

void Strictness::require_group(std::span<const CallInfo> infos, const Caller& caller) {
  std::unique_lock lock(open_calls_->mutex);
  for (const CallInfo& info : infos) {
    const std::optional<int> other = open_calls_->add(ours_.rank(), info, caller);
    if (!other) continue;
    lock.unlock();
    ours_.abort();
    misuse(fmt::format(
        "a group was left out: this thread called {} for rank {}, and the matching call for rank {} before "
        "it. "
        "NCCL may block in the first until the second is made; put both between one ncclGroupStart and "
        "ncclGroupEnd",
        info.function, ours_.rank(), *other));
  }
}

// A graph runs at no known time, so captured work is left out.
void Strictness::follow_sends(StreamHandle stream) const {
  const Gpu& gpu = *ours_.device().gpu();
  const Gpu::Current current(gpu);
  if (gpu.capture_id(stream) != 0) return;
  const std::lock_guard lock(last_send_->mutex);
  last_send_->end.hold(stream);
}

void Strictness::note_sends(std::span<const CallInfo> infos, StreamHandle stream) const {
  const Gpu& gpu = *ours_.device().gpu();
  const Gpu::Current current(gpu);
  const auto sends = [](const CallInfo& it) { return it.is_message() && !it.receives; };
  if (std::ranges::none_of(infos, sends) || gpu.capture_id(stream) != 0) return;
  const std::lock_guard lock(last_send_->mutex);
  last_send_->end.hold(stream);  // The group may have sent on another communicator too.
  last_send_->end.record(stream);
}

}  // namespace lockstep::nccl
