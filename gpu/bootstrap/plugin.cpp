#include "bootstrap/plugin.h"

#include <dlfcn.h>
#include <unistd.h>

#include <climits>

#include "net/library.h"
#include "vocabulary/fail.h"

namespace lockstep {

// The library is asked for by name, since tools have copies of this function.
std::string plugin_folder() {
  char folder[PATH_MAX] = {};
  void* library = dlopen("liblockstep.so.0", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr || dlinfo(library, RTLD_DI_ORIGIN, folder) != 0)
    fail(ErrorCode::unavailable, "the plug-ins can't be found, since liblockstep.so.0 has another name");
  return folder + std::string("/lockstep");
}

void* plugin_symbol(const std::string& name, const char* symbol) {
  const std::string path = fmt::format("{}/{}.so", plugin_folder(), name);
  if (access(path.c_str(), F_OK) != 0) fail(ErrorCode::unavailable, "this build has no plug-in {}.so", name);
  void* address = dlsym(net::open_library(path.c_str()), symbol);
  if (address == nullptr) fail(ErrorCode::unavailable, "{}", dlerror());
  return address;
}

}  // namespace lockstep
