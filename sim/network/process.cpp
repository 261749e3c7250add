#include "network/process.h"

#include <unistd.h>

#include <numeric>

#include "network/addresses.h"
#include "network/cluster.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::network {
namespace {

constexpr Duration step_time = 5ns;

class ThreadHandle final : public net::Thread {
 public:
  explicit ThreadHandle(std::shared_ptr<network::Thread::Ending> ending) : ending_(std::move(ending)) {}
  ~ThreadHandle() override {
    while (ending_ && !ending_->has_ended) {
      network::Thread& self = *(ending_->joiner = network::Thread::current());
      self.has_worked = true;
      self.block_for(net::forever);
    }
  }
  void detach() override { ending_.reset(); }

 private:
  std::shared_ptr<network::Thread::Ending> ending_;
};

}  // namespace

Process::Process(Cluster& its_cluster, int its_number, int its_machine,
                 emulator::SimulatedCluster::Variables variables)
    : cluster(its_cluster),
      number(its_number),
      machine(its_machine),
      status{.machine = machine},
      variables_(std::move(variables)),
      environment_([this](const char* name) {
        const auto found = variables_.find(name);
        return found != variables_.end() ? found->second.c_str() : nullptr;
      }) {
  if (cluster.config.machines > 1) variables_.emplace("LOCKSTEP_INTERFACE", "eth0");
  variables_.emplace("LOCKSTEP_BACKEND", cluster.config.gpus > 0 ? "emu" : "host");
  variables_.emplace("UCX_NET_DEVICES", "all");
  first_device = cluster.gpus.attach(machine);
}

void Process::begin(std::function<void()> main) {
  cluster.loop.note(number, "starts on machine {}", machine);
  main_ = std::move(main);
  add_thread([this] { main_(), exit(State::returned); }, true)->detach();
}

std::unique_ptr<net::Thread> Process::add_thread(std::function<void()> body, bool by_user) {
  return std::make_unique<ThreadHandle>(threads.emplace_back(*this, std::move(body), by_user).ending);
}

void Process::remove(Thread& thread) {
  thread.abandon();
  cluster.ended_threads.splice(cluster.ended_threads.end(), threads,
                               std::ranges::find(threads, &thread, [](const Thread& it) { return &it; }));
}

std::string Process::describe_open() const {
  std::vector<std::string> parts;
  const auto count = [&](std::size_t how_many, const char* what) {
    if (how_many > 0) parts.push_back(fmt::format("{} {}{}", how_many, what, how_many == 1 ? "" : "s"));
  };
  count(threads.size() - 1, "thread");
  count(cluster.sockets.count_of(*this), "socket");
  count(cluster.files.count_of(*this), "shared file");
  count(cluster.rdma.count_of(*this), "RDMA worker");
  count(cluster.gpus.contexts_of(*this), "GPU context");
  return join(parts);
}

// A real process leaves its own objects to the system. They are freed here if none holds anything more.
void Process::exit(State state) {
  if (state == State::returned) main_ = nullptr;
  for (; !exit_handlers_.empty(); exit_handlers_.pop_back()) exit_handlers_.back()();
  status.faults_not_begun = std::exchange(planned_, {}).size();
  status.left_open = describe_open();
  for (; status.left_open.empty() && !locals_.empty(); locals_.pop_back())
    locals_.back().first->destroy(locals_.back().second);
  Thread::current()->has_returned = state == State::returned;
  end(state);
  for (;;) Thread::current()->obey_faults();
}

void Process::end(State state) {
  if (!is_running()) return;
  cluster.loop.note(number, state == State::killed ? "is killed" : "exits");
  status.state = state;
  --cluster.running_processes;
  while (!threads.empty()) remove(threads.front());
  for (const auto& [type, object] : std::exchange(locals_, {})) leave_behind(object);
  cluster.sockets.close_all(*this);
  cluster.rdma.close_all(*this);
  cluster.files.close_all(*this);
  cluster.gpus.halt(*this);
  cluster.stir(machine);
}

void Process::plan(std::uint64_t steps, emulator::Fault fault) {
  planned_.emplace(steps_ + std::min(steps, UINT64_MAX - steps_), std::move(fault));
}

void Process::step() {
  Thread* self = Thread::current();
  if (self == nullptr || &self->process != this) {
    fmt::print(stderr, "lockstep: an object of simulated process {} was used outside it\n", number);
    std::abort();
  }
  cluster.loop.now += step_time;
  for (++steps_; !planned_.empty() && planned_.begin()->first < steps_;) {
    due_fault_ = std::move(planned_.extract(planned_.begin()).mapped());
    cluster.inject(due_fault_);
  }
  self->maybe_preempt();
}

void Process::work() {
  step();
  Thread::current()->has_worked = true;
}

void Process::note_driver_call() { cluster.gpus.stir(); }

void Process::await_gpus(bool has_waited) { yield(has_waited ? Since::polled : Since::worked); }

net::Time Process::now() const {
  step();
  return net::Time(cluster.loop.now + cluster.hosts[machine].clock_offset);
}

void Process::flush_rdma_writes(int device) { cluster.rdma.land_writes(device); }

void Process::yield(Since since) {
  since == Since::worked ? work() : step();
  Thread::current()->doze_for(1us);
}

void Process::lock(std::mutex& mutex) {
  step();
  for (Duration pause = 1us; !mutex.try_lock(); pause = std::min<Duration>(2 * pause, 1ms))
    Thread::current()->block_for(pause);
}

void Process::sleep(Duration longest, const std::atomic<std::uint32_t>& word, std::uint32_t seen) {
  step();
  if (word != seen) return;
  Thread& self = *Thread::current();
  self.awaited_word = &word;
  self.doze_for(std::max(longest, 0ns));
  self.awaited_word = nullptr;
}

void Process::wake(const std::atomic<std::uint32_t>& word) {
  work();
  for (Thread& thread : threads) {
    if (thread.awaited_word == &word) thread.wake();
  }
}

std::unique_ptr<net::Thread> Process::start_thread(const char* name, std::function<void()> body) {
  work();
  if (fails_allocation())
    fail(ErrorCode::unavailable, "cannot start the thread {}: {}", name, net::error_text(EAGAIN));
  return add_thread(std::move(body), false);
}

std::vector<int> Process::cores() const {
  std::vector<int> all(cluster.habits.cores);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

std::unique_ptr<net::Poller> Process::make_poller() { return cluster.sockets.make_poller(*this); }

std::unique_ptr<net::Socket> Process::listen(const net::Address& address) {
  return cluster.sockets.listen(*this, address);
}

net::NewSocket Process::connect(const net::Address& address) {
  return cluster.sockets.connect(*this, address);
}

std::optional<net::Address> Process::resolve(const net::HostAndPort& name) {
  if (name.host == "localhost" || name.host == "127.0.0.1")
    return net::Address::loopback().with_port(name.port);
  for (int other = 0; other < cluster.config.machines; ++other) {
    const net::Address address = address_of(other).with_port(name.port);
    if (name.host == fmt::format("node{}", other) || name.text() == address.text()) return address;
  }
  return std::nullopt;
}

net::Address Process::interface_address(std::string_view text) {
  if (text == "lo") return net::Address::loopback();
  if (text == "eth0") return address_of(machine);
  refuse("{} is no interface of this simulated machine, which has lo and eth0", quote(text));
}

std::unique_ptr<net::SharedFile> Process::make_shared_file(std::size_t bytes, net::SharedFile::Use /*use*/) {
  return cluster.files.make(*this, bytes);
}

std::unique_ptr<net::SharedFile> Process::open_shared_file(const std::string& name) {
  return cluster.files.open(*this, name);
}

bool Process::has_shared_file(const std::string& name) { return cluster.files.has(*this, name); }

// The system does the reading, since the other may have freed the memory, as a real one may.
int Process::read_process(int process_id, std::uintptr_t address, std::span<std::byte> into) {
  work();
  const Process& other = cluster.processes.at(process_id - first_id);
  if (!other.is_running() || other.machine != machine) return ESRCH;
  if (!cluster.habits.can_read_processes) return EPERM;
  return net::operating_system().read_process(getpid(), address, into);
}

void* Process::library_function(const char* library, const char* name) {
  if (!cluster.config.rdma || !std::string_view(library).starts_with("libucp."))
    fail(ErrorCode::unavailable, "this simulated cluster has no {}; see ClusterConfig::rdma", library);
  return Rdma::function(name);
}

// Another thread may make one too, while this one is preempted.
void* Process::local(const LocalType& type) {
  const auto find = [&] {
    return std::ranges::find(locals_, &type, [](const auto& it) { return it.first; });
  };
  if (find() != locals_.end()) return find()->second;
  void* made = type.make();
  find() == locals_.end() ? void(locals_.emplace_back(&type, made)) : type.destroy(made);
  return find()->second;
}

std::uint64_t Process::random() {
  step();
  return cluster.loop.random.next();
}

}  // namespace lockstep::network
