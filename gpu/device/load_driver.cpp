#include "lockstep/load_driver.h"

#include <dlfcn.h>

#include "vocabulary/fail.h"

namespace lockstep {
namespace {

constexpr const char* driver_file = "libcuda.so.1";

// Libraries stay loaded, so that destructors can still call them while the process exits.
void* open_library(const std::string& path, std::string_view what) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) fail(ErrorCode::unavailable, "no {}: {}", what, dlerror());
  return library;
}

template <class Function>
void find_symbol(void* library, const char* symbol, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  if (function == nullptr && !std::string_view(symbol).starts_with("cuMulticast"))
    fail(ErrorCode::unavailable, "{}", dlerror());
}

void initialize(const driver::Table& table) {
  int devices = 0;
  int result = table.init(0);
  if (result == driver::success) result = table.device_count(&devices);
  if (devices > 0) return;
  const char* cause = "it lists no device";
  if (result != driver::success && table.error_string(result, &cause) != driver::success)
    cause = "no description";
  fail(ErrorCode::unavailable, "the driver has no usable GPU: {} (code {})", cause, result);
}

driver::Table open_cuda() {
  const driver::Table table = open_driver_library(driver_file, LOCKSTEP_CUDA_VERSION);
  initialize(table);
  return table;
}

// The emulator is a library of its own, beside this one, so that applications carry nothing of it.
const driver::Table* open_emulator(const char* symbol) {
  constexpr const char* file = "liblockstep_emulator.so.0";
  void* library = dlopen(file, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE);
  if (library == nullptr) {
    Dl_info self{};
    dladdr(driver_file, &self);
    const std::string own_path = self.dli_fname;
    library = open_library(own_path.substr(0, own_path.rfind('/') + 1) + file, "emulator");
  }
  const driver::Table* (*entry)() = nullptr;
  find_symbol(library, symbol, entry);
  return entry();
}

}  // namespace

bool has_gpu_code() { return LOCKSTEP_CUDA_VERSION > 0; }

std::string describe_versions(int built_version, int driver_version) {
  return fmt::format("the kernels were built with CUDA {}.{}, and the driver supports up to CUDA {}.{}",
                     built_version / 1000, built_version % 1000 / 10, driver_version / 1000,
                     driver_version % 1000 / 10);
}

driver::Table open_driver_library(const std::string& path, int wanted_version) {
  void* library = open_library(path, "NVIDIA driver");
  driver::Table table{};
  int version = 0;
  find_symbol(library, "cuDriverGetVersion", table.version);
  // Machine code runs on any driver of its major version.
  if (table.version(&version) == driver::success && version / 1000 < wanted_version / 1000) {
    fail(ErrorCode::unavailable, "the NVIDIA driver is too old: {}",
         describe_versions(wanted_version, version));
  }
#define LOCKSTEP_FIND_ENTRY(name, symbol, ...) find_symbol(library, #symbol, table.name);
  LOCKSTEP_DRIVER_FUNCTIONS(LOCKSTEP_FIND_ENTRY)
#undef LOCKSTEP_FIND_ENTRY
  return table;
}

const driver::Table& load_driver(Backend backend) {
  if ((backend == Backend::cuda || backend == Backend::ptx) && !has_gpu_code())
    fail(ErrorCode::unavailable,
         "this build has no GPU code: it was made without the CUDA Toolkit, which `./run toolkit` can fetch");
  if (backend == Backend::cuda) {
    static const driver::Table cuda = open_cuda();
    return cuda;
  }
  static const driver::Table* const emu = open_emulator("lockstep_emu_driver");
  static const driver::Table* const ptx = open_emulator("lockstep_ptx_driver");
  const driver::Table& table = backend == Backend::ptx ? *ptx : *emu;
  initialize(table);
  return table;
}

bool driver_may_have_gpus() {
  void* library = dlopen(driver_file, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (library == nullptr) return false;
  const auto init = reinterpret_cast<decltype(driver::Table::init)>(dlsym(library, "cuInit"));
  const auto count =
      reinterpret_cast<decltype(driver::Table::device_count)>(dlsym(library, "cuDeviceGetCount"));
  if (init == nullptr || count == nullptr) return true;
  int devices = 0, result = init(0);
  if (result == driver::success) result = count(&devices);
  return result == driver::success ? devices > 0
                                   : result != driver::no_device && result != driver::stub_library;
}

}  // namespace lockstep
