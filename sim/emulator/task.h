// Work on a stream.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "emulator/checks/clock.h"
#include "emulator/checks/kernel_code.h"

namespace lockstep::emulator {

struct PoolMemory;

struct Task {
  enum class Kind { marker, kernel, copy, fill, host, allocate, free, write_value, wait_value };
  enum class Comparison { at_least, equal, any_bit, any_bit_in_neither };  // As CUstreamWaitValue_flags.

  struct Strides {
    std::size_t offset(std::size_t index, std::size_t height) const {
      return index / height * slice + index % height * row;
    }

    std::size_t row = 0, slice = 0;
  };

  Kind kind = Kind::marker;
  int device = 0;

  std::shared_ptr<const KernelCode> kernel;
  std::shared_ptr<const Module> module;
  const void* function = nullptr;  // The handle that it was launched by.
  Dimensions grid, block;
  std::uint32_t shared_bytes = 0;  // Static, then dynamic, then what it uses of the system's.
  int resident_blocks = 0;         // How many of them a multiprocessor holds.
  bool cooperative = false;

  std::byte* destination = nullptr;
  const std::byte* source = nullptr;  // Null: `data`.
  std::size_t bytes = 0;              // Of a row.
  std::size_t rows = 1, slices = 1;
  Strides to_strides, from_strides;
  bool to_pageable = false, from_pageable = false;

  std::uint64_t value = 0;  // To write, or to compare with.
  Comparison comparison = Comparison::at_least;

  std::shared_ptr<PoolMemory> memory;  // To allocate or free.
  std::shared_ptr<const void> kept;    // Until it is done.

  void (*host_function)(void*) = nullptr;
  void* host_argument = nullptr;

  std::vector<std::byte> data;  // A kernel's parameters, a fill's pattern, or a copy's pageable source.
};

// A task that has been put on a stream. It starts when those before it have ended.
struct Job {
  Task task;
  std::size_t unfinished_before = 0;
  std::vector<Job*> after;
  int queue = -1;
  bool done = false;
  std::uint64_t end_ns = 0;

  Clock clock;  // What it knows when it starts, and once it is done, when it ended.
  Clock learned;
  Agent agent;
  std::shared_ptr<const IdiomClock> implied;  // By any flag that a foreign kernel stores.
  std::byte* grid_workspace = nullptr;        // Of a cooperative launch, once it has asked.

  std::uint32_t blocks_started = 0;
  std::uint32_t blocks_ended = 0;
  bool reversed = false;  // Nothing promises that blocks start in ascending order.
};

using Jobs = std::vector<std::shared_ptr<Job>>;

}  // namespace lockstep::emulator
