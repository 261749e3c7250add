#include "cudart/call.h"

#include <cstdio>
#include <new>
#include <utility>

#include "emulator/verdict.h"

namespace lockstep::cudart {
namespace {

thread_local int last_error = driver::success;

struct KnownError {
  int code;
  const char* name;
  const char* meaning;
};

KnownError known_error(int code) {
#define LOCKSTEP_LIST_ERROR(name, value, meaning) {value, "cudaError" #name, meaning},
  constexpr KnownError all[] = {{0, "cudaSuccess", "no error"}, LOCKSTEP_CUDART_ERRORS(LOCKSTEP_LIST_ERROR)};
  for (const KnownError& known : all) {
    if (known.code == code) return known;
  }
  return {code, "unrecognized error code", "unrecognized error code"};
}

void tell(const char* function, const Rejection& why) {
  switch (why.code) {
    case error::NoKernelImageForDevice:  // Programs ask for attributes to learn which kernels suit the GPU.
      if (std::string_view(function) == "cudaFuncGetAttributes") return;
      return emulator::tell_failure(function, {driver::not_supported, why.message});
    case error::NotReady:  // Programs expect these.
    case error::GraphExecUpdateFailure:
    case error::PeerAccessAlreadyEnabled:
    case error::HostMemoryAlreadyRegistered:
      return;
    case error::IllegalAddress:  // These stop the machine.
    case error::LaunchTimeout:
    case error::LaunchFailure:
    case error::Assert:
    case error::NotSupported:
      return emulator::tell_failure(function, {why.code, why.message});
    default:
      std::fprintf(stderr, "lockstep: %s: %s\n", function, why.message.c_str());
  }
}

}  // namespace

void turn_down(int code, std::string message) { throw Rejection{code, std::move(message)}; }
void not_emulated(std::string message) { turn_down(error::NotSupported, std::move(message)); }

const char* describe(int driver_result) { return DriverCall::last_message(driver_result); }

void require(int driver_result) {
  if (driver_result != driver::success) turn_down(driver_result, describe(driver_result));
}

const driver::Table& api() {
#define LOCKSTEP_FILL_ENTRY(name, symbol, ...) driver::symbol,
  static constexpr driver::Table table{LOCKSTEP_DRIVER_FUNCTIONS(LOCKSTEP_FILL_ENTRY)};
  [[maybe_unused]] static const int once = table.init(0);  // A failure shows again in the next call.
  return table;
}

// Never destroyed, since programs free memory from their static destructors.
Books& Books::get() {
  static auto* const books = new Books();
  return *books;
}

int checked_device(int device) {
  require(api().device_get(&device, device));
  return device;
}

driver::Context context_of(int device) {
  const LockedBooks books;
  driver::Context& context = books->contexts[checked_device(device)];
  if (context == nullptr) require(api().retain_context(&context, device));
  return context;
}

int current_device() {
  int device = 0;
  const int result = api().context_device(&device);
  require(result == driver::invalid_context ? api().push_context(context_of(0)) : result);
  return device;
}

int settle_current_exception(const char* function) {
  Rejection why{error::MemoryAllocation, "the host is out of memory"};
  try {
    throw;
  } catch (const Rejection& rejection) {
    why = rejection;
  } catch (const std::bad_alloc&) {
  }
  tell(function, why);
  if (why.code != error::NotReady) last_error = why.code;
  return why.code;
}

int after_wait(const char* function, int result) {
  if (result == driver::success) emulator::check_communicators(function);
  return result;
}

int cudaGetLastError() { return std::exchange(last_error, driver::success); }
int cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(int code) { return known_error(code).name; }
const char* cudaGetErrorString(int code) { return known_error(code).meaning; }

}  // namespace lockstep::cudart
