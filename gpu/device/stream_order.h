// Puts one launch into the order of several streams, and after the earlier launches that use the same memory.
#pragma once

#include <list>
#include <span>
#include <vector>

#include "lockstep/gpu.h"
#include "net/this_process.h"

namespace lockstep {

// The stream that a rank gave, and the thread that gave it.
struct RankStream {
  int rank;
  StreamHandle stream;
  net::ThreadId thread;
};

// The streams of some ranks on one GPU. The launch goes on the first. Needs some context to be current.
struct LaunchStreams {
  LaunchStreams(const Gpu& gpu, std::span<const RankStream> ranks);  // An Error if they can't share a launch.
  LaunchStreams(const Gpu& gpu, StreamHandle stream) : streams{stream}, capture(gpu.capture_id(stream)) {}

  StreamHandle lead() const { return streams[0]; }

  std::vector<StreamHandle> streams;
  std::uint64_t capture;  // The id of the capture that all are in, or 0.
};

// Launches take turns in the order in which the host makes them; for captured ones, that is the order in
// which their graphs are launched.
class StreamOrder {
 public:
  explicit StreamOrder(const Device& device) : joined_(device, Event::Timing::off), done_(device) {}

  void join_streams(const LaunchStreams& on);  // The lead waits for the others.
  void take_turn(const LaunchStreams& on);     // And for the last launch that took one.
  void end_turn(const LaunchStreams& on);
  void release_streams(const LaunchStreams& on);  // The others wait for the end of the turn.
  void drain() const noexcept;                    // The host does.

 private:
  // In a capture, these make nodes through which every replay waits for the event, or records it.
  struct ExternalEvent : Marker {
    using Marker::Marker;
    void hold_replays(StreamHandle stream) const;
    void record_in_replays(StreamHandle stream);
  };

  // The end of a capture's last turn, as an edge of its graph.
  struct CapturedTurn {
    std::uint64_t capture;
    Event done;
  };
  Event* captured_done(std::uint64_t capture);

  Event joined_;
  ExternalEvent done_;
  std::list<CapturedTurn> captured_;  // Of the latest captures, since several may be open at once.
};

// Copies whole packs to device memory by kernel launches (kernels/utility.h).
void stage(Gpu& gpu, std::byte* destination, std::span<const std::byte> bytes, StreamHandle stream);

}  // namespace lockstep
