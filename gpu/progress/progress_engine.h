// A process's one background thread, and the connections that all its communicators share.
//
// The control plane (joining, membership, all-gathers, failures) and the data plane (transports and proxies)
// have a lock each. The data plane's holder may take the control plane's, and never the other way round.
// Nothing blocks under either.
#pragma once

#include <map>

#include "bootstrap/all_gather.h"
#include "net/this_process.h"
#include "net/wait.h"
#include "transport/transport.h"

namespace lockstep {

class ProgressEngine {
 public:
  // Part of the data plane.
  class Client {
   public:
    virtual Activity advance() = 0;

   protected:
    ~Client() = default;
  };

  // While one lives, messages for jobs that this process has yet to hear of are kept.
  class Joining {
   public:
    explicit Joining(ProgressEngine& engine);
    ~Joining();
    Joining(const Joining&) = delete;
    Joining& operator=(const Joining&) = delete;

   private:
    ProgressEngine& engine_;
  };

  explicit ProgressEngine(net::Platform& its_platform);
  ~ProgressEngine();

  void start();        // The thread, unless it runs already. A job of one process seldom needs it.
  void wake();         // The thread looks at both planes now.
  void expect_data();  // Likewise, unless it is polling the data plane anyway.

  // The control plane. All but `bell` needs its lock.
  std::unique_lock<net::Mutex> lock_control() { return std::unique_lock(control_mutex_); }
  void add(JobId id, Membership& job);
  void remove(JobId id) { jobs_.erase(id); }

  // The data plane. All but `progress` needs its lock.
  std::unique_lock<net::RecursiveMutex> lock_data() { return std::unique_lock(data_mutex_); }
  std::shared_ptr<Transport> transport(TransportKind kind, const std::shared_ptr<MpiHandle>& mpi);
  void add(Client& client) { clients_.push_back(&client); }
  void remove(Client& client) { std::erase(clients_, &client); }
  // For a thread that waits anyway: advances the transports and one client, unless another thread is at it.
  bool progress(Client& client) { return advance_data(&client) == Activity::moved; }

  net::Platform& platform;
  net::SocketPoller poller{platform};
  Links links;
  net::Doorbell bell{platform};  // Rings when the control plane has heard something.

 private:
  struct Opened {
    TransportKind kind;
    const MpiHandle* mpi;
    std::shared_ptr<Transport> transport;
    bool is_current = true;  // New channels go on it.
  };

  void run();
  void receive(ProcessId sender, std::string_view bytes);
  net::Duration advance_control(bool was_woken);
  Activity advance_data(Client* only);
  bool arm_transports();

  net::Mutex control_mutex_;
  std::map<JobId, Membership*> jobs_;
  int joins_under_way_ = 0;
  std::vector<std::pair<ProcessId, JobMessage>> early_;
  net::Time next_tick_;
  net::Poller* sockets_ = nullptr;

  net::RecursiveMutex data_mutex_;
  std::vector<Opened> transports_;
  std::vector<Client*> clients_;
  bool is_advancing_ = false;
  bool is_driven_ = false;  // A caller has advanced the transports since the thread last looked.

  bool stands_back_ = false;  // The thread's own: that was so at its last look.

  std::atomic<bool> is_running_ = false;
  std::atomic<bool> is_stopping_ = false;
  std::atomic<bool> was_woken_ = false;
  std::atomic<bool> has_traffic_ = false;
  // Set before the thread's last look at the data plane ahead of a long sleep. So whoever adds work and then
  // finds it clear is sure of another look within a few milliseconds.
  std::atomic<bool> may_doze_ = true;
  std::unique_ptr<net::Thread> thread_;
};

// This process's part in one job: the processes that met in one join. Every communicator that stems from the
// join, by split or shrink too, shares it.
class JoinedJob {
 public:
  JoinedJob(std::shared_ptr<ProgressEngine> its_engine, JobId id,
            const std::vector<ProcessAddress>& processes, int self, std::shared_ptr<MpiHandle> its_mpi);
  explicit JoinedJob(std::shared_ptr<ProgressEngine> its_engine)  // A job of this process alone.
      : JoinedJob(std::move(its_engine), 0, {{}}, 0, nullptr) {}
  ~JoinedJob();
  JoinedJob(const JoinedJob&) = delete;
  JoinedJob& operator=(const JoinedJob&) = delete;

  // These two need the engine's control lock, but for `self` and `size`.
  Membership& membership() { return *membership_; }
  AllGather& all_gather() { return *all_gather_; }

  const std::shared_ptr<ProgressEngine> engine;
  const std::shared_ptr<MpiHandle> mpi;

 private:
  JobId id_;
  std::optional<Membership> membership_;
  std::optional<AllGather> all_gather_;
};

}  // namespace lockstep
