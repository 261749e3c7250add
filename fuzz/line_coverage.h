// The lines of the library and its kernels that workers have run, as gcov counts them.
#pragma once

#include <map>

#include "fuzz/process.h"
#include "fuzz/rebuilt_library.h"

namespace lockstep::fuzz {

class LineCoverage {
 public:
  using Files = std::map<std::string, std::map<int, bool>>;  // Whether each line with code has run.

  // Builds what is stale, and starts from zero. Another run that counts has to end first.
  LineCoverage();

  WorkerCommand counted(WorkerCommand worker) const;
  Files read() const;  // Once the workers have ended.

  static std::string to_text(const Files& files);
  static Json to_json(const Files& files);

 private:
  std::vector<std::string> counter_files() const;

  RebuiltLibrary library_;
  Descriptor lock_;
};

}  // namespace lockstep::fuzz
