// A collective's kernels, one for each element type, and how the group kernel reaches their code.
//
// The code for each type is a function that is not inlined, so that the group kernel and the type's own
// kernel share it. Only the types that training reduces (f32, f16 and bf16) have a second, inlined copy in
// their own kernels, where the arguments are read from constant memory.
#pragma once

#include "kernels/group.h"
#include "lockstep/kernels/elements.h"

namespace lockstep::kernels {

LOCKSTEP_DEVICE_EXTERN void execute_in_group(const GroupEntry& entry, const Arguments& arguments);
LOCKSTEP_DEVICE_EXTERN void two_shot_in_group(const GroupEntry& entry, const Arguments& arguments);

// NOLINTBEGIN(bugprone-macro-parentheses): `name` is a template.
#define LOCKSTEP_CALLING_KERNEL(name, suffix, Element) \
  LOCKSTEP_KERNEL(name##_##suffix, Arguments, arguments) { name##_called<Element>(arguments); }
#define LOCKSTEP_COLLECTIVE_KERNELS(name)                                                            \
  template <class Element>                                                                           \
  LOCKSTEP_DEVICE_CALL void name##_called(const Arguments& arguments) {                              \
    name<Element>(arguments);                                                                        \
  }                                                                                                  \
  LOCKSTEP_ELEMENT_KERNEL(name, f32, F32)                                                            \
  LOCKSTEP_ELEMENT_KERNEL(name, f16, F16)                                                            \
  LOCKSTEP_ELEMENT_KERNEL(name, bf16, BF16)                                                          \
  LOCKSTEP_CALLING_KERNEL(name, int8, Int8)                                                          \
  LOCKSTEP_CALLING_KERNEL(name, int16, Int16)                                                        \
  LOCKSTEP_CALLING_KERNEL(name, int32, Int32)                                                        \
  LOCKSTEP_CALLING_KERNEL(name, int64, Int64)                                                        \
  LOCKSTEP_CALLING_KERNEL(name, f64, F64)                                                            \
  LOCKSTEP_CALLING_KERNEL(name, f8e4m3, E4M3)                                                        \
  LOCKSTEP_CALLING_KERNEL(name, f8e5m2, E5M2)                                                        \
  LOCKSTEP_DEVICE_EXTERN void name##_in_group(const GroupEntry& entry, const Arguments& arguments) { \
    switch (100 * entry.element_bytes + entry.exponent_bits) {                                       \
      case 100:                                                                                      \
        return name##_called<Int8>(arguments);                                                       \
      case 104:                                                                                      \
        return name##_called<E4M3>(arguments);                                                       \
      case 105:                                                                                      \
        return name##_called<E5M2>(arguments);                                                       \
      case 200:                                                                                      \
        return name##_called<Int16>(arguments);                                                      \
      case 205:                                                                                      \
        return name##_called<F16>(arguments);                                                        \
      case 208:                                                                                      \
        return name##_called<BF16>(arguments);                                                       \
      case 400:                                                                                      \
        return name##_called<Int32>(arguments);                                                      \
      case 408:                                                                                      \
        return name##_called<F32>(arguments);                                                        \
      case 800:                                                                                      \
        return name##_called<Int64>(arguments);                                                      \
      default:                                                                                       \
        return name##_called<F64>(arguments);                                                        \
    }                                                                                                \
  }
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace lockstep::kernels
