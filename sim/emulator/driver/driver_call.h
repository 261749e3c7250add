// One call into the emulated driver: the lock, the current context, and handles checked as the driver would.
#pragma once

#include "emulator/state.h"

namespace lockstep::emulator {

class DriverCall {
 public:
  DriverCall() : held(State::lock()), state(State::get()), scheduler(state.scheduler) {
    if (HostThread::current().runs_host_function)
      reject(driver::not_permitted, "a host function called the driver");
    if (!HostThread::current().is_in_runtime) ++HostThread::calls;
  }
  ~DriverCall() {
    if (host != nullptr) host->note_driver_call();
    if (state.serves_libcuda) state.runner.watch_for_absent_host();
    state.runner.stir();
  }
  DriverCall(const DriverCall&) = delete;
  DriverCall& operator=(const DriverCall&) = delete;

  int device_of(driver::Context context) const;
  int check_device(int device) const;  // Gives the machine's number for one of the caller's.
  int ordinal_of(int device) const { return device % state.config.devices; }  // The reverse.
  int current_device() const;
  int working_device() const;  // Also requires that no kernel has failed.
  Stream& stream(driver::Stream handle) const;

  template <class Map>
  static auto& find(Map& map, const void* handle, const char* what) {
    const auto entry = map.find(handle);
    if (entry == map.end()) reject(driver::invalid_handle, "the {} was destroyed, or never made", what);
    return entry->second;
  }

  void push(driver::Context context) const;
  static driver::Context pop();
  static driver::Context top();
  void wait_for_room();  // If the call has filled a hardware queue.
  static void note(const Failure& failure);
  static const char* last_message(int code);

  SimulatedHost* const host = HostThread::current().process;
  std::unique_lock<std::mutex> held;
  State& state;
  Scheduler& scheduler;
};

inline driver::Address address_of(const void* pointer) { return reinterpret_cast<driver::Address>(pointer); }
inline std::byte* pointer_at(driver::Address address) { return reinterpret_cast<std::byte*>(address); }

template <class T>
T& required(T* pointer) {
  if (pointer == nullptr) reject(driver::invalid_value, "a pointer that the call needs is null");
  return *pointer;
}

// A structure of cuda.h, as ours that is laid out alike.
template <class T>
const T& given_as(const void* pointer) {
  return required(static_cast<const T*>(pointer));
}

// Runs `body(call)`, and gives the driver's result.
template <class Body>
int run_call(const Body& body) try {
  if (SimulatedHost* host = HostThread::current().process) host->step();
  DriverCall call;
  body(call);
  call.wait_for_room();
  return driver::success;
} catch (const Failure& failure) {
  DriverCall::note(failure);
  return failure.code;
}

// Entry<function>::call is what goes in the table: `function` without its first parameter, and with a result.
template <auto function>
struct Entry;

template <class... Parameters, void (*function)(DriverCall&, Parameters...)>
struct Entry<function> {
  static int call(Parameters... arguments) {
    return run_call([&](DriverCall& context) { function(context, arguments...); });
  }
};

// For the libraries of `lockstep emulate`. A program may ignore what they return, so some of it is noted.
int note_result(int result);

template <class Body>
int program_call(const Body& body) {
  const OnDefaultMachine scope;
  return note_result(run_call(body));
}

void add_graph_entries(driver::Table& table);
void add_device_entries(driver::Table& table);
void add_kernel_entries(driver::Table& table);
void add_memory_entries(driver::Table& table);
void add_sharing_entries(driver::Table& table);
void add_stream_entries(driver::Table& table);
void add_virtual_memory_entries(driver::Table& table);

}  // namespace lockstep::emulator
