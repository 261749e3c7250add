#include "progress/stop_flags.h"

#include <cstring>

#include "lockstep/types.h"
#include "vocabulary/fail.h"

namespace lockstep {

void StopFlags::move_to(SharedMemory pinned) {
  pinned_ = std::move(pinned);
  std::memcpy(pinned_.data(), own_.data(), bytes_for(ranks_));
  base_ = pinned_.data();
}

void StopFlags::fill_in(kernels::Arguments& arguments) const {
  arguments.status = &status();
  arguments.awaited = awaited();
  arguments.wrong_messages = wrong_messages();
}

void StopFlags::note_wait(int rank, int peer, std::uint64_t call) const {
  if (awaited_by(rank)) return;
  std::atomic_ref(awaited()[rank].call).store(static_cast<std::uint32_t>(call));
  std::atomic_ref(awaited()[rank].peer).store(peer + 1);
}

void StopFlags::note_timeout() const {
  std::atomic_ref(status().timed_out).store(1);
  stop();
}

void StopFlags::note_wrong_message(int rank, const kernels::WrongMessage& wrong) const {
  kernels::WrongMessage& noted = wrong_messages()[rank];
  if (std::atomic_ref(noted.sender).load() == 0) {
    std::memcpy(&noted, &wrong, offsetof(kernels::WrongMessage, sender));
    std::atomic_ref(noted.sender).store(wrong.sender);
  }
  stop();
}

std::optional<kernels::Awaited> StopFlags::awaited_by(int rank) const {
  const std::uint32_t peer = std::atomic_ref(awaited()[rank].peer).load();
  if (peer == 0) return std::nullopt;
  return kernels::Awaited{peer - 1, std::atomic_ref(awaited()[rank].call).load(),
                          std::atomic_ref(awaited()[rank].in_send).load()};
}

std::string StopFlags::wrong_message_at(int rank) const {
  kernels::WrongMessage& wrong = wrong_messages()[rank];
  if (std::atomic_ref(wrong.sender).load() == 0) return "";
  const auto sent = static_cast<Type>(wrong.sent_type);
  const auto expected = static_cast<Type>(wrong.expected_type);
  return fmt::format(
      "ranks disagree on {}: rank {} sent {} {}; rank {} asked to receive {} {}. The communicator was "
      "aborted.",
      sent != expected ? "type" : "count", wrong.sender - 1, wrong.sent_bytes / size_of(sent), name(sent),
      rank, wrong.expected_bytes / size_of(expected), name(expected));
}

}  // namespace lockstep
