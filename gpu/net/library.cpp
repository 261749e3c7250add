#include "net/library.h"

#include <dlfcn.h>

#include <csignal>
#include <iterator>

#include "vocabulary/fail.h"

namespace lockstep::net {

void* open_library(const char* path) {
  constexpr int signals[] = {SIGHUP, SIGILL, SIGBUS, SIGFPE, SIGSEGV};
  struct sigaction handlers[std::size(signals)] = {};
  for (std::size_t i = 0; i < std::size(signals); ++i) sigaction(signals[i], nullptr, &handlers[i]);
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  for (std::size_t i = 0; i < std::size(signals); ++i) sigaction(signals[i], &handlers[i], nullptr);
  if (library == nullptr) fail(ErrorCode::unavailable, "{}", dlerror());
  return library;
}

}  // namespace lockstep::net
