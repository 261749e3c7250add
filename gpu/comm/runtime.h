// All that a process's communicators share. No other state of the runtime is global, and no call locks it.
#pragma once

#include <list>
#include <set>

#include "comm/rendezvous_point.h"
#include "comm/thread_rendezvous.h"
#include "lockstep/device.h"
#include "net/this_process.h"

namespace lockstep {

// The memory of communicators that had several launch sets. Freeing it waits for all their GPUs, which may be
// waiting for the very thread that destroys the last rank. So it is kept until the threads of those GPUs meet
// again, or until no communicator is left whose kernels could wait for a thread.
class RetiredMemory {
 public:
  void add_user() { ++users_; }
  void retire(std::set<const Gpu*> gpus, std::shared_ptr<void> memory);  // Ends a user. `memory` may be null.
  void free_on(const std::set<const Gpu*>& gpus);

 private:
  std::atomic<int> users_ = 0;
  net::Mutex mutex_;
  std::list<std::pair<std::set<const Gpu*>, std::shared_ptr<void>>> kept_;
};

class Runtime {
 public:
  static Runtime& of_this_process();  // A forked child gets a new one.
  explicit Runtime(net::Platform& its_platform) : platform(its_platform), joining_threads(its_platform) {}

  std::shared_ptr<ProgressEngine> progress_engine();  // It lives for as long as somebody holds it.

  // The rendezvous behind this process's unique ids.
  net::Endpoint open_id(const net::Address& address);
  void close_id(const std::string& token, ErrorCode code = ErrorCode::network);
  // A join that failed may be tried again, so its id stays open until many more have failed.
  void note_failed_join(const std::string& token);

  // A forked child has copies of the parent's objects, without their threads. They stand for the parent's
  // part in a job, so the child must never destroy them.
  template <class T>
  std::shared_ptr<T> own(std::unique_ptr<T> object) const {
    return {object.release(), [&seam = platform, owner = process_id_](T* it) {
              if (seam.process_id() == owner) return delete it;
              abandon(it);
            }};
  }

  net::Platform& platform;
  ThreadRendezvous joining_threads;
  RetiredMemory retired;
  std::atomic<std::uint64_t> launcher_joins = 0;  // From Job::from_environment, but for those that failed.
  std::atomic<int> communicators = 0;             // For their names in logs and traces.
  std::atomic<std::uint32_t> last_heap = 0;

 private:
  static void abandon(const void* object);

  const int process_id_ = platform.process_id();
  net::Mutex mutex_;
  std::weak_ptr<ProgressEngine> progress_engine_;
  std::list<HostedRendezvous> ids_;
  std::list<std::string> failed_ids_;  // Tokens, the latest last.
};

}  // namespace lockstep
