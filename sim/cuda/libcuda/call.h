// What the driver's functions share.
#pragma once

#include "emulator/driver/driver_call.h"
#include "libcuda/api.h"

namespace lockstep::driver {

using emulator::DriverCall;
using emulator::program_call;
using emulator::reject;

inline Address address_of(const void* pointer) { return reinterpret_cast<Address>(pointer); }
inline std::byte* pointer_at(Address address) { return reinterpret_cast<std::byte*>(address); }

template <class T>
T& required(T* pointer) {
  if (pointer == nullptr) reject(invalid_value, "a pointer that the call needs is null");
  return *pointer;
}

// A structure of cuda.h, as ours that is laid out alike.
template <class T>
const T& given_as(const void* pointer) {
  return required(static_cast<const T*>(pointer));
}

}  // namespace lockstep::driver
