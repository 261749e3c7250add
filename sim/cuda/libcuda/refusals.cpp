// What the driver does not do, and the program's end.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <cstdio>

#include "emulator/verdict.h"
#include "libcuda/call.h"
#include "libcuda/not_emulated.h"

namespace lockstep::driver {
namespace {

__attribute__((destructor)) void at_exit() { emulator::give_verdict(); }

// The file that holds the code, if it also holds one of the runtime's own messages, which stripping leaves
// in.
std::string file_with_runtime(const void* code) {
  static constexpr std::string_view mark = "CUDA driver version is insufficient for CUDA runtime version";
  struct Search {
    std::uintptr_t code;
    std::string file;
  } search{reinterpret_cast<std::uintptr_t>(code)};
  const auto look = [](dl_phdr_info* file, std::size_t /*size*/, void* data) {
    Search& its = *static_cast<Search*>(data);
    const std::span segments(file->dlpi_phdr, file->dlpi_phnum);
    const auto any = [&](auto test) {
      return std::ranges::any_of(segments, [&](const ElfW(Phdr) & it) {
        return it.p_type == PT_LOAD && test(file->dlpi_addr + it.p_vaddr, it.p_filesz);
      });
    };
    if (!any([&](std::uintptr_t begin, std::size_t size) { return its.code - begin < size; })) return 0;
    if (any([](std::uintptr_t begin, std::size_t size) {
          return memmem(reinterpret_cast<const void*>(begin), size, mark.data(), mark.size()) != nullptr;
        }))
      its.file = *file->dlpi_name != '\0' ? file->dlpi_name : program_invocation_name;
    return 1;
  };
  dl_iterate_phdr(look, &search);
  return search.file;
}

}  // namespace

int not_emulated(const char* function) {
  const emulator::Failure why{not_supported, "emulated GPUs do not have this part of the CUDA driver"};
  emulator::tell_failure(function, why);
  DriverCall::note(why);
  return not_supported;
}

// The tables are not documented. A runtime that is linked statically asks for them at its first real call.
int cuGetExportTable(const void** /*table*/, const Uuid* /*name*/) {
  constexpr int bad_input = 2;
  const std::string file = file_with_runtime(__builtin_return_address(0));
  if (file.empty()) return not_emulated(__func__);
  std::fflush(nullptr);
  dprintf(STDERR_FILENO,
          "lockstep: %s has the CUDA runtime linked statically, and has called it, so it can't be given "
          "emulated GPUs. "
          "If it is yours, link it with `nvcc -cudart shared`, or with -lcudart in place of -lcudart_static "
          "(CMake: "
          "-DCMAKE_CUDA_RUNTIME_LIBRARY=Shared).\n",
          file.c_str());
  _exit(bad_input);
}

}  // namespace lockstep::driver
