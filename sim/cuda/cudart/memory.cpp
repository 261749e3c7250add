// Allocating, pinning, sharing and inspecting memory.
#include "cudart/tasks.h"

namespace lockstep::cudart {
namespace {

using Kind = Books::Kind;

constexpr size_t pitch_bytes = 512;

driver::Address address_of(const void* pointer) { return reinterpret_cast<driver::Address>(pointer); }

void* allocate(size_t bytes, Kind kind) {
  if (bytes == 0) return nullptr;
  void* memory = nullptr;
  if (kind != Kind::host) {
    driver::Address address = 0;
    require(kind == Kind::device ? api().allocate(&address, bytes)
                                 : driver::cuMemAllocManaged(&address, bytes, 0));
    memory = reinterpret_cast<void*>(address);
  } else {
    require(api().allocate_host(&memory, bytes, driver::host_alloc_portable | driver::host_alloc_mapped));
  }
  const int device = current_device();
  LockedBooks()->allocations[memory] = {device, kind};
  return memory;
}

void give_back(void* memory, Kind kind) {
  require(kind == Kind::host ? api().free_host(memory) : api().free(address_of(memory)));
}

// The entry goes first, since another thread may be given the address at once.
void release(void* memory, Kind kind) {
  if (memory == nullptr) return;
  auto entry = LockedBooks()->allocations.extract(memory);
  try {
    give_back(memory, kind);
  } catch (const Rejection&) {
    LockedBooks()->allocations.insert(std::move(entry));
    throw;
  }
}

void* allocate_rows(size_t& pitch, size_t width, size_t height) {
  pitch = (width + pitch_bytes - 1) / pitch_bytes * pitch_bytes;
  if (pitch < width || (height > 0 && pitch > SIZE_MAX / height))
    turn_down(error::MemoryAllocation, "the size overflows");
  return allocate(pitch * height, Kind::device);
}

// Managed memory never moves here, so hints on where it should be change nothing.
int take_hint(const char* function, const void* memory) {
  return on_gpus(function, [&](DriverCall& gpus) {
    const emulator::Allocation* allocation = gpus.scheduler.arena.find(memory);
    if (allocation == nullptr || !allocation->is_managed)
      turn_down(error::InvalidValue, "the memory is not managed");
  });
}

}  // namespace

void free_all_memory(int device) {
  std::vector<std::pair<const void*, Kind>> taken;
  std::erase_if(LockedBooks()->allocations, [&](const auto& entry) {
    if (entry.second.device == device) taken.emplace_back(entry.first, entry.second.kind);
    return entry.second.device == device;
  });
  for (const auto& [memory, kind] : taken) give_back(const_cast<void*>(memory), kind);
}

int cudaMalloc(void** memory, size_t bytes) {
  return call(__func__, [&] { out(memory) = allocate(bytes, Kind::device); });
}

int cudaMallocPitch(void** memory, size_t* pitch, size_t width, size_t height) {
  return call(__func__, [&] { out(memory) = allocate_rows(out(pitch), width, height); });
}

int cudaMalloc3D(Opaque* memory, Extent extent) {
  return call(__func__, [&] {
    PitchedPointer& made =
        out(reinterpret_cast<PitchedPointer*>(memory)) = {nullptr, 0, extent.width, extent.height};
    if (extent.depth > 0 && extent.height > SIZE_MAX / extent.depth)
      turn_down(error::MemoryAllocation, "the size overflows");
    made.first = allocate_rows(made.pitch, extent.width, extent.height * extent.depth);
  });
}

int cudaMallocManaged(void** memory, size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] { out(memory) = allocate(bytes, Kind::managed); });
}

int cudaMallocHost(void** memory, size_t bytes) {
  return call(__func__, [&] { out(memory) = allocate(bytes, Kind::host); });
}

int cudaHostAlloc(void** memory, size_t bytes, unsigned /*flags*/) {
  return call(__func__, [&] { out(memory) = allocate(bytes, Kind::host); });
}

int cudaFree(void* memory) {
  return call(__func__, [&] { release(memory, Kind::device); });
}

int cudaFreeHost(void* memory) {
  return call(__func__, [&] { release(memory, Kind::host); });
}

// Their other parameters differ between versions.
int cudaMemAdvise(const void* memory) { return take_hint(__func__, memory); }
int cudaMemAdvise_v2(const void* memory) { return cudaMemAdvise(memory); }
int cudaMemPrefetchAsync(const void* memory) { return take_hint(__func__, memory); }
int cudaMemPrefetchAsync_v2(const void* memory) { return cudaMemPrefetchAsync(memory); }
int cudaStreamAttachMemAsync(Stream /*stream*/, void* memory, size_t /*bytes*/, unsigned /*flags*/) {
  return take_hint(__func__, memory);
}

int cudaHostRegister(void* memory, size_t bytes, unsigned flags) {
  return call(__func__, [&] { require(api().register_host(memory, bytes, flags)); });
}

int cudaHostUnregister(void* memory) {
  return call(__func__, [&] { require(api().unregister_host(memory)); });
}

int cudaPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  return call(__func__, [&] {
    int wanted[] = {driver::pointer_memory_type, driver::pointer_device, driver::pointer_is_managed};
    int type = 0, device = 0, is_managed = 0;
    void* values[] = {&type, &device, &is_managed};
    require(api().pointer_attributes(std::size(wanted), wanted, values, address_of(pointer)));
    void* same = const_cast<void*>(pointer);
    constexpr int no_device = -2;
    out(attributes) = {is_managed != 0 ? memory_managed : type, type == 0 ? no_device : device,
                       type == 0 ? nullptr : same, type == driver::memory_device ? nullptr : same};
  });
}

int cudaHostGetDevicePointer(void** device_pointer, void* host_pointer, unsigned flags) {
  return call(__func__, [&] {
    driver::Address address = 0;
    require(driver::cuMemHostGetDevicePointer_v2(&address, host_pointer, flags));
    out(device_pointer) = reinterpret_cast<void*>(address);
  });
}

int cudaMemGetInfo(size_t* free, size_t* total) {
  return call(__func__, [&] {
    size_t unwanted = 0;
    require(api().memory_info(free != nullptr ? free : &unwanted, total != nullptr ? total : &unwanted));
  });
}

int cudaIpcGetMemHandle(IpcHandle* handle, void* memory) {
  return call(__func__, [&] { require(api().ipc_handle(&out(handle), address_of(memory))); });
}

int cudaIpcOpenMemHandle(void** memory, IpcHandle handle, unsigned flags) {
  return call(__func__, [&] {
    driver::Address address = 0;
    require(api().ipc_open(&address, handle, flags));
    out(memory) = reinterpret_cast<void*>(address);
  });
}

int cudaIpcCloseMemHandle(void* memory) {
  return call(__func__, [&] { require(api().ipc_close(address_of(memory))); });
}

ChannelFormat cudaCreateChannelDesc(int x, int y, int z, int w, int kind) { return {x, y, z, w, kind}; }

}  // namespace lockstep::cudart
