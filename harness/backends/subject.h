// What the harness can put under test: the library on each of its backends, and other libraries.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "harness/backends/by_rank.h"
#include "harness/backends/workbench.h"
#include "harness/cases/case.h"
#include "harness/cases/run_options.h"
#include "lockstep/communicator.h"

namespace lockstep::harness {

enum class Subject { emu, ptx, host, cuda, nccl, mpi, gloo };

std::span<const Subject> all_subjects();
std::string_view name(Subject subject);
Subject parse_subject(std::string_view text);
using lockstep::why_unavailable;
std::string why_unavailable(Subject subject);  // "" if it is available.
std::string describe_machine(Subject subject);
bool is_another_library(Subject subject);

// Whether its GPUs are emulated, so that times are the simulator's. `emu` and `ptx` also get a machine of
// their own for each case, which `cuda` under `lockstep emulate` does not.
using lockstep::is_emulated;
bool is_emulated(Subject subject);
inline bool has_own_machine(Subject subject) { return subject == Subject::emu || subject == Subject::ptx; }
inline bool runs_emulated_ptx(Subject subject) { return is_emulated(subject) && subject != Subject::emu; }

// Why a subject has no way to run a case, or "".
std::string why_unsupported(Subject subject, const Case& test_case, const LaunchedJob* launched = nullptr);

// What a subject did for one call.
struct Launch {
  std::string algorithm;
  bool exact = true;  // Whether it promises the reference's bits.
  LaunchShape shape;
  std::uint64_t rounds = 0;
  std::string explanation;
  SharedAlgorithm source;  // Null for another library, or for messages.
  PeerAccess access = PeerAccess::messages;
};

// A subject's communicators for one case, and this process's ranks in them.
class Session {
 public:
  virtual ~Session() = default;

  RankRange ranks() const { return devices_.ranks(); }
  const Device& device(int rank) const { return devices_[rank]; }
  const Workbench& workbench() const;
  const Machine& machine() const { return machine_; }  // What a profile is tied to.

  // Safe from one thread for each rank.
  virtual void issue(const CaseCall& step, const Call& call, int rank, const Buffers& buffers,
                     StreamHandle stream) = 0;
  virtual void group(const std::function<void()>& calls) = 0;

  virtual void in_threads(int threads, const std::function<void(RankRange)>& work) const {
    for_rank_ranges(ranks(), threads, work);
  }
  virtual std::shared_ptr<std::byte> allocate(const CaseCall& step, int rank, std::size_t bytes) const;

  // The oldest launch on the call's communicator that has not been taken yet.
  virtual Launch take_launch(const CaseCall& step) = 0;
  void record_launches(bool on) { records_launches_ = on; }
  virtual void check() const = 0;
  virtual void abort(int communicator) = 0;
  virtual std::vector<std::string> transports() const = 0;

  virtual bool is_of_a_job() const { return false; }

  // Another library is held only to what it promises itself.
  enum class Promises { own, nccl, mpi };
  virtual Promises promises() const { return Promises::own; }

 protected:
  ByRank<Device> devices_;
  Machine machine_;
  bool records_launches_ = true;
};

// All of a launched job's processes call the first, and those that hold ranks the second. For `emu` and
// `ptx`, an emulator::Machine made from emulator_config() must be alive.
void prepare_subject(Subject subject, const RunOptions& options);
std::unique_ptr<Session> open_session(Subject subject, const Case& test_case, const RunOptions& options);
emulator::Config emulator_config(const Case& test_case, const RunOptions& options);

int communicator_count(const Case& test_case);

// For this library.
void issue_on(Communicator& communicator, const CaseCall& step, const Call& call, const Buffers& buffers,
              StreamHandle stream);

// Makes one rank's part of a call that only moves data, as messages.
using PostMessage = std::function<void(std::byte* data, std::size_t count, int peer)>;
void as_messages(const Call& call, int ranks, int rank, const Buffers& buffers, const PostMessage& send,
                 const PostMessage& receive);

}  // namespace lockstep::harness
