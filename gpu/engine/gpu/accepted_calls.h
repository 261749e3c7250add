// The operations whose stream and buffers the driver has lately been asked about. An exact repeat is not
// asked about again, so a buffer that was freed in between is a fault of the kernel, as in any other.
#pragma once

#include <algorithm>
#include <map>
#include <span>
#include <tuple>

#include "engine/operation.h"

namespace lockstep {

class AcceptedCalls {
 public:
  bool has(const Operation& operation) const {
    const std::lock_guard lock(mutex_);
    const auto found = calls_.find(key_of(operation));
    return found != calls_.end() && found->second == operation.call;
  }

  void add(std::span<Operation* const> operations) {
    const std::lock_guard lock(mutex_);
    if (calls_.size() > 4096) calls_.clear();
    for (const Operation* operation : operations)
      calls_.insert_or_assign(key_of(*operation), operation->call);
  }

 private:
  using Key = std::tuple<int, const void*, std::size_t, const void*, std::size_t, const void*, StreamHandle>;
  static Key key_of(const Operation& it) {
    return {it.rank,          it.input.data(),  it.input.size(), it.output.data(),
            it.output.size(), it.device_scalar, it.stream};
  }

  mutable net::Mutex mutex_;
  std::map<Key, Call> calls_;
};

}  // namespace lockstep
