// `lockstep emulate` names this library in LD_AUDIT, and the dynamic loader then asks it about every library
// that a process loads (see rtld-audit(7)). Unlike a search path, that also beats a program's RPATH and
// dlopen of a full path. Unlike preloading, it puts nothing into launchers and shells. It uses only the C
// library.
#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

struct Replacement {
  const char* name;  // Any further version numbers may follow.
  const char* file;  // From this library's folder.
};
constexpr Replacement replacements[] = {{"libnccl.so", "../nccl/libnccl.so.2"},
                                        {"libcuda.so", "libcuda.so.1"},
                                        {"libnvidia-ml.so", "libnvidia-ml.so.1"},
                                        {"libcudart.so.12", "libcudart.so.12"},
                                        {"libcudart.so.13", "libcudart.so.13"}};

bool is_named(const char* file, const char* name) {
  const std::size_t length = std::strlen(name);
  return std::strncmp(file, name, length) == 0 && (file[length] == '\0' || file[length] == '.');
}

char* beside_this(const char* file) {
  static char path[PATH_MAX];  // The loader holds its lock, and copies the result.
  Dl_info self{};
  dladdr(path, &self);
  const int folder = static_cast<int>(std::strrchr(self.dli_fname, '/') - self.dli_fname);
  std::snprintf(path, sizeof path, "%.*s/%s", folder, self.dli_fname, file);
  return path;
}

}  // namespace

extern "C" unsigned la_version(unsigned version) { return version < LAV_CURRENT ? version : LAV_CURRENT; }

extern "C" char* la_objsearch(const char* name, std::uintptr_t* /*asker*/, unsigned stage) {
  if (stage != LA_SER_ORIG) return const_cast<char*>(name);
  const char* slash = std::strrchr(name, '/');
  const char* file = slash == nullptr ? name : slash + 1;
  if (std::strcmp(file, "libcudart.so") == 0) file = "libcudart.so.13";
  // The drop-in loads a real NCCL by its path, to hand calls over.
  const char* const handed_to = std::getenv("LOCKSTEP_NCCL_LIBRARY");
  if (handed_to != nullptr && std::strcmp(name, handed_to) == 0) return const_cast<char*>(name);
  char* const real_nccl = std::getenv("LOCKSTEP_EMU_NCCL");
  if (real_nccl != nullptr && *real_nccl != '\0' && is_named(file, "libnccl.so")) return real_nccl;
  for (const Replacement& replacement : replacements) {
    if (is_named(file, replacement.name)) return beside_this(replacement.file);
  }
  if (is_named(file, "libcudart.so")) {
    dprintf(STDERR_FILENO, "lockstep: the program needs %s; emulated GPUs have CUDA 12 and 13\n", file);
    return nullptr;
  }
  return const_cast<char*>(name);
}
