#pragma once

#include "emulator/state.h"

namespace lockstep::emulator {

struct PciAddress {
  int domain, bus;
};
// In a domain that no real machine has, so that nobody finds another device's files under /sys.
inline PciAddress pci_address(int host_gpu) { return {0xe000 + host_gpu / 256, host_gpu % 256}; }

// For a CUdevice_attribute, or a cudaDeviceAttr, which has the same numbers. What the emulator lacks is 0.
int attribute_value(const State& state, int attribute, int device);

}  // namespace lockstep::emulator
