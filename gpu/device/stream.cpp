
#include "kernels/utility.h"
#include "lockstep/device.h"
#include "lockstep/gpu.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"

namespace lockstep {
namespace {

using HostTime = net::Time;

template <class Handle, auto destroy>
void destroy_handle(const Device& device, void* handle) {
  device.gpu()->quietly([&] { (device.gpu()->api.*destroy)(static_cast<Handle>(handle)); });
}

void* create_event(const Device& device, Event::Timing timing) {
  const Gpu* gpu = device.gpu();
  if (gpu == nullptr) return new HostTime();
  const unsigned flags = timing == Event::Timing::off ? driver::event_without_timing : 0;
  driver::Event event = nullptr;
  gpu->call("creating an event", gpu->api.create_event, &event, flags);
  return event;
}

void destroy_event(const Device& device, void* handle) {
  if (device.gpu() == nullptr) return delete static_cast<HostTime*>(handle);
  destroy_handle<driver::Event, &driver::Table::destroy_event>(device, handle);
}

void* create_stream(const Device& device) {
  driver::Stream stream = nullptr;
  if (const Gpu* gpu = device.gpu())
    gpu->call("creating a stream", gpu->api.create_stream, &stream, driver::stream_non_blocking);
  return stream;
}

driver::Event as_event(void* handle) { return static_cast<driver::Event>(handle); }

double elapsed_us(const Gpu& gpu, void* start, void* end) {
  float milliseconds = 0;
  gpu.check(gpu.api.elapsed_ms(&milliseconds, as_event(start), as_event(end)), "timing two events");
  return milliseconds * 1e3;
}

const Gpu& graph_gpu(const Device& device) {
  if (device.gpu() == nullptr) refuse("the host backend has no graphs; capture needs cuda, ptx or emu");
  return *device.gpu();
}

}  // namespace

Event::Event(const Device& device, Timing timing)
    : DeviceResource(device, create_event(device, timing), destroy_event) {}

void Event::record(StreamHandle stream) {
  if (const Gpu* gpu = device().gpu()) {
    gpu->call("recording an event", gpu->api.record_event, as_event(handle()), stream);
  } else {
    *static_cast<HostTime*>(handle()) = net::this_platform().now();
  }
}

void Event::hold(StreamHandle stream) const {
  if (const Gpu* gpu = device().gpu())
    gpu->call("waiting for an event", gpu->api.wait_event, stream, as_event(handle()), 0);
}

double Event::microseconds_since(const Event& start) const {
  const Gpu* gpu = device().gpu();
  if (gpu == nullptr) {
    const auto elapsed = *static_cast<HostTime*>(handle()) - *static_cast<HostTime*>(start.handle());
    return std::chrono::duration<double, std::micro>(elapsed).count();
  }
  const Gpu::Current current(*gpu);
  for (void* event : {start.handle(), handle()})
    gpu->check(gpu->api.synchronize_event(as_event(event)), "waiting for an event");
  return elapsed_us(*gpu, start.handle(), handle());
}

bool Marker::has_passed() const {
  const Gpu* gpu = device().gpu();
  if (gpu == nullptr) return true;
  const RelaxedCapture relaxed(*gpu);
  const int result = gpu->api.query_event(as_event(handle()));
  if (result != driver::not_ready) gpu->check(result, "querying an event");
  return result == driver::success;
}

double Marker::microseconds_after(const Marker& other) const {
  const RelaxedCapture relaxed(*device().gpu());
  return elapsed_us(*device().gpu(), other.handle(), handle());
}

void Marker::synchronize() const {
  if (const Gpu* gpu = device().gpu())
    gpu->call("waiting for its work", gpu->api.synchronize_event, as_event(handle()));
}

void Graph::launch(StreamHandle stream) const {
  const Gpu& gpu = *device().gpu();
  gpu.call("launching a graph", gpu.api.launch_graph, static_cast<driver::GraphExec>(handle()), stream);
}

Stream::Stream(const Device& device)
    : DeviceResource(device, create_stream(device),
                     destroy_handle<driver::Stream, &driver::Table::destroy_stream>) {}

bool Stream::is_idle() const {
  const Gpu* gpu = device().gpu();
  if (gpu == nullptr) return true;
  const Gpu::Current current(*gpu);
  const int result = gpu->api.query_stream(*this);
  if (result != driver::not_ready) gpu->check(result, "querying a stream");
  return result == driver::success;
}

void Stream::delay(std::chrono::microseconds duration) const {
  if (duration.count() < 0) refuse("the delay is {} us; it must be 0 or more", duration.count());
  Gpu* gpu = device().gpu();
  if (gpu == nullptr) return net::this_platform().sleep_for(duration);
  const Gpu::Current current(*gpu);
  const kernels::DelayParameters parameters{static_cast<std::uint64_t>(duration.count()) * 1000};
  gpu->launch(gpu->kernel("delay"), {1, 1}, &parameters, *this);
}

void Stream::begin_capture() const {
  const Gpu& gpu = graph_gpu(device());
  gpu.call("beginning a capture", gpu.api.begin_capture, *this, driver::capture_mode_thread_local);
}

Graph Stream::end_capture() const {
  const Gpu& gpu = graph_gpu(device());
  const Gpu::Current current(gpu);
  driver::Graph graph = nullptr;
  driver::GraphExec executable = nullptr;
  gpu.check(gpu.api.end_capture(*this, &graph), "ending a capture");
  const int result = gpu.api.instantiate_graph(&executable, graph, 0);
  gpu.api.destroy_graph(graph);
  gpu.check(result, "instantiating a graph");
  return {device(), executable, destroy_handle<driver::GraphExec, &driver::Table::destroy_graph_exec>};
}

}  // namespace lockstep
