// Whether a NIC may read and write a GPU's own memory (GPUDirect RDMA), and which NIC that is.
#pragma once

#include <string>

#include "lockstep/device.h"
#include "transport/transport.h"

namespace lockstep {

// The values of LOCKSTEP_GPU_DIRECT.
enum class GpuDirect : std::uint8_t {
  off,
  automatic,
  as_host,  // For tests: emulated GPUs' memory is registered as the host's, so any UCX or MPI takes it.
};

std::string_view name(GpuDirect mode);
GpuDirect wanted_gpu_direct(const net::Platform& platform);

// Why this process must stage the GPU's data on the host, or "".
std::string why_not_direct(const Device& device, TransportKind network, net::Platform& platform,
                           MpiHandle* mpi);

std::string nearest_nic(const Device& device, const net::Platform& platform);  // "" leaves the choice to UCX.

}  // namespace lockstep
