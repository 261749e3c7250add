#include "emulator/driver/driver_call.h"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <utility>

#include "emulator/verdict.h"

namespace lockstep::emulator {

void DriverCall::push(driver::Context context) const {
  HostThread& host_thread = HostThread::current();
  device_of(context);
  if (host_thread.depth == std::ssize(host_thread.contexts))
    reject(driver::invalid_context, "contexts were pushed and never popped");
  host_thread.contexts[host_thread.depth++] = context;
}

driver::Context DriverCall::pop() {
  HostThread& host_thread = HostThread::current();
  if (host_thread.depth == 0) reject(driver::invalid_context, "no context is current");
  return host_thread.contexts[--host_thread.depth];
}

driver::Context DriverCall::top() {
  const HostThread& host_thread = HostThread::current();
  return host_thread.depth == 0 ? nullptr : host_thread.contexts[host_thread.depth - 1];
}

void DriverCall::wait_for_room() {
  if (scheduler.full_queues_head)
    state.stall({std::exchange(scheduler.full_queues_head, nullptr)}, held, "find room in a hardware queue");
}

void DriverCall::note(const Failure& failure) {
  HostThread& host_thread = HostThread::current();
  host_thread.last_code = failure.code;
  host_thread
      .last_message[failure.message.copy(host_thread.last_message, sizeof host_thread.last_message - 1)] =
      '\0';
}

const char* DriverCall::last_message(int code) {
  const HostThread& host_thread = HostThread::current();
  return code == host_thread.last_code ? host_thread.last_message : "an earlier failure";
}

int DriverCall::device_of(driver::Context context) const {
  const auto device = std::ranges::lower_bound(state.contexts, context) - state.contexts.begin();
  if (device == std::ssize(state.contexts) || state.contexts[device] != context ||
      state.context_references[device] == 0)
    reject(driver::invalid_context, "the context was released, or never retained");
  return static_cast<int>(device);
}

int DriverCall::check_device(int device) const {
  if (device < 0 || device >= state.config.devices)
    reject(driver::invalid_device, "there is no GPU {}", device);
  return device + (host != nullptr ? host->first_device : 0);
}

int DriverCall::current_device() const {
  const HostThread& host_thread = HostThread::current();
  if (host_thread.depth == 0) reject(driver::invalid_context, "no context is current");
  return device_of(host_thread.contexts[host_thread.depth - 1]);
}

int DriverCall::working_device() const {
  state.require_healthy();
  return current_device();
}

Stream& DriverCall::stream(driver::Stream handle) const {
  const int device = working_device();
  const auto number = reinterpret_cast<std::uintptr_t>(handle);
  if (number < driver::per_thread_stream) return state.streams.default_stream(device);
  if (number == driver::per_thread_stream) {
    const void*& own = state.streams.per_thread[{&HostThread::current(), device}];
    if (own == nullptr) {
      own = State::new_handle<driver::Stream>();
      state.streams.created[own] = state.streams.make(device, true);
    }
    return state.streams.created[own];
  }
  return find(state.streams.created, handle, "stream");
}

int note_result(int result) {
  if (result == driver::invalid_ptx || result == driver::invalid_image)  // Programs print just the code.
    std::fprintf(stderr, "lockstep: %s\n", DriverCall::last_message(result));
  if (result == driver::not_supported) note_refusal({result, DriverCall::last_message(result)});
  if (result != driver::success && !HostThread::current().is_in_runtime) tell_failure_once(result);
  return result;
}

const driver::Table& driver_table() {
  static const driver::Table table = [] {
    driver::Table entries{};
    add_device_entries(entries);
    add_graph_entries(entries);
    add_kernel_entries(entries);
    add_memory_entries(entries);
    add_sharing_entries(entries);
    add_virtual_memory_entries(entries);
    add_stream_entries(entries);
    return entries;
  }();
  return table;
}

}  // namespace lockstep::emulator

extern "C" const lockstep::driver::Table* lockstep_emu_driver() {
  return &lockstep::emulator::driver_table();
}
