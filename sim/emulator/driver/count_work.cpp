#include "emulator/state.h"

namespace lockstep::emulator {
namespace {

// The cuda backend stays on the default machine while a Machine is alive, so both get the meter.
class Metering {
 public:
  Metering() { install(meter); }
  ~Metering() { install(nullptr); }
  Metering(const Metering&) = delete;
  Metering& operator=(const Metering&) = delete;

  const std::shared_ptr<Meter> meter = std::make_shared<Meter>();

 private:
  static void install(const std::shared_ptr<Meter>& meter) {
    const auto held = State::lock();
    for (State* machine : {&State::get(), State::default_machine()}) {
      if (machine != nullptr) machine->scheduler.meter = meter;
    }
  }
};

}  // namespace

WorkCounts count_work(const std::function<void()>& issue, const std::function<void()>& wait) {
  const Metering metering;
  const std::uint64_t before = HostThread::calls;
  issue();
  const std::uint64_t driver_calls = HostThread::calls - before;
  wait();
  const auto held = State::lock();
  return metering.meter->busiest(driver_calls);
}

}  // namespace lockstep::emulator
