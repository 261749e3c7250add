// Parameters of the kernel that runs several calls in one launch.
#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/kernels/arguments.h"

namespace lockstep::kernels {

enum class Family : std::uint8_t { execute, two_shot };

// One call. Its Arguments follow, without the extents that it does not use.
struct alignas(16) GroupEntry {
  std::uint32_t bytes;  // With those.
  std::uint32_t blocks;
  Family family;
  std::uint8_t element_bytes;
  std::uint8_t exponent_bits;  // 0 for integers.
};

struct GridBarrier {
  std::uint32_t arrivals;
  std::uint32_t round;
};

struct GroupParameters {
  static constexpr std::size_t capacity = 4064;  // A kernel's parameters may take 4 KiB.
  GridBarrier* barrier;
  std::uint32_t bytes;
  alignas(16) std::byte entries[capacity];
};

}  // namespace lockstep::kernels
