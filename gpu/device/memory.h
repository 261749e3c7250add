#pragma once

#include <memory>

#include "lockstep/device.h"
#include "net/platform.h"

namespace lockstep {

// Host memory that every GPU can reach, at the same address.
class PinnedMemory : public DeviceResource {
 public:
  PinnedMemory(const Device& device, std::size_t bytes);
  std::byte* data() const { return static_cast<std::byte*>(handle()); }
};

// The file that peers keep open while they have the allocation open. Meanwhile it is not freed.
std::shared_ptr<const net::SharedFile> lease_on(const void* allocation);

// Keeps `memory` until `holder` has expired and free_closed_exports is next called.
void free_once_unheld(std::shared_ptr<void> memory, std::weak_ptr<const void> holder);

}  // namespace lockstep
