// A multicast object: memory on each of some GPUs, which an NVSwitch reaches at one address.
#pragma once

#include <functional>
#include <vector>

#include "lockstep/gpu.h"
#include "net/descriptor.h"

namespace lockstep {

// One process's part. The driver waits for all GPUs to be added before it binds any.
class Multicast {
 public:
  struct Addresses {
    std::byte* own = nullptr;
    std::byte* all = nullptr;
  };

  static bool is_offered(Gpu& gpu);  // By the driver, and by the kernels as they were built.

  // Creates it, or with a descriptor opens another process's. It has at least `bytes`.
  Multicast(const Device& device, int gpus, std::size_t bytes, const net::Descriptor& shared = {});
  Multicast(const Multicast&) = delete;
  Multicast& operator=(const Multicast&) = delete;

  net::Descriptor share() const;
  void add(const Device& device) const;
  Addresses bind(const Device& device);  // Gives that GPU its zeroed memory.

 private:
  // What is undone at the end, last first.
  struct Undoing {
    ~Undoing();
    std::vector<std::pair<Device, std::function<void(const driver::Table&)>>> steps;
  };

  std::byte* map(const Device& device, driver::Wide handle);

  Device device_;
  std::size_t used_bytes_;
  std::size_t bytes_ = 0;
  std::size_t granularity_ = 0;
  driver::Wide handle_ = 0;
  Undoing undoing_;
};

}  // namespace lockstep
