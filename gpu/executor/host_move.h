// One move of a program, on the CPU.
#pragma once

#include <span>

#include "executor/host_math.h"
#include "kernels/program.h"

namespace lockstep {

class HostMover {
 public:
  struct Kind {
    Kind(Type type, const kernels::Reduction& how);

    HostMath math;
    kernels::Reduction reduction;
    std::size_t element_bytes;
    std::size_t wide_bytes;
  };

  explicit HostMover(const Kind& kind) : kind_(kind) {}  // Which must outlive it.

  // `endpoints` holds the step's sources, then its destinations.
  void move(const kernels::ProgramStep& step, std::span<const kernels::Endpoint> endpoints,
            std::size_t length);

  // A whole reduction, into the element type.
  void finish(std::span<const kernels::Endpoint> sources, std::byte* output, std::size_t bytes);

 private:
  // Blocks are small enough for all partial results to stay in the first-level cache.
  static constexpr std::size_t block_bytes = 2048;
  static constexpr int levels = 18;  // A step has fewer than 2^16 sources.

  template <class Action>
  void each_block(std::size_t length, Action action);
  const void* leaf(const kernels::Endpoint& source, int level);
  const void* combine(std::span<const kernels::Endpoint> sources, int level);
  const void* combine_halves(std::span<const kernels::Endpoint> sources, int level);
  void conclude(std::span<const kernels::Endpoint> sources, void* wide_result);
  void reduce_block(const kernels::ProgramStep& step, std::span<const kernels::Endpoint> endpoints);
  std::byte* at(const kernels::Endpoint& endpoint) const;

  const Kind& kind_;
  std::size_t first_ = 0;  // The block in hand, in elements.
  std::size_t count_ = 0;
  alignas(64) std::byte partials_[levels][block_bytes];
};

}  // namespace lockstep
