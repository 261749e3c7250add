#include "emulator/streams.h"

#include <algorithm>
#include <set>
#include <utility>

#include "emulator/state.h"

namespace lockstep::emulator {
namespace {

template <class T>
void add_missing(std::vector<T>& list, const std::vector<T>& more) {
  for (const T& item : more) {
    if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
  }
}

[[noreturn]] void spoil(Capture& capture, int code, const std::string& cause) {
  capture.invalid = true;
  reject(code, "{}", cause);
}

// Work that was captured must lead to the first stream's end, or to a node that the program added itself.
bool all_joined(const Capture& capture) {
  const std::map<NodeHandle, GraphNode>& nodes = capture.graph->nodes;
  NodeHandles pending = capture.streams[0]->frontier.nodes;
  for (const auto& [handle, node] : nodes) {
    if (!node.was_captured) pending.push_back(handle);
  }
  std::set<NodeHandle> reached;
  while (!pending.empty()) {
    const auto node = nodes.find(pending.back());
    pending.pop_back();
    if (node != nodes.end() && reached.insert(node->first).second)
      pending.insert(pending.end(), node->second.before.begin(), node->second.before.end());
  }
  return reached.size() == nodes.size();
}

void require_same_device(int event_device, const Stream& stream) {
  if (event_device != stream.device)
    reject(driver::invalid_handle, "an event of GPU {} was recorded on a stream of GPU {}", event_device,
           stream.device);
}

}  // namespace

void Streams::add_device() {
  made_.push_back(0);
  defaults_.push_back(make(static_cast<int>(defaults_.size()), false));
}

Stream Streams::make(int device, bool blocking) {
  const int queues = scheduler_.hardware_queues();
  const int queue =
      queues == 0 ? Scheduler::no_queue : std::exchange(made_[device], (made_[device] + 1) % queues);
  return {device, blocking, queue, {}, next_stream_id_++};
}

Jobs Streams::predecessors(const Stream& stream) {
  Jobs jobs = stream.frontier.jobs;
  if (stream.blocking) add_missing(jobs, defaults_[stream.device].frontier.jobs);
  if (&stream != &defaults_[stream.device]) return jobs;
  for (const auto& [handle, other] : created) {
    if (other.device != stream.device || !other.blocking) continue;
    forbid_in_capture(other.frontier, "using the default stream");
    add_missing(jobs, other.frontier.jobs);
  }
  return jobs;
}

void Streams::enqueue(Stream& stream, Task task) {
  task.device = stream.device;
  Frontier& frontier = stream.frontier;
  if (frontier.capture) return capture_node(stream, {std::move(task)});
  frontier.jobs = {scheduler_.submit(std::move(task), predecessors(stream), stream.queue)};
}

void Streams::capture_node(Stream& stream, GraphNode node) {
  Frontier& frontier = stream.frontier;
  if (!frontier.capture) reject(driver::illegal_state, "an event can be external only in a capture");
  if (frontier.capture->invalid) reject(driver::capture_invalidated, "an earlier error spoiled the capture");
  if (node.records) require_same_device(node.task.device, stream);
  node.task.device = stream.device;
  node.before = frontier.nodes;
  node.was_captured = true;
  frontier.nodes = {frontier.capture->graph->add(std::move(node))};
}

void Streams::record(Event& event, Stream& stream) {
  require_same_device(event.device, stream);
  if (!stream.frontier.capture) enqueue(stream, {});
  *event.frontier = stream.frontier;
}

void Streams::wait(Stream& stream, const Event& event) {
  Frontier& own = stream.frontier;
  const Frontier& awaited = *event.frontier;
  if (!awaited.capture) {
    if (own.capture && !awaited.jobs.empty())
      spoil(*own.capture, driver::capture_isolation,
            "a capturing stream waited for an event from outside the capture");
    return add_missing(own.jobs, awaited.jobs);
  }
  if (awaited.capture->ended)
    reject(driver::invalid_value, "a stream waited for an event from a capture that has ended");
  if (own.capture && own.capture != awaited.capture)
    spoil(*own.capture, driver::capture_merge, "an event would merge two captures");
  if (&stream == &defaults_[stream.device])
    spoil(*awaited.capture, driver::capture_unsupported, "the default stream can't join a capture");
  if (!own.capture) awaited.capture->streams.push_back(&stream);
  own.capture = awaited.capture;
  add_missing(own.nodes, awaited.nodes);
}

// Returns the jobs that nothing else of the graph comes after.
Jobs Streams::submit(const Graph& graph, const Jobs& start) {
  const auto objects =
      graph.objects.empty() ? nullptr : std::make_shared<const decltype(graph.objects)>(graph.objects);
  std::map<NodeHandle, Jobs> ends;
  for (NodeHandle handle : graph.in_order()) {
    const GraphNode& node = graph.nodes.at(handle);
    Jobs before = node.before.empty() ? start : Jobs();
    for (NodeHandle earlier : node.before) add_missing(before, ends.at(earlier));
    if (node.awaits) add_missing(before, node.awaits->jobs);
    if (node.child) before = submit(*node.child, before);
    Task task = node.is_enabled ? node.task : Task{.device = node.task.device};
    task.kept = objects;
    ends[handle] = {scheduler_.submit(std::move(task), before)};
    if (node.records) *node.records = {ends[handle]};
  }
  for (const auto& [handle, node] : graph.nodes) {
    for (NodeHandle earlier : node.before) ends.erase(earlier);
  }
  Jobs last = graph.nodes.empty() ? start : Jobs();
  for (const auto& [handle, jobs] : ends) last.push_back(jobs[0]);
  return last;
}

// A launch also comes after the graph's last one, on whichever stream.
void Streams::launch(Graph& executable, Stream& stream) {
  Jobs start = predecessors(stream);
  add_missing(start, executable.last_launch);
  executable.last_launch = submit(executable, start);
  stream.frontier.jobs.insert(stream.frontier.jobs.end(), executable.last_launch.begin(),
                              executable.last_launch.end());
  enqueue(stream, {});
}

const void* Streams::add_graph(const std::shared_ptr<Graph>& graph) {
  if (graph->handle == nullptr) graph->handle = State::new_handle<const void*>();
  graphs[graph->handle] = graph;
  return graph->handle;
}

void Streams::remove_graph(const void* handle) {
  const auto removed = graphs.extract(handle);
  if (!removed) return;
  for (const auto& [its_handle, node] : removed.mapped()->nodes) {
    if (node.child) remove_graph(node.child->handle);
  }
}

void Streams::begin_capture(Stream& stream, int mode, std::shared_ptr<Graph> into) {
  if (&stream == &defaults_[stream.device])
    reject(driver::capture_unsupported, "the default stream can't be captured");
  if (stream.frontier.capture) reject(driver::illegal_state, "the stream is already capturing");
  const HostThread& thread = HostThread::current();
  const bool owns_graph = !into;
  if (owns_graph) add_graph(into = std::make_shared<Graph>());
  for (auto& [handle, node] : into->nodes) node.was_captured = false;
  stream.frontier.capture = captures_.emplace_back(std::make_shared<Capture>(
      Capture{next_capture_id_++, mode, &thread, thread.process, {&stream}, into, owns_graph}));
}

void Streams::close(const std::shared_ptr<Capture>& capture, bool has_failed) {
  if (has_failed && capture->owns_graph) remove_graph(capture->graph->handle);
  capture->graph = nullptr;  // Events keep the capture.
  capture->ended = true;
  std::erase(captures_, capture);
  for (Stream* member : capture->streams) {
    member->frontier.capture.reset();
    member->frontier.nodes.clear();
  }
}

void Streams::leave_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.frontier.capture;
  if (!capture) return;
  if (capture->streams[0] == &stream) return close(capture, true);
  std::erase(capture->streams, &stream);
}

const void* Streams::end_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.frontier.capture;
  if (!capture) reject(driver::illegal_state, "the stream is not capturing");
  if (capture->streams[0] != &stream)
    reject(driver::capture_unmatched, "the capture began on another stream");
  const bool joined = all_joined(*capture);
  const void* const graph = capture->graph->handle;
  close(capture, capture->invalid || !joined);
  if (capture->invalid) reject(driver::capture_invalidated, "an earlier error spoiled the capture");
  if (!joined)
    reject(driver::capture_unjoined, "a stream that forked from the capture did not join it again");
  return graph;
}

void Streams::forbid_during_capture(const char* action) {
  const HostThread& thread = HostThread::current();
  for (const std::shared_ptr<Capture>& capture : captures_) {
    const int laxer = std::max(capture->mode, thread.capture_mode);
    const bool exempt = capture->process != thread.process || laxer == driver::capture_mode_relaxed ||
                        (laxer == driver::capture_mode_thread_local && capture->thread != &thread);
    if (!exempt)
      spoil(*capture, driver::capture_unsupported, fmt::format("{} is not allowed during a capture", action));
  }
}

void Streams::forbid_in_capture(const Frontier& frontier, const char* action) {
  if (frontier.capture)
    spoil(*frontier.capture, driver::capture_unsupported,
          fmt::format("{} is not allowed during a capture", action));
}

}  // namespace lockstep::emulator
