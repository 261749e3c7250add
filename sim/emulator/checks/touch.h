#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "lockstep/kernels/emulated.h"

namespace lockstep::emulator {

// What a warp is about to store.
class StoredValues {
 public:
  virtual std::uint32_t changed_bytes(std::uint32_t thread) const = 0;  // A bit for each of its own.

 protected:
  ~StoredValues() = default;
};

// An access by one thread, or a coalesced one by several of a warp.
struct Touch {
  const std::byte* begin() const { return static_cast<const std::byte*>(address); }
  std::size_t span() const { return size * count; }

  // What the thread `offset` places after the first does.
  Touch part(std::uint32_t offset) const {
    Touch one = *this;
    if (count > 1) one.address = begin() + offset * size;
    one.thread += offset;
    one.count = 1;
    one.readers = 0;
    return one;
  }

  const void* address;
  std::size_t size;  // For each thread.
  bool writes;
  emulated::Order order;
  kernels::Scope scope;
  const void* site;  // What KernelCode::describe takes.
  std::uint32_t thread = 0;
  std::uint32_t count = 1;  // Of threads, from that one, which take one element after another.
  // Or else the lanes of its warp that all read this address, if there are several.
  std::uint32_t readers = 0;
  // A plain store of a word that is a flag, or that leaves it as it was; or a plain look before an atomic.
  bool may_be_flag = false;
  bool updates = false;  // It is the store of an atomic; or it is plain, and may meet one by an idiom.
  const StoredValues* values = nullptr;  // If threads may store one value to one place.
};

inline bool is_one_lane(std::uint32_t lanes) { return (lanes & (lanes - 1)) == 0; }  // Or none.

template <class Action>
void for_each_lane(std::uint32_t lanes, Action action) {
  for (; lanes != 0; lanes &= lanes - 1) action(std::countr_zero(lanes));
}

}  // namespace lockstep::emulator
