// A communicator's share of the data plane: its channels to other processes, and the services on them.
#pragma once

#include <array>
#include <deque>

#include "progress/abort_state.h"

namespace lockstep {

// Who handles a message. It is the message's tag.
enum class Service : std::uint32_t { call_log, windows, tagged, symmetric, results, count };

// Any thread may call any method, a receiver too. Each takes the data plane's lock.
class Proxy final : Channel::Listener, ProgressEngine::Client {
 public:
  using Receiver = std::function<void(int process, const MessageHeader& header, net::Bytes payload)>;

  Proxy(JoinedJob& job, const RankMap& ranks, CallLog& log, AbortState& abort);
  ~Proxy();  // Waits until what was sent is safe.
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;

  // All processes open their channels, and then all connect.
  TransportAddress open(TransportKind kind, std::uint64_t id);
  void connect(int process, TransportKind kind, const TransportAddress& address);

  // Receivers and `poll` run one at a time, on the progress thread or on one that calls `progress`, and never
  // block. Messages that came before a service began are kept for it. Neither runs once it has ended.
  void serve(Service service, Receiver receive, std::function<Activity()> poll = {});
  void end(Service service) { serve(service, nullptr, nullptr); }

  // Operations to one process keep their order. Memory is registered with the network's channel.
  void send(int process, Service service, MessageHeader header, net::Bytes payload = {});
  MemoryKey register_memory(std::span<std::byte> memory);
  void deregister_memory(MemoryKey key);
  void put(int process, const Put& put);
  bool has_pending_puts();  // Whose bytes are in use, or would be lost if this process ended.

  bool progress() { return !channels_.empty() && engine_.progress(*this); }  // Whether anything moved.
  // For the end of a call, after which its buffers are reused and its process may exit.
  void hand_over();

 private:
  struct Opened {
    std::shared_ptr<Transport> transport;
    std::unique_ptr<Channel> channel;
  };
  struct Held {
    int process;
    MessageHeader header;
    std::vector<std::byte> payload;
  };
  struct Server {
    Receiver receive;
    std::function<Activity()> poll;
    std::deque<Held> early;
  };

  void received(int process, const MessageHeader& header, net::Bytes payload) override;
  void disconnected(int process, const std::string& why) override { abort_.report_disconnect(process, why); }
  void failed(const Error& error) override { abort_.fail(error.within(ranks_.describe(ranks_.self))); }
  Activity advance() override;
  template <class Step>
  void or_fail(Step step);
  void forget_ended_puts();
  void send_call_hashes(int process);
  void flush();

  JoinedJob& job_;
  ProgressEngine& engine_;
  const RankMap& ranks_;
  CallLog& log_;
  AbortState& abort_;
  std::deque<Completion> puts_;
  std::size_t unsent_ = 0;
  net::Time last_drain_;
  std::vector<Completion> flushes_;
  std::map<TransportKind, Opened> channels_;
  std::vector<Channel*> channel_to_;  // By process.
  Channel* network_ = nullptr;
  std::array<Server, static_cast<std::size_t>(Service::count)> servers_;
};

}  // namespace lockstep
