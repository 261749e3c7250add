// What Lockstep asks of an MPI communicator, free of any MPI's types. Applications use lockstep/mpi.h.
#pragma once

#include <cstddef>
#include <cstdint>

#include <memory>
#include <optional>
#include <span>

#include "lockstep/job.h"

#pragma GCC visibility push(default)
namespace lockstep::detail {

class MpiCalls {
 public:
  using Request = std::uint64_t;
  static constexpr int any = -1;  // Source or tag.
  struct Status {
    int source;
    int tag;
    std::size_t bytes;
  };

  virtual ~MpiCalls() = default;

  virtual Request send(std::span<const char> bytes, int to, int tag) = 0;
  virtual Request receive(std::span<char> room, int from, int tag) = 0;
  virtual Request all_gather(std::span<const char> mine, void* all) = 0;
  virtual Request all_to_all(const std::int64_t* to_each, std::int64_t* from_each) = 0;
  virtual bool is_done(Request request) = 0;
  virtual std::optional<Status> received(Request request) = 0;
  virtual bool cancel(Request request) = 0;  // False if it was too late, and the request has completed.
  virtual void free() = 0;

  int rank = 0;
  int size = 0;
  bool takes_threads = false;  // MPI_THREAD_MULTIPLE
  bool takes_gpu_memory = false;
};

Job job_over(std::unique_ptr<MpiCalls> calls);

// Within MPI_Finalize: completes the messages under way, and makes no call afterwards. False if MPI failed.
bool close_job(const Job& job);

// Closes every job, the latest first as MPI_Finalize would. `close_job` then only repeats the outcome.
void close_all_jobs();

}  // namespace lockstep::detail
#pragma GCC visibility pop
