#include "nccl/comm.h"

#include <shared_mutex>
#include <utility>

#include "nccl/report.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"

namespace lockstep::nccl {
namespace {

// Many programs exit without destroying their communicators.
struct Registry {
  std::shared_mutex mutex;  // Every call reads the map, and calls must not exclude each other.
  std::map<Handle, SharedComm> comms;
};
Registry& registry() { return net::process_local<Registry>(); }

// Numbered across communicators, so that one's operator is unknown to the others.
Reducer new_reducer() {
  static std::atomic<std::uint64_t> made = 0;
  constexpr int first = static_cast<int>(Reducer::count);
  return static_cast<Reducer>(first + made++ % (INT32_MAX - first));
}

[[noreturn]] void refuse_reducer(Reducer reducer) {
  refuse("op is {}, which was not made for this communicator, or was destroyed", static_cast<int>(reducer));
}

}  // namespace

void* new_token() {
  static std::atomic<std::uintptr_t> last = 0x10000;
  return reinterpret_cast<void*>(last += 16);
}

Comm::Comm(NcclSettings given, bool is_blocking)
    : handle(static_cast<Handle>(new_token())), settings(std::move(given)), blocking(is_blocking) {}

void Comm::become(Communicator communicator) {
  offer_hooks();
  auto made = std::make_shared<RankState>(std::move(communicator), settings);
  const std::lock_guard lock(mutex_);
  if (phase_ != Phase::open) fail(ErrorCode::aborted, "the communicator was aborted during its set-up");
  state_ = std::move(made);
}

std::shared_ptr<RankState> Comm::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

std::shared_ptr<RankState> Comm::ready() const {
  const std::lock_guard lock(mutex_);
  if (in_background_ > 0)
    refuse(
        "the communicator's last call is in progress; poll ncclCommGetAsyncError until it gives ncclSuccess");
  if (state_) return state_;
  if (failure_ != Result::success) throw Refusal{failure_, "the communicator's set-up failed"};
  misuse("the communicator is not set up yet; end the group that makes it first");
}

std::shared_ptr<RankState> Comm::open() const {
  const Phase now = phase();
  if (now == Phase::revoked) misuse("the communicator was revoked");
  if (now == Phase::finalized) misuse("the communicator was finalized");
  return ready();
}

void Comm::enter(Phase phase) {
  const std::lock_guard lock(mutex_);
  if (phase_ != Phase::open)
    refuse("the communicator was already {}", phase_ == Phase::revoked ? "revoked" : "finalized");
  phase_ = phase;
  set_up.request_stop();
}

std::shared_ptr<RankState> Comm::close() {
  {
    const std::lock_guard lock(registry().mutex);
    registry().comms.erase(handle);
  }
  const std::lock_guard lock(mutex_);
  phase_ = Phase::closed;
  set_up.request_stop();
  return std::exchange(state_, nullptr);
}

void Comm::end_background(Result result) {
  set_failure(result);  // First, so that whoever sees the call end sees its result.
  --in_background_;
}

void Comm::set_failure(Result result) {
  const std::lock_guard lock(mutex_);
  if (failure_ == Result::success) failure_ = result;
}

Result Comm::status(const char* function) {
  std::unique_lock lock(mutex_);
  if (in_background_ > 0) return Result::in_progress;
  if (phase_ == Phase::revoked) return Result::success;
  if (failure_ != Result::success || !state_) return failure_;
  try {
    state_->check();
    return Result::success;
  } catch (...) {
    lock.unlock();
    const Result result = report_current_exception(function);
    set_failure(result);
    return result;
  }
}

Reducer Comm::add_premultiplier(const Premultiplier& premultiplier) {
  const std::lock_guard lock(mutex_);
  Reducer reducer = new_reducer();
  while (!premultipliers_.emplace(reducer, premultiplier).second) reducer = new_reducer();
  return reducer;
}

Premultiplier Comm::premultiplier(Reducer reducer) const {
  const std::lock_guard lock(mutex_);
  const auto known = premultipliers_.find(reducer);
  if (known == premultipliers_.end()) refuse_reducer(reducer);
  return known->second;
}

void Comm::remove_premultiplier(Reducer reducer) {
  const std::lock_guard lock(mutex_);
  if (premultipliers_.erase(reducer) == 0) refuse_reducer(reducer);
}

void Comm::note(const CallInfo& info) {
  const std::lock_guard lock(mutex_);
  latest_ = info;
  ++calls_;
}

std::optional<std::pair<int, std::string>> Comm::describe_latest_call() const {
  const std::lock_guard lock(mutex_);
  if (!state_) return std::nullopt;
  const Communicator& ours = state_->communicator;
  const std::string who =
      fmt::format("rank {} of {}, on GPU {}", ours.rank(), ours.size(), ours.device().index());
  if (calls_ == 0) return std::pair(ours.rank(), who + ", has made no call");
  return std::pair(ours.rank(), fmt::format("{}, is at call {}: {}", who, calls_, latest_.describe()));
}

SharedComm make_comm(const NcclSettings& settings, bool blocking) {
  auto comm = std::make_shared<Comm>(settings, blocking);
  const std::lock_guard lock(registry().mutex);
  return registry().comms[comm->handle] = comm;
}

SharedComm find_comm(Handle handle) {
  require_pointer(handle, "comm");
  const std::shared_lock lock(registry().mutex);
  const auto known = registry().comms.find(handle);
  if (known == registry().comms.end()) refuse("comm was destroyed, or never made");
  return known->second;
}

std::vector<SharedComm> all_comms() {
  const std::shared_lock lock(registry().mutex);
  std::vector<SharedComm> comms;
  comms.reserve(registry().comms.size());
  for (const auto& [handle, comm] : registry().comms) comms.push_back(comm);
  return comms;
}

std::string describe_latest_calls() {
  constexpr int most_lines = 32;
  std::multimap<int, std::string> by_rank;
  for (const SharedComm& comm : all_comms()) {
    if (auto line = comm->describe_latest_call()) by_rank.insert(std::move(*line));
  }
  std::string text;
  int lines = 0;
  for (const auto& [rank, line] : by_rank) {
    if (++lines <= most_lines) text += "  " + line + "\n";
  }
  return lines > most_lines ? fmt::format("{}  and {} more\n", text, lines - most_lines) : text;
}

}  // namespace lockstep::nccl
