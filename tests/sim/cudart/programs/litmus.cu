// Kernels with one fault or one idiom each. A comment at the end of a line marks it for the tests.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include <utility>

#include "cases.h"

enum Fence { none, block, device, everywhere };
using Flag = volatile int;

__device__ void fence(Fence kind) {
  if (kind == block) __threadfence_block();
  if (kind == device) __threadfence();
  if (kind == everywhere) __threadfence_system();
}

__device__ void await(const Flag* flag) {
  while (*flag == 0) continue;  // waits
}

__global__ void publish(int* data, Flag* flag, Fence before) {
  if (data != nullptr) *data = 7;  // publishes
  fence(before);
  *flag = 1;
}

__global__ void consume(int* data, const Flag* flag, Fence after) {
  await(flag);
  fence(after);
  data[1] = data[0];  // consumes
}

// One lane acquires, and another reads.
__global__ void relay(int* data, const Flag* flag, bool shuffles) {
  if (threadIdx.x == 0) {
    await(flag);
    __threadfence_system();
  }
  if (shuffles) data += __shfl_sync(0xffffffff, threadIdx.x, 0);
  if (threadIdx.x == 1) data[1] = data[0];
}

__global__ void store(int* data, int step) { *data = 7 + step * blockIdx.x; }  // stores

// Another thread than the flag's has the access, which is a write or a read.
__global__ void finish(int* data, Flag* flag, bool writes, bool has_barrier) {
  if (threadIdx.x == 32) data[writes ? 0 : 1] = data[0] + 1;
  if (has_barrier) __syncthreads();
  if (threadIdx.x == 0) *flag = 1;
}

__global__ void overwrite(int* data, const Flag* flag) {
  await(flag);
  *data = 3;
}

__global__ void exchange_in_block(int* data) {
  __shared__ int held[64];
  held[threadIdx.x] = threadIdx.x;             // shares
  data[threadIdx.x] = held[63 - threadIdx.x];  // takes
}

__global__ void overrun(int* data) { data[threadIdx.x] = 1; }  // overruns

__global__ void shuffle(int* data) {
  data[threadIdx.x] = __shfl_xor_sync(0xffffffff, threadIdx.x, 16);  // shuffles
}

__global__ void split_at_barrier(Flag* flag) {
  if (threadIdx.x >= 32) await(flag);
  __syncthreads();  // meets
  *flag = 1;
}

// The race is there only if the second block comes first.
__global__ void assume_order(int* data) {
  if (atomicAdd(data, 1) != blockIdx.x) data[1] = blockIdx.x;
}

__global__ void zero_and_add(int* total) {
  if (blockIdx.x == 0) *total = 0;  // zeroes
  atomicAdd(total, 1);
}

// Each thread fences its own write, and one then counts the block in.
__global__ void last_block(int* data, int* count, Fence kind) {
  __shared__ bool is_last;
  data[blockIdx.x * blockDim.x + threadIdx.x] = 1;
  fence(kind);
  __syncthreads();
  if (threadIdx.x == 0) is_last = atomicAdd(count, 1) == gridDim.x - 1;
  __syncthreads();
  if (is_last) data[threadIdx.x] += data[blockDim.x + threadIdx.x];
}

__global__ void raise_to(int* most) {
  if (blockIdx.x >= *most) atomicMax(most, blockIdx.x + 1);
}

__global__ void count_under_lock(int* count, int* lock) {
  while (atomicExch(lock, 1) != 0) continue;  // locks
  __threadfence();
  ++*count;
  __threadfence();
  *lock = 0;
}

__global__ void search(const Flag* stop, int* result, int rounds) {
  unsigned hash = 1;
  for (int round = 0; round != rounds && *stop == 0; round += 2) hash = hash * 33 + 1;
  *result = hash;
}

__global__ void reduce_tiles(int* sums) {
  namespace cg = cooperative_groups;
  __shared__ cg::block_tile_memory<128> memory;
  const auto tile = cg::tiled_partition<64>(cg::this_thread_block(memory));
  sums[threadIdx.x] = cg::reduce(tile, cg::reduce(tile, 1, cg::plus<int>()), cg::plus<int>());
}

__device__ __noinline__ void store_for_caller(int* data) { *data = blockIdx.x; }
__global__ void call_store(int* data) { store_for_caller(data); }  // calls

namespace {

template <int value>
void filled_flag() {
  int *data = on_gpu({0, 0}), *flag = on_gpu({1 - value});
  cudaStream_t stream = new_stream();
  consume<<<1, 1, 0, new_stream()>>>(data, flag, everywhere);
  store<<<1, 1, 0, stream>>>(data, 0);
  MUST(cudaMemsetAsync(flag, value, 4, stream));
}

void tiles() {
  int* sums = on_gpu(Numbers(128));
  reduce_tiles<<<1, 128>>>(sums);
  REQUIRE(from_gpu(sums, 128) == Numbers(128, 64 * 64));
}

void use_after_free() {
  int* data = on_gpu({0});
  MUST(cudaFree(data));
  store<<<1, 1>>>(data, 0);
}

// The first kernel runs on GPU 0, and the second on the given one.
template <class First, class Second>
void run_pair(int gpu, First first, Second second) {
  int *data = on_gpu({0, 0}), *flag = on_gpu({0});
  MUST(cudaSetDevice(gpu));
  static bool has_peer = false;
  if (gpu != 0 && !std::exchange(has_peer, true)) MUST(cudaDeviceEnablePeerAccess(0, 0));
  second(data, flag, new_stream());
  MUST(cudaSetDevice(0));
  first(data, flag, new_stream());
  for (const int each : {gpu, 0}) {
    MUST(cudaSetDevice(each));
    MUST(cudaDeviceSynchronize());
  }
}

template <Fence before, Fence after, int gpu = 1>
void message() {
  run_pair(
      gpu, [](int* data, int* flag, cudaStream_t on) { publish<<<1, 1, 0, on>>>(data, flag, before); },
      [](int* data, int* flag, cudaStream_t on) { consume<<<1, 1, 0, on>>>(data, flag, after); });
}

void earlier_work() {
  run_pair(
      1,
      [](int* data, int* flag, cudaStream_t on) {
        store<<<1, 1, 0, on>>>(data, 0);
        publish<<<1, 1, 0, on>>>(nullptr, flag, none);
      },
      [](int* data, int* flag, cudaStream_t on) { consume<<<1, 1, 0, on>>>(data, flag, none); });
}

template <Fence before, bool shuffles>
void relayed_message() {
  run_pair(
      1, [](int* data, int* flag, cudaStream_t on) { publish<<<1, 1, 0, on>>>(data, flag, before); },
      [](int* data, int* flag, cudaStream_t on) { relay<<<1, 32, 0, on>>>(data, flag, shuffles); });
}

template <bool writes, bool has_barrier>
void credit() {
  run_pair(
      1,
      [](int* data, int* flag, cudaStream_t on) {
        finish<<<1, 64, 0, on>>>(data, flag, writes, has_barrier);
      },
      [](int* data, int* flag, cudaStream_t on) { overwrite<<<1, 1, 0, on>>>(data, flag); });
}

void unwritten() {
  int* data = nullptr;
  MUST(cudaMalloc(&data, 8));
  consume<<<1, 1>>>(data, on_gpu({1}), none);
}

}  // namespace

int main(int count, char** words) {
  return run_case(
      count, words,
      {{"both_fenced", message<everywhere, everywhere>},
       {"writer_fenced", message<everywhere, none>},
       {"reader_fenced", message<none, everywhere>},
       {"device_scope_on_one_gpu", message<device, device, 0>},
       {"device_scope", message<device, everywhere>},
       {"block_scope", message<block, device, 0>},
       {"earlier_work", earlier_work},
       {"warp_exchange", relayed_message<everywhere, true>},
       {"no_exchange", relayed_message<everywhere, false>},
       {"unfenced_exchange", relayed_message<none, true>},
       {"finished_read", credit<false, true>},
       {"unfinished_read", credit<false, false>},
       {"unfenced_write", credit<true, true>},
       {"same_value", [] { store<<<4, 1>>>(on_gpu({0}), 0); }},
       {"other_values", [] { store<<<4, 1>>>(on_gpu({0}), 1); }},
       {"no_barrier", [] { exchange_in_block<<<1, 64>>>(on_gpu(Numbers(64))); }},
       {"overrun", [] { overrun<<<1, 8>>>(on_gpu(Numbers(5))); }},
       {"partial_warp", [] { shuffle<<<1, 24>>>(on_gpu(Numbers(32))); }},
       {"unwritten", unwritten},
       {"zero_and_add", [] { zero_and_add<<<2, 1>>>(on_gpu({0})); }},
       {"last_block", [] { last_block<<<2, 64>>>(on_gpu(Numbers(128)), on_gpu({0}), device); }},
       {"last_block_unfenced", [] { last_block<<<2, 64>>>(on_gpu(Numbers(128)), on_gpu({0}), block); }},
       {"look_first", [] { raise_to<<<8, 1>>>(on_gpu({0})); }},
       {"plain_unlock", [] { count_under_lock<<<3, 1>>>(on_gpu({0}), on_gpu({0})); }},
       {"held_lock", [] { count_under_lock<<<1, 1>>>(on_gpu({0}), on_gpu({1})); }},
       {"long_search", [] { search<<<1, 1>>>(on_gpu({0}), on_gpu({0}), 1'500'000); }},
       {"endless_search", [] { search<<<1, 1>>>(on_gpu({0}), on_gpu({0}), 1); }},
       {"filled_flag", filled_flag<1>},
       {"cleared_flag", filled_flag<0>},
       {"tiles", tiles},
       {"called", [] { call_store<<<2, 1>>>(on_gpu({0})); }},
       {"use_after_free", use_after_free},
       {"deadlock", [] { split_at_barrier<<<1, 64>>>(on_gpu({0})); }},
       {"assumed_order",
        [] {
          assume_order<<<2, 1>>>(on_gpu({0, 0}));
        }},
       {"wait", [] { MUST(cudaDeviceSynchronize()); }}});
}
