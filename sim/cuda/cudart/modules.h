// The GPU code that a program registers, which is loaded for each GPU at its first use there, as in CUDA.
#pragma once

#include "cudart/call.h"

namespace lockstep::cudart {

driver::Function function_of(const void* kernel);  // On the current device.
std::pair<std::byte*, size_t> variable_of(const void* symbol);
std::byte* place_in_variable(const void* symbol, size_t offset, size_t bytes);
const void* stand_in_of(const void* function);  // The reverse of function_of.
void unload_modules(int device);

}  // namespace lockstep::cudart
