// Puts that the sender's NIC writes straight into the target's memory. Each NIC is a rail, with a context and
// a worker of its own, since UCX would otherwise give every GPU's puts the same NICs.
//
// A sender asks once for a grant: the region's address, its remote key and its rail. A NIC writes without the
// target's knowledge, so the target keeps the region in being until each grant has been given back. A sender
// does that at a flush, or when it is told that the region has been deregistered.
#pragma once

#include <deque>
#include <list>

#include "transport/ucx/ucx_worker.h"

namespace lockstep {

class UcxRails {
 public:
  using Peer = PacketTransport::Peer;
  struct Hooks {
    std::function<void(Peer peer, const MessageHeader& word, net::Bytes payload)>
        tell;  // Ahead of what is held.
    std::function<std::shared_ptr<EnrolledRegion>(MemoryKey key)> find;
    UcxWorker::Reporter report;
  };

  UcxRails(UcxLibrary& api, net::Platform& platform, Hooks hooks)
      : api_(api), platform_(platform), hooks_(std::move(hooks)) {}

  void enroll(EnrolledRegion& region);
  void withdraw(MemoryKey key);
  void hear(Peer peer, const MessageHeader& word, net::Bytes payload);

  // Starts a put from an enrolled region. It lets go of the body once the target's NIC has it, or on failure.
  void write(Peer peer, const Packet& put);
  void give_back_grants(Peer peer);  // Each once its writes have ended.
  void forget(Peer peer);            // It is disconnected.

  bool progress();
  bool is_writing() const { return !writes_.empty(); }
  void close();
  bool is_closed();

 private:
  enum class Word : std::uint32_t { ask, grant, refusal, revocation, release };
  struct GrantTerms;
  struct Mapping;
  struct Grant;
  struct Write {
    std::shared_ptr<Grant> grant;
    std::shared_ptr<EnrolledRegion> source;
    std::uint64_t offset;
    net::Loan body;
    bool has_begun = false;
    UcxRequest put, flush;
  };
  struct Partner {
    std::map<MemoryKey, std::shared_ptr<Grant>> grants;  // From it.
    std::deque<std::shared_ptr<Grant>> unanswered;
    std::multimap<MemoryKey, std::shared_ptr<EnrolledRegion>> granted;  // To it.
  };

  void tell(Peer peer, Word word, MemoryKey key, net::Bytes payload = {}) const;
  void answer(Peer peer, MemoryKey key);
  void retire(Partner& partner, MemoryKey key);
  void begin(Write& write);
  bool has_ended(Write& write);
  void release_unused_grants();
  void remind_holders();

  UcxLibrary& api_;
  net::Platform& platform_;
  Hooks hooks_;
  std::map<std::string, UcxWorker> rails_;  // By NIC.
  std::map<Peer, Partner> partners_;
  std::list<std::shared_ptr<Grant>> retired_;
  std::list<Write> writes_;
  std::set<std::pair<Peer, MemoryKey>> revoked_;
  net::Time next_reminder_;
};

}  // namespace lockstep
