// A header's words are its two ranks, the connection's index, its credit and its label's word. Its kind is
// the label's type, but for credit that is returned.
#include "engine/host/host_connections.h"

namespace lockstep {
namespace {

constexpr std::uint32_t credit_kind = UINT32_MAX;

MessageHeader header_from(const HostConnections::End& end, std::uint64_t credit,
                          const HostConnections::Label& label) {
  return {0,
          label.type,
          {static_cast<std::uint64_t>(end.rank) << 32 | static_cast<std::uint32_t>(end.peer), end.index,
           credit, label.word}};
}

HostConnections::End receiving_end(const MessageHeader& header) {
  return {static_cast<std::int32_t>(header.words[0]), static_cast<std::int32_t>(header.words[0] >> 32),
          static_cast<std::uint32_t>(header.words[1])};
}

HostConnections::Label label_of(const MessageHeader& header) { return {header.words[3], header.kind}; }

}  // namespace

HostConnections::HostConnections(CommContext& comm) : comm_(comm) {
  proxy_.serve(
      Service::connections,
      {.receive = [this](int /*process*/, const MessageHeader& header,
                         const Payload& payload) { received(header, payload); },
       .landing = [this](const MessageHeader& header, std::size_t bytes,
                         bool may_recall) { return may_recall ? landing(header, bytes) : nullptr; }});
}

HostConnections::~HostConnections() { proxy_.end(Service::connections); }

std::uint64_t HostConnections::credit_in_use(const End& end) {
  const auto held = lock();
  const Connection& connection = connections_[end];
  return connection.charged - connection.returned;
}

void HostConnections::send(const End& end, const Message& message, std::uint64_t charge,
                           std::uint64_t batch) {
  const auto held = lock();
  Connection& connection = connections_[end];
  connection.charged += charge;
  const bool asks = connection.charged - connection.asked_back >= batch;
  if (asks) connection.asked_back = connection.charged;
  proxy_.send_call_data(comm_.process_of(end.peer), Service::connections,
                        header_from(end, asks ? connection.charged : 0, message.label), message.data);
}

net::Loan HostConnections::landing(const MessageHeader& header, std::size_t bytes) {
  const Connection& connection = connections_[receiving_end(header)];
  const auto& [label, room] = connection.wanted;
  return connection.arrivals.empty() && room && room->bytes.size() == bytes && label == label_of(header)
             ? room
             : nullptr;
}

void HostConnections::received(const MessageHeader& header, const Payload& payload) {
  Connection& connection = connections_[receiving_end(header)];
  if (header.kind == credit_kind) return static_cast<void>(connection.returned = header.words[2]);
  connection.arrivals.push_back(
      {{label_of(header), payload.loan ? payload.loan : pool_.copy_of(payload.bytes)}, header.words[2]});
}

std::optional<HostConnections::Message> HostConnections::receive(const End& end, const Message& wanted) {
  const auto held = lock();
  Connection& connection = connections_[end];
  connection.wanted = connection.arrivals.empty() ? wanted : Message{};
  if (connection.arrivals.empty()) return std::nullopt;
  Arrival arrival = std::move(connection.arrivals.front());
  connection.arrivals.pop_front();
  if (arrival.credit != 0)
    proxy_.send(comm_.process_of(end.peer), Service::connections,
                header_from(end, arrival.credit, {0, credit_kind}));
  return std::move(arrival.message);
}

net::Loan HostConnections::buffer(std::size_t bytes) {
  const auto held = lock();
  return pool_.take(bytes);
}

void HostConnections::recall(const net::Loan& loan) {
  const auto held = lock();
  if (loan.use_count() > 1) loan->recall();
}

}  // namespace lockstep
