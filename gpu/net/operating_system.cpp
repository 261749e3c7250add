// The Platform of a Linux process.
#include <dlfcn.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sched.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <system_error>
#include <thread>

#include "files/memory_file.h"
#include "net/descriptor.h"
#include "net/library.h"
#include "net/message.h"
#include "net/platform.h"

namespace lockstep {

template <class Archive>
void serialize(Archive& archive, MemoryFile::Name& name) {
  archive(name.process, name.descriptor, name.inode, name.bytes);
}

namespace net {
namespace {

timespec timespec_of(Duration duration) {
  const auto nanoseconds = std::max<std::int64_t>(duration.count(), 0);
  return {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
}

ino_t namespace_number(const char* path) {
  struct stat status {};
  return stat(path, &status) == 0 ? status.st_ino : 0;
}

class LinuxSocket final : public Socket {
 public:
  LinuxSocket(Descriptor own, int family) : descriptor(std::move(own)), family_(family) {
    if (family != AF_UNIX) switch_on(IPPROTO_TCP, TCP_NODELAY);
  }

  static Descriptor open(const Address& address) {
    return Descriptor::attempt(
        [&] { return socket(address.family(), SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0); });
  }

  void switch_on(int level, int option) const {
    const int on = 1;
    if (setsockopt(descriptor.number(), level, option, &on, sizeof on) != 0)
      fail(ErrorCode::network, "cannot set an option of a socket: {}", error_text(errno));
  }

  std::ptrdiff_t write(std::span<const std::string_view> pieces) override {
    iovec vectors[8];
    msghdr message{.msg_iov = vectors};
    for (const std::string_view piece : pieces.first(std::min(pieces.size(), std::size(vectors))))
      vectors[message.msg_iovlen++] = {const_cast<char*>(piece.data()), piece.size()};
    const std::ptrdiff_t result = outcome(sendmsg(descriptor.number(), &message, MSG_NOSIGNAL));
    // Or a failure of this machine's own would be seen by neither end.
    if (result < 0 && result != -EAGAIN) shutdown(descriptor.number(), SHUT_RDWR);
    return result;
  }

  std::ptrdiff_t read(std::span<char> room) override {
    return outcome(recv(descriptor.number(), room.data(), room.size(), 0));
  }

  NewSocket accept() override {
    Descriptor accepted = Descriptor::attempt(
        [&] { return accept4(descriptor.number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); });
    if (!accepted) return {nullptr, errno};
    return {std::make_unique<LinuxSocket>(std::move(accepted), family_)};
  }

  Address address() const override { return Address::of_socket(descriptor.number()); }

  bool is_another_users() const override {
    ucred peer{};
    socklen_t size = sizeof peer;
    return family_ == AF_UNIX &&
           (getsockopt(descriptor.number(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 ||
            peer.uid != geteuid());
  }

  bool is_retransmitting() const override {
    tcp_info info{};
    socklen_t size = sizeof info;
    return getsockopt(descriptor.number(), IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           (info.tcpi_retransmits > 0 || info.tcpi_probes > 0);
  }

  const Descriptor descriptor;

 private:
  static std::ptrdiff_t outcome(ssize_t result) {
    return result >= 0 ? result : errno == EINTR ? -EAGAIN : -errno;
  }

  int family_;
};

class Epoll final : public Poller {
 public:
  Epoll() { control(waker_, 0, EPOLLIN | EPOLLET); }

  void watch(Socket& socket, std::uint64_t key, Interest interest) override {
    const std::uint32_t events[] = {EPOLLIN | EPOLLET, EPOLLIN, EPOLLIN | EPOLLOUT};
    control(static_cast<LinuxSocket&>(socket).descriptor, key, events[static_cast<int>(interest)]);
  }

  void forget(Socket& socket) override {
    epoll_ctl(epoll_.number(), EPOLL_CTL_DEL, static_cast<LinuxSocket&>(socket).descriptor.number(), nullptr);
  }

  std::size_t take(std::span<Event> events) override {
    epoll_event ready[64];
    const int count = epoll_wait(epoll_.number(), ready, std::min(std::size(ready), events.size()), 0);
    if (count < 0 && errno != EINTR)
      fail(ErrorCode::network, "cannot wait for connections: {}", error_text(errno));
    std::size_t taken = 0;
    for (int i = 0; i < count; ++i) {
      if (ready[i].data.u64 != 0) events[taken++] = {ready[i].data.u64, ready[i].events != EPOLLOUT};
    }
    return taken;
  }

  // epoll_wait counts whole milliseconds, and would also take the events.
  void wait(Duration longest) override {
    pollfd readable{epoll_.number(), POLLIN};
    const timespec limit = timespec_of(longest);
    ppoll(&readable, 1, &limit, nullptr);
  }

  void wake() override { eventfd_write(waker_.number(), 1); }
  void wake_once_for(Poller& other) override {
    control(static_cast<Epoll&>(other).epoll_, 0, EPOLLIN | EPOLLONESHOT);
  }

 private:
  void control(const Descriptor& watched, std::uint64_t key, std::uint32_t events) const {
    epoll_event event{.events = events, .data = {.u64 = key}};
    if (epoll_ctl(epoll_.number(), EPOLL_CTL_MOD, watched.number(), &event) != 0 &&
        epoll_ctl(epoll_.number(), EPOLL_CTL_ADD, watched.number(), &event) != 0) {
      fail(ErrorCode::unavailable, "cannot watch a connection: {}", error_text(errno));
    }
  }

  Descriptor epoll_ = Descriptor::require("watch connections", [] { return epoll_create1(EPOLL_CLOEXEC); });
  Descriptor waker_ =
      Descriptor::require("make an event", [] { return eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC); });
};

static_assert(sizeof(MemoryFile::Name) == SharedFile::name_bytes);

class LinuxSharedFile final : public SharedFile {
 public:
  LinuxSharedFile(std::size_t bytes, Use use)
      : file_(bytes, use == Use::sparse ? MemoryFile::Use::sparse : MemoryFile::Use::whole) {}
  explicit LinuxSharedFile(const MemoryFile::Name& name) : file_(name) {}

  std::string name() const override { return encode(file_.name()); }
  std::shared_ptr<std::byte> map(std::size_t offset, std::size_t bytes) const override {
    return {file_.map_part(offset, bytes), [bytes](std::byte* start) { munmap(start, bytes); }};
  }
  bool is_open_elsewhere() const override { return file_.is_open_elsewhere(); }

 private:
  MemoryFile file_;
};

struct LinuxThread final : Thread {
  void detach() override { thread.detach(); }

  std::jthread thread;
};

class Linux final : public Platform {
 public:
  Time now() const override { return std::chrono::steady_clock::now(); }
  void yield(Since /*since*/) override { std::this_thread::yield(); }
  void lock(std::mutex& mutex) override { mutex.lock(); }

  void sleep(Duration longest, const std::atomic<std::uint32_t>& word, std::uint32_t seen) override {
    const timespec limit = timespec_of(longest);
    syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, seen, &limit);
  }
  void wake(const std::atomic<std::uint32_t>& word) override {
    syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT32_MAX);
  }

  // With all signals blocked, so that the application's handlers run on its own threads.
  std::unique_ptr<Thread> start_thread(const char* name, std::function<void()> body) override {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const std::unique_ptr<sigset_t, void (*)(sigset_t*)> restore(
        &before, [](sigset_t* mask) { pthread_sigmask(SIG_SETMASK, mask, nullptr); });
    auto started = std::make_unique<LinuxThread>();
    try {
      started->thread = std::jthread([name, body = std::move(body)] {
        pthread_setname_np(pthread_self(), name);
        body();
      });
    } catch (const std::system_error& error) {
      fail(ErrorCode::unavailable, "cannot start the thread {}: {}", name, error.what());
    }
    return started;
  }

  std::vector<int> cores() const override {
    cpu_set_t allowed;
    const bool is_known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    std::vector<int> own;
    for (int core = 0; core < CPU_SETSIZE; ++core) {
      if (!is_known || CPU_ISSET(core, &allowed)) own.push_back(core);
    }
    return own;
  }
  int core() const override { return sched_getcpu(); }

  std::unique_ptr<Poller> make_poller() override { return std::make_unique<Epoll>(); }

  std::unique_ptr<Socket> listen(const Address& address) override {
    Descriptor descriptor = LinuxSocket::open(address);
    if (!descriptor) fail(ErrorCode::unavailable, "cannot open a socket: {}", error_text(errno));
    auto socket = std::make_unique<LinuxSocket>(std::move(descriptor), address.family());
    socket->switch_on(SOL_SOCKET, SO_REUSEADDR);
    const int number = socket->descriptor.number();
    if (bind(number, address.get(), address.size()) != 0 || ::listen(number, 1 << 16) != 0) {
      const int error = errno;
      fail(ErrorCode::network, "cannot listen on {}: {}", address.text(), error_text(error));
    }
    return socket;
  }

  NewSocket connect(const Address& address) override {
    Descriptor descriptor = LinuxSocket::open(address);
    if (!descriptor ||
        (::connect(descriptor.number(), address.get(), address.size()) != 0 && errno != EINPROGRESS))
      return {nullptr, errno};
    // TCP lets a socket that was given the port which it calls connect to itself.
    if (Address::of_socket(descriptor.number()).bytes() == address.bytes()) return {nullptr, ECONNREFUSED};
    return {std::make_unique<LinuxSocket>(std::move(descriptor), address.family())};
  }

  std::optional<Address> resolve(const HostAndPort& name) override { return Address::resolve(name); }
  Address interface_address(std::string_view text) override { return Address::of_interface(text); }
  std::vector<Interface> interfaces() override { return Interface::list(); }

  std::string why_no_shared_files() override {
    char link[32] = {};
    if (readlink("/proc/self", link, sizeof link - 1) < 0 || link != std::to_string(getpid()))
      return "/proc is not mounted for this process";
    if (geteuid() != 0 && prctl(PR_GET_DUMPABLE) != 1)
      return "this process is not dumpable, so others can't open its shared memory";
    return "";
  }
  std::unique_ptr<SharedFile> make_shared_file(std::size_t bytes, SharedFile::Use use) override {
    return std::make_unique<LinuxSharedFile>(bytes, use);
  }
  std::unique_ptr<SharedFile> open_shared_file(const std::string& name) override try {
    return std::make_unique<LinuxSharedFile>(decode<MemoryFile::Name>(name));
  } catch (const Error&) {
    if (has_shared_file(name)) throw;
    return nullptr;
  }
  bool has_shared_file(const std::string& name) override {
    return !MemoryFile::is_gone(decode<MemoryFile::Name>(name));
  }

  int read_process(int process_id, std::uintptr_t address, std::span<std::byte> into) override {
    for (std::size_t done = 0; done < into.size();) {
      const iovec local{into.data() + done, into.size() - done};
      const iovec remote{reinterpret_cast<void*>(address + done), into.size() - done};
      const ssize_t got = process_vm_readv(process_id, &local, 1, &remote, 1, 0);
      if (got <= 0) return got < 0 ? errno : EFAULT;
      done += got;
    }
    return 0;
  }

  // A program may wrap the library's functions, as profilers do. One that does so by wrapping dlsym learns
  // the real function from our last lookup, so that must always be the one in the library.
  void* library_function(const char* library, const char* name) override {
    void* handle = open_library(library);
    void* wrapper = dlsym(RTLD_DEFAULT, name);
    void* own = dlsym(handle, name);
    return wrapper != nullptr ? wrapper : own;
  }

  // It takes no lock, which a fork could strand.
  void* local(const LocalType& type) override {
    for (Local* first = locals_;;) {
      for (const Local* it = first; it != nullptr; it = it->next) {
        if (it->type == &type) return it->object;
      }
      auto fresh = std::make_unique<Local>(Local{&type, type.make(), first});
      if (locals_.compare_exchange_strong(first, fresh.get())) return fresh.release()->object;
      type.destroy(fresh->object);
    }
  }
  void at_exit(void (*function)()) override { std::atexit(function); }

  const Environment& environment() const override { return environment_; }
  int process_id() const override { return getpid(); }

  std::uint64_t random() override {
    std::uint64_t word = 0;
    if (getentropy(&word, sizeof word) != 0)
      fail(ErrorCode::unavailable, "cannot get random bytes: {}", error_text(errno));
    return word;
  }

  std::string network_identity() const override {
    char boot[256] = {};
    if (!std::ifstream("/proc/sys/kernel/random/boot_id").read(boot, 36)) gethostname(boot, sizeof boot - 1);
    return fmt::format("{}/{}", static_cast<const char*>(boot), namespace_number("/proc/thread-self/ns/net"));
  }

  // Memory is shared through /proc/PID/fd, which takes one user and one numbering of processes.
  std::string host_identity() const override {
    return fmt::format("{}/{}/{}/{}", network_identity(), namespace_number("/proc/self/ns/pid"),
                       namespace_number("/proc/self/ns/user"), geteuid());
  }

 private:
  struct Local {
    const LocalType* type;
    void* object;
    const Local* next;
  };

  Environment environment_;
  std::atomic<Local*> locals_ = nullptr;
};

}  // namespace

Platform& operating_system() {
  static auto* const system = new Linux;  // Outlives users' static objects.
  return *system;
}

void Platform::sleep_for(Duration duration) {
  const std::atomic<std::uint32_t> unwatched = 0;
  const Time end = now() + duration;
  for (yield(Since::worked); now() < end;) sleep(end - now(), unwatched, 0);
}

std::string Platform::random_token() { return fmt::format("{:016x}{:016x}", random(), random()); }

std::string error_text(int error_number) { return std::generic_category().message(error_number); }

}  // namespace net
}  // namespace lockstep
