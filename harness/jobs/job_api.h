// What a job's program needs of a library: Lockstep's own API, or NCCL's through the drop-in.
#pragma once

#include <memory>

#include "harness/cases/case.h"
#include "lockstep/communicator.h"

namespace lockstep::harness {

// One rank's handle on one communicator. Every failure is an Error.
class JobRank {
 public:
  using Pointer = std::unique_ptr<JobRank>;

  explicit JobRank(Device its_device) : device(std::move(its_device)) {}
  virtual ~JobRank() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual Communicator* communicator() { return nullptr; }  // Null for NCCL.

  virtual void issue(const CaseCall& step, const Call& call, const Buffers& buffers, StreamHandle stream) = 0;
  virtual void check() = 0;
  virtual bool may_be_cut_short() const = 0;
  virtual void abort() = 0;

  // These go inside JobApi::together, and what they return is ready after it.
  virtual Pointer split(int color, int key) = 0;
  virtual Pointer shrink(std::vector<int> left_out) = 0;
  virtual Pointer recover(std::vector<int> known_dead) = 0;  // After `abort`.
  virtual Pointer grow(const UniqueId& id, int size) = 0;

  const Device device;
};

using JobRanks = std::vector<JobRank::Pointer>;  // A process's, ascending.

class JobApi {
 public:
  virtual ~JobApi() = default;

  virtual UniqueId make_id() = 0;
  // Without an id, by the launcher's variables.
  virtual JobRanks join(const std::optional<UniqueId>& id, int size, int first_rank,
                        std::span<const Device> devices) = 0;
  virtual void group(const std::function<void()>& calls) = 0;
  // Takes a step that waits for the other ranks, on each of this process's.
  virtual void together(int ranks, const std::function<void(int index)>& step) = 0;
};

// Each is for one simulated process, and is made in it.
std::unique_ptr<JobApi> make_library_api(const Case& test_case, Settings settings);
std::unique_ptr<JobApi> make_nccl_api(const Case& test_case);

}  // namespace lockstep::harness
