// A group's sends and receives, sorted by rank, peer and direction, as kernels/channels.h runs them.
#pragma once

#include <algorithm>
#include <span>
#include <tuple>
#include <vector>

#include "engine/operation.h"
#include "engine/windows.h"

namespace lockstep {

struct P2pTable {
  P2pTable(std::span<Operation* const> operations, const Windows& windows) {
    const auto key = [](const Operation* it) { return std::tie(it->rank, it->peer, it->kind); };
    std::vector<const Operation*> sorted(operations.begin(), operations.end());
    std::ranges::stable_sort(sorted, [&](auto* left, auto* right) { return key(left) < key(right); });
    const Operation* previous = nullptr;
    for (const Operation* message : sorted) {
      const bool sends = message->kind == Operation::Kind::send;
      if (previous == nullptr || key(previous) != key(message)) {
        work.push_back({message->rank, message->peer, static_cast<std::uint32_t>(messages.size()), 0, sends,
                        windows.path(message->rank, message->peer), windows.is_direct()});
      }
      ++work.back().messages;
      messages.push_back({sends ? const_cast<std::byte*>(message->input.data()) : message->output.data(),
                          message->input.size() + message->output.size(),
                          static_cast<std::uint64_t>(message->call.type)});
      previous = message;
    }
  }

  std::vector<kernels::P2pWork> work;
  std::vector<kernels::P2pMessage> messages;
};

}  // namespace lockstep
