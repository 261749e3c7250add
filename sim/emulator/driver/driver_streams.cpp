// Driver entries for streams, events and captures.
#include "emulator/driver/driver_graphs.h"
#include "emulator/driver/driver_pools.h"
#include "emulator/driver/driver_transfers.h"

namespace lockstep::emulator {
namespace {

Event& event_of(DriverCall& call, driver::Event handle) {
  return DriverCall::find(call.state.events, handle, "event");
}

// Another process may have recorded it since.
Event& latest(DriverCall& call, driver::Event handle) {
  Event& event = event_of(call, handle);
  if (event.shared) *event.frontier = {shared_event_jobs(call, event)};
  return event;
}

void create_stream(DriverCall& call, driver::Stream* handle, unsigned flags) {
  const int device = call.working_device();
  *handle = State::new_handle<driver::Stream>();
  call.state.streams.created[*handle] =
      call.state.streams.make(device, (flags & driver::stream_non_blocking) == 0);
}

// Its work goes on.
void destroy_stream(DriverCall& call, driver::Stream handle) {
  Stream& stream = DriverCall::find(call.state.streams.created, handle, "stream");
  call.state.streams.leave_capture(stream);
  call.state.streams.created.erase(handle);
}

void stream_context(DriverCall& call, driver::Stream handle, driver::Context* context) {
  const Stream& stream = call.stream(handle);
  Streams::forbid_in_capture(stream.frontier, "asking for the stream's context");
  *context = call.state.contexts[stream.device];
}

void synchronize_stream(DriverCall& call, driver::Stream handle) {
  const Stream& stream = call.stream(handle);
  Streams::forbid_in_capture(stream.frontier, "synchronising the stream");
  call.state.wait_for(call.state.streams.predecessors(stream), call.held);
  sweep_pools(call);
}

void query_stream(DriverCall& call, driver::Stream handle) {
  const Stream& stream = call.stream(handle);
  Streams::forbid_in_capture(stream.frontier, "querying the stream");
  if (!call.state.poll(call.state.streams.predecessors(stream)))
    reject(driver::not_ready, "the stream is busy");
}

void create_event(DriverCall& call, driver::Event* handle, unsigned flags) {
  const int device = call.working_device();
  constexpr unsigned interprocess = 4;
  const bool is_timed = (flags & driver::event_without_timing) == 0,
             may_be_shared = (flags & interprocess) != 0;
  if (is_timed && may_be_shared)
    reject(driver::invalid_value, "an event that other processes share can't be timed");
  *handle = State::new_handle<driver::Event>();
  call.state.events[*handle] = {device, is_timed, may_be_shared};
}

void destroy_event(DriverCall& call, driver::Event handle) {
  if (Event& event = event_of(call, handle); event.shared) close_shared_event(call, event);
  call.state.events.erase(handle);
}

void record_event(DriverCall& call, driver::Event handle, driver::Stream stream) {
  Event& event = event_of(call, handle);
  if (event.shared) event.device = call.stream(stream).device;  // Its maker's GPU is another process's.
  call.state.streams.record(event, call.stream(stream));
  if (event.shared) record_shared_event(call, event, call.stream(stream));
}

void record_event_with_flags(DriverCall& call, driver::Event event, driver::Stream stream, unsigned flags) {
  if (flags == 0) return record_event(call, event, stream);
  if (flags != driver::event_record_external) reject(driver::invalid_value, "there are no flags {}", flags);
  call.state.streams.capture_node(call.stream(stream), event_node(call, event, GraphNode::Type::record));
}

void wait_event(DriverCall& call, driver::Stream stream, driver::Event event, unsigned flags) {
  if (flags == 0) return call.state.streams.wait(call.stream(stream), latest(call, event));
  if (flags != driver::event_wait_external) reject(driver::invalid_value, "there are no flags {}", flags);
  call.state.streams.capture_node(call.stream(stream), event_node(call, event, GraphNode::Type::wait));
}

void synchronize_event(DriverCall& call, driver::Event handle) {
  const Frontier frontier = *latest(call, handle).frontier;
  Streams::forbid_in_capture(frontier, "waiting for a captured event");
  call.state.wait_for(frontier.jobs, call.held);
}

void query_event(DriverCall& call, driver::Event handle) {
  const Frontier& frontier = *latest(call, handle).frontier;
  Streams::forbid_in_capture(frontier, "querying a captured event");
  call.state.streams.forbid_during_capture("querying an event");
  if (!call.state.poll(frontier.jobs)) reject(driver::not_ready, "the event has not happened yet");
}

void launch_host(DriverCall& call, driver::Stream stream, void (*function)(void*), void* argument) {
  if (function == nullptr) reject(driver::invalid_value, "the host function is null");
  call.state.streams.enqueue(
      call.stream(stream), {.kind = Task::Kind::host, .host_function = function, .host_argument = argument});
}

template <class Word>
void write_word(DriverCall& call, driver::Stream stream, driver::Address address, Word value,
                unsigned /*flags*/) {
  call.state.streams.enqueue(call.stream(stream), value_task(call, Task::Kind::write_value,
                                                             pointer_at(address), value, sizeof value));
}

void exchange_capture_mode(DriverCall& /*call*/, int* mode) {
  if (*mode < driver::capture_mode_global || *mode > driver::capture_mode_relaxed)
    reject(driver::invalid_value, "there is no capture mode {}", *mode);
  std::swap(*mode, HostThread::current().capture_mode);
}

void elapsed_ms(DriverCall& call, float* milliseconds, driver::Event start, driver::Event end) {
  const auto time_of = [&](driver::Event handle) {
    const Event& event = event_of(call, handle);
    if (!event.timed || event.frontier->capture || event.frontier->jobs.empty())
      reject(driver::invalid_handle, "the event holds no time");
    if (!event.frontier->jobs[0]->done) reject(driver::not_ready, "the event has not happened yet");
    return static_cast<double>(event.frontier->jobs[0]->end_ns);
  };
  *milliseconds = static_cast<float>((time_of(end) - time_of(start)) / 1e6);
}

void begin_capture(DriverCall& call, driver::Stream stream, int mode) {
  call.state.streams.begin_capture(call.stream(stream), mode);
}

void end_capture(DriverCall& call, driver::Stream stream, driver::Graph* graph) {
  *graph = static_cast<driver::Graph>(const_cast<void*>(call.state.streams.end_capture(call.stream(stream))));
}

void capture_info(DriverCall& call, driver::Stream stream, int* status, std::uint64_t* id,
                  driver::Graph* graph, const void** dependencies, std::size_t* count) {
  const Frontier& frontier = call.stream(stream).frontier;
  const Capture* capture = frontier.capture.get();
  *status = capture == nullptr ? driver::capture_status_none
            : capture->invalid ? driver::capture_status_invalidated
                               : driver::capture_status_active;
  if (capture == nullptr) return;
  if (id != nullptr) *id = capture->id;
  if (graph != nullptr) *graph = static_cast<driver::Graph>(const_cast<void*>(capture->graph->handle));
  if (dependencies != nullptr) *dependencies = frontier.nodes.data();
  if (count != nullptr) *count = frontier.nodes.size();
}

}  // namespace

void add_stream_entries(driver::Table& table) {
  table.create_stream = Entry<create_stream>::call;
  table.destroy_stream = Entry<destroy_stream>::call;
  table.stream_context = Entry<stream_context>::call;
  table.synchronize_stream = Entry<synchronize_stream>::call;
  table.query_stream = Entry<query_stream>::call;
  table.create_event = Entry<create_event>::call;
  table.destroy_event = Entry<destroy_event>::call;
  table.record_event = Entry<record_event>::call;
  table.record_event_with_flags = Entry<record_event_with_flags>::call;
  table.wait_event = Entry<wait_event>::call;
  table.synchronize_event = Entry<synchronize_event>::call;
  table.query_event = Entry<query_event>::call;
  table.write_word = Entry<write_word<std::uint32_t>>::call;
  table.write_wide_word = Entry<write_word<std::uint64_t>>::call;
  table.launch_host = Entry<launch_host>::call;
  table.exchange_capture_mode = Entry<exchange_capture_mode>::call;
  table.elapsed_ms = Entry<elapsed_ms>::call;
  table.begin_capture = Entry<begin_capture>::call;
  table.end_capture = Entry<end_capture>::call;
  table.capture_info = Entry<capture_info>::call;
}

}  // namespace lockstep::emulator
