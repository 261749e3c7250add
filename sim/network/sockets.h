// Stream sockets and their pollers, with as much of Linux's TCP as a program can notice: a window, resets,
// and sending again ever more slowly while no answer comes.
#pragma once

#include <map>
#include <memory>

#include "net/platform.h"

namespace lockstep::network {

class Cluster;
class Process;
class Port;

class Sockets {
 public:
  explicit Sockets(Cluster& cluster) : cluster_(cluster) {}

  std::unique_ptr<net::Poller> make_poller(Process& process);
  std::unique_ptr<net::Socket> listen(Process& process, const net::Address& address);
  net::NewSocket connect(Process& process, const net::Address& address);

  void reset_one(const Process& process);
  void close_all(const Process& process);
  std::size_t count_of(const Process& process) const;

 private:
  friend Port;

  std::shared_ptr<Port> open(Process& process, const net::Address& address);

  Cluster& cluster_;
  std::map<std::pair<int, std::string>, Port*> listeners_;  // By machine and address.
  // All that are open, by process and then by number.
  std::map<std::pair<int, std::uint64_t>, std::shared_ptr<Port>> ports_;
  std::uint64_t opened_ = 0;
};

}  // namespace lockstep::network
