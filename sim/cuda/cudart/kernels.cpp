// Launching a program's own kernels, and asking about them.
#include <span>

#include "cudart/modules.h"
#include "cudart/tasks.h"
#include "emulator/driver/function_attributes.h"

namespace lockstep::cudart {
namespace {

// Laid out as cudaLaunchConfig_t is.
struct LaunchConfiguration {
  Dim3 grid, block;
  size_t shared_bytes;
  Stream stream;
  const emulator::LaunchAttribute* attributes = nullptr;
  unsigned attribute_count = 0;
};
thread_local std::vector<LaunchConfiguration> next_launches;  // A launch's arguments may launch too.

// The beginning of cudaFuncAttributes.
struct KernelAttributes {
  size_t shared_bytes, constant_bytes, local_bytes;
  int most_threads, registers, ptx_version, binary_version, cache_mode, most_dynamic_bytes, carveout,
      of_clusters[6];
};

void launch(const void* kernel, const LaunchConfiguration& given, void** parameters, bool cooperative) {
  const auto shared = static_cast<unsigned>(std::min<size_t>(given.shared_bytes, UINT32_MAX));
  emulator::Launch how = launch_of({kernel, given.grid, given.block, shared, parameters});
  how.cooperative = cooperative;
  const int result = emulator::program_call([&](DriverCall& gpus) {
    launch_kernel(gpus, or_default(given.stream), how, {given.attributes, given.attribute_count});
  });
  if (result == driver::invalid_value && shared == 0)
    turn_down(error::InvalidConfiguration, describe(result));
  require(result);
}

int function_attribute(driver::Function function, int attribute) {
  int value = 0;
  require(driver::cuFuncGetAttribute(&value, attribute, function));
  return value;
}

}  // namespace

emulator::Launch launch_of(const KernelParameters& given) {
  return {function_of(given.kernel),
          std::bit_cast<emulator::Dimensions>(given.grid),
          std::bit_cast<emulator::Dimensions>(given.block),
          given.shared_bytes,
          given.parameters,
          given.extra};
}

int cudaGetFuncBySymbol(driver::Function* function, const void* kernel) {
  return call(__func__, [&] { out(function) = function_of(kernel); });
}

// A kernel's stand-in on the host serves as its handle.
int cudaGetKernel(const void** handle, const void* kernel) {
  return call(__func__, [&] {
    function_of(kernel);
    out(handle) = kernel;
  });
}

int cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void** parameters, size_t shared_bytes,
                     Stream stream) {
  return call(__func__, [&] { launch(kernel, {grid, block, shared_bytes, stream}, parameters, false); });
}

int cudaLaunchCooperativeKernel(const void* kernel, Dim3 grid, Dim3 block, void** parameters,
                                size_t shared_bytes, Stream stream) {
  return call(__func__, [&] { launch(kernel, {grid, block, shared_bytes, stream}, parameters, true); });
}

int cudaLaunchKernelExC(const Opaque* configuration, const void* kernel, void** parameters) {
  return call(__func__,
              [&] { launch(kernel, given_as<LaunchConfiguration>(configuration), parameters, false); });
}

int cudaFuncGetAttributes(Opaque* attributes, const void* kernel) {
  return call(__func__, [&] {
    using enum emulator::FunctionAttribute;
    driver::Function function = function_of(kernel);
    const auto read = [&](int attribute) { return function_attribute(function, attribute); };
    out(reinterpret_cast<KernelAttributes*>(attributes)) = {
        .shared_bytes = static_cast<size_t>(read(function_static_shared_bytes)),
        .local_bytes = static_cast<size_t>(read(function_local_bytes)),
        .most_threads = read(function_most_threads),
        .registers = read(function_registers),
        .ptx_version = read(function_ptx_version),
        .binary_version = read(function_binary_version),
        .most_dynamic_bytes = read(function_most_dynamic_shared_bytes),
        .carveout = -1};
  });
}

int cudaFuncSetAttribute(const void* kernel, int attribute, int value) {
  return call(__func__, [&] { require(driver::cuFuncSetAttribute(function_of(kernel), attribute, value)); });
}

// A preference, which CUDA too may ignore.
int cudaFuncSetCacheConfig(const void* kernel, int /*preference*/) {
  return call(__func__, [&] { function_of(kernel); });
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessor(int* blocks, const void* kernel, int threads,
                                                  size_t shared_bytes) {
  return call(__func__, [&] {
    require(api().resident_blocks(&out(blocks), function_of(kernel), threads, shared_bytes));
  });
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void* kernel, int threads,
                                                           size_t shared_bytes, unsigned /*flags*/) {
  return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_bytes);
}

int cudaOccupancyAvailableDynamicSMemPerBlock(size_t* shared_bytes, const void* kernel, int blocks,
                                              int threads) {
  return call(__func__, [&] {
    constexpr int step = 128;
    driver::Function function = function_of(kernel);
    int bytes = function_attribute(function, emulator::function_most_dynamic_shared_bytes);
    for (int resident = 0; bytes > 0; bytes = (bytes - 1) / step * step) {
      require(api().resident_blocks(&resident, function, threads, bytes));
      if (resident >= blocks) break;
    }
    out(shared_bytes) = bytes;
  });
}

// nvcc makes these of <<<>>>.
// NOLINTBEGIN(bugprone-reserved-identifier)
extern "C" {

unsigned __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t shared_bytes, Stream stream) {
  next_launches.push_back({grid, block, shared_bytes, stream});
  return 0;
}

int __cudaPopCallConfiguration(Dim3* grid, Dim3* block, size_t* shared_bytes, Stream* stream) {
  if (next_launches.empty()) return error::InvalidConfiguration;
  const LaunchConfiguration& next = next_launches.back();
  std::tie(*grid, *block, *shared_bytes, *stream) =
      std::tie(next.grid, next.block, next.shared_bytes, next.stream);
  next_launches.pop_back();
  return driver::success;
}

int __cudaGetKernel(const void** handle, const void* kernel) {
  *handle = kernel;
  return driver::success;
}

int __cudaLaunchKernel(const void* kernel, Dim3 grid, Dim3 block, void** parameters, size_t shared_bytes,
                       Stream stream) {
  return cudaLaunchKernel(kernel, grid, block, parameters, shared_bytes, stream);
}

int __cudaLaunchKernel_ptsz(const void* kernel, Dim3 grid, Dim3 block, void** parameters, size_t shared_bytes,
                            Stream stream) {
  return cudaLaunchKernel(kernel, grid, block, parameters, shared_bytes,
                          stream != nullptr ? stream : reinterpret_cast<Stream>(driver::per_thread_stream));
}
}
// NOLINTEND(bugprone-reserved-identifier)

}  // namespace lockstep::cudart
