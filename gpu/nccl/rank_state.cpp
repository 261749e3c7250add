#include "nccl/rank_state.h"

#include <algorithm>
#include <utility>

#include "lockstep/gpu.h"
#include "nccl/report.h"
#include "net/wait.h"
#include "vocabulary/fail.h"

namespace lockstep::nccl {

bool is_per_thread(StreamHandle stream) {
  return reinterpret_cast<std::uintptr_t>(stream) == driver::per_thread_stream;
}

void Registrations::add(const void* handle, Entry entry) {
  const std::lock_guard lock(mutex_);
  entries_.emplace(handle, std::move(entry));
}

bool Registrations::remove(const void* handle) {
  const std::lock_guard lock(mutex_);
  return entries_.erase(handle) > 0;
}

void Registrations::forget(const void* allocation) {
  const std::lock_guard lock(mutex_);
  for (auto& [handle, entry] : entries_) {
    if (entry.allocation == allocation) entry.local.reset();
  }
}

RankState::RankState(Communicator ours, const NcclSettings& settings)
    : communicator(std::move(ours)),
      strictness(settings.strict ? std::make_unique<Strictness>(communicator) : nullptr),
      real(settings.handed_over == 0 ? nullptr : std::make_unique<RealComm>(communicator, settings)),
      own_stream_(communicator.device()),
      link_(communicator.device(), Event::Timing::off),
      done_(communicator.device()),
      staging_order_(communicator.device()) {}

// Another rank's thread may do the launching, and it can't name this thread's default stream.
StreamHandle RankState::merge(std::span<const StreamHandle> streams) {
  if (stopped_) fail(ErrorCode::aborted, "the communicator was aborted");
  const Gpu::Current current(gpu());
  for (StreamHandle stream : streams) {
    if (!gpu().owns(stream)) {
      refuse("rank {}: stream belongs to another GPU or context; the rank is on GPU {}", communicator.rank(),
             gpu().index());
    }
    if (stream != streams[0] && gpu().capture_id(stream) != gpu().capture_id(streams[0]))
      misuse("the streams that a group gives one communicator must be in the same graph capture, or in none");
  }
  StreamHandle merged = is_per_thread(streams[0]) ? own_stream_ : streams[0];
  for (StreamHandle stream : streams) {
    if (stream == merged) continue;
    link_.record(stream);
    link_.hold(merged);
  }
  return merged;
}

void RankState::branch(StreamHandle merged, std::span<const StreamHandle> streams) {
  const Gpu::Current current(gpu());
  const bool capturing = gpu().capture_id(merged) != 0;
  if (capturing) captured_ = true;
  if (std::exchange(is_staging_, false)) staging_order_.end_turn({gpu(), merged});
  Event& end = capturing ? link_ : done_;
  end.record(merged);
  for (StreamHandle stream : streams) {
    if (stream != merged) end.hold(stream);
  }
}

std::byte* RankState::staging(std::size_t bytes, StreamHandle stream) {
  const Gpu::Current current(gpu());
  staging_order_.take_turn({gpu(), stream});
  is_staging_ = true;
  const std::size_t room = staging_.empty() ? 0 : staging_.back().size();
  if (room >= bytes) return staging_.back().data();
  const RelaxedCapture relaxed(gpu());
  return staging_.emplace_back(communicator.device(), std::max(bytes, 2 * room)).data();
}

// An abort reaches every rank. Programs also use NCCL's, which is local, just to leave: so a rank whose work
// is done must not cut short the slower ones.
void RankState::stop() {
  stopped_ = true;
  if (busy_ > 0 || captured_ || !done_.has_passed()) communicator.abort();
  if (real) real->abort();
}

// There is no telling whether a graph is running, so `stop` must assume it. Here the kernels find out.
void RankState::leave() {
  stopped_ = true;
  if (busy_ > 0 || !done_.has_passed()) return stop();
  captured_ ? communicator.withdraw() : communicator.leave();
  if (real) real->abort();
}

void RankState::drain() const {
  net::Wait{net::this_platform()}.until([&] { return busy_ == 0; });
  if (!captured_) return done_.synchronize();
  const Gpu::Current current(gpu());
  gpu().check(gpu().api.synchronize_context(), "waiting for its work");
}

// Other processes may exit without a word once their calls are done. As in NCCL, that fails only the calls
// that needed them.
void RankState::check() const {
  if (stopped_) return;
  try {
    communicator.check();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::network || communicator.was_cut_short()) throw;
  }
  if (real) real->check();
}

}  // namespace lockstep::nccl
