// Memory that is allocated and freed in the order of a stream, or of a graph.
#pragma once

#include <array>

#include "emulator/checks/memory.h"

namespace lockstep::emulator {

// It hands nothing out twice, so a late access is always caught, and it holds no more than is in use.
struct Pool {
  int device = 0;
  bool is_on_host = false;
  std::size_t most_bytes = SIZE_MAX;
  Protections protections;
  std::array<std::uint64_t, 4> settings{1, 1, 1, 0};  // Three policies of reuse, and the release threshold.
  std::size_t used_bytes = 0, most_used_bytes = 0;
};

// Its pages go back once it is not live, and no graph or unfinished task has it.
struct PoolMemory {
  std::byte* begin;
  std::size_t bytes;
  std::shared_ptr<Pool> pool;
  bool is_live = false;  // As the host has asked, whatever the streams have reached.
};

struct Pools {
  std::map<const void*, std::shared_ptr<Pool>> by_handle;
  std::map<int, const void*> defaults, current;  // By device.
  std::map<const void*, std::shared_ptr<PoolMemory>> memory;
};

}  // namespace lockstep::emulator
