// A channel of a transport, and all that its listener was told.
#pragma once

#include <functional>
#include <vector>

#include "transport/transport.h"

namespace lockstep::test {

class ChannelEnd final : Channel::Listener {
 public:
  ChannelEnd(Transport& transport, std::uint64_t id) : channel(transport.open(id, *this)) {}

  std::function<void(int process, const MessageHeader& header, net::Bytes payload)> on_message;
  net::Loan room;  // For every lent payload.
  std::vector<MessageHeader> headers;
  std::vector<std::string> notes;
  std::vector<int> disconnects;
  std::vector<Error> failures;
  std::unique_ptr<Channel> channel;

 private:
  void received(int process, const MessageHeader& header, const Payload& payload) override {
    headers.push_back(header);
    if (on_message) on_message(process, header, payload.bytes);
  }
  void noted(int /*process*/, net::Bytes note) override { notes.emplace_back(net::text_of(note)); }
  net::Loan landing(int /*process*/, const MessageHeader& /*header*/, std::size_t /*bytes*/,
                    bool /*may_recall*/) override {
    return room;
  }
  void disconnected(int process, const std::string& /*why*/) override { disconnects.push_back(process); }
  void failed(const Error& error) override { failures.push_back(error); }
};

}  // namespace lockstep::test
