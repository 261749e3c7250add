// A symmetric heap: memory of one layout on every rank of a communicator, which any rank can read and write.
// docs/symmetric-memory.md is the guide.
#pragma once

#include "lockstep/communicator.h"
#include "lockstep/symmetric/rank.h"
#include "lockstep/symmetric/team.h"

#pragma GCC visibility push(default)
namespace lockstep::symmetric {

enum class HeapPlace {
  // On the GPUs if all can map each other and have atomics between them, or if a network joins those that
  // can't.
  automatic,
  device,  // An Error unless a machine's GPUs can map each other. On one machine whose links lack atomics,
           // using one is an error.
  host,    // In pinned host memory, with a proxy for atomics and for the ranks that are not mapped.
};

struct HeapOptions {
  HeapPlace place = HeapPlace::automatic;
  int teams = 32;  // How many a rank can be in at once, with `world` and `shared`. Each takes 34 KiB.
};

// The handle of one thread, for one or several ranks of this process. Making it, `allocate` and `free` are
// collective: every rank's handle does the same, in the same order. When a process has let go of its last
// Heap, Rank and Team, it waits for its GPUs and for the other processes to do likewise.
class Heap {
 public:
  static constexpr std::size_t max_bytes = std::size_t{1} << 40;
  static constexpr int max_teams = 1024;
  static constexpr std::size_t alignment = 256;

  // `bytes` is what each rank can allocate.
  Heap(std::span<const Communicator> ranks, std::size_t bytes, const HeapOptions& options = {});
  Heap(const Communicator& rank, std::size_t bytes, const HeapOptions& options = {})
      : Heap(std::span(&rank, 1), bytes, options) {}

  int size() const;                       // The communicator's.
  const std::vector<int>& ranks() const;  // This handle's, in the order given.
  Rank operator[](int rank) const;        // One of those.
  HeapPlace place() const;                // Never `automatic`.
  std::size_t free_bytes() const;

  Team world() const;
  Team shared() const;  // The ranks whose heaps these can reach with loads and stores.

  template <class T>
  Array<T> allocate(std::size_t count) const {
    static_assert(alignof(T) <= alignment);
    return {allocate_bytes(Memory::checked_size(count, sizeof(T)))};
  }

  // It is zero on every rank before any returns, as signals need.
  template <class T>
  Array<T> allocate_zeroed(std::size_t count) const {
    const Array<T> array = allocate<T>(count);
    zero(array.region);
    return array;
  }

  // Waits for the work of every rank's GPU first.
  template <class T>
  void free(Array<T> array) const {
    release(array.region);
  }

  // Loading can wait for running kernels, so do it before any that waits is launched. `image` is what
  // lockstep_add_kernels makes, or any fatbin, cubin or PTX, and must outlive the communicator.
  template <class Parameters>
  RankKernel<Parameters> load(const std::string& name, const void* image) const {
    return {load_kernel(name, image)};
  }

  void synchronize(const Streams& streams) const;  // Waits for them, then checks.
  void check() const;  // Throws why the communicator was aborted, naming what a kernel did wrong.

  const Participant& participant() const;  // For the library's own use.

 private:
  Region allocate_bytes(std::size_t bytes) const;
  void zero(const Region& region) const;
  void release(const Region& region) const;
  LoadedKernel load_kernel(const std::string& name, const void* image) const;

  std::shared_ptr<const Participant> participant_;
};

}  // namespace lockstep::symmetric
#pragma GCC visibility pop
