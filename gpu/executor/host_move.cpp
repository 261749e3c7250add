#include "executor/host_move.h"

#include <algorithm>
#include <bit>
#include <cstring>

namespace lockstep {

using kernels::Endpoint;
using kernels::ProgramStep;

HostMover::Kind::Kind(Type type, const kernels::Reduction& how)
    : math(host_math(type, how.is_mean)),
      reduction(how),
      element_bytes(size_of(type)),
      wide_bytes(how.is_mean ? mean_size_of(type) : wide_size_of(type)) {}

template <class Action>
void HostMover::each_block(std::size_t length, Action action) {
  for (first_ = 0; first_ < length; first_ += count_) {
    count_ = std::min(length - first_, block_bytes >> std::countr_zero(kind_.wide_bytes));
    action();
  }
}

std::byte* HostMover::at(const Endpoint& endpoint) const {
  return endpoint.address + first_ * (endpoint.wide ? kind_.wide_bytes : kind_.element_bytes);
}

const void* HostMover::leaf(const Endpoint& source, int level) {
  const void* values = at(source);
  if (kind_.math.widen != nullptr && !source.wide) {
    kind_.math.widen(values, partials_[level], count_);
    values = partials_[level];
  }
  if (!kind_.reduction.scales || !source.is_input) return values;
  std::uint64_t factor = source.scalar_bits;
  if (kind_.math.widen != nullptr) kind_.math.widen(&source.scalar_bits, &factor, 1);
  kind_.math.scale(values, &factor, partials_[level], count_);
  return partials_[level];
}

const void* HostMover::combine(std::span<const Endpoint> sources, int level) {
  return sources.size() == 1 ? leaf(sources[0], level) : combine_halves(sources, level);
}

[[gnu::noinline]] const void* HostMover::combine_halves(std::span<const Endpoint> sources, int level) {
  const std::size_t half = std::bit_floor(sources.size() - 1);
  const void* left = combine(sources.first(half), level);
  const void* right = combine(sources.subspan(half), level + 1);
  kind_.math.combine(left, right, partials_[level], count_, kind_.reduction.combine);
  return partials_[level];
}

void HostMover::conclude(std::span<const Endpoint> sources, void* wide_result) {
  if (sources.size() == 1)
    return kind_.math.finish(leaf(sources[0], 0), wide_result, count_, kind_.reduction.divisor);
  const std::size_t half = std::bit_floor(sources.size() - 1);
  const void* left = combine(sources.first(half), 0);
  kind_.math.conclude(left, combine(sources.subspan(half), 1), wide_result, count_, kind_.reduction);
}

[[gnu::flatten]] void HostMover::finish(std::span<const Endpoint> sources, std::byte* output,
                                        std::size_t bytes) {
  each_block(bytes >> std::countr_zero(kind_.element_bytes), [&] {
    std::byte* result = output + first_ * kind_.element_bytes;
    conclude(sources, kind_.math.narrow == nullptr ? result : partials_[0]);
    if (kind_.math.narrow != nullptr) kind_.math.narrow(partials_[0], result, count_);
  });
}

void HostMover::reduce_block(const ProgramStep& step, std::span<const Endpoint> endpoints) {
  const void* wide = nullptr;
  if (step.finishes) {
    void* result = kind_.math.narrow == nullptr ? at(endpoints[step.sources]) : partials_[0];
    conclude(endpoints.first(step.sources), result);
    wide = result;
  } else {
    wide = combine(endpoints.first(step.sources), 0);
  }
  const void* narrow = kind_.math.narrow == nullptr ? wide : nullptr;
  for (const Endpoint& destination : endpoints.subspan(step.sources)) {
    if (!destination.wide && narrow == nullptr) {
      kind_.math.narrow(wide, partials_[1], count_);
      narrow = partials_[1];
    }
    if (at(destination) == wide) continue;
    std::memmove(at(destination), destination.wide ? wide : narrow,
                 count_ * (destination.wide ? kind_.wide_bytes : kind_.element_bytes));
  }
}

void HostMover::move(const ProgramStep& step, std::span<const Endpoint> endpoints, std::size_t length) {
  if (step.computes || (kind_.reduction.scales && endpoints[0].is_input)) {
    return each_block(length, [&] { reduce_block(step, endpoints); });
  }
  for (const Endpoint& destination : endpoints.subspan(1)) {
    if (length > 0 && destination.address != endpoints[0].address) {
      std::memcpy(destination.address, endpoints[0].address, length * kind_.element_bytes);
    }
  }
}

}  // namespace lockstep
