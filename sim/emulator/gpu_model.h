// The real GPUs that a machine can stand for, and how many blocks their multiprocessors hold.
#pragma once

#include <cstddef>
#include <string_view>

namespace lockstep::emulator {

struct GpuModel {
  static constexpr int warp_threads = 32;
  static constexpr int threads_per_block = 1024;
  static constexpr int threads_per_multiprocessor = 2048;
  static constexpr int blocks_per_multiprocessor = 32;
  static constexpr int registers_per_multiprocessor = 64 << 10;
  static constexpr int reserved_shared_bytes = 1 << 10;  // The system's, in each block.
  static constexpr std::size_t queue_depth = 1024;       // Operations that have not started.

  static const GpuModel* find(std::string_view name);  // Null for "". Throws an Error for an unknown one.

  int most_shared_bytes() const { return shared_bytes - reserved_shared_bytes; }
  static int most_threads(int registers);
  int resident_blocks(int registers, int threads, std::size_t block_shared_bytes) const;

  const char* name;
  int architecture;  // 10 * major + minor.
  int multiprocessors;
  int shared_bytes;  // Of a multiprocessor.
  int nvlinks;
};

}  // namespace lockstep::emulator
