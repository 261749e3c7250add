// How a proxy reads and writes the heaps of its ranks. Accesses take effect in order, and each then calls
// `done`.
#pragma once

#include <functional>

#include "lockstep/device.h"
#include "lockstep/symmetric/areas.h"
#include "transport/transport.h"

namespace lockstep::symmetric {

class HeapAccess {
 public:
  using Done = std::function<void(const Payload& result)>;

  virtual ~HeapAccess() = default;

  virtual void write(std::byte* to, const Payload& data, Done done) = 0;
  virtual void read(const std::byte* from, std::size_t bytes, Done done) = 0;
  // The result is the old word, in 8 bytes, if the operation `fetches` it.
  virtual void update(std::byte* word, const RmaOp& op, Done done) = 0;
  virtual void follow(Done done) = 0;  // It touches nothing.

  virtual net::Loan landing(std::size_t /*bytes*/) {
    return nullptr;
  }  // Where data for `write` had best arrive.
  virtual Activity poll() { return Activity::idle; }
  virtual bool halt() { return true; }  // In place of `poll`, for good. Whether what had started has ended.
};

// For a heap in host memory. It is immediate and calls no driver, so nothing that waits for a GPU can hold it
// up.
std::unique_ptr<HeapAccess> access_by_cpu();
// For a heap on the GPU, by copies on a stream of its own. No other atomic may touch a word that it updates.
std::unique_ptr<HeapAccess> access_by_copies(const Device& device);

}  // namespace lockstep::symmetric
