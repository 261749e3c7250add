#include "emulator/driver/driver_kernels.h"
#include "ptx/images/fatbin.h"
#include "ptx/module.h"

namespace lockstep::emulator {
namespace {

void load_ptx_module(DriverCall& call, driver::Module* module, const void* image) {
  *module = add_module(call, [&](int device) {
    return ptx::load_module(call.scheduler, device, call.state.architecture(), ptx::images_at(image));
  });
}

}  // namespace

const driver::Table& ptx_driver_table() {
  static const driver::Table table = [] {
    driver::Table entries = driver_table();
    entries.load_module = Entry<load_ptx_module>::call;
    return entries;
  }();
  return table;
}

}  // namespace lockstep::emulator

extern "C" const lockstep::driver::Table* lockstep_ptx_driver() {
  return &lockstep::emulator::ptx_driver_table();
}
