// A communicator's share of the data plane: its channels to other processes, and the services on them.
#pragma once

#include <array>
#include <deque>

#include "progress/abort_state.h"

namespace lockstep {

// Who handles a message. It is the message's tag.
enum class Service : std::uint32_t { call_log, connections, windows, tagged, symmetric, results, count };

// Any thread may call any method, a receiver too. Each takes the data plane's lock.
class Proxy final : Channel::Listener, ProgressEngine::Client {
 public:
  // These run one at a time, on the progress thread or on one that calls `progress`, and never block.
  struct Handlers {
    std::function<void(int process, const MessageHeader& header, const Payload& payload)> receive;
    std::function<Activity()> poll = {};
    // See Channel::Listener.
    std::function<net::Loan(const MessageHeader& header, std::size_t bytes, bool may_recall)> landing = {};
  };
  // The memory is registered for as long as it is held, or until the proxy ends.
  using Registration = std::shared_ptr<const MemoryKey>;

  Proxy(JoinedJob& job, const RankMap& ranks, CallLog& log, AbortState& abort);
  ~Proxy();  // Waits until what was sent is safe.
  Proxy(const Proxy&) = delete;
  Proxy& operator=(const Proxy&) = delete;

  // All processes open their channels, and then all connect.
  TransportAddress open(TransportKind kind, std::uint64_t id);
  void connect(int process, TransportKind kind, const TransportAddress& address);

  // Messages that came before a service began are kept for it. No handler runs once it has ended.
  void serve(Service service, Handlers handlers);
  void end(Service service) { serve(service, {}); }

  // Operations to one process keep their order.
  void send(int process, Service service, MessageHeader header, net::Bytes payload = {});

  // These are over the network. The last two are for what lets a rank use another's data, so the hashes of
  // the calls go with them, and they are dropped while ranks are known to disagree.
  void lend(int process, Service service, MessageHeader header, net::Loan payload);
  Registration register_memory(Region region);
  PendingPut put(int process, const Put& put);
  void send_call_data(int process, Service service, MessageHeader header, net::Loan payload);

  bool has_pending_puts();  // Whose bytes are in use, or would be lost if this process ended.

  bool progress() { return !channels_.empty() && engine_.progress(*this); }  // Whether anything moved.
  // For the end of a call, after which its buffers are reused and its process may exit.
  void hand_over();

 private:
  struct Opened {
    std::shared_ptr<Transport> transport;
    std::shared_ptr<Channel> channel;
  };
  struct Held {
    int process;
    MessageHeader header;
    std::vector<std::byte> payload;
  };
  struct Server : Handlers {
    std::deque<Held> early;
  };

  void noted(int process, net::Bytes note) override;
  net::Loan landing(int process, const MessageHeader& header, std::size_t bytes, bool may_recall) override;
  void received(int process, const MessageHeader& header, const Payload& payload) override;
  void disconnected(int process, const std::string& why) override { abort_.report_disconnect(process, why); }
  void failed(const Error& error) override { abort_.fail(error.within(ranks_.describe(ranks_.self))); }
  Activity advance() override;
  template <class Step>
  void or_fail(Step step);
  void forget_ended_puts();
  net::Bytes news_for(int process);
  bool withholds_data_from(int process);
  Activity send_news_to_next();
  void flush();

  JoinedJob& job_;
  ProgressEngine& engine_;
  const RankMap& ranks_;
  CallLog& log_;
  AbortState& abort_;
  std::deque<PendingPut> puts_;
  std::size_t unsent_ = 0;
  net::Time last_drain_;
  std::vector<std::uint64_t> news_;
  net::Time last_news_;  // That went by themselves.
  std::vector<Completion> flushes_;
  std::map<TransportKind, Opened> channels_;
  std::vector<Channel*> channel_to_;  // By process.
  Channel* network_ = nullptr;
  std::array<Server, static_cast<std::size_t>(Service::count)> servers_;
};

}  // namespace lockstep
