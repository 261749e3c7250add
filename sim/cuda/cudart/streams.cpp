// Streams, host functions and events.
#include <algorithm>
#include <memory>

#include "cudart/call.h"

namespace lockstep::cudart {
namespace {

constexpr int highest_priority = -5;  // Priorities are kept, and the schedule ignores them.

void create_stream(Stream* stream, unsigned flags, int priority) {
  if (flags > driver::stream_non_blocking)
    turn_down(error::InvalidValue, "flags must be 0 or cudaStreamNonBlocking");
  require(api().create_stream(&out(stream), flags));
  const int device = current_device();
  LockedBooks()->streams[*stream] = {device, flags, std::clamp(priority, highest_priority, 0)};
}

Books::StreamFacts facts_of(Stream stream) {
  if (reinterpret_cast<std::uintptr_t>(stream) <= driver::per_thread_stream) return {current_device(), 0, 0};
  const LockedBooks books;
  const auto known = books->streams.find(stream);
  if (known == books->streams.end())
    turn_down(error::InvalidResourceHandle, "the stream was destroyed, or never made");
  return known->second;
}

void create_event(Event* event, unsigned flags) {
  require(api().create_event(&out(event), flags));
  const int device = current_device();
  LockedBooks()->events[*event] = device;
}

struct PendingCallback {
  static void run(void* argument) {
    const std::unique_ptr<PendingCallback> self(static_cast<PendingCallback*>(argument));
    self->function(self->stream, driver::success, self->argument);
  }

  Callback function;
  Stream stream;
  void* argument;
};

}  // namespace

int cudaDeviceGetStreamPriorityRange(int* lowest, int* highest) {
  if (lowest != nullptr) *lowest = 0;
  if (highest != nullptr) *highest = highest_priority;
  return driver::success;
}

int cudaStreamCreate(Stream* stream) {
  return call(__func__, [&] { create_stream(stream, 0, 0); });
}
int cudaStreamCreateWithFlags(Stream* stream, unsigned flags) {
  return call(__func__, [&] { create_stream(stream, flags, 0); });
}
int cudaStreamCreateWithPriority(Stream* stream, unsigned flags, int priority) {
  return call(__func__, [&] { create_stream(stream, flags, priority); });
}

int cudaStreamDestroy(Stream stream) {
  return call(__func__, [&] {
    require(api().destroy_stream(stream));
    LockedBooks()->streams.erase(stream);
  });
}

int cudaStreamGetDevice(Stream stream, int* device) {
  return call(__func__, [&] { out(device) = facts_of(stream).device; });
}
int cudaStreamGetFlags(Stream stream, unsigned* flags) {
  return call(__func__, [&] { out(flags) = facts_of(stream).flags; });
}
int cudaStreamGetPriority(Stream stream, int* priority) {
  return call(__func__, [&] { out(priority) = facts_of(stream).priority; });
}

// Each is a hint for caches or for scheduling.
int cudaStreamSetAttribute(Stream stream, int /*attribute*/, const void* value) {
  return call(__func__, [&] {
    facts_of(stream);
    given_as<char>(value);
  });
}

int cudaStreamGetId(Stream stream, Wide* id) {
  return on_gpus(__func__, [&](DriverCall& gpus) { out(id) = gpus.stream(or_default(stream)).id; });
}

int cudaStreamSynchronize(Stream stream) {
  return after_wait(__func__, call(__func__, [&] { require(api().synchronize_stream(or_default(stream))); }));
}

int cudaStreamQuery(Stream stream) {
  return after_wait(__func__, call(__func__, [&] { require(api().query_stream(or_default(stream))); }));
}

int cudaStreamWaitEvent(Stream stream, Event event, unsigned flags) {
  return call(__func__, [&] { require(api().wait_event(or_default(stream), event, flags)); });
}

int cudaLaunchHostFunc(Stream stream, HostFunction function, void* argument) {
  return call(__func__, [&] { require(api().launch_host(or_default(stream), function, argument)); });
}

int cudaStreamAddCallback(Stream stream, Callback function, void* argument, unsigned flags) {
  return call(__func__, [&] {
    if (function == nullptr || flags != 0)
      turn_down(error::InvalidValue, "it needs a callback, and flags of 0");
    int status = driver::capture_status_none;
    require(api().capture_info(or_default(stream), &status, nullptr, nullptr, nullptr, nullptr));
    if (status != driver::capture_status_none)
      turn_down(error::StreamCaptureUnsupported, "a callback can't be captured; use cudaLaunchHostFunc");
    auto pending = std::make_unique<PendingCallback>(PendingCallback{function, stream, argument});
    require(api().launch_host(or_default(stream), PendingCallback::run, pending.get()));
    std::ignore = pending.release();
  });
}

int cudaEventCreate(Event* event) {
  return call(__func__, [&] { create_event(event, 0); });
}
int cudaEventCreateWithFlags(Event* event, unsigned flags) {
  return call(__func__, [&] { create_event(event, flags); });
}

int cudaIpcGetEventHandle(IpcHandle* handle, Event event) {
  return call(__func__, [&] { require(driver::cuIpcGetEventHandle(handle, event)); });
}
int cudaIpcOpenEventHandle(Event* event, IpcHandle handle) {
  return call(__func__, [&] { require(driver::cuIpcOpenEventHandle(event, handle)); });
}

int cudaEventDestroy(Event event) {
  return call(__func__, [&] {
    require(api().destroy_event(event));
    LockedBooks()->events.erase(event);
  });
}

int cudaEventRecord(Event event, Stream stream) {
  return call(__func__, [&] { require(api().record_event(event, or_default(stream))); });
}

int cudaEventRecordWithFlags(Event event, Stream stream, unsigned flags) {
  return call(__func__, [&] { require(api().record_event_with_flags(event, or_default(stream), flags)); });
}

int cudaEventQuery(Event event) {
  return after_wait(__func__, call(__func__, [&] { require(api().query_event(event)); }));
}

int cudaEventSynchronize(Event event) {
  return after_wait(__func__, call(__func__, [&] { require(api().synchronize_event(event)); }));
}

int cudaEventElapsedTime(float* milliseconds, Event start, Event end) {
  return call(__func__, [&] { require(api().elapsed_ms(&out(milliseconds), start, end)); });
}

int cudaEventElapsedTime_v2(float* milliseconds, Event start, Event end) {
  return cudaEventElapsedTime(milliseconds, start, end);
}

}  // namespace lockstep::cudart
