// The data plane between processes that don't map each other's memory, in the shape of an RDMA interface:
// registered memory, puts with a signal, tagged messages, and completions with a status.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "lockstep/error.h"
#include "lockstep/job.h"
#include "net/fields.h"
#include "net/platform.h"

namespace lockstep {

// `peer` is CUDA IPC: kernels write straight into each other's memory, so it has no Transport.
enum class TransportKind : std::uint8_t { peer, shm, mpi, ucx, tcp };

std::string_view name(TransportKind kind);
TransportKind parse_transport(std::string_view text);

struct TransportAddress {
  std::uint64_t id = 0;  // Never 0, and no other transport of its kind has it.
  std::string bytes;
  LOCKSTEP_FIELDS(id, bytes)
};

// What a message is about. Its meaning is the sender's business.
struct MessageHeader {
  std::uint32_t tag = 0;
  std::uint32_t kind = 0;
  std::uint64_t words[4] = {};
};

using MemoryKey = std::uint32_t;

struct Put {
  // A 32-bit word of the same memory, which is stored with release order once the bytes are there.
  struct Signal {
    std::uint64_t offset;
    std::uint32_t value;
  };

  MemoryKey key;  // From the target's register_memory.
  std::uint64_t offset = 0;
  net::Bytes bytes;  // In use until the put completes.
  std::optional<Signal> signal;
};

// It must stay in place while it is pending, or until its channel is destroyed.
enum class Completion : std::uint8_t { pending, done, failed };

// One communicator's share of a transport. Operations to one process take effect in order, and none waits.
// Whatever crosses a network carries a CRC-32.
class Channel {
 public:
  // Called within the transport's methods and the channel's. They may start operations.
  class Listener {
   public:
    virtual void received(int process, const MessageHeader& header, net::Bytes payload) = 0;
    // Operations to or from the process can't be moved, now or later. It has gone, or the way to it failed.
    virtual void disconnected(int process, const std::string& why) = 0;
    virtual void failed(const Error& error) = 0;  // Something was lost or damaged. Nothing comes afterwards.

   protected:
    ~Listener() = default;
  };

  static constexpr std::size_t max_message_bytes = 1 << 20;

  virtual ~Channel() = default;

  virtual void connect(int process, const TransportAddress& address) = 0;  // Never waits for it.
  virtual MemoryKey register_memory(std::span<std::byte> memory) = 0;
  virtual void deregister_memory(MemoryKey key) = 0;  // Later puts to it are dropped.

  virtual void put(int process, const Put& put, Completion& completion) = 0;
  // What can't go at once is copied, so the payload is free on return.
  virtual void send(int process, const MessageHeader& header, net::Bytes payload) = 0;
  // Completes once all earlier operations would reach the process even if this one ended.
  virtual void flush(int process, Completion& completion) = 0;
};

// How much attention something needs of the thread that advances it.
enum class Activity : std::uint8_t {
  idle,     // None, until a socket or a caller says so.
  polled,   // Work could come unannounced.
  waiting,  // Work is under way, or may come from a kernel.
  moved,
};

// One process's connections of one kind, which all its communicators share. For one thread at a time, with
// its channels, which it must outlive.
class Transport {
 public:
  virtual ~Transport() = default;

  virtual TransportAddress address() const = 0;
  // Processes open theirs with one `id`, before any of them connects.
  virtual std::unique_ptr<Channel> open(std::uint64_t id, Channel::Listener& listener) = 0;
  virtual bool takes_new_channels() = 0;  // Not after a failure, which may linger at the other end.

  virtual Activity progress() = 0;  // Moves what is queued, and delivers what has arrived.
  // Before a long sleep on `poller`. Returns whether new input will end it, or else needs no quick answer.
  virtual bool arm(net::Poller& poller) = 0;
  // How much would be lost if this process ended now, in any unit.
  virtual std::size_t unsent() const = 0;
};

// Why this process can't use it, or "". For shm, mpi, ucx and tcp. `mpi` is the job's, and may be null.
std::string why_unavailable(TransportKind kind, net::Platform& platform, MpiHandle* mpi);
std::unique_ptr<Transport> make_transport(TransportKind kind, net::Platform& platform,
                                          const std::shared_ptr<MpiHandle>& mpi);

}  // namespace lockstep
