#include "fuzz/rebuilt_library.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <filesystem>

#include "fuzz/process.h"
#include "vocabulary/environment.h"
#include "vocabulary/fail.h"

namespace lockstep::fuzz {

RebuiltLibrary::RebuiltLibrary(const std::string& name, const std::string& target) {
  const std::filesystem::path build = std::filesystem::path(own_executable()).parent_path().parent_path();
  if (!std::filesystem::exists(build / "CMakeCache.txt"))
    fail(ErrorCode::unavailable, "--{0} builds from Lockstep's source; use `./run fuzz --{0}` there", name);
  folder_ = build / name;
  const Descriptor lock(open((build / ".lock").c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666),
                        "the build's lock");
  flock(lock, LOCK_EX);
  const Descriptor nothing(open("/dev/null", O_RDONLY | O_CLOEXEC), "/dev/null");
  Process builder(
      {"cmake", "--build", build, "--target", target, "--parallel", std::to_string(usable_cores())}, {},
      {nothing, STDERR_FILENO});
  if (const std::string end = builder.wait(); !end.empty())
    fail(ErrorCode::unavailable, "the library could not be built for --{}: cmake ended with {}", name, end);
}

WorkerCommand RebuiltLibrary::loaded_by(WorkerCommand worker) const {
  const std::string others(Environment().text("LD_LIBRARY_PATH"));
  worker.settings.push_back("LD_LIBRARY_PATH=" + folder_ + (others.empty() ? "" : ":" + others));
  return worker;
}

}  // namespace lockstep::fuzz
