// Uses what programs take from the driver beside the runtime: virtual memory, multicast, flags that streams
// wait for, linking, and NVML. Each case checks its own results.
#include <cuda.h>
#include <dlfcn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>

#include "cases.h"

#define SYMBOL_OF(function) #function
#define DRIVER(function, ...)                                                                            \
  reinterpret_cast<decltype(&(function))>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), SYMBOL_OF(function)))( \
      __VA_ARGS__)

__global__ void sum_copies(int* everywhere) {
  int sum = 0;
  asm volatile("multimem.ld_reduce.relaxed.sys.global.add.s32 %0, [%1];"
               : "=r"(sum)
               : "l"(everywhere)
               : "memory");
  asm volatile("multimem.st.relaxed.sys.global.s32 [%0], %1;" ::"l"(everywhere + 1), "r"(sum) : "memory");
  asm volatile("multimem.red.relaxed.sys.global.add.s32 [%0], 100;" ::"l"(everywhere + 2) : "memory");
}

__global__ void increment(int* value) { ++*value; }

namespace {

constexpr std::size_t page = 2 << 20;
constexpr CUmemAllocationHandleType descriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

CUdeviceptr address_of(const int* memory) { return reinterpret_cast<CUdeviceptr>(memory); }

CUmemGenericAllocationHandle create_page(int gpu) {
  MUST(cudaSetDevice(gpu));
  const CUmemAllocationProp properties{
      CU_MEM_ALLOCATION_TYPE_PINNED, descriptor, {CU_MEM_LOCATION_TYPE_DEVICE, gpu}};
  CUmemGenericAllocationHandle handle = 0;
  REQUIRE(DRIVER(cuMemCreate, &handle, 100, &properties, 0) == CUDA_ERROR_INVALID_VALUE);
  MUST(DRIVER(cuMemCreate, &handle, page, &properties, 0));
  return handle;
}

int* map_page(CUmemGenericAllocationHandle handle, int gpu) {
  CUdeviceptr address = 0;
  MUST(DRIVER(cuMemAddressReserve, &address, page, 0, 0, 0));
  MUST(DRIVER(cuMemMap, address, page, 0, handle, 0));
  const CUmemAccessDesc access{{CU_MEM_LOCATION_TYPE_DEVICE, gpu}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  MUST(DRIVER(cuMemSetAccess, address, page, &access, 1));
  return reinterpret_cast<int*>(address);
}

void fill(int* memory, const Numbers& numbers) {
  MUST(cudaMemcpy(memory, numbers.data(), numbers.size() * sizeof(int), cudaMemcpyHostToDevice));
  MUST(cudaDeviceSynchronize());
}

void aliases() {
  const CUmemGenericAllocationHandle handle = create_page(0);
  int *first = map_page(handle, 0), *second = map_page(handle, 0);
  MUST(DRIVER(cuMemRelease, handle));
  fill(first, {4});
  increment<<<1, 1>>>(second);
  REQUIRE(from_gpu(first, 1)[0] == 5);
  MUST(DRIVER(cuMemUnmap, address_of(first), page));
  MUST(DRIVER(cuMemAddressFree, address_of(first), page));
  REQUIRE(from_gpu(second, 1)[0] == 5);
}

void race_by_alias() {
  const CUmemGenericAllocationHandle handle = create_page(0);
  int *first = map_page(handle, 0), *second = map_page(handle, 0);
  increment<<<1, 1, 0, new_stream()>>>(first);
  increment<<<1, 1, 0, new_stream()>>>(second);
  if (DRIVER(cuCtxSynchronize) != CUDA_SUCCESS) std::abort();
}

void no_access() {
  int* memory = map_page(create_page(0), 0);
  MUST(cudaSetDevice(1));
  increment<<<1, 1>>>(memory);
  MUST(cudaDeviceSynchronize());
}

CUmemGenericAllocationHandle create_multicast() {
  const CUmulticastObjectProp properties{.numDevices = 2, .size = page, .handleTypes = descriptor};
  CUmemGenericAllocationHandle handle = 0;
  MUST(cudaSetDevice(0));
  MUST(DRIVER(cuMulticastCreate, &handle, &properties));
  return handle;
}

int* bind_page(CUmemGenericAllocationHandle group, int gpu) {
  const CUmemGenericAllocationHandle handle = create_page(gpu);
  MUST(DRIVER(cuMulticastBindMem, group, 0, handle, 0, page, 0));
  int* memory = map_page(handle, gpu);
  fill(memory, {10 + gpu, 0, gpu});
  return memory;
}

void multicast() {
  const CUmemGenericAllocationHandle group = create_multicast();
  for (const int gpu : {0, 1}) MUST(DRIVER(cuMulticastAddDevice, group, gpu));
  int *first = bind_page(group, 0), *second = bind_page(group, 1);
  sum_copies<<<1, 1>>>(map_page(group, 1));
  REQUIRE((from_gpu(second, 3) == Numbers{11, 21, 101}));
  MUST(cudaSetDevice(0));
  REQUIRE((from_gpu(first, 3) == Numbers{10, 21, 100}));
}

// Sends a file descriptor, or with -1 receives one.
int pass(int socket, int file) {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof file)] = {};
  msghdr message{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
  cmsghdr* const header = CMSG_FIRSTHDR(&message);
  *header = {CMSG_LEN(sizeof file), SOL_SOCKET, SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &file, sizeof file);
  REQUIRE((file < 0 ? recvmsg(socket, &message, 0) : sendmsg(socket, &message, 0)) == 1);
  std::memcpy(&file, CMSG_DATA(header), sizeof file);
  return file;
}

void multicast_among_processes() {
  int ends[2] = {}, file = -1;
  MUST(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
  const int gpu = fork() == 0 ? 1 : 0;
  close(ends[1 - gpu]);
  const auto meet = [&] {
    char byte = 0;
    REQUIRE(write(ends[gpu], &byte, 1) == 1 && read(ends[gpu], &byte, 1) == 1);
  };
  CUmemGenericAllocationHandle group = 0;
  MUST(cudaSetDevice(gpu));
  if (gpu == 0) {
    group = create_multicast();
    MUST(DRIVER(cuMemExportToShareableHandle, &file, group, descriptor, 0));
  }
  const long passed = pass(ends[gpu], file);
  if (gpu == 1)
    MUST(DRIVER(cuMemImportFromShareableHandle, &group, reinterpret_cast<void*>(passed), descriptor));
  MUST(DRIVER(cuMulticastAddDevice, group, gpu));
  int* own = bind_page(group, gpu);
  meet();
  if (gpu == 1) sum_copies<<<1, 1>>>(map_page(group, gpu));
  MUST(cudaDeviceSynchronize());
  meet();
  REQUIRE((from_gpu(own, 3) == Numbers{10 + gpu, 21, 100 + gpu}));
  if (gpu == 1) std::exit(0);
  int status = -1;
  wait(&status);
  REQUIRE(status == 0);
}

void pitched() {
  const int yes = 1;
  CUdeviceptr rows = 0;
  std::size_t pitch = 0;
  MUST(cudaSetDevice(0));
  MUST(DRIVER(cuMemAllocPitch, &rows, &pitch, 100, 2, 4));
  MUST(DRIVER(cuPointerSetAttribute, &yes, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, rows));
  REQUIRE(pitch == 512 && cudaMemset(reinterpret_cast<void*>(rows), 0, 1024) == cudaSuccess);
}

void stream_flags() {
  int *flag = on_gpu({0}), *value = on_gpu({1});
  cudaStream_t waiter = new_stream(), writer = new_stream();
  MUST(DRIVER(cuStreamWaitValue32, waiter, address_of(flag), 3, CU_STREAM_WAIT_VALUE_GEQ));
  increment<<<1, 1, 0, waiter>>>(value);
  REQUIRE(cudaStreamQuery(waiter) == cudaErrorNotReady);
  increment<<<1, 1, 0, writer>>>(value);
  MUST(DRIVER(cuStreamWriteValue32, writer, address_of(flag), 4, 0));
  REQUIRE(from_gpu(value, 1)[0] == 3);
}

void linking() {
  const std::string heading = ".version 8.0\n.target sm_80\n.address_size 64\n";
  std::string units[] = {heading + ".visible .global .u32 answer = 42;", heading + R"(
    .extern .global .u32 answer;
    .visible .entry tell(.param .u64 to) {
      .reg .u64 address;
      .reg .u32 value;
      ld.param.u64 address, [to];
      ld.global.u32 value, [answer];
      st.u32 [address], value;
      ret;
    })"};
  int* result = on_gpu({0});
  CUlinkState state = nullptr;
  MUST(DRIVER(cuLinkCreate, 0, nullptr, nullptr, &state));
  for (std::string& unit : units)
    MUST(DRIVER(cuLinkAddData, state, CU_JIT_INPUT_PTX, unit.data(), unit.size() + 1, "", 0, nullptr,
                nullptr));
  void *image = nullptr, *arguments[] = {&result};
  std::size_t size = 0;
  CUmodule module = nullptr;
  CUfunction kernel = nullptr;
  MUST(DRIVER(cuLinkComplete, state, &image, &size));
  MUST(DRIVER(cuModuleLoadData, &module, image));
  MUST(DRIVER(cuLinkDestroy, state));
  MUST(DRIVER(cuModuleGetFunction, &kernel, module, "tell"));
  MUST(DRIVER(cuLaunchKernel, kernel, 1, 1, 1, 1, 1, 1, 0, nullptr, arguments, nullptr));
  REQUIRE(from_gpu(result, 1)[0] == 42);
}

template <class... Arguments>
int nvml(const char* function, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), function))(
      arguments...);
}

void management() {
  unsigned gpus = 0, index = 0;
  int is_active = 0;
  char bus[32] = "";
  void* device = nullptr;
  MUST(nvml("nvmlInit_v2"));
  MUST(nvml("nvmlDeviceGetCount_v2", &gpus));
  MUST(cudaDeviceGetPCIBusId(bus, sizeof bus, 1));
  MUST(nvml("nvmlDeviceGetHandleByPciBusId_v2", bus, &device));
  MUST(nvml("nvmlDeviceGetIndex", device, &index));
  MUST(nvml("nvmlDeviceGetNvLinkState", device, 17, &is_active));
  REQUIRE(gpus == 2 && index == 1 && is_active == 1);
  REQUIRE(nvml("nvmlDeviceGetHandleByIndex_v2", 2, &device) != 0);
}

}  // namespace

int main(int count, char** words) {
  return run_case(count, words,
                  {{"aliases", aliases},
                   {"race_by_alias", race_by_alias},
                   {"no_access", no_access},
                   {"multicast", multicast},
                   {"multicast_among_processes", multicast_among_processes},
                   {"pitched", pitched},
                   {"stream_flags", stream_flags},
                   {"linking", linking},
                   {"management", management}});
}
