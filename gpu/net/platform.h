// The seam between the runtime and its machine: the clock, threads, sockets and shared memory. The operating
// system fills it, and so does the simulated cluster of sim/network.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "net/address.h"
#include "net/bytes.h"
#include "vocabulary/environment.h"

namespace lockstep::net {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::time_point<std::chrono::steady_clock, Duration>;
inline constexpr Duration forever = std::chrono::years(10);

class Socket;
struct NewSocket {
  std::unique_ptr<Socket> socket;
  int error = 0;  // The errno, if there is no socket.
};

// A stream socket. No method waits.
class Socket {
 public:
  virtual ~Socket() = default;

  // These give the bytes moved, or minus an errno, which is EAGAIN if none can move now. After a failed
  // write, both ends see the stream end.
  virtual std::ptrdiff_t write(std::span<const std::string_view> pieces) = 0;
  virtual std::ptrdiff_t read(std::span<char> room) = 0;  // 0 at the end of the stream.
  virtual NewSocket accept() = 0;

  virtual Address address() const = 0;
  virtual bool is_another_users() const = 0;  // Known only of sockets with a local name.
  // Whether the kernel is sending again for want of an answer. That of a stopped process still answers.
  virtual bool is_retransmitting() const = 0;
};

// A set of sockets to wait on. Any thread may call `wake`, and one may `wait` while another changes the set.
class Poller {
 public:
  enum class Interest { callers, input, input_and_room };
  struct Event {
    std::uint64_t key;  // Never 0.
    bool has_input;
  };

  virtual ~Poller() = default;
  virtual void watch(Socket& socket, std::uint64_t key, Interest interest) = 0;  // Or changes the interest.
  virtual void forget(Socket& socket) = 0;
  virtual std::size_t take(std::span<Event> events) = 0;  // Never waits.
  virtual void wait(Duration longest) = 0;                // Until there is an event, or a `wake`.
  virtual void wake() = 0;
  virtual void wake_once_for(Poller& other) = 0;  // At its next event.
};

// Zeroed memory that this machine's other processes can open by its name. Pages cost nothing until touched.
class SharedFile {
 public:
  static constexpr std::size_t name_bytes = 24;
  enum class Use { whole, sparse };  // A sparse file may be larger than the machine's memory.

  virtual ~SharedFile() = default;
  virtual std::string name() const = 0;
  virtual std::shared_ptr<std::byte> map(std::size_t offset, std::size_t bytes) const = 0;  // May outlive it.
  virtual bool is_open_elsewhere() const = 0;  // For its maker: whether any opener, or its mapping, lives.
};

// Destroying it waits for the thread to end, unless it was detached.
class Thread {
 public:
  virtual ~Thread() = default;
  virtual void detach() = 0;
};

class Platform {
 public:
  struct LocalType {
    void* (*make)();
    void (*destroy)(void*);
  };

  virtual ~Platform() = default;

  virtual Time now() const = 0;
  // A thread that has only polled since it last gave way can't have ended another's wait.
  enum class Since { worked, polled };
  virtual void yield(Since since) = 0;
  virtual void lock(std::mutex& mutex) = 0;
  // Ends early if `word` does not hold `seen`, or at a `wake` of it.
  virtual void sleep(Duration longest, const std::atomic<std::uint32_t>& word, std::uint32_t seen) = 0;
  virtual void wake(const std::atomic<std::uint32_t>& word) = 0;
  virtual std::unique_ptr<Thread> start_thread(const char* name, std::function<void()> body) = 0;
  virtual std::vector<int> cores() const = 0;  // That this process may run on.
  virtual int core() const = 0;                // That this thread is on.

  virtual std::unique_ptr<Poller> make_poller() = 0;
  virtual std::unique_ptr<Socket> listen(const Address& address) = 0;  // Port 0 takes a free one.
  virtual NewSocket connect(const Address& address) = 0;
  virtual std::optional<Address> resolve(const HostAndPort& name) = 0;
  // From an interface's name, one of this machine's addresses, or a subnet such as 10.0.0.0/8.
  virtual Address interface_address(std::string_view text) = 0;
  virtual std::vector<Interface> interfaces() { return {}; }  // For NCCL's variables to choose from.

  virtual std::string why_no_shared_files() = 0;  // "" if there can be some.
  virtual std::unique_ptr<SharedFile> make_shared_file(std::size_t bytes, SharedFile::Use use) = 0;
  virtual std::unique_ptr<SharedFile> open_shared_file(const std::string& name) = 0;  // Null if it is gone.
  virtual bool has_shared_file(const std::string& name) = 0;
  // Copies from the memory of a process of this machine. Returns an errno, or 0.
  virtual int read_process(int process_id, std::uintptr_t address, std::span<std::byte> into) = 0;

  // A function of a network's library, such as UCX. An Error if there is no such library, or else null.
  virtual void* library_function(const char* library, const char* name) = 0;
  virtual void* local(const LocalType& type) = 0;  // See process_local.
  virtual void at_exit(void (*function)()) = 0;

  virtual const Environment& environment() const = 0;
  virtual std::uint64_t random() = 0;  // Fit for secrets.
  virtual int process_id() const = 0;
  virtual std::string network_identity() const = 0;  // Equal for processes with one loopback interface.
  virtual std::string host_identity() const = 0;     // Equal for processes that can share memory.

  void sleep_for(Duration duration);
  std::string random_token();  // 128 bits, in hex.
};

Platform& operating_system();

std::string error_text(int error_number);

}  // namespace lockstep::net
