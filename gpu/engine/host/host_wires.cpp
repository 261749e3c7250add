#include "engine/host/host_wires.h"

#include <algorithm>

namespace lockstep {
namespace {

constexpr std::size_t most_messages_ahead = 256;

HostConnections::End end_of(int rank, const kernels::ProgramSync& sync) {
  return {rank, sync.peer, sync.semaphore};
}

}  // namespace

bool HostWires::take(int rank, const kernels::ProgramSync& wait) {
  if (wait.kind == kernels::SyncKind::permit)
    return connections_->credit_in_use(end_of(rank, wait)) < window_bytes_;
  return wait.far ? receive(rank, wait, nullptr) != nullptr
                  : semaphores_.take(rank, wait.peer, wait.semaphore);
}

void HostWires::signal(int rank, const kernels::ProgramSync& sync) {
  if (!sync.far) return semaphores_.signal(rank, sync.peer, sync.semaphore);
  connections_->send(end_of(rank, sync), {{call.hash}, net::lend({})}, 0, window_bytes_);
}

// Less than half a window is taken and not yet returned. So when the window is full, more than `depth`
// messages wait, which is all that a plan may count on.
void HostWires::send(int rank, const kernels::ProgramSync& sync, const net::Loan& data, std::uint32_t depth) {
  const std::size_t charge =
      std::min(std::max(data->bytes.size(), window_bytes_ / most_messages_ahead), window_bytes_ / 2 / depth);
  connections_->send(end_of(rank, sync), {{call.hash}, data}, charge, window_bytes_ / 2);
}

net::Loan HostWires::receive(int rank, const kernels::ProgramSync& wait, const net::Loan& room) {
  std::optional<HostConnections::Message> message =
      connections_->receive(end_of(rank, wait), {{call.hash}, room});
  if (!message) return nullptr;
  if (message->label == HostConnections::Label{call.hash}) return std::move(message->data);
  comm_.abort().fail_to_agree(rank, wait.peer, call.number);
  return nullptr;
}

}  // namespace lockstep
