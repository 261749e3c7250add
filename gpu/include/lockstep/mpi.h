// A Job from an MPI communicator. All that touches MPI is compiled here, with the application's own MPI, so
// any MPI will do and Lockstep links none.
#pragma once

#include <dlfcn.h>
#include <mpi.h>

#include <string>

#include "lockstep/error.h"
#include "lockstep/mpi_calls.h"

namespace lockstep {
namespace detail {

inline void check_mpi(int result) {
  if (result == MPI_SUCCESS) return;
  char text[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(result, text, &length);
  throw Error(ErrorCode::network, "MPI: " + std::string(text, length));
}

// A duplicate of the application's communicator, to keep their messages apart. It lasts until MPI_Finalize.
class MpiDuplicate final : public MpiCalls {
 public:
  explicit MpiDuplicate(MPI_Comm original) {
    check_mpi(MPI_Comm_dup(original, &comm_));
    check_mpi(MPI_Comm_set_errhandler(comm_, MPI_ERRORS_RETURN));
    check_mpi(MPI_Comm_rank(comm_, &rank));
    check_mpi(MPI_Comm_size(comm_, &size));
    int level = 0;
    check_mpi(MPI_Query_thread(&level));
    takes_threads = level == MPI_THREAD_MULTIPLE;
    const auto has_cuda = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"));
    takes_gpu_memory = has_cuda != nullptr && has_cuda() != 0;
  }

  // MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF.
  static int finalize(MPI_Comm /*self*/, int /*key*/, void* attribute, void* /*state*/) {
    const std::unique_ptr<Job> job(static_cast<Job*>(attribute));
    return close_job(*job) ? MPI_SUCCESS : MPI_ERR_OTHER;
  }

  Request send(std::span<const char> bytes, int to, int tag) override {
    return start(MPI_Isend, bytes.data(), static_cast<int>(bytes.size()), MPI_BYTE, to, tag);
  }
  Request receive(std::span<char> room, int from, int tag) override {
    return start(MPI_Irecv, room.data(), static_cast<int>(room.size()), MPI_BYTE,
                 from == any ? MPI_ANY_SOURCE : from, tag == any ? MPI_ANY_TAG : tag);
  }
  Request all_gather(std::span<const char> mine, void* all) override {
    const int bytes = static_cast<int>(mine.size());
    return start(MPI_Iallgather, mine.data(), bytes, MPI_BYTE, all, bytes, MPI_BYTE);
  }
  Request all_to_all(const std::int64_t* to_each, std::int64_t* from_each) override {
    return start(MPI_Ialltoall, to_each, 1, MPI_INT64_T, from_each, 1, MPI_INT64_T);
  }
  bool is_done(Request request) override { return test(request, MPI_STATUS_IGNORE); }
  std::optional<Status> received(Request request) override {
    MPI_Status status;
    if (!test(request, &status)) return std::nullopt;
    int bytes = 0;
    check_mpi(MPI_Get_count(&status, MPI_BYTE, &bytes));
    return Status{status.MPI_SOURCE, status.MPI_TAG, static_cast<std::size_t>(bytes)};
  }
  bool cancel(Request request) override {
    auto native = MPI_Request(request);
    MPI_Status status;
    int is_cancelled = 0;
    check_mpi(MPI_Cancel(&native));
    check_mpi(MPI_Wait(&native, &status));
    check_mpi(MPI_Test_cancelled(&status, &is_cancelled));
    return is_cancelled != 0;
  }
  void free() override { check_mpi(MPI_Comm_free(&comm_)); }

 private:
  // An MPI_Request is an int in some MPIs and a pointer in others. A functional cast converts either.
  static_assert(sizeof(MPI_Request) <= sizeof(Request));  // NOLINT(bugprone-sizeof-expression)
  template <class Function, class... Arguments>
  Request start(Function function, Arguments... arguments) {
    MPI_Request native{};
    check_mpi(function(arguments..., comm_, &native));
    return Request(native);
  }
  static bool test(Request request, MPI_Status* status) {
    auto native = MPI_Request(request);
    int done = 0;
    check_mpi(MPI_Test(&native, &done, status));
    return done != 0;
  }

  MPI_Comm comm_ = MPI_COMM_NULL;
};

}  // namespace detail

// All processes of `comm` call it, and are ranked in its order. The mpi transport needs MPI_THREAD_MULTIPLE.
inline Job job_from_mpi(MPI_Comm comm) {
  int initialized = 0, finalized = 0, between_groups = 0;
  MPI_Initialized(&initialized);
  MPI_Finalized(&finalized);
  if (initialized == 0 || finalized != 0) {
    throw Error(ErrorCode::invalid_argument, "job_from_mpi must come between MPI_Init and MPI_Finalize");
  }
  if (comm != MPI_COMM_NULL) detail::check_mpi(MPI_Comm_test_inter(comm, &between_groups));
  if (comm == MPI_COMM_NULL || between_groups != 0) {
    throw Error(ErrorCode::invalid_argument,
                "job_from_mpi takes neither MPI_COMM_NULL nor an intercommunicator");
  }
  const auto make_key = [](MPI_Comm_delete_attr_function* on_delete) {
    int key = 0;
    detail::check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key, nullptr));
    return key;
  };
  static const int job_key = make_key(MPI_COMM_NULL_DELETE_FN);
  Job* job = nullptr;
  int found = 0;
  detail::check_mpi(MPI_Comm_get_attr(comm, job_key, &job, &found));
  if (found != 0) return *job;
  job = new Job(detail::job_over(std::make_unique<detail::MpiDuplicate>(comm)));
  detail::check_mpi(MPI_Comm_set_attr(comm, job_key, job));
  int owner_key = make_key(detail::MpiDuplicate::finalize);
  detail::check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, owner_key, job));
  detail::check_mpi(MPI_Comm_free_keyval(&owner_key));
  return *job;
}

}  // namespace lockstep

#ifdef MPICH
// MPICH turns its locks off before it deletes the attributes of MPI_COMM_SELF, so Lockstep's threads must
// have left it by then. A profiler's MPI_Finalize comes next, or takes the place of this one.
extern "C" [[gnu::weak]] int MPI_Finalize() {
  lockstep::detail::close_all_jobs();
  const auto next = reinterpret_cast<int (*)()>(dlsym(RTLD_NEXT, "MPI_Finalize"));
  return next != nullptr ? next() : PMPI_Finalize();
}
#endif
