// The words by which the host stops a communicator's work, and that work says why it stopped. Kernels and
// host threads use the same ones, in the same way (kernels::Spin), so nothing here takes a lock.
#pragma once

#include <atomic>
#include <optional>
#include <vector>

#include "device/shareable.h"
#include "lockstep/kernels/arguments.h"

namespace lockstep {

class StopFlags {
 public:
  explicit StopFlags(int ranks) : ranks_(ranks), own_(bytes_for(ranks) / sizeof(std::uint64_t)) {}

  static std::size_t bytes_for(int ranks) {
    return sizeof(kernels::Status) + ranks * (sizeof(kernels::Awaited) + sizeof(kernels::WrongMessage));
  }
  // To memory that GPUs reach. Before any work starts, and with nobody calling `stop`.
  void move_to(SharedMemory pinned);
  void fill_in(kernels::Arguments& arguments) const;
  kernels::Status& status() const {
    return *reinterpret_cast<kernels::Status*>(base_.load(std::memory_order_acquire));
  }

  // `aborted` is set last, so whoever sees it also sees the reason.
  bool is_stopped() const { return std::atomic_ref(status().aborted).load(std::memory_order_acquire) != 0; }
  void stop() const { std::atomic_ref(status().aborted).store(1); }
  void note_wait(int rank, int peer, std::uint64_t call) const;  // The first for each rank stands.
  void note_timeout() const;
  void note_wrong_message(int rank, const kernels::WrongMessage& wrong) const;
  void note_end(int rank) const { std::atomic_ref(awaited()[rank].has_ended).store(1); }

  bool has_ended(int rank) const { return std::atomic_ref(awaited()[rank].has_ended).load() != 0; }
  bool has_timed_out() const { return std::atomic_ref(status().timed_out).load() != 0; }
  std::optional<kernels::Awaited> awaited_by(int rank) const;  // With the peer's own number.
  std::string wrong_message_at(int rank) const;                // "" if there was none.

 private:
  kernels::Awaited* awaited() const { return reinterpret_cast<kernels::Awaited*>(&status() + 1); }
  kernels::WrongMessage* wrong_messages() const {
    return reinterpret_cast<kernels::WrongMessage*>(awaited() + ranks_);
  }

  int ranks_;
  std::vector<std::uint64_t> own_;
  SharedMemory pinned_;
  std::atomic<std::byte*> base_ = reinterpret_cast<std::byte*>(own_.data());
};

}  // namespace lockstep
