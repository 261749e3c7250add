// own_kernel [transpose | poll]   doubles four numbers. Then it reaches an instruction that is not emulated,
// or waits for the kernel's flag without calling CUDA.
#include <cstdio>
#include <string>

template <class T>
__global__ void double_all(T* values, volatile int* done, bool transposes) {
  values[threadIdx.x] *= 2;
  if (transposes) asm volatile("{.reg .b32 m; movmatrix.sync.aligned.m8n8.trans.b16 m, m;}");
  if (threadIdx.x == 0) *done = 1;
}

int main(int count, char** words) {
  const std::string mode = count > 1 ? words[1] : "";
  float numbers[] = {1, 2, 3, 4}, *values = nullptr;
  int* done = nullptr;
  std::printf("allocating gave %d\n", cudaMalloc(&values, sizeof numbers));
  cudaMallocHost(&done, sizeof *done);
  *done = 0;
  cudaMemcpy(values, numbers, sizeof numbers, cudaMemcpyHostToDevice);
  double_all<<<1, 4>>>(values, done, mode == "transpose");
  std::printf("launching gave %s\n", cudaGetErrorName(cudaGetLastError()));
  while (mode == "poll" && __atomic_load_n(done, __ATOMIC_ACQUIRE) == 0) continue;
  cudaMemcpy(numbers, values, sizeof numbers, cudaMemcpyDeviceToHost);
  std::printf("%g %g %g %g\n", numbers[0], numbers[1], numbers[2], numbers[3]);
}
