// The entry points that the library does without. Most are short forms of those in its table.
#include <algorithm>
#include <map>
#include <string_view>

#include "emulator/driver/attributes.h"
#include "libcuda/call.h"

namespace lockstep::driver {
namespace {

int then_wait(int result) { return result != success ? result : cuStreamSynchronize(nullptr); }

}  // namespace

int cuGetErrorName(int result, const char** name) {
#define LOCKSTEP_NAME_IF_IT_IS(ours, cuda_name, value) {value, #cuda_name},
  constexpr std::pair<int, std::string_view> constants[] = {
      LOCKSTEP_DRIVER_CONSTANTS(LOCKSTEP_NAME_IF_IT_IS){301, "CUDA_ERROR_FILE_NOT_FOUND"},
      {710, "CUDA_ERROR_ASSERT"}};
  *name = nullptr;
  for (const auto& [value, constant] : constants) {
    if (value == result && constant.starts_with("CUDA_")) *name = constant.data();
  }
  return *name != nullptr ? success : invalid_value;
}

// A name is asked for without its version. What is here in a form other than the caller's is not found.
int cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t flags, int* status) {
  constexpr std::uint64_t per_thread_streams = 2;
#define LOCKSTEP_LIST_FUNCTION(symbol, ...) {#symbol, reinterpret_cast<void*>(symbol)},
#define LOCKSTEP_LIST_ENTRY(ours, symbol, ...) LOCKSTEP_LIST_FUNCTION(symbol)
  static const auto& known = *new std::map<std::string, void*>{
      LOCKSTEP_LIBCUDA_FUNCTIONS(LOCKSTEP_LIST_FUNCTION) LOCKSTEP_DRIVER_FUNCTIONS(LOCKSTEP_LIST_ENTRY)};
  struct Change {
    std::string_view name;
    int since;
    const char* suffix;
  };
  constexpr Change changes[] = {{"cuCtxCreate", 11040, "_v3"},
                                {"cuCtxCreate", 12050, "_v4"},
                                {"cuStreamGetCaptureInfo", 12030, "_v3"},
                                {"cuStreamGetCtx", 12050, "_v2"},
                                {"cuCtxGetDevice", 13000, "_v2"},
                                {"cuCtxSynchronize", 13000, "_v2"}};
  if (name == nullptr || function == nullptr) return invalid_value;
  std::string symbol = name + std::string(known.contains(name + std::string("_v2")) ? "_v2" : "");
  for (const Change& change : changes) {
    if (change.name == name && version >= change.since) symbol = name + std::string(change.suffix);
  }
  const auto found = known.find(symbol);
  *function = found == known.end() || flags == per_thread_streams ? nullptr : found->second;
  if (status != nullptr) *status = *function == nullptr ? 1 : 0;
  return success;
}

int cuDeviceTotalMem_v2(std::size_t* bytes, int device) {
  return program_call([&](DriverCall& call) {
    call.check_device(device);
    required(bytes) = emulator::arena_bytes;
  });
}

int cuDeviceGetUuid(Uuid* uuid, int device) { return cuDeviceGetUuid_v2(uuid, device); }

int cuDeviceGetPCIBusId(char* text, int size, int device) {
  return program_call([&](DriverCall& call) {
    const auto [domain, bus] = emulator::pci_address(call.state.visible[call.check_device(device)]);
    if (std::snprintf(&required(text), std::max(size, 0), "%04X:%02X:00.0", domain, bus) >= size)
      reject(invalid_value, "the buffer needs 13 bytes");
  });
}

int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* is_active) {
  return program_call([&](DriverCall& call) {
    required(is_active) = call.state.context_references[call.check_device(device)] > 0 ? 1 : 0;
    required(flags) = 0;
  });
}

// Each GPU has only its primary context, which stands in for any other.
int cuCtxCreate_v2(Context* context, unsigned /*flags*/, int device) {
  const int result = cuDevicePrimaryCtxRetain(context, device);
  return result != success ? result : cuCtxPushCurrent_v2(*context);
}
int cuCtxCreate_v3(Context* context, void* /*affinities*/, int /*count*/, unsigned flags, int device) {
  return cuCtxCreate_v2(context, flags, device);
}
int cuCtxCreate_v4(Context* context, void* /*options*/, unsigned flags, int device) {
  return cuCtxCreate_v2(context, flags, device);
}

int cuCtxDestroy_v2(Context context) {
  int device = 0;
  if (const int result = cuCtxGetDevice_v2(&device, context); result != success) return result;
  if (DriverCall::top() == context) DriverCall::pop();
  return cuDevicePrimaryCtxRelease_v2(device);
}

int cuCtxGetDevice_v2(int* device, Context context) {
  return program_call([&](DriverCall& call) {
    required(device) = context == nullptr ? call.current_device() : call.device_of(context);
  });
}

int cuCtxSynchronize_v2(Context context) {
  if (context == nullptr) return cuCtxSynchronize();
  if (const int result = cuCtxPushCurrent_v2(context); result != success) return result;
  const int result = cuCtxSynchronize();
  DriverCall::pop();
  return result;
}

int cuPointerGetAttribute(void* value, int attribute, Address address) {
  const int result = cuMemGetAddressRange_v2(nullptr, nullptr, address);
  return result != success ? invalid_value : cuPointerGetAttributes(1, &attribute, &value, address);
}

int cuMemGetAddressRange_v2(Address* begin, std::size_t* bytes, Address address) {
  return program_call([&](DriverCall& call) {
    const emulator::Allocation* allocation = call.scheduler.arena.find(pointer_at(address));
    if (allocation == nullptr || !allocation->holds(pointer_at(address), 1))
      reject(not_found, "the address is in no allocation");
    if (begin != nullptr) *begin = address_of(allocation->begin);
    if (bytes != nullptr) *bytes = allocation->size;
  });
}

int cuMemAllocPitch_v2(Address* address, std::size_t* pitch, std::size_t width, std::size_t rows,
                       unsigned /*element*/) {
  constexpr std::size_t alignment = 512;
  std::size_t bytes = 0;
  if (pitch == nullptr || width > SIZE_MAX - alignment) return invalid_value;
  *pitch = (width + alignment - 1) / alignment * alignment;
  return __builtin_mul_overflow(*pitch, rows, &bytes) ? out_of_memory : cuMemAlloc_v2(address, bytes);
}

// Managed memory is pinned memory, which all can reach.
int cuMemAllocManaged(Address* address, std::size_t bytes, unsigned /*flags*/) {
  void* memory = nullptr;
  if (const int result = cuMemHostAlloc(&memory, bytes, 0); result != success) return result;
  return program_call([&](DriverCall& call) {
    call.scheduler.arena.edit(memory).is_managed = true;
    required(address) = address_of(memory);
  });
}

int cuMemHostGetDevicePointer_v2(Address* address, void* memory, unsigned /*flags*/) {
  return program_call([&](DriverCall& call) {
    const emulator::Allocation* allocation = call.scheduler.arena.find(memory);
    if (allocation == nullptr || allocation->kind != emulator::Allocation::Kind::pinned)
      reject(invalid_value, "the memory is not pinned");
    required(address) = address_of(memory);
  });
}

int cuMemAllocHost_v2(void** memory, std::size_t bytes) { return cuMemHostAlloc(memory, bytes, 0); }

int cuMemcpy(Address to, Address from, std::size_t bytes) {
  return then_wait(cuMemcpyAsync(to, from, bytes, nullptr));
}
int cuMemcpyHtoD_v2(Address to, const void* from, std::size_t bytes) {
  return cuMemcpy(to, address_of(from), bytes);
}
int cuMemcpyDtoH_v2(void* to, Address from, std::size_t bytes) {
  return cuMemcpy(address_of(to), from, bytes);
}
int cuMemcpyDtoD_v2(Address to, Address from, std::size_t bytes) {
  return cuMemcpyAsync(to, from, bytes, nullptr);
}
int cuMemcpyHtoDAsync_v2(Address to, const void* from, std::size_t bytes, Stream stream) {
  return cuMemcpyAsync(to, address_of(from), bytes, stream);
}
int cuMemcpyDtoHAsync_v2(void* to, Address from, std::size_t bytes, Stream stream) {
  return cuMemcpyAsync(address_of(to), from, bytes, stream);
}
int cuMemcpyDtoDAsync_v2(Address to, Address from, std::size_t bytes, Stream stream) {
  return cuMemcpyAsync(to, from, bytes, stream);
}
int cuMemsetD8_v2(Address to, unsigned char value, std::size_t count) {
  return cuMemsetD8Async(to, value, count, nullptr);
}
int cuMemsetD32_v2(Address to, unsigned value, std::size_t count) {
  return cuMemsetD32Async(to, value, count, nullptr);
}

int cuStreamCreateWithPriority(Stream* stream, unsigned flags, int /*priority*/) {
  return cuStreamCreate(stream, flags);
}

int cuStreamIsCapturing(Stream stream, int* status) {
  return cuStreamGetCaptureInfo_v2(stream, status, nullptr, nullptr, nullptr, nullptr);
}
int cuEventElapsedTime_v2(float* milliseconds, Event start, Event end) {
  return cuEventElapsedTime(milliseconds, start, end);
}

}  // namespace lockstep::driver
