// How a failure leaves the library: as a result code, a line on standard error, and ncclGetLastError's text.
#pragma once

#include <string>

#include "nccl/abi.h"

namespace lockstep::nccl {

// For the results that no ErrorCode stands for.
struct Refusal {
  Result result;
  std::string message;
};

[[noreturn]] void misuse(std::string message);
void require_pointer(const void* pointer, const char* parameter);

Result report_current_exception(const char* function);
const char* last_error();
void offer_hooks();  // To the emulator, if it is loaded.

template <class Body>
Result guarded(const char* function, const Body& body) {
  try {
    body();
    return Result::success;
  } catch (...) {
    return report_current_exception(function);
  }
}

}  // namespace lockstep::nccl
