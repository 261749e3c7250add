// What all the runtime's functions share: the emulator's driver, the current device, and how they fail.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cudart/abi.h"
#include "emulator/driver/driver_call.h"
#include "libcuda/api.h"

namespace lockstep::cudart {

extern "C" {
#define LOCKSTEP_DECLARE_EXPORT(result, name, ...) result name(__VA_ARGS__);
LOCKSTEP_CUDART_FUNCTIONS(LOCKSTEP_DECLARE_EXPORT)
LOCKSTEP_CUDART_VERSIONED_FUNCTIONS(LOCKSTEP_DECLARE_EXPORT)
#undef LOCKSTEP_DECLARE_EXPORT
}

extern const int runtime_version;  // 12090 or 13000: all that differs between the two libraries.

struct Rejection {
  int code;
  std::string message;
};

[[noreturn]] void turn_down(int code, std::string message);
[[noreturn]] void not_emulated(std::string message);
const char* describe(int driver_result);
void require(int driver_result);

template <class T>
T& out(T* pointer) {
  if (pointer == nullptr) turn_down(error::InvalidValue, "the pointer for the result is null");
  return *pointer;
}

// A structure of the Toolkit's, as ours that is laid out alike.
template <class T>
const T& given_as(const void* pointer) {
  if (pointer == nullptr) turn_down(error::InvalidValue, "a pointer that the call needs is null");
  return *static_cast<const T*>(pointer);
}

inline std::vector<Handle> list_of(const Handle* first, size_t count) {
  return count == 0 ? std::vector<Handle>() : std::vector(&given_as<Handle>(first), first + count);
}

template <class T>
T as_handle(Handle handle) {
  return static_cast<T>(const_cast<void*>(handle));
}

const driver::Table& api();
int checked_device(int device);
driver::Context context_of(int device);
int current_device();  // Makes device 0 current on a thread that has chosen none.

// What the null stream stands for in this call.
inline thread_local Stream default_stream = nullptr;
inline Stream or_default(Stream stream) { return stream == nullptr ? default_stream : stream; }

int settle_current_exception(const char* function);

template <class Body>
int call(const char* function, const Body& body) {
  bool& is_in_runtime = emulator::HostThread::current().is_in_runtime;
  const bool is_nested = std::exchange(is_in_runtime, true);
  if (!is_nested) ++emulator::HostThread::calls;
  int result = driver::success;
  try {
    current_device();
    body();
  } catch (...) {
    result = settle_current_exception(function);
  }
  is_in_runtime = is_nested;
  return result;
}

// For what the driver's table lacks. The body has the lock of the GPUs, so it must not call that table.
using emulator::DriverCall;

template <class Body>
void with_gpus(const Body& body) {
  require(emulator::program_call(body));
}

template <class Body>
int on_gpus(const char* function, const Body& body) {
  return call(function, [&] { with_gpus(body); });
}

// For calls after which the program may read results: no wrong ones get past a communicator that has failed.
int after_wait(const char* function, int result);

// What the runtime knows and the driver does not.
struct Books {
  enum class Kind { device, host, managed };
  struct Allocation {
    int device;
    Kind kind;
  };
  struct StreamFacts {
    int device;
    unsigned flags;
    int priority;
  };

  static Books& get();

  std::mutex mutex;
  std::map<int, driver::Context> contexts;
  std::map<int, unsigned> device_flags;
  std::set<std::pair<int, int>> peers;
  std::map<const void*, Allocation> allocations;
  std::map<std::pair<int, int>, size_t> settings;  // By device and limit.
  std::map<Stream, StreamFacts> streams;
  std::map<Event, int> events;  // To their device.
};

// Holds the lock for the length of an expression or a scope: LockedBooks()->streams.erase(stream).
class LockedBooks {
 public:
  Books* operator->() const { return &Books::get(); }

 private:
  std::unique_lock<std::mutex> held_{Books::get().mutex};
};

void free_all_memory(int device);

}  // namespace lockstep::cudart
