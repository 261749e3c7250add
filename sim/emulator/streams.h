// Streams, events, captures and graphs: what orders tasks.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <vector>

#include "emulator/graph.h"
#include "emulator/host_thread.h"
#include "emulator/scheduler.h"

namespace lockstep::emulator {

struct Stream;

struct Capture {
  std::uint64_t id;
  int mode;
  const HostThread* thread;
  const SimulatedHost* process;
  std::vector<Stream*> streams;  // The first began it.
  std::shared_ptr<Graph> graph;
  bool owns_graph;  // Or the program gave it.
  bool invalid = false;
  bool ended = false;
};

// What the next work must come after: jobs, or during a capture, nodes.
struct Frontier {
  Jobs jobs;
  std::shared_ptr<Capture> capture;
  NodeHandles nodes;
};

struct Stream {
  int device;
  bool blocking;  // Whether it takes turns with the default stream.
  int queue;      // Of the hardware's.
  Frontier frontier;
  std::uint64_t id = 0;
};

struct SharedEvent {
  struct Counts {
    std::atomic<std::uint64_t> recorded;  // By the host.
    std::uint64_t done;                   // By its streams.
  };

  std::unique_ptr<MemoryFile> file;
  Counts* counts;
  std::uint64_t latest = 0;  // The record that `jobs` stand for.
  Jobs jobs;
};

struct Event {
  int device;
  bool timed;
  bool may_be_shared = false;
  std::shared_ptr<SharedEvent> shared;  // With other processes.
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
  void capture_node(Stream& stream, GraphNode node);
  void launch(Graph& executable, Stream& stream);

  const void* add_graph(const std::shared_ptr<Graph>& graph);  // Gives it a handle, if it has none.
  void remove_graph(const void* handle);

  void begin_capture(Stream& stream, int mode, std::shared_ptr<Graph> into = nullptr);
  const void* end_capture(Stream& stream);
  void leave_capture(Stream& stream);              // For a dying stream. It ends a capture that it began.
  void forbid_during_capture(const char* action);  // Any capture that the action could upset.
  static void forbid_in_capture(const Frontier& frontier, const char* action);

  std::map<const void*, std::shared_ptr<Graph>> graphs;  // Executable ones too.
  std::map<const void*, Stream> created;
  std::map<std::pair<const HostThread*, int>, const void*> per_thread;  // By device too: a key of `created`.

 private:
  Jobs submit(const Graph& graph, const Jobs& start);
  void close(const std::shared_ptr<Capture>& capture, bool has_failed);

  Scheduler& scheduler_;
  std::vector<int> made_;  // By device.
  std::deque<Stream> defaults_;
  std::vector<std::shared_ptr<Capture>> captures_;
  std::uint64_t next_capture_id_ = 1, next_stream_id_ = 1;
};

}  // namespace lockstep::emulator
