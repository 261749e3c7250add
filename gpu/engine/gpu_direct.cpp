#include "engine/gpu_direct.h"

#include "device/shareable.h"
#include "engine/routes.h"
#include "lockstep/gpu.h"
#include "topology/readers/discovery.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

constexpr std::string_view mode_names[] = {"off", "auto", "as_host"};

GpuDirect parse_mode(std::string_view text) {
  for (std::size_t mode = 0; mode < std::size(mode_names); ++mode) {
    if (same_name(text, mode_names[mode])) return static_cast<GpuDirect>(mode);
  }
  refuse("{} is none of auto, off and as_host", quote(text));
}

const LocalMachine::Port* port_of(const Device& device) {
  const LocalMachine* machine = discovered_machine(device);
  const std::optional<int> number =
      machine != nullptr ? machine->number_of(device_identity(device)) : std::nullopt;
  return number && !machine->ports.empty() ? &machine->ports[*number] : nullptr;
}

// The signal lies in host memory. Where the CPU has a link of its own to the GPU, as Grace has, it may
// overtake the NIC's writes, and the driver's flush does nothing about that.
std::string obstacle_in_gpu(const Gpu& gpu) {
  if (gpu.attribute(driver::attribute_has_rdma) == 0) return "the GPU has no GPUDirect RDMA";
  if (gpu.attribute(driver::attribute_host_link_has_atomics) != 0)
    return "the GPU's link to the CPU is not ordered with its NIC's";
  const bool can_flush = (gpu.attribute(driver::attribute_rdma_flushes) & driver::rdma_flush_by_host) != 0;
  if (!can_flush && gpu.attribute(driver::attribute_rdma_ordering) < driver::rdma_scope_owner)
    return "the driver can't flush a NIC's writes";
  return "";
}

}  // namespace

std::string_view name(GpuDirect mode) { return mode_names[static_cast<int>(mode)]; }

GpuDirect wanted_gpu_direct(const net::Platform& platform) {
  return platform.environment().parsed("LOCKSTEP_GPU_DIRECT", parse_mode).value_or(GpuDirect::automatic);
}

std::string why_not_direct(const Device& device, TransportKind network, net::Platform& platform,
                           MpiHandle* mpi) {
  const GpuDirect wanted = wanted_gpu_direct(platform);
  if (wanted == GpuDirect::off) return "LOCKSTEP_GPU_DIRECT is off";
  if (wanted == GpuDirect::as_host) {
    if (!is_emulated(device.backend()))
      refuse("LOCKSTEP_GPU_DIRECT=as_host is for emulated GPUs, whose memory the CPU can reach");
    if (network == TransportKind::tcp)
      refuse("LOCKSTEP_GPU_DIRECT=as_host needs the ucx or the mpi transport, and this job has tcp");
    return "";
  }
  const Gpu& gpu = *device.gpu();
  if (std::string why = obstacle_in_gpu(gpu); !why.empty()) return why;
  bool needs_dma_buf = false;
  if (device.backend() == Backend::cuda) {
    const LocalMachine::Port* port = port_of(device);
    if (port == nullptr) return "no RDMA port was found for the GPU";
    if (!port->shares_switch)
      return fmt::format("the way from the GPU to {} leads through the CPU", port->name);
    needs_dma_buf = !discovered_machine(device)->has_peer_memory;
    if (needs_dma_buf && gpu.attribute(driver::attribute_has_dma_buf) == 0)
      return "neither nvidia_peermem nor DMA-BUF lets a NIC pin the GPU's memory";
  }
  return why_no_gpu_memory(network, platform, mpi, needs_dma_buf);
}

std::string nearest_nic(const Device& device, const net::Platform& platform) {
  const LocalMachine::Port* port = platform.environment().has("UCX_NET_DEVICES") ? nullptr : port_of(device);
  return port != nullptr ? port->name : "";
}

}  // namespace lockstep
