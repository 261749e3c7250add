// Uses CUDA's runtime as programs do. Each case checks its own results.
#include <cooperative_groups.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cassert>

#include "cases.h"

extern __device__ int calls;
__device__ int triple(int value);

__constant__ int weights[2];
__device__ int initialised[2] = {5, 6};
__managed__ int managed = 1;

__global__ void add(int* values, int amount) { values[blockIdx.x * blockDim.x + threadIdx.x] += amount; }

__global__ void call_linked(int* values, bool by_pointer) {
  int (*volatile function)(int) = triple;
  values[threadIdx.x] = by_pointer ? function(values[threadIdx.x]) : triple(values[threadIdx.x]);
}

__global__ void use_symbols() {
  initialised[threadIdx.x] *= weights[threadIdx.x];
  atomicAdd(&managed, 10);
}

__global__ void reverse_blocks(int* values) {
  const int others = values[gridDim.x - 1 - blockIdx.x];
  cooperative_groups::this_grid().sync();
  values[blockIdx.x] = others;
}

__global__ void reverse_threads(int* values) {
  extern __shared__ int held[];
  held[threadIdx.x * 4096] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = held[(blockDim.x - 1 - threadIdx.x) * 4096];
}

__global__ void greet(int number) {
  printf("%s %03d %.2f %llx %c%%\n", "thread", number, 0.5, 1ULL << 40, 'x');
}

static __global__ void insist(int number) { assert(number == 1); }

__global__ void use_heap(int* result) {
  int* const memory = new int[4]{1, 2, 3, 4};
  *result = memory[*result];
  delete[] memory;
}

namespace {

void launches() {
  int *values = on_gpu({1, 2, 3, 4}), amount = 10;
  add<<<2, 2>>>(values, 1);
  void* arguments[] = {&values, &amount};
  MUST(cudaLaunchKernel(add, 1, 4, arguments));
  cudaLaunchConfig_t config{.gridDim = 4, .blockDim = 1};
  MUST(cudaLaunchKernelEx(&config, add, values, 100));
  REQUIRE((from_gpu(values, 4) == Numbers{112, 113, 114, 115}));
  MUST(cudaLaunchCooperativeKernel(reverse_blocks, 4, 1, arguments));
  REQUIRE((from_gpu(values, 4) == Numbers{115, 114, 113, 112}));
  REQUIRE(cudaLaunchCooperativeKernel(reverse_blocks, 1 << 20, 1, arguments) ==
          cudaErrorCooperativeLaunchTooLarge);
  add<<<1, 2048>>>(values, 1);
  REQUIRE(cudaGetLastError() != cudaSuccess);
}

void shared_memory() {
  constexpr int bytes = 64 << 10;
  int *values = on_gpu({1, 2, 3, 4}), blocks = 0;
  reverse_threads<<<1, 4, bytes>>>(values);
  REQUIRE(cudaGetLastError() == cudaErrorInvalidValue);
  MUST(cudaFuncSetAttribute(reverse_threads, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  reverse_threads<<<1, 4, bytes>>>(values);
  REQUIRE((from_gpu(values, 4) == Numbers{4, 3, 2, 1}));
  MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, reverse_threads, 32, bytes));
  REQUIRE(blocks == 3);
  MUST(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, add, 1024, 0));
  REQUIRE(blocks == 2);
}

void symbols() {
  const int given[] = {2, 3};
  MUST(cudaMemcpyToSymbol(weights, given, sizeof given));
  use_symbols<<<1, 2>>>();
  void* address = nullptr;
  MUST(cudaGetSymbolAddress(&address, initialised));
  REQUIRE((from_gpu(address, 2) == Numbers{10, 18}));
  REQUIRE(managed == 21);
  MUST(cudaSetDevice(1));
  MUST(cudaGetSymbolAddress(&address, initialised));
  REQUIRE((from_gpu(address, 2) == Numbers{5, 6}));
  REQUIRE(cudaMemcpyToSymbol(weights, given, sizeof given, 4) == cudaErrorInvalidValue);
}

void relocatable() {
  int *values = on_gpu({1, 2}), counted = 0;
  call_linked<<<1, 2>>>(values, false);
  call_linked<<<1, 2>>>(values, true);
  REQUIRE((from_gpu(values, 2) == Numbers{9, 18}));
  MUST(cudaMemcpyFromSymbol(&counted, calls, sizeof counted));
  REQUIRE(counted == 4);
}

void heap() {
  int* result = on_gpu({2});
  use_heap<<<1, 1>>>(result);
  REQUIRE(from_gpu(result, 1)[0] == 3);
}

void printing() {
  greet<<<1, 1>>>(7);
  MUST(cudaDeviceSynchronize());
}

void assertion() {
  insist<<<1, 1>>>(1);
  MUST(cudaDeviceSynchronize());
  insist<<<1, 1>>>(2);
  REQUIRE(cudaDeviceSynchronize() == cudaErrorAssert);
}

void pools() {
  cudaStream_t stream = new_stream();
  const cudaMemPoolProps properties{.allocType = cudaMemAllocationTypePinned,
                                    .location = {cudaMemLocationTypeDevice, 0}};
  cudaMemPool_t pool = nullptr;
  MUST(cudaMemPoolCreate(&pool, &properties));
  int* values = nullptr;
  MUST(cudaMallocFromPoolAsync(&values, 8, pool, stream));
  MUST(cudaMemsetAsync(values, 0, 8, stream));
  add<<<1, 2, 0, stream>>>(values, 4);
  REQUIRE((from_gpu(values, 2) == Numbers{4, 4}));
  MUST(cudaFreeAsync(values, stream));
  MUST(cudaStreamSynchronize(stream));
  MUST(cudaMemPoolDestroy(pool));
}

cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable = nullptr;
  MUST(cudaGraphInstantiate(&executable, graph));
  return executable;
}

void allocation_in_capture() {
  cudaStream_t stream = new_stream();
  int *result = on_gpu({0, 0}), *temporary = nullptr;
  MUST(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  MUST(cudaMallocAsync(&temporary, 8, stream));
  MUST(cudaMemcpyAsync(temporary, result, 8, cudaMemcpyDefault, stream));
  add<<<1, 2, 0, stream>>>(temporary, 3);
  MUST(cudaMemcpyAsync(result, temporary, 8, cudaMemcpyDefault, stream));
  MUST(cudaFreeAsync(temporary, stream));
  cudaGraph_t graph = nullptr;
  MUST(cudaStreamEndCapture(stream, &graph));
  cudaGraphExec_t executable = instantiate(graph);
  for (int replay = 0; replay < 2; ++replay) MUST(cudaGraphLaunch(executable, stream));
  REQUIRE((from_gpu(result, 2) == Numbers{6, 6}));
}

void graph_by_nodes() {
  int *values = on_gpu({9, 9}), *copy = on_gpu({0, 0}), amount = 2, host_calls = 0;
  cudaGraph_t graph = nullptr;
  MUST(cudaGraphCreate(&graph, 0));
  cudaGraphNode_t fill = nullptr, kernel = nullptr, move = nullptr, host = nullptr;
  const cudaMemsetParams filling{.dst = values, .value = 5, .elementSize = 4, .width = 2, .height = 1};
  void* arguments[] = {&values, &amount};
  const cudaKernelNodeParams adding{reinterpret_cast<void*>(add), 1, 2, 0, arguments};
  const cudaHostNodeParams counting{[](void* count) { ++*static_cast<int*>(count); }, &host_calls};
  // They are added in the wrong order, so that only their edges give the right one.
  MUST(cudaGraphAddMemcpyNode1D(&move, graph, nullptr, 0, copy, values, 8, cudaMemcpyDefault));
  MUST(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &filling));
  MUST(cudaGraphAddKernelNode(&kernel, graph, &fill, 1, &adding));
  MUST(cudaGraphAddHostNode(&host, graph, &move, 1, &counting));
#if CUDART_VERSION >= 13000
  MUST(cudaGraphAddDependencies(graph, &kernel, &move, nullptr, 1));
#else
  MUST(cudaGraphAddDependencies(graph, &kernel, &move, 1));
#endif
  cudaGraphExec_t executable = instantiate(graph);
  MUST(cudaGraphLaunch(executable, nullptr));
  REQUIRE((from_gpu(copy, 2) == Numbers{7, 7}));
  amount = 3;
  MUST(cudaGraphExecKernelNodeSetParams(executable, kernel, &adding));
  MUST(cudaGraphLaunch(executable, nullptr));
  REQUIRE((from_gpu(copy, 2) == Numbers{8, 8}));
  cudaGraph_t clone = nullptr;
  MUST(cudaGraphClone(&clone, graph));
  cudaGraphExecUpdateResultInfo info{};
  MUST(cudaGraphExecUpdate(executable, clone, &info));
  MUST(cudaGraphLaunch(executable, nullptr));
  REQUIRE((from_gpu(copy, 2) == Numbers{7, 7}));
  REQUIRE(host_calls == 3);
}

void ipc_event() {
  struct {
    cudaIpcMemHandle_t memory;
    cudaIpcEventHandle_t event;
  } handles{};
  int ends[2] = {}, *values = nullptr;
  cudaEvent_t event = nullptr;
  MUST(pipe(ends));
  const pid_t child = fork();
  if (child == 0) {
    close(ends[1]);
    REQUIRE(read(ends[0], &handles, sizeof handles) == sizeof handles);
    MUST(cudaIpcOpenMemHandle(reinterpret_cast<void**>(&values), handles.memory,
                              cudaIpcMemLazyEnablePeerAccess));
    MUST(cudaIpcOpenEventHandle(&event, handles.event));
    MUST(cudaStreamWaitEvent(nullptr, event));
    REQUIRE((from_gpu(values, 2) == Numbers{2, 3}));
    MUST(cudaIpcCloseMemHandle(values));
    std::exit(0);
  }
  values = on_gpu({1, 2});
  MUST(cudaEventCreateWithFlags(&event, cudaEventInterprocess | cudaEventDisableTiming));
  MUST(cudaIpcGetMemHandle(&handles.memory, values));
  MUST(cudaIpcGetEventHandle(&handles.event, event));
  MUST(cudaLaunchHostFunc(
      nullptr, [](void*) { usleep(200'000); }, nullptr));
  add<<<1, 2>>>(values, 1);
  MUST(cudaEventRecord(event));
  REQUIRE(write(ends[1], &handles, sizeof handles) == sizeof handles);
  int status = -1;
  waitpid(child, &status, 0);
  REQUIRE(status == 0);
}

void fork_and_exec() {
  int* values = on_gpu({1});
  add<<<1, 1>>>(values, 1);
  const pid_t child = fork();
  if (child == 0) execlp("true", "true", nullptr);
  waitpid(child, nullptr, 0);
  REQUIRE(from_gpu(values, 1)[0] == 2);
}

}  // namespace

int main(int count, char** words) {
  return run_case(count, words,
                  {{"launches", launches},
                   {"shared_memory", shared_memory},
                   {"symbols", symbols},
                   {"relocatable", relocatable},
                   {"heap", heap},
                   {"printing", printing},
                   {"assertion", assertion},
                   {"pools", pools},
                   {"allocation_in_capture", allocation_in_capture},
                   {"graph_by_nodes", graph_by_nodes},
                   {"ipc_event", ipc_event},
                   {"fork_and_exec", fork_and_exec}});
}
