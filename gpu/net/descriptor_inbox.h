// Passes a file descriptor to other processes of this machine, for those that opening /proc can't copy.
#pragma once

#include <string>

#include "net/descriptor.h"

namespace lockstep::net {

// Neither end waits: the receiver learns by other means that the descriptor has been sent.
class DescriptorInbox {
 public:
  DescriptorInbox();

  const std::string& ticket() const { return ticket_; }  // A secret, for the sender.
  Descriptor take() const;

  static void send(const std::string& ticket, int descriptor);

 private:
  std::string ticket_;
  Descriptor socket_;
};

}  // namespace lockstep::net
