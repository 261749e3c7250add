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
#include "net/loan.h"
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

// Bytes that a listener is given. They last for the call, or as long as it holds `loan`, if there is one.
struct Payload {
  net::Bytes bytes;
  net::Loan loan;
};

// What a transport needs of the GPU whose memory it moves.
class GpuAccess {
 public:
  virtual void make_current() const = 0;  // For a library that asks CUDA about pointers, on any thread.
  virtual void flush_writes() const = 0;  // Makes a NIC's writes visible to kernels that are running.

 protected:
  ~GpuAccess() = default;
};

// Memory that puts read and write.
struct Region {
  std::span<std::byte> bytes;
  std::shared_ptr<const void>
      keeper;  // Held for as long as the network may touch it, even once it is deregistered.
  const GpuAccess* gpu = nullptr;  // For a GPU's memory, which the CPU never touches.
  bool passes_for_host = false;  // It is an emulated GPU's, which the network's library takes for the host's.
  std::string nic;               // The RDMA port to use, such as mlx5_0:1. Empty: any.
};

using MemoryKey = std::uint32_t;

struct Put {
  // A 32-bit word of host memory, which is stored with release order once the bytes are there.
  struct Signal {
    MemoryKey key;
    std::uint64_t offset;
    std::uint32_t value;
  };

  MemoryKey key = 0;  // From the target's register_memory.
  std::uint64_t offset = 0;
  net::Bytes bytes;  // In memory that is registered here, and of the target's kind: a GPU's, or the host's.
  std::optional<Signal> signal;
};

using PendingPut = std::weak_ptr<const void>;  // It expires once the bytes are free.

// It must stay in place while it is pending, or until its channel is destroyed.
enum class Completion : std::uint8_t { pending, done, failed };

// One communicator's share of a transport. Operations to one process take effect in order, though a put's
// bytes may land early, and none waits. Whatever crosses a network from host memory carries a CRC-32.
//
// An operation may have a note, which the listener hears no later than the operation.
class Channel {
 public:
  // Called within the transport's methods and the channel's. They may start operations.
  class Listener {
   public:
    virtual void noted(int /*process*/, net::Bytes /*note*/) {}
    // Where a lent payload should go, or null. It is asked ahead of earlier messages unless it `may_recall`.
    virtual net::Loan landing(int /*process*/, const MessageHeader& /*header*/, std::size_t /*bytes*/,
                              bool /*may_recall*/) {
      return nullptr;
    }
    virtual void received(int process, const MessageHeader& header, const Payload& payload) = 0;
    // Operations to or from the process can't be moved, now or later. It has gone, or the way to it failed.
    virtual void disconnected(int process, const std::string& why) = 0;
    virtual void failed(const Error& error) = 0;  // Something was lost or damaged. Nothing comes afterwards.

   protected:
    ~Listener() = default;
  };

  static constexpr std::size_t max_message_bytes = 1 << 20;
  static constexpr std::size_t max_lent_bytes = 64 << 20;  // And of a put.

  virtual ~Channel() = default;

  virtual void connect(int process, const TransportAddress& address) = 0;  // Never waits for it.
  // What can't go at once is copied, so the payload is free on return.
  virtual void send(int process, const MessageHeader& header, net::Bytes payload, net::Bytes note = {}) = 0;
  // Completes once all earlier operations would reach the process even if this one ended.
  virtual void flush(int process, Completion& completion) = 0;

  // The rest is for networks.
  virtual void lend(int process, const MessageHeader& header, net::Loan payload, net::Bytes note = {}) = 0;
  virtual std::size_t most_bytes_worth_copying() const = 0;  // Up to there, `send` is the quicker.
  virtual MemoryKey register_memory(Region region) = 0;
  virtual void deregister_memory(MemoryKey key) = 0;  // Later puts to it are dropped.
  virtual PendingPut put(int process, const Put& put, net::Bytes note = {}) = 0;
};

// How much attention something needs of the thread that advances it.
enum class Activity : std::uint8_t {
  idle,     // None, until a socket or a caller says so.
  polled,   // Work could come unannounced.
  waiting,  // Work is under way, or may come from a kernel.
  urgent,   // A kernel that needs it has been launched.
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
// Likewise why it can't take a GPU's memory. `needs_dma_buf`: no kernel module lets a NIC pin it.
std::string why_no_gpu_memory(TransportKind kind, net::Platform& platform, MpiHandle* mpi,
                              bool needs_dma_buf);
std::unique_ptr<Transport> make_transport(TransportKind kind, net::Platform& platform,
                                          const std::shared_ptr<MpiHandle>& mpi);

}  // namespace lockstep
