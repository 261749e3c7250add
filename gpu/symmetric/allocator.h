// Which bytes of a heap are taken. The same calls give the same offsets in every process.
#pragma once

#include <algorithm>
#include <map>

#include "lockstep/symmetric/heap.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"

namespace lockstep::symmetric {

inline std::size_t padded_size(std::size_t bytes) {
  return (bytes + Heap::alignment - 1) / Heap::alignment * Heap::alignment;
}

// Any thread may use it.
class Allocator {
 public:
  Allocator(std::size_t begin, std::size_t end) : begin_(begin), end_(end), free_bytes_(end - begin) {}

  std::size_t take(std::size_t bytes) {  // The lowest gap that fits, or ErrorCode::out_of_memory.
    const std::lock_guard lock(mutex_);
    std::size_t offset = begin_, largest = 0;
    for (auto next = taken_.begin();; ++next) {
      const std::size_t gap = (next == taken_.end() ? end_ : next->first) - offset;
      if (bytes <= gap) break;
      largest = std::max(largest, gap);
      if (next == taken_.end()) {
        fail(ErrorCode::out_of_memory,
             "the symmetric heap is exhausted: {} bytes were asked for, "
             "and {} of its {} are free, {} in one piece",
             bytes, free_bytes_, end_ - begin_, largest);
      }
      offset = next->first + padded_size(next->second);
    }
    taken_[offset] = bytes;
    free_bytes_ -= padded_size(bytes);
    return offset;
  }

  bool release(std::size_t offset, std::size_t bytes) {  // False unless that is exactly an allocation.
    const std::lock_guard lock(mutex_);
    const auto found = taken_.find(offset);
    if (found == taken_.end() || found->second != bytes) return false;
    taken_.erase(found);
    free_bytes_ += padded_size(bytes);
    return true;
  }

  bool covers(std::size_t offset, std::size_t bytes) const {  // Whether one allocation holds all of it.
    const std::lock_guard lock(mutex_);
    const auto after = taken_.upper_bound(offset);
    if (after == taken_.begin()) return false;
    const auto& [begin, size] = *std::prev(after);
    return offset - begin <= size && bytes <= size - (offset - begin);
  }

  std::size_t free_bytes() const {
    const std::lock_guard lock(mutex_);
    return free_bytes_;
  }

 private:
  std::size_t begin_, end_;
  mutable net::Mutex mutex_;
  std::map<std::size_t, std::size_t> taken_;  // The bytes asked for, by offset.
  std::size_t free_bytes_;                    // Padding counts as taken.
};

}  // namespace lockstep::symmetric
