#include "emulator/streams.h"

#include <algorithm>
#include <utility>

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

bool all_joined(const Capture& capture) {
  std::vector<bool> reached(capture.nodes.size());
  for (const std::size_t node : capture.streams[0]->frontier.nodes) reached[node] = true;
  for (std::size_t node = reached.size(); node-- > 0;) {
    if (!reached[node]) return false;
    for (const std::size_t earlier : capture.nodes[node].before) reached[earlier] = true;
  }
  return true;
}

void require_same_device(const Event& event, const Stream& stream) {
  if (event.device != stream.device)
    reject(driver::invalid_handle, "an event of GPU {} was recorded on a stream of GPU {}", event.device,
           stream.device);
}

}  // namespace

void Streams::add_device() {
  made_.push_back(0);
  defaults_.push_back(make(static_cast<int>(defaults_.size()), false));
}

Stream Streams::make(int device, bool blocking) {
  const int queues = scheduler_.hardware_queues();
  if (queues == 0) return {device, blocking, Scheduler::no_queue};
  return {device, blocking, std::exchange(made_[device], (made_[device] + 1) % queues)};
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
  if (!frontier.capture) {
    frontier.jobs = {scheduler_.submit(std::move(task), predecessors(stream), stream.queue)};
    return;
  }
  if (frontier.capture->invalid) reject(driver::capture_invalidated, "an earlier error spoiled the capture");
  frontier.capture->nodes.push_back({std::move(task), frontier.nodes});
  frontier.nodes = {frontier.capture->nodes.size() - 1};
}

void Streams::record(Event& event, Stream& stream) {
  require_same_device(event, stream);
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

GraphNode& Streams::add_event_node(Stream& stream) {
  if (!stream.frontier.capture) reject(driver::illegal_state, "an event can be external only in a capture");
  enqueue(stream, {});
  return stream.frontier.capture->nodes.back();
}

void Streams::record_external(Event& event, Stream& stream) {
  require_same_device(event, stream);
  add_event_node(stream).records = event.frontier;
}

void Streams::wait_external(Stream& stream, const Event& event) {
  add_event_node(stream).awaits = event.frontier;
}

void Streams::launch(const GraphNodes& graph, Stream& stream) {
  forbid_in_capture(stream.frontier, "launching a graph");
  const Jobs start = predecessors(stream);
  Jobs jobs;
  for (const GraphNode& node : graph) {
    Jobs before = node.before.empty() ? start : Jobs();
    for (const std::size_t earlier : node.before) before.push_back(jobs[earlier]);
    if (node.awaits) add_missing(before, node.awaits->jobs);
    jobs.push_back(scheduler_.submit(node.task, before));
    if (node.records) *node.records = {{jobs.back()}};
  }
  add_missing(stream.frontier.jobs, jobs);
  enqueue(stream, {});
}

void Streams::begin_capture(Stream& stream, int mode) {
  if (&stream == &defaults_[stream.device])
    reject(driver::capture_unsupported, "the default stream can't be captured");
  if (stream.frontier.capture) reject(driver::illegal_state, "the stream is already capturing");
  const HostThread& thread = HostThread::current();
  stream.frontier.capture = captures_.emplace_back(
      std::make_shared<Capture>(Capture{next_capture_id_++, mode, &thread, thread.process, {&stream}}));
}

void Streams::close(const std::shared_ptr<Capture>& capture) {
  capture->ended = true;
  std::erase(captures_, capture);
  for (Stream* member : capture->streams) {
    member->frontier.capture.reset();
    member->frontier.nodes.clear();
  }
}

void Streams::leave_capture(Stream& stream) {
  if (const std::shared_ptr<Capture> capture = stream.frontier.capture) close(capture);
}

GraphNodes Streams::end_capture(Stream& stream) {
  const std::shared_ptr<Capture> capture = stream.frontier.capture;
  if (!capture) reject(driver::illegal_state, "the stream is not capturing");
  if (capture->streams[0] != &stream)
    reject(driver::capture_unmatched, "the capture began on another stream");
  const bool joined = all_joined(*capture);
  close(capture);
  if (capture->invalid) reject(driver::capture_invalidated, "an earlier error spoiled the capture");
  if (!joined)
    reject(driver::capture_unjoined, "a stream that forked from the capture did not join it again");
  return std::move(capture->nodes);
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
