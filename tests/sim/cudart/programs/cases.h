// A program that runs the cases that its arguments name, and ends with status 9 if a requirement fails.
#pragma once

#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#define REQUIRE(condition) require(static_cast<bool>(condition), #condition, __LINE__)
#define MUST(...) require((__VA_ARGS__) == 0, #__VA_ARGS__, __LINE__)

inline void require(bool holds, const char* text, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d fails: %s\n", line, text);
  std::exit(9);
}

using Numbers = std::vector<int>;

inline int* on_gpu(const Numbers& numbers) {
  int* memory = nullptr;
  MUST(cudaMalloc(&memory, numbers.size() * sizeof(int)));
  MUST(cudaMemcpy(memory, numbers.data(), numbers.size() * sizeof(int), cudaMemcpyHostToDevice));
  MUST(cudaDeviceSynchronize());
  return memory;
}

inline Numbers from_gpu(const void* memory, std::size_t count) {
  Numbers numbers(count);
  MUST(cudaDeviceSynchronize());
  MUST(cudaMemcpy(numbers.data(), memory, count * sizeof(int), cudaMemcpyDeviceToHost));
  return numbers;
}

inline cudaStream_t new_stream() {
  cudaStream_t stream = nullptr;
  MUST(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

inline int run_case(int count, char** words, const std::map<std::string, void (*)()>& cases) {
  for (int word = 1; word < count; ++word) cases.at(words[word])();
  std::puts("done");
  return 0;
}
