// Kernels that stage data in shared memory, by cp.async and mbarriers. Each can leave out a step that it
// needs.
#include <cooperative_groups.h>
#include <cuda_awbarrier_primitives.h>
#include <cuda_pipeline_primitives.h>
#include <cuda/barrier>
#include <cuda/pipeline>

#include "staging.h"

using namespace lockstep::test::staging;

// Two stages: the next tile is on its way while each thread reads its opposite's part of this one.
extern "C" __global__ void by_groups(int* sums, const int* tiles, Omit omit) {
  __shared__ int stages[2][threads];
  const auto start = [&](int tile) {
    if (tile < rounds)
      __pipeline_memcpy_async(&stages[tile % 2][threadIdx.x], &tiles[tile * threads + threadIdx.x], 4);
    if (omit != Omit::commit) __pipeline_commit();
  };
  int sum = 0;
  start(0);
  for (int tile = 0; tile < rounds; ++tile) {
    start(tile + 1);
    omit == Omit::wait ? __pipeline_wait_prior(2) : __pipeline_wait_prior(1);
    if (omit != Omit::barrier_before_reading) __syncthreads();
    sum = 3 * sum + stages[tile % 2][threads - 1 - threadIdx.x];
    if (omit != Omit::barrier_before_writing) __syncthreads();
  }
  sums[threadIdx.x] = sum;
}

// The same by one stage and one mbarrier, whose phases take the place of both barriers.
extern "C" __global__ void by_mbarrier(int* sums, const int* tiles, Omit omit) {
  __shared__ int stage[threads];
  __shared__ __mbarrier_t barrier;
  if (threadIdx.x == 0) __mbarrier_init(&barrier, omit == Omit::one_arrival ? threads + 1 : threads);
  if (omit != Omit::barrier_after_initialising) __syncthreads();
  const auto meet = [&] {
    const __mbarrier_token_t token = __mbarrier_arrive(&barrier);
    while (!__mbarrier_test_wait(&barrier, token)) continue;
  };
  int sum = 0;
  for (int tile = 0; tile < rounds; ++tile) {
    __pipeline_memcpy_async(&stage[threadIdx.x], &tiles[tile * threads + threadIdx.x], 4);
    if (omit != Omit::wait) __pipeline_arrive_on(&barrier);
    if (omit != Omit::barrier_before_reading) meet();
    sum = 3 * sum + stage[threads - 1 - threadIdx.x];
    if (omit != Omit::barrier_before_writing) meet();
  }
  sums[threadIdx.x] = sum;
}

// The same by the Toolkit's classes.
#pragma nv_diag_suppress static_var_with_dynamic_init
extern "C" __global__ void by_classes(int* sums, const int* tiles, Omit /*omit*/) {
  __shared__ int stage[threads];
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, threads);
  __syncthreads();
  auto pipeline = cuda::make_pipeline();
  int sum = 0;
  for (int tile = 0; tile < rounds; ++tile) {
    pipeline.producer_acquire();
    cuda::memcpy_async(&stage[threadIdx.x], &tiles[tile * threads + threadIdx.x], cuda::aligned_size_t<4>(4),
                       pipeline);
    pipeline.producer_commit();
    pipeline.consumer_wait();
    pipeline.consumer_release();
    barrier.arrive_and_wait();
    sum = 3 * sum + stage[threads - 1 - threadIdx.x];
    barrier.arrive_and_wait();
  }
  sums[threadIdx.x] = sum;
}

// A pipeline that the block shares has two mbarriers for each stage.
extern "C" __global__ void by_shared_pipeline(int* sums, const int* tiles, Omit /*omit*/) {
  __shared__ int stages[2][threads];
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
  const auto block = cooperative_groups::this_thread_block();
  auto pipeline = cuda::make_pipeline(block, &state);
  int sum = 0;
  for (int tile = 0, started = 0; tile < rounds; ++tile) {
    for (; started < min(tile + 2, rounds); ++started) {
      pipeline.producer_acquire();
      cuda::memcpy_async(block, stages[started % 2], &tiles[started * threads], sizeof stages[0], pipeline);
      pipeline.producer_commit();
    }
    pipeline.consumer_wait();
    sum = 3 * sum + stages[tile % 2][threads - 1 - threadIdx.x];
    pipeline.consumer_release();
  }
  sums[threadIdx.x] = sum;
}
