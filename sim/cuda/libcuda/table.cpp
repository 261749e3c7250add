// The entry points of the library's table, which the emulator has already.
#include <dlfcn.h>

#include <atomic>

#include "emulator/verdict.h"
#include "libcuda/call.h"
#include "libcuda/parameters.h"
#include "lockstep/device.h"

namespace lockstep::driver {

#define LOCKSTEP_TWELFTH(a, b, c, d, e, f, g, h, i, j, k, wanted, ...) wanted
#define LOCKSTEP_FORWARD_COUNTED(name, symbol, count)                                \
  int symbol(LOCKSTEP_PARAMETERS_##count(symbol)) {                                  \
    if (std::string_view(#name) == "init") note_caller(__builtin_return_address(0)); \
    return forward<&Table::name>(LOCKSTEP_ARGUMENTS_##count);                        \
  }
#define LOCKSTEP_FORWARD_EXPANDED(name, symbol, count) LOCKSTEP_FORWARD_COUNTED(name, symbol, count)
#define LOCKSTEP_FORWARD(name, symbol, ...) \
  LOCKSTEP_FORWARD_EXPANDED(                \
      name, symbol, LOCKSTEP_TWELFTH(__VA_ARGS__ __VA_OPT__(, ) 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0))
#define LOCKSTEP_PARAMETERS_0(f)
#define LOCKSTEP_ARGUMENTS_0

static std::atomic<bool> is_initialized = false;

static void note_caller(const void* code) {
  Dl_info caller{}, library{};
  dladdr(code, &caller);
  dladdr(reinterpret_cast<void*>(&default_backend), &library);
  if (caller.dli_fbase == library.dli_fbase) emulator::leave_failures_to_library();
}

template <auto entry, class... Arguments>
static int forward(Arguments... arguments) {
  constexpr auto is = [](auto other) {
    if constexpr (std::is_same_v<decltype(entry), decltype(other)>) return entry == other;
    return false;
  };
  if constexpr (is(&Table::error_string)) emulator::note_told(std::get<0>(std::tuple(arguments...)));
  if (is(&Table::init)) is_initialized = true;
  if (!is(&Table::error_string) && !is(&Table::version) && !is_initialized) {
    emulator::DriverCall::note({not_initialized, "cuInit has not been called"});
    return not_initialized;
  }
  const emulator::OnDefaultMachine scope;
  return emulator::note_result((emulator::ptx_driver_table().*entry)(arguments...));
}

LOCKSTEP_DRIVER_FUNCTIONS(LOCKSTEP_FORWARD)

}  // namespace lockstep::driver
