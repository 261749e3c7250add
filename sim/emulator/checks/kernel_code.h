// What an engine gives the emulator: kernels, and the modules that hold them. One engine runs the host
// compiler's build of a kernel on fibers, and the other interprets nvcc's PTX.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace lockstep::emulator {

struct Block;
struct Job;
class Scheduler;

struct Dimensions {
  auto operator<=>(const Dimensions&) const = default;  // NOLINT(modernize-use-nullptr)
  std::uint64_t volume() const { return std::uint64_t{x} * y * z; }

  std::uint32_t x = 1, y = 1, z = 1;
};

class KernelCode {
 public:
  struct Parameter {
    std::uint32_t offset, size;
  };

  virtual ~KernelCode() = default;

  virtual std::unique_ptr<Block> make_block(Scheduler& scheduler, Job& job, std::uint32_t index) const = 0;
  virtual std::string describe(const void* site) const = 0;  // "move.h:57, from execute.cu:63"

  virtual void check_launch(const Dimensions& grid, const Dimensions& block) const = 0;
  virtual std::uint32_t static_shared_bytes() const = 0;
  virtual std::uint32_t reserved_shared_bytes() const { return 0; }  // What it uses of the system's.
  virtual std::uint32_t local_bytes() const { return 0; }
  virtual int registers() const = 0;  // For each thread, on the GPU that it was loaded for.

  std::string name;
  std::vector<Parameter> parameters;
  std::uint32_t parameter_bytes = 0;
  std::uint32_t most_threads = 1024;
  int most_resident_blocks = 32;  // On a multiprocessor of a GPU model.
  int architecture = 0;           // What it was compiled for, as 10 * major + minor.
  bool is_foreign = false;        // A program's PTX, and not the library's, so it may lean on idioms.
};

// As loaded into one context.
class Module {
 public:
  virtual ~Module() = default;
  virtual std::shared_ptr<const KernelCode> kernel(const char* name) const = 0;
  virtual std::byte* variable(const char* /*name*/) const { return nullptr; }

  int device = 0;
  std::vector<std::byte*> variables;  // Each is an allocation, or null. Managed ones outlive it.
};

}  // namespace lockstep::emulator
