// The runtime's descriptions of work, as tasks for a stream or a graph.
#pragma once

#include "cudart/call.h"
#include "emulator/driver/driver_kernels.h"
#include "emulator/driver/driver_transfers.h"

namespace lockstep::cudart {

struct PitchedPointer {  // cudaPitchedPtr
  void* first;
  size_t pitch, width, height;
};

struct Copy3D {  // cudaMemcpy3DParms
  struct Side {
    const void* array;
    size_t x, y, z;
    PitchedPointer pointer;
  };

  Side from, to;
  emulator::Extent extent;
  int kind;
};

struct FillParameters {  // cudaMemsetParams
  void* first;
  size_t pitch;
  unsigned value, element_bytes;
  size_t width, height;
};

struct KernelParameters {  // cudaKernelNodeParams
  const void* kernel;
  Dim3 grid, block;
  unsigned shared_bytes;
  void **parameters, **extra;
};

Copy3D rows_to_copy(void* to, size_t to_pitch, const void* from, size_t from_pitch,
                    const emulator::Extent& extent, int kind);
inline Copy3D bytes_to_copy(void* to, const void* from, size_t bytes, int kind) {
  return rows_to_copy(to, bytes, from, bytes, {bytes}, kind);
}

emulator::Task task_of(DriverCall& gpus, const Copy3D& copy);
emulator::Task task_of(DriverCall& gpus, const FillParameters& fill);

// This loads the kernel, so it comes before the GPUs are locked.
emulator::Launch launch_of(const KernelParameters& kernel);

}  // namespace lockstep::cudart
