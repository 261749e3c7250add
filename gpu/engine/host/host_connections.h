// Queues of messages between the host backend's ranks, over a network. The ranks' own threads send them and
// poll for them. A message goes at once, while its connection's window is open, and waits at the receiver in
// a buffer of its own, unless the receiver has already said where it belongs.
#pragma once

#include <deque>
#include <map>

#include "engine/comm_context.h"

namespace lockstep {

// Any thread may call any method, but only one at a time for one End.
class HostConnections {
 public:
  struct End {
    int rank;
    int peer;
    std::uint32_t index;
    auto operator<=>(const End&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
  };
  // What the receiver must agree with: the hash of the call, or a send's length and type.
  struct Label {
    std::uint64_t word;
    std::uint32_t type = 0;
    bool operator==(const Label&) const = default;
  };
  struct Message {
    Label label;
    net::Loan data;
  };

  explicit HostConnections(CommContext& comm);
  ~HostConnections();
  HostConnections(const HostConnections&) = delete;
  HostConnections& operator=(const HostConnections&) = delete;

  // Each message uses up a `charge` of credit, in any unit. The receiver returns it when it takes the message
  // that completes a `batch`.
  std::uint64_t credit_in_use(const End& end);
  void send(const End& end, const Message& message, std::uint64_t charge, std::uint64_t batch);

  // If none has come, one with the label and the size of `wanted` may go straight into its data, if it has
  // any.
  std::optional<Message> receive(const End& end, const Message& wanted);

  net::Loan buffer(std::size_t bytes);
  void recall(const net::Loan& loan);  // Afterwards nothing touches the caller's memory.

 private:
  struct Arrival {
    Message message;
    std::uint64_t credit;  // To return, or 0.
  };
  struct Connection {
    std::uint64_t charged = 0, asked_back = 0, returned = 0;
    std::deque<Arrival> arrivals;
    Message wanted{};
  };

  std::unique_lock<net::RecursiveMutex> lock() const { return comm_.group->job->engine->lock_data(); }
  net::Loan landing(const MessageHeader& header, std::size_t bytes);
  void received(const MessageHeader& header, const Payload& payload);

  CommContext& comm_;
  Proxy& proxy_ = comm_.group->proxy;
  std::map<End, Connection> connections_;
  net::BufferPool pool_;
};

}  // namespace lockstep
