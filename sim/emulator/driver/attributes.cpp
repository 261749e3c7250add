#include "emulator/driver/attributes.h"

namespace lockstep::emulator {

int attribute_value(const State& state, int attribute, int device) {
  constexpr int last_attribute = 147;
  if (attribute < 1 || attribute > last_attribute)
    reject(driver::invalid_value, "there is no attribute {}", attribute);
  const Shape& shape = state.scheduler.shape;
  const GpuModel* model = state.scheduler.model;
  const int has_model = model != nullptr ? 1 : 0;
  const int has_nic = state.runner.is_in_cluster ? 1 : 0;
  const std::pair<int, int> values[] = {
      {driver::attribute_max_threads, shape.threads_per_block},
      {2, 1024},                // MAX_BLOCK_DIM_X
      {3, 1024},                // MAX_BLOCK_DIM_Y
      {4, 64},                  // MAX_BLOCK_DIM_Z
      {5, INT32_MAX},           // MAX_GRID_DIM_X
      {6, 65535},               // MAX_GRID_DIM_Y
      {7, 65535},               // MAX_GRID_DIM_Z
      {8, usual_shared_bytes},  // MAX_SHARED_MEMORY_PER_BLOCK
      {9, 64 << 10},            // TOTAL_CONSTANT_MEMORY
      {driver::attribute_warp_size, warp_threads(shape)},
      {11, INT32_MAX},                               // MAX_PITCH
      {12, GpuModel::registers_per_multiprocessor},  // MAX_REGISTERS_PER_BLOCK
      {13, 1000000},                                 // CLOCK_RATE
      {14, 512},                                     // TEXTURE_ALIGNMENT
      {15, 1},                                       // GPU_OVERLAP
      {driver::attribute_multiprocessors, shape.multiprocessors},
      {19, 1},                                       // CAN_MAP_HOST_MEMORY
      {31, 1},                                       // CONCURRENT_KERNELS
      {33, pci_address(state.visible[device]).bus},  // PCI_BUS_ID
      {36, 1000000},                                 // MEMORY_CLOCK_RATE
      {37, 64},                                      // GLOBAL_MEMORY_BUS_WIDTH
      {38, 1 << 20},                                 // L2_CACHE_SIZE
      {driver::attribute_threads_per_multiprocessor,
       model != nullptr ? GpuModel::threads_per_multiprocessor
                        : shape.threads_per_block * shape.blocks_per_multiprocessor},
      {40, 2},                                          // ASYNC_ENGINE_COUNT
      {41, 1},                                          // UNIFIED_ADDRESSING
      {50, pci_address(state.visible[device]).domain},  // PCI_DOMAIN_ID
      {driver::attribute_capability_major, state.architecture() / 10},
      {driver::attribute_capability_minor, state.architecture() % 10},
      {78, 1},  // STREAM_PRIORITIES_SUPPORTED
      {81,
       model != nullptr ? model->shared_bytes : usual_shared_bytes},  // MAX_SHARED_MEMORY_PER_MULTIPROCESSOR
      {82, GpuModel::registers_per_multiprocessor},                   // MAX_REGISTERS_PER_MULTIPROCESSOR
      {83, 1},                                                        // MANAGED_MEMORY
      {89, 1},                                                        // CONCURRENT_MANAGED_ACCESS
      {driver::attribute_uses_host_pointers, 1},
      {95, 1},                                 // COOPERATIVE_LAUNCH
      {97, state.most_shared_bytes()},         // MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
      {99, 1},                                 // HOST_REGISTER_SUPPORTED
      {102, has_model},                        // VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
      {103, has_model},                        // HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED
      {106, shape.blocks_per_multiprocessor},  // MAX_BLOCKS_PER_MULTIPROCESSOR
      {111, model != nullptr ? GpuModel::reserved_shared_bytes : 0},  // RESERVED_SHARED_MEMORY_PER_BLOCK
      {115, has_model},                                               // MEMORY_POOLS_SUPPORTED
      {driver::attribute_has_rdma, has_nic},
      {driver::attribute_rdma_flushes, has_nic * driver::rdma_flush_by_host},
      {driver::attribute_rdma_ordering, state.orders_rdma_writes() ? has_nic * driver::rdma_scope_owner : 0},
      {122, has_model},  // CAN_USE_64_BIT_STREAM_MEM_OPS
      {123, has_model},  // CAN_USE_STREAM_WAIT_VALUE_NOR
      {125, has_model},  // IPC_EVENT_SUPPORTED
      {driver::attribute_multicast,
       state.architecture() >= 90 && state.config.multicast.value_or(model != nullptr) ? 1 : 0},
      {141, has_model},  // HOST_NUMA_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
  };
  for (const auto& [known, value] : values) {
    if (known == attribute) return value;
  }
  return 0;
}

}  // namespace lockstep::emulator
