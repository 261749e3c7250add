// Kernels with one fault or one idiom each. A comment at the end of a line marks it for the tests.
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

namespace {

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
  return run_case(count, words,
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
                   {"deadlock", [] { split_at_barrier<<<1, 64>>>(on_gpu({0})); }},
                   {"assumed_order",
                    [] {
                      assume_order<<<2, 1>>>(on_gpu({0, 0}));
                    }},
                   {"wait", [] { MUST(cudaDeviceSynchronize()); }}});
}
