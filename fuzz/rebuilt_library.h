// Another build of the library, the emulator and the drop-in, for workers to load (rebuild.cmake).
#pragma once

#include "fuzz/worker.h"

namespace lockstep::fuzz {

class RebuiltLibrary {
 public:
  // Builds the target, in the build tree that this program lies in. Without one, an Error: `unavailable`.
  // `name` is that of the build's folder, and of the flag that asks for it.
  RebuiltLibrary(const std::string& name, const std::string& target);

  const std::string& folder() const { return folder_; }
  WorkerCommand loaded_by(WorkerCommand worker) const;

 private:
  std::string folder_;
};

}  // namespace lockstep::fuzz
