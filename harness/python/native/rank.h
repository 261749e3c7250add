#pragma once

#include <memory>

#include "lockstep/communicator.h"
#include "native/bindings.h"
#include "native/interrupt.h"
#include "vocabulary/fail.h"

namespace lockstep::python {

inline std::chrono::milliseconds duration_of(double seconds) {
  if (!(seconds >= 0.001 && seconds <= 365 * 86400.0))
    refuse("timeout is {} s; it must be from 0.001 s to a year", seconds);
  return std::chrono::round<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

inline std::optional<std::chrono::milliseconds> limit_of(std::optional<double> seconds) {
  return seconds ? std::optional(duration_of(*seconds)) : std::nullopt;
}

// For what may be the last to hold a communicator's threads, whose end it then waits for.
template <class T>
std::shared_ptr<T> share_without_gil(T value) {
  return {new T(std::move(value)), [](T* shared) {
            std::optional<ReleasedGil> released;
            if (PyGILState_Check() != 0) released.emplace();
            delete shared;
          }};
}

// A communicator that may be closed while another thread is still in a call. Its methods need the GIL.
class Rank {
 public:
  explicit Rank(Communicator communicator) : shared_(share_without_gil(std::move(communicator))) {
    std::erase_if(on_gpus(), [](const auto& known) { return known.expired(); });
    if (shared_->device().backend() != Backend::host) on_gpus().push_back(shared_);
  }

  // Waits for a stream without the GIL. Any of the process's communicators on GPUs may be what holds the
  // stream up, so Ctrl-C aborts them all.
  static void wait_for_stream(const std::function<void()>& wait) {
    run_interruptibly(wait, [all = on_gpus()] {
      for (const auto& known : all) {
        if (const auto communicator = known.lock()) communicator->abort();
      }
    });
  }

  std::shared_ptr<Communicator> get() const {
    if (!shared_) refuse("the communicator is closed");
    return shared_;
  }

  // Without the GIL. Ctrl-C aborts the communicator.
  void run(const std::function<void(Communicator&)>& call) const {
    const std::shared_ptr<Communicator> own = get();
    run_interruptibly([&] { call(*own); }, [own] { own->abort(); });
  }

  void abort() const {
    const std::shared_ptr<Communicator> own = shared_;
    const ReleasedGil released;
    if (own) own->abort();
  }

  void close() { shared_.reset(); }

 private:
  static std::vector<std::weak_ptr<Communicator>>& on_gpus() {
    static std::vector<std::weak_ptr<Communicator>> all;
    return all;
  }

  std::shared_ptr<Communicator> shared_;
};

}  // namespace lockstep::python
