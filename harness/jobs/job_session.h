// One simulated process's ranks in the communicators of one phase.
#pragma once

#include <map>

#include "harness/backends/subject.h"
#include "harness/jobs/job_api.h"
#include "lockstep/local_registration.h"
#include "lockstep/mailbox.h"
#include "lockstep/registered_memory.h"
#include "net/this_process.h"

namespace lockstep::harness {

using ChosenAlgorithms = std::map<std::string, std::string>;  // By key_of a call.
std::string key_of(const Call& call);

class JobSession final : public Session {
 public:
  // The case's further communicators are split from `own`, which ascend without a gap.
  JobSession(JobApi& api, std::vector<JobRank*> own, const Case& phase, const ChosenAlgorithms& chosen);

  void issue(const CaseCall& step, const Call& call, int rank, const Buffers& buffers,
             StreamHandle stream) override;
  void group(const std::function<void()>& calls) override;
  void in_threads(int threads, const std::function<void(RankRange)>& work) const override;
  std::shared_ptr<std::byte> allocate(const CaseCall& step, int rank, std::size_t bytes) const override;

  Launch take_launch(const CaseCall& step) override;
  void check() const override;
  void abort(int communicator) override;
  std::vector<std::string> transports() const override;
  bool is_of_a_job() const override { return true; }
  Promises promises() const override;

  const std::vector<JobRank*>& ranks_of(int communicator) const { return communicators_[communicator]; }
  void set_up();
  void abort_all();
  bool may_be_cut_short() const;

 private:
  struct Region {
    std::optional<RegisteredMemory> memory;
    std::shared_ptr<std::byte> own;  // In its place, for a LocalRegistration.
    std::optional<LocalRegistration> local;
    mutable std::size_t used = 0;
  };

  void register_region(const CaseCall& step, const Communicator& own);

  JobApi& api_;
  const Case& phase_;
  const ChosenAlgorithms& chosen_;
  JobRanks copies_;
  std::vector<std::vector<JobRank*>> communicators_;
  std::map<std::pair<const CaseCall*, int>, Region> regions_;  // By call and rank.
  std::map<std::pair<int, int>, Mailbox> mailboxes_;           // By communicator and rank.
  std::map<net::ThreadId, std::vector<Transfer>> transfers_;   // Of each thread's open group.
};

}  // namespace lockstep::harness
