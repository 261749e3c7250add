#pragma once

#include <string>

namespace lockstep::ptx {

// What a shared library that nvcc has built shows of itself, without being loaded.
struct HostLibrary {
  static HostLibrary read(const std::string& path, int architecture);  // An Error if it is no such library.

  bool links_shared_runtime = false;
  bool has_ptx = false;  // That the architecture can run.
};

}  // namespace lockstep::ptx
