// A simulated process: the Platform that the library runs on, and the driver's view of it.
#pragma once

#include <list>
#include <map>

#include "lockstep/simulated_cluster.h"
#include "network/thread.h"

namespace lockstep::network {

class Process final : public net::Platform, public emulator::SimulatedHost {
 public:
  using State = emulator::ProcessStatus::State;

  Process(Cluster& its_cluster, int its_number, int its_machine,
          emulator::SimulatedCluster::Variables variables);

  void begin(std::function<void()> main);
  std::unique_ptr<net::Thread> add_thread(std::function<void()> body, bool by_user);
  void remove(Thread& thread);
  [[noreturn]] void exit(State state);  // For one of its threads.
  void end(State state);                // Its threads are abandoned, and the system takes back what it held.
  bool is_running() const { return status.state == State::running; }
  void plan(std::uint64_t steps, emulator::Fault fault);
  std::uint64_t steps() const { return steps_; }
  std::size_t planned_faults() const { return planned_.size(); }

  void step() const { const_cast<Process*>(this)->step(); }
  void step() override;
  void work();  // A step that others may notice.
  void note_driver_call() override;
  void await_gpus(bool has_waited) override;
  bool fails_allocation() override { return std::exchange(fails_next_allocation, false); }
  void flush_rdma_writes(int device) override;

  net::Time now() const override;
  void yield(Since since) override;
  void lock(std::mutex& mutex) override;
  void sleep(Duration longest, const std::atomic<std::uint32_t>& word, std::uint32_t seen) override;
  void wake(const std::atomic<std::uint32_t>& word) override;
  std::unique_ptr<net::Thread> start_thread(const char* name, std::function<void()> body) override;
  std::vector<int> cores() const override;
  int core() const override { return 0; }

  std::unique_ptr<net::Poller> make_poller() override;
  std::unique_ptr<net::Socket> listen(const net::Address& address) override;
  net::NewSocket connect(const net::Address& address) override;
  std::optional<net::Address> resolve(const net::HostAndPort& name) override;
  net::Address interface_address(std::string_view text) override;

  std::string why_no_shared_files() override { return ""; }
  std::unique_ptr<net::SharedFile> make_shared_file(std::size_t bytes, net::SharedFile::Use use) override;
  std::unique_ptr<net::SharedFile> open_shared_file(const std::string& name) override;
  bool has_shared_file(const std::string& name) override;
  int read_process(int process_id, std::uintptr_t address, std::span<std::byte> into) override;

  void* library_function(const char* library, const char* name) override;
  void* local(const LocalType& type) override;
  void at_exit(void (*function)()) override { exit_handlers_.push_back(function); }

  const Environment& environment() const override { return environment_; }
  std::uint64_t random() override;
  int process_id() const override { return first_id + number; }
  std::string network_identity() const override { return fmt::format("node{}", machine); }
  std::string host_identity() const override { return network_identity(); }

  Cluster& cluster;
  const int number;
  const int machine;
  emulator::ProcessStatus status;
  std::list<Thread> threads;

  // The faults that it is under.
  Duration paused_until{};
  Duration delay{};
  bool has_short_writes = false;
  bool flips_bit = false;
  bool fails_send = false;
  bool fails_next_allocation = false;

 private:
  static constexpr int first_id = 1000;

  std::string describe_open() const;

  emulator::SimulatedCluster::Variables variables_;
  Environment environment_;
  std::function<void()> main_;
  std::vector<std::pair<const LocalType*, void*>> locals_;
  std::vector<void (*)()> exit_handlers_;
  std::uint64_t steps_ = 0;
  std::multimap<std::uint64_t, emulator::Fault> planned_;  // By step.
  emulator::Fault due_fault_;                              // Not on the stack, which the fault may abandon.
};

}  // namespace lockstep::network
