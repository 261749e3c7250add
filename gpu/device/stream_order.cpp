#include "device/stream_order.h"

#include <algorithm>
#include <cstring>
#include <set>

#include "kernels/utility.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {

LaunchStreams::LaunchStreams(const Gpu& gpu, std::span<const RankStream> ranks) {
  for (const RankStream& given : ranks) {
    if (reinterpret_cast<std::uintptr_t>(given.stream) == driver::per_thread_stream &&
        given.thread != net::this_thread_id()) {
      refuse(
          "rank {}: stream is the per-thread default stream, which another rank's thread can't launch on; "
          "create a stream",
          given.rank);
    }
    if (std::ranges::count(streams, given.stream) == 0) streams.push_back(given.stream);
  }
  // A default stream's handle stands for that of the current context.
  std::optional<Gpu::Current> current;
  if (std::ranges::any_of(streams, [](StreamHandle it) {
        return reinterpret_cast<std::uintptr_t>(it) <= driver::per_thread_stream;
      }))
    current.emplace(gpu);
  capture = gpu.capture_id(lead());
  for (StreamHandle stream : std::span(streams).subspan(1)) {
    if (gpu.capture_id(stream) == capture) continue;
    std::set<int> sharers;
    for (const RankStream& given : ranks) sharers.insert(given.rank);
    refuse(
        "{} share GPU {} and must run as one kernel, but their streams are not in the same graph capture; "
        "capture them on one stream, or on streams forked from one",
        describe_ranks(std::vector(sharers.begin(), sharers.end())), gpu.index());
  }
}

void StreamOrder::join_streams(const LaunchStreams& on) {
  for (StreamHandle stream : std::span(on.streams).subspan(1)) {
    joined_.record(stream);
    joined_.hold(on.lead());
  }
}

void StreamOrder::ExternalEvent::hold_replays(StreamHandle stream) const {
  const Gpu& gpu = *device().gpu();
  gpu.check(gpu.api.wait_event(stream, static_cast<driver::Event>(handle()), driver::event_wait_external),
            "capturing a wait for an event");
}

void StreamOrder::ExternalEvent::record_in_replays(StreamHandle stream) {
  const Gpu& gpu = *device().gpu();
  gpu.check(gpu.api.record_event_with_flags(static_cast<driver::Event>(handle()), stream,
                                            driver::event_record_external),
            "capturing the record of an event");
}

Event* StreamOrder::captured_done(std::uint64_t capture) {
  const auto found = std::ranges::find(captured_, capture, &CapturedTurn::capture);
  return found != captured_.end() ? &found->done : nullptr;
}

// Calls share scratch and counters, so they take turns whatever their streams. A graph's first call waits for
// all that was launched before the graph, and its others for the call before them. Even the last call's
// stream handle must wait: the driver gives a destroyed stream's to a new one while its work is still
// running.
void StreamOrder::take_turn(const LaunchStreams& on) {
  if (on.capture == 0) return done_.hold(on.lead());
  if (const Event* earlier = captured_done(on.capture)) return earlier->hold(on.lead());
  done_.hold_replays(on.lead());
}

void StreamOrder::end_turn(const LaunchStreams& on) {
  constexpr std::size_t most_open_captures = 64;
  if (on.capture == 0) return done_.record(on.lead());
  done_.record_in_replays(on.lead());
  if (captured_done(on.capture) == nullptr) {
    if (captured_.size() == most_open_captures) captured_.pop_back();
    captured_.push_front({on.capture, Event(done_.device(), Event::Timing::off)});
  }
  captured_done(on.capture)->record(on.lead());
}

void StreamOrder::release_streams(const LaunchStreams& on) {
  const Event& done = on.capture == 0 ? done_ : *captured_done(on.capture);
  for (StreamHandle stream : std::span(on.streams).subspan(1)) done.hold(stream);
}

void StreamOrder::drain() const noexcept try {
  done_.synchronize();
} catch (const Error&) {  // The GPU has failed, or the driver has shut down, so nothing is running.
}

void stage(Gpu& gpu, std::byte* destination, std::span<const std::byte> bytes, StreamHandle stream) {
  using kernels::StageParameters;
  const Kernel& kernel = gpu.kernel("stage");
  const auto threads =
      static_cast<unsigned>(std::min(kernel.best_threads, 4 * gpu.attribute(driver::attribute_warp_size)));
  StageParameters parameters{};
  for (std::size_t offset = 0; offset < bytes.size(); offset += StageParameters::capacity) {
    const std::size_t size = std::min(bytes.size() - offset, StageParameters::capacity);
    parameters.destination = destination + offset;
    parameters.packs = (size + 15) / 16;
    std::memcpy(parameters.payload, bytes.data() + offset, size);
    gpu.launch(kernel, {1, threads}, &parameters, stream);
  }
}

}  // namespace lockstep
