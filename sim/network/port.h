// The kernel's side of a socket. It outlives its socket for as long as it has something to send.
#pragma once

#include <deque>

#include "network/event_loop.h"

namespace lockstep::network {

class Cluster;
class Process;

class Port : public std::enable_shared_from_this<Port> {
 public:
  Port(Process& owner, std::uint64_t its_number, const net::Address& its_address);

  void listen();
  int call(const net::Address& callee);  // Returns an errno, if that is known at once.
  std::shared_ptr<Port> accept();
  std::ptrdiff_t write(std::span<const std::string_view> pieces);
  std::ptrdiff_t read(std::span<char> room);
  void reset();  // From outside, at both ends.
  void close();

  bool has_input() const { return read_ < input_.size() || has_ended_ || error_ != 0; }
  bool has_room() const { return error_ != 0 || (is_connected_ && room() > 0); }
  bool has_callers() const { return !callers_.empty(); }
  bool is_retransmitting() const { return retries_ > 0; }
  bool can_be_reset() const { return is_connected_ && error_ == 0 && address.family() != AF_UNIX; }

  Process& process;
  const std::uint64_t number;
  const net::Address address;
  std::function<void()> on_change;  // Its poller's.

 private:
  struct Segment {
    enum class Kind { call, answer, data, end, reset };
    Kind kind;
    Duration arrival;
    std::string bytes;
  };

  std::size_t room() const;
  void send(Segment::Kind kind, std::string bytes = {});
  void send_reset();
  void transmit_at(Duration time);
  void transmit();
  void deliver(Segment& segment);
  bool reach_listener();
  void break_off(int error);
  void changed();

  Cluster& cluster_;
  std::weak_ptr<Port> peer_;
  int peer_machine_ = -1;
  net::Address callee_;
  std::deque<std::shared_ptr<Port>> callers_;
  std::deque<Segment> outgoing_;
  std::size_t outgoing_bytes_ = 0;
  std::size_t unacknowledged_bytes_ = 0;  // That have arrived. A segment counts for at least one.
  std::string input_;
  std::size_t read_ = 0;
  int retries_ = 0;
  int error_ = 0;
  bool is_transmitting_ = false;
  bool is_listening_ = false;
  bool is_connected_ = false;
  bool has_ended_ = false;  // Its input.
  bool is_shut_ = false;    // Its output.
  bool is_closed_ = false;
};

}  // namespace lockstep::network
