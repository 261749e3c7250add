// The memory through which a communicator's plans use an NVSwitch.
#pragma once

#include <map>
#include <memory>

#include "device/multicast.h"
#include "engine/comm_context.h"

namespace lockstep {

struct SwitchMemory {
  // All processes make theirs together. It is empty in all unless every GPU offers multicast.
  SwitchMemory(CommContext& comm, std::size_t bytes);

  std::unique_ptr<Multicast> object;
  std::map<int, Multicast::Addresses> addresses;  // By local rank.
};

}  // namespace lockstep
