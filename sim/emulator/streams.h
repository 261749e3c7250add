// Streams, events, captures and graphs: what orders tasks.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "emulator/host_thread.h"
#include "emulator/scheduler.h"

namespace lockstep::emulator {

struct Frontier;

struct GraphNode {
  Task task;
  std::vector<std::size_t> before;
  // External events, which each launch of the graph waits for and records as a stream would.
  std::shared_ptr<const Frontier> awaits;
  std::shared_ptr<Frontier> records;
};
using GraphNodes = std::vector<GraphNode>;

struct Stream;

struct Capture {
  std::uint64_t id;
  int mode;
  const HostThread* thread;
  const SimulatedHost* process;
  std::vector<Stream*> streams;  // The first began it.
  GraphNodes nodes;
  bool invalid = false;
  bool ended = false;
};

// What the next work must come after: jobs, or during a capture, nodes.
struct Frontier {
  Jobs jobs;
  std::shared_ptr<Capture> capture;
  std::vector<std::size_t> nodes;
};

struct Stream {
  int device;
  bool blocking;  // Whether it takes turns with the default stream.
  int queue;      // Of the hardware's.
  Frontier frontier;
};

struct Event {
  int device;
  bool timed;
  std::shared_ptr<Frontier> frontier = std::make_shared<Frontier>();
};

class Streams {
 public:
  explicit Streams(Scheduler& scheduler) : scheduler_(scheduler) {}

  void add_device();

  Stream make(int device, bool blocking);
  Stream& default_stream(int device) { return defaults_[device]; }
  Jobs predecessors(const Stream& stream);  // Of its next work.
  void enqueue(Stream& stream, Task task);
  void record(Event& event, Stream& stream);
  void wait(Stream& stream, const Event& event);
  void record_external(Event& event, Stream& stream);
  void wait_external(Stream& stream, const Event& event);
  void launch(const GraphNodes& graph, Stream& stream);

  void begin_capture(Stream& stream, int mode);
  GraphNodes end_capture(Stream& stream);
  void leave_capture(Stream& stream);              // Ends any capture that a dying stream is in.
  void forbid_during_capture(const char* action);  // Any capture that the action could upset.
  static void forbid_in_capture(const Frontier& frontier, const char* action);

  std::map<const void*, Stream> created;
  std::map<std::pair<const HostThread*, int>, const void*> per_thread;  // By device too: a key of `created`.

 private:
  GraphNode& add_event_node(Stream& stream);
  void close(const std::shared_ptr<Capture>& capture);

  Scheduler& scheduler_;
  std::vector<int> made_;  // By device.
  std::deque<Stream> defaults_;
  std::vector<std::shared_ptr<Capture>> captures_;
  std::uint64_t next_capture_id_ = 1;
};

}  // namespace lockstep::emulator
