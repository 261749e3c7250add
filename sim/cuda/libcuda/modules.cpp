// Modules from files and from the linker, and more of their kernels.
#include "emulator/driver/driver_kernels.h"
#include "files/text_file.h"
#include "libcuda/call.h"
#include "lockstep/error.h"
#include "ptx/images/fatbin.h"
#include "ptx/module.h"
#include "vocabulary/text.h"

// What cuLinkComplete gives is the inputs' PTX, one after another, which a load links.
struct CUlinkState_st {
  std::string ptx;
};

namespace lockstep::driver {
namespace {

std::string contents_of(const char* path) try {
  constexpr int file_not_found = 301;
  if (path == nullptr) reject(file_not_found, "the path is null");
  std::string image = read_file(path);
  if (image.empty()) reject(invalid_image, "{} is empty", quote(path));
  return image;
} catch (const Error& error) {
  constexpr int file_not_found = 301;
  reject(file_not_found, "{}", error.what());
}

void add_to_link(DriverCall& call, CUlinkState_st* link, int type, std::string_view image) {
  constexpr int fatbin = 2;
  if (type > fatbin) reject(not_supported, "emulated GPUs link PTX and fatbins, and no objects or archives");
  required(link).ptx += ptx::choose_ptx(ptx::read_image(image), call.state.architecture()).contents() + '\n';
  std::erase(link->ptx, '\0');
}

}  // namespace

int cuModuleLoad(Module* module, const char* path) {
  return program_call([&](DriverCall& call) {
    const std::string image = contents_of(path);
    const std::string_view images[] = {image};
    required(module) = add_module(call, [&](int device) {
      return ptx::load_module(call.scheduler, device, call.state.architecture(), images);
    });
  });
}
int cuModuleLoadFatBinary(Module* module, const void* image) { return cuModuleLoadData(module, image); }

// The other options are for a compiler, and there is none.
int cuModuleLoadDataEx(Module* module, const void* image, unsigned count, int* options, void** values) {
  constexpr int error_log = 5, error_log_bytes = 6;
  const int result = cuModuleLoadData(module, image);
  const auto value_of = [&](int option) {
    const int* found = std::find(options, options + count, option);
    return found == options + count ? nullptr : &values[found - options];
  };
  void **const log = value_of(error_log), **const bytes = value_of(error_log_bytes);
  if (log == nullptr || bytes == nullptr || *log == nullptr || *bytes == nullptr) return result;
  const std::string_view message = result == success ? "" : DriverCall::last_message(result);
  const std::size_t filled =
      message.copy(static_cast<char*>(*log), static_cast<unsigned>(address_of(*bytes)) - 1);
  static_cast<char*>(*log)[filled] = '\0';
  *bytes = reinterpret_cast<void*>(filled);
  return result;
}

int cuLinkCreate_v2(unsigned /*count*/, int* /*options*/, void** /*values*/, CUlinkState_st** link) {
  return program_call([&](DriverCall&) { required(link) = new CUlinkState_st(); });
}

int cuLinkAddData_v2(CUlinkState_st* link, int type, void* image, std::size_t bytes, const char* /*name*/,
                     unsigned /*count*/, int* /*options*/, void** /*values*/) {
  return program_call([&](DriverCall& call) {
    add_to_link(call, link, type, {&required(static_cast<char*>(image)), bytes});
  });
}

int cuLinkAddFile_v2(CUlinkState_st* link, int type, const char* path, unsigned /*count*/, int* /*options*/,
                     void** /*values*/) {
  return program_call([&](DriverCall& call) { add_to_link(call, link, type, contents_of(path)); });
}

int cuLinkComplete(CUlinkState_st* link, void** image, std::size_t* bytes) {
  return program_call([&](DriverCall&) {
    required(image) = required(link).ptx.data();
    if (bytes != nullptr) *bytes = link->ptx.size() + 1;
  });
}

int cuLinkDestroy(CUlinkState_st* link) {
  delete link;
  return success;
}

int cuModuleGetGlobal_v2(Address* address, std::size_t* bytes, Module module, const char* name) {
  return program_call([&](DriverCall& call) { get_global(call, address, bytes, module, name); });
}
int cuFuncSetAttribute(Function function, int attribute, int value) {
  return program_call([&](DriverCall& call) { set_function_attribute(call, function, attribute, value); });
}

// A preference, which CUDA too may ignore.
int cuFuncSetCacheConfig(Function function, int /*preference*/) {
  int threads = 0;
  return cuFuncGetAttribute(&threads, 0, function);
}

int cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, Function function, int threads,
                                                         std::size_t shared_bytes, unsigned /*flags*/) {
  return cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared_bytes);
}

}  // namespace lockstep::driver
