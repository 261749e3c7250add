// The operations that one thread has posted, from then until it has nothing left to wait for or to run.
#pragma once

#include "engine/operation.h"
#include "executor/stack_room.h"
#include "net/this_process.h"
#include "net/wait.h"

namespace lockstep {

// Other threads touch it and its operations only under its mutex, which its own thread takes last.
struct Submission {
  Submission(net::Platform& platform, std::size_t operations) : bell(platform) { due.reserve(operations); }

  const net::ThreadId thread = net::this_thread_id();
  bool spans_queues = false;
  net::Mutex mutex;
  std::size_t open = 0;  // Operations that wait in a queue.
  std::exception_ptr failure;
  StackRoom<1024> room;
  std::pmr::vector<Operation*> due{&room};  // Those with a HostTask, in the order of their launches.
  std::atomic<bool> has_news = false;
  net::Doorbell bell;
};

// Starts one group, or one call that is in none. Returns when every operation is on its stream (on the host:
// done), and throws the first failure among them.
void submit_operations(std::span<Operation> operations);

}  // namespace lockstep
