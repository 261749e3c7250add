// A GPU rank's memory that the network's puts read and write: on the GPU itself, or pinned.
#pragma once

#include "engine/comm_context.h"

namespace lockstep {

// It may outlive its communicator.
class NetworkMemory final : GpuAccess {
 public:
  // Kernels name a place across the network by an address that nothing maps, with its key above its offset.
  struct Place {
    static constexpr int offset_bits = 40;

    static Place at(std::uint64_t address) {
      return {static_cast<MemoryKey>((address >> offset_bits) - 1),
              address & ((std::uint64_t{1} << offset_bits) - 1)};
    }
    std::byte* address() const {
      return reinterpret_cast<std::byte*>((std::uint64_t{key} + 1) << offset_bits | offset);
    }

    MemoryKey key;
    std::uint64_t offset = 0;
  };

  NetworkMemory(const CommContext& comm, int rank, SharedMemory memory, SharedMemory::Where where);
  ~NetworkMemory();
  NetworkMemory(const NetworkMemory&) = delete;
  NetworkMemory& operator=(const NetworkMemory&) = delete;

  const Gpu& gpu() const { return *device_.gpu(); }
  MemoryKey key() const { return *registration_; }

 private:
  void make_current() const override;
  void flush_writes() const override;

  Device device_;
  SharedMemory memory_;
  bool needs_flush_ = false;
  std::weak_ptr<const void> keeper_;
  Proxy::Registration registration_;
};

}  // namespace lockstep
