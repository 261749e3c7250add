// Launches kernels with any parameters, on an emulated H100 or on cuda.
#pragma once

#include "lockstep/gpu.h"
#include "support/backends.h"
#include "support/errors.h"

namespace lockstep::test {

struct Extent3 {
  unsigned x, y = 1, z = 1;
};

inline std::string module_of(const std::string& functions) {
  return ".version 8.3\n.target sm_90\n.address_size 64\n" + functions;
}

template <class... Parameters>
void launch_on(const Device& device, const char* name, const void* image, Extent3 grid, Extent3 block,
               Parameters... parameters) {
  Gpu& gpu = *device.gpu();
  const Gpu::Current current(gpu);
  void* list[] = {&parameters..., nullptr};  // NOLINT(bugprone-sizeof-expression)
  gpu.check(gpu.api.launch(gpu.kernel(name, image).function, grid.x, grid.y, grid.z, block.x, block.y,
                           block.z, 0, nullptr, list, nullptr),
            "launching");
  device.synchronize();
}

class KernelTest : public BackendTest {
 protected:
  void SetUp() override {
    BackendTest::SetUp();
    if (IsSkipped() || HasFatalFailure()) return;
    restart(1);
    const Gpu& gpu = *device_->gpu();
    if (gpu.attribute(driver::attribute_capability_major) < 9)
      GTEST_SKIP() << "the instruction tests are written for sm_90";
  }
  void TearDown() override {
    device_.reset();
    BackendTest::TearDown();
  }

  // With another schedule, if the test has a machine of its own.
  void restart(std::uint64_t seed) {
    device_.reset();
    configure_emulator({.seed = seed, .devices = 1, .gpu = "h100"});
    device_.emplace(0, backend());
  }

  const Device& device() const { return *device_; }

  template <class... Parameters>
  void launch(const char* name, const void* image, Extent3 grid, Extent3 block,
              Parameters... parameters) const {
    launch_on(device(), name, image, grid, block, parameters...);
  }

 private:
  std::optional<Device> device_;
};

}  // namespace lockstep::test
