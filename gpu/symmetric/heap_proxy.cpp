// A request's message has a Word for its kind, and the words: heap and origin; the ticket's low half and the
// target; offset; bytes. The target's process does what it says and answers, with the data of a get or the
// old word of an update.
#include "symmetric/heap_proxy.h"

#include <algorithm>
#include <functional>

namespace lockstep::symmetric {
namespace {

static_assert(RmaOp::referred_bytes <= Channel::max_message_bytes);

// The first three are RmaOp's.
enum class Word : std::uint32_t {
  put,
  get,
  update,
  direct_put,  // Its bytes have gone ahead, from heap to heap.
  direct_get,  // Its payload is where they should go.
  answer,
};

MessageHeader as(Word word, MessageHeader header) {
  header.kind = static_cast<std::uint32_t>(word);
  return header;
}
int origin_of(const MessageHeader& header) { return static_cast<std::int32_t>(header.words[0]); }
int target_of(const MessageHeader& header) { return static_cast<std::int32_t>(header.words[1]); }

struct UpdateMessage {
  kernels::Update change;
  bool fetches;
  LOCKSTEP_FIELDS(change.op, change.operand, change.expected, fetches)
};

}  // namespace

RmaProxy::RmaProxy(CommState& comm, const HeapMemory& memory, std::uint32_t heap)
    : comm_(comm), memory_(memory), heap_(heap) {
  for (const int rank : comm.local_ranks()) {
    ranks_.emplace(rank, Served{ProxyFifoReader(*memory.entry(rank, rank).fifo),
                                memory.on_host() ? access_by_cpu() : access_by_copies(comm.devices[rank])});
  }
}

// Host memory has one address for all GPUs and the CPU, and a rank's own heap has one in its process.
std::byte* RmaProxy::address(int rank, std::uint64_t offset, std::uint64_t bytes) const {
  std::byte* heap =
      rank >= 0 && rank < comm_.ranks() ? memory_.entry(comm_.local_ranks()[0], rank).heap : nullptr;
  if (heap == nullptr || offset > memory_.end_byte() || bytes > memory_.end_byte() - offset) {
    fail(ErrorCode::corrupt, "a proxy was asked for {} bytes at {} of rank {}, outside its heaps", bytes,
         offset, rank);
  }
  return heap + offset;
}

Activity RmaProxy::halt() {
  Activity most = Activity::idle;
  for (auto& [rank, served] : ranks_) {
    if (served.access->halt()) {
      std::atomic_ref(memory_.entry(rank, rank).fifo->has_halted).store(1, std::memory_order_release);
    } else {
      most = Activity::urgent;
    }
  }
  return most;
}

Activity RmaProxy::poll() {
  if (comm_.abort().flags.is_stopped()) return halt();
  Activity most = Activity::idle;
  for (auto& [rank, served] : ranks_) {
    if (served.fifo.poll(std::bind_front(&RmaProxy::start, this, rank))) most = Activity::moved;
    most = std::max({most, served.access->poll(), served.fifo.is_idle() ? Activity::idle : Activity::urgent});
  }
  return most;
}

// A NIC's write may overtake what was asked before it, so it must not touch the same bytes.
bool RmaProxy::may_go_direct(const Served& origin, const RmaOp& op) const {
  const auto overlaps = [&](const auto& entry) {
    const RmaOp& earlier = entry.second;
    return earlier.peer == op.peer && earlier.offset < op.offset + op.bytes &&
           op.offset < earlier.offset + earlier.bytes;
  };
  return memory_.is_direct() && op.local != RmaOp::in_payload &&
         (op.kind == RmaOp::Kind::get || std::ranges::none_of(origin.open, overlaps));
}

void RmaProxy::start(int rank, std::uint64_t ticket, RmaRequest& request) {
  const RmaOp& op = request.header;
  Served& origin = ranks_.at(rank);
  HeapAccess& access = *origin.access;
  if (memory_.on_host() &&
      memory_.entry(rank, op.peer).heap != nullptr) {  // Only updates come here for such a rank.
    return access.update(address(op.peer, op.offset, op.bytes), op,
                         std::bind_front(&RmaProxy::complete, this, rank, ticket));
  }
  const MessageHeader header{
      .kind = static_cast<std::uint32_t>(op.kind),
      .words = {std::uint64_t{heap_} << 32 | static_cast<std::uint32_t>(rank),
                ticket << 32 | static_cast<std::uint32_t>(op.peer), op.offset, op.bytes}};
  const int process = comm_.process_of(op.peer);
  const bool is_direct = may_go_direct(origin, op);
  if (memory_.is_direct()) origin.open[static_cast<std::uint32_t>(ticket)] = op;
  if (op.kind == RmaOp::Kind::put && op.local != RmaOp::in_payload && !is_direct)
    return access.read(address(rank, op.local, op.bytes), op.bytes,
                       std::bind_front(&RmaProxy::send, this, process, header));
  access.follow([=, this, &request, &op](const Payload& /*nothing*/) {
    if (op.kind == RmaOp::Kind::update)
      return send(process, header, {net::bytes_of(net::encode(UpdateMessage{op.change, op.fetches}))});
    if (op.kind == RmaOp::Kind::get)
      return is_direct ? send(process, as(Word::direct_get, header), {net::bytes_of(net::encode(op.local))})
                       : send(process, header, {});
    is_direct ? send_after_put(rank, op.peer, as(Word::direct_put, header), op.local, op.offset)
              : send(process, header, {{request.payload, op.bytes}});
  });
}

void RmaProxy::send(int process, const MessageHeader& header, const Payload& payload) {
  if (process == comm_.group->self()) return receive(process, header, payload);
  Proxy& proxy = comm_.group->proxy;
  payload.loan ? proxy.lend(process, Service::symmetric, header, payload.loan)
               : proxy.send(process, Service::symmetric, header, payload.bytes);
}

void RmaProxy::send_after_put(int from, int to, const MessageHeader& header, std::uint64_t from_offset,
                              std::uint64_t to_offset) {
  const std::uint64_t bytes = header.words[3];
  comm_.group->proxy.put(comm_.process_of(to),
                         {memory_.key_of(to), to_offset, {address(from, from_offset, bytes), bytes}});
  if (!comm_.abort().flags.is_stopped())
    send(comm_.process_of(to), header, {});  // Or the put may have been dropped.
}

void RmaProxy::complete(int rank, std::uint64_t ticket, const Payload& answer) {
  Served& origin = ranks_.at(rank);
  RmaRequest& request = origin.fifo.op(ticket);
  const auto end = [&origin, ticket](const Payload& /*nothing*/) {
    origin.open.erase(static_cast<std::uint32_t>(ticket));
    origin.fifo.complete(ticket);
  };
  if (!answer.bytes.empty() && request.header.local != RmaOp::in_payload)
    return origin.access->write(address(rank, request.header.local, answer.bytes.size()), answer, end);
  net::copy(answer.bytes, request.payload);
  end({});
}

net::Loan RmaProxy::landing(const MessageHeader& header, std::size_t bytes) {
  const auto served =
      ranks_.find(static_cast<Word>(header.kind) == Word::answer ? origin_of(header) : target_of(header));
  return served != ranks_.end() ? served->second.access->landing(bytes) : nullptr;
}

void RmaProxy::receive(int process, const MessageHeader& header, const Payload& payload) {
  if (comm_.abort().flags.is_stopped()) return;
  if (static_cast<Word>(header.kind) != Word::answer) return serve(process, header, payload);
  complete(origin_of(header), header.words[1] >> 32, payload);
}

void RmaProxy::serve(int process, const MessageHeader& header, const Payload& payload) {
  const auto word = static_cast<Word>(header.kind);
  const std::uint64_t bytes = word == Word::put ? payload.bytes.size() : header.words[3];
  std::byte* target = address(target_of(header), header.words[2], bytes);
  HeapAccess& access = *ranks_.at(target_of(header)).access;
  const HeapAccess::Done answer = std::bind_front(&RmaProxy::send, this, process, as(Word::answer, header));
  if (word == Word::put) return access.write(target, payload, answer);
  if (word == Word::get) return access.read(target, bytes, answer);
  if (word == Word::direct_put) return answer({});
  if (word == Word::update) {
    const auto update = net::decode<UpdateMessage>(net::text_of(payload.bytes));
    return access.update(target, {.bytes = bytes, .change = update.change, .fetches = update.fetches},
                         answer);
  }
  access.follow([=, this, local = net::decode<std::uint64_t>(net::text_of(payload.bytes))](
                    const Payload& /*nothing*/) {
    send_after_put(target_of(header), origin_of(header), as(Word::answer, header), header.words[2], local);
  });
}

// Users' kernels may post at any time, so the proxies are polled closely for as long as there are any.
void HeapDirectory::add(std::uint32_t heap, RmaProxy& proxy) {
  const auto receive = [this](int process, const MessageHeader& header, const Payload& payload) {
    const auto found = proxies_.find(header.words[0] >> 32);
    if (found != proxies_.end()) found->second->receive(process, header, payload);
  };
  const auto poll = [this] {
    Activity most = Activity::waiting;
    for (const auto& [number, one] : proxies_) most = std::max(most, one->poll());
    return most;
  };
  const auto landing = [this](const MessageHeader& header, std::size_t bytes, bool /*may_recall*/) {
    const auto found = proxies_.find(header.words[0] >> 32);
    return found != proxies_.end() ? found->second->landing(header, bytes) : nullptr;
  };
  const auto lock = group_.job->engine->lock_data();
  proxies_[heap] = &proxy;
  group_.proxy.serve(Service::symmetric, {receive, poll, landing});
}

void HeapDirectory::remove(std::uint32_t heap) {
  const auto lock = group_.job->engine->lock_data();
  if (proxies_.erase(heap) > 0 && proxies_.empty()) group_.proxy.end(Service::symmetric);
}

}  // namespace lockstep::symmetric
