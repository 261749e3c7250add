#include "engine/network_memory.h"

#include "device/memory.h"
#include "lockstep/gpu.h"

namespace lockstep {

NetworkMemory::NetworkMemory(const CommContext& comm, int rank, SharedMemory memory,
                             SharedMemory::Where where)
    : device_(comm.devices[rank]), memory_(std::move(memory)) {
  const Gpu& gpu = *device_.gpu();
  const Gpu::Current current(gpu);
  Region region{{memory_.data(), memory_.size()}, std::make_shared<bool>()};
  region.nic = nearest_nic(device_, comm.group->platform());
  if (where == SharedMemory::Where::device) {
    // Or a cudaMemcpy that has returned could still be writing what the NIC reads.
    const int on = 1;
    gpu.check(gpu.api.set_pointer_attribute(&on, driver::pointer_has_synchronous_copies,
                                            device_address(memory_.data())),
              "preparing memory for RDMA");
    needs_flush_ = gpu.attribute(driver::attribute_rdma_ordering) < driver::rdma_scope_owner;
    region.gpu = this;
    region.passes_for_host = comm.routes.gpu_direct == GpuDirect::as_host;
  }
  keeper_ = region.keeper;
  registration_ = comm.group->proxy.register_memory(std::move(region));
  if (Place::at(device_address(Place{key(), memory_.size()}.address())).key != key())
    refuse("rank {}: the network takes memory of less than 1 TiB, and 2^24 registrations in a process", rank);
}

// Freeing waits for the GPU, so the progress thread must not be the one to do it.
NetworkMemory::~NetworkMemory() {
  registration_ = nullptr;
  if (!keeper_.expired()) free_once_unheld(std::make_shared<SharedMemory>(std::move(memory_)), keeper_);
}

void NetworkMemory::make_current() const {
  const Gpu& gpu = *device_.gpu();
  driver::Context context = nullptr;
  gpu.check(gpu.api.current_context(&context), "finding the current context");
  if (context != nullptr) return;
  gpu.call("finding its context", gpu.api.current_context, &context);
  gpu.check(gpu.api.set_context(context), "setting its context");
}

void NetworkMemory::flush_writes() const {
  if (!needs_flush_) return;
  const Gpu& gpu = *device_.gpu();
  const RelaxedCapture relaxed(gpu);
  gpu.check(gpu.api.flush_rdma_writes(driver::rdma_target_context, driver::rdma_scope_owner),
            "flushing a NIC's writes");
}

}  // namespace lockstep
