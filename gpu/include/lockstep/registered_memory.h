// Memory that the ranks of other processes can reach, so that collectives on it copy nothing through scratch.
#pragma once

#include <memory>
#include <span>

#include "lockstep/communicator.h"

#pragma GCC visibility push(default)
namespace lockstep {

// If one rank gives a collective buffers in here, all must, at the same offsets. docs/distributed.md says
// which calls gain by it. It must outlive those calls, and its copies share it.
class RegisteredMemory {
 public:
  // All ranks make theirs together, with one size. It waits for them, so each needs a thread.
  RegisteredMemory(const Communicator& rank, std::size_t bytes);

  // The same for memory that the caller has, and keeps until all ranks have let go of theirs. Other processes
  // can map only that of cudaMalloc or cuMemAlloc. Sizes may differ: what lies past the least is ordinary
  // memory.
  RegisteredMemory(const Communicator& rank, std::span<std::byte> own);

  // On the rank's device. If it was allocated here, aligned to 256 bytes.
  std::byte* data() const { return memory_.get(); }
  std::size_t size() const { return size_; }
  template <class T>
  std::span<T> span() const {
    return {reinterpret_cast<T*>(data()), size_ / sizeof(T)};
  }

 private:
  std::shared_ptr<std::byte> memory_;
  std::size_t size_;
};

}  // namespace lockstep
#pragma GCC visibility pop
