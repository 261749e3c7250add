// Driver entries for modules and kernels that the library's table does not have, or has for one engine.
#pragma once

#include <span>

#include "emulator/driver/driver_call.h"

namespace lockstep::emulator {

// Loads what `make` gives into the current context. CUDA_MODULE_LOADING=EAGER would have loaded a lazy one at
// the start, so then it waits for nothing.
driver::Module add_module(DriverCall& call, const std::function<std::shared_ptr<Module>(int device)>& make,
                          bool is_lazy = false);

struct Launch {
  driver::Function function;
  Dimensions grid, block;
  std::uint32_t shared_bytes;
  void **parameters, **extra = nullptr;
  bool cooperative = false;
};

using driver::LaunchAttribute;  // Laid out as cudaLaunchAttribute is too.

Task kernel_task(DriverCall& call, const Launch& how);
void launch_kernel(DriverCall& call, driver::Stream stream, const Launch& how);
void launch_kernel(DriverCall& call, driver::Stream stream, Launch how,
                   std::span<const LaunchAttribute> attributes);

void function_attribute(DriverCall& call, int* value, int attribute, driver::Function function);
void set_function_attribute(DriverCall& call, driver::Function function, int attribute, int value);
void get_global(DriverCall& call, driver::Address* address, std::size_t* bytes, driver::Module module,
                const char* name);

}  // namespace lockstep::emulator
