// One GPU, real or emulated, behind the driver table: for bindings and tools that call the driver.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <tuple>

#include "lockstep/device.h"
#include "lockstep/driver.h"
#include "lockstep/error.h"

#pragma GCC visibility push(default)
namespace lockstep {

struct Kernel {
  driver::Function function;
  int best_threads;  // By the occupancy API; for the library's own kernels, the most.
};

struct Grid {
  unsigned blocks;
  unsigned threads;
  unsigned shared_bytes = 0;
  bool cooperative = false;  // All blocks resident together.
  bool is_remote = false;  // It writes to other GPUs, so its fences are kept from holding up other kernels'.
};

struct PointerInfo {
  enum class Kind { unknown, device, anywhere };  // The last: pinned or managed, which every GPU reaches.
  Kind kind = Kind::unknown;
  int device = -1;
  bool reaches_peers = false;  // Peer access covers cuMemAlloc's memory, but not pools or mapped ranges.
  std::size_t bytes_left = 0;  // To the end of the allocation.
  std::size_t offset = 0;      // From its start.
};

class Gpu {
 public:
  // Makes the GPU's context current for a scope, which the methods from `launch` down need. Within a scope
  // of the same GPU it calls no driver, so a scope that switches contexts itself must switch back before it
  // nests another.
  class Current {
   public:
    explicit Current(const Gpu& gpu);
    ~Current();
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;

    void move_to(const Gpu& gpu);  // Cheaper than a new scope. This one must be the innermost.

   private:
    const Gpu& gpu_;
    const void* outer_;
    bool has_pushed_ = false;
  };

  Gpu(const driver::Table& table, int index);
  ~Gpu();
  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;

  void check(int result, const char* action) const {
    if (result != driver::success) throw_failure(result, action);
  }

  // Makes one driver call in the context, and checks its result.
  template <class... Parameters>
  void call(const char* action, int (*entry)(Parameters...),
            std::type_identity_t<Parameters>... values) const {
    const Current current(*this);
    check(entry(values...), action);
  }

  // For destructors: runs `action` in the context, unless the driver has shut down.
  template <class Action>
  bool quietly(Action action) const noexcept {
    std::optional<Current> current;
    try {
      current.emplace(*this);
    } catch (const Error&) {
      return false;
    }
    action();
    return true;
  }

  int index() const { return index_; }
  int handle() const { return device_; }  // Its CUdevice.
  std::string name() const;
  int attribute(int which) const;
  bool can_reach(const Gpu& peer) const { return can_reach(peer.index_); }
  bool can_reach(int peer_index) const;  // Without making a context there.

  const Kernel& kernel(const std::string& name, const void* image = nullptr);  // Loads it on first use.
  int resident_blocks(const Kernel& kernel, int threads, std::size_t shared_bytes) const;
  void launch(const Kernel& kernel, const Grid& grid, const void* parameters, StreamHandle stream) const;
  void enable_access_to(const Gpu& peer) const;
  PointerInfo inspect(const void* pointer) const;
  bool owns(StreamHandle stream) const;  // True of any that is capturing, which the launch then checks.
  std::uint64_t capture_id(StreamHandle stream) const;  // 0 outside a capture.

  const driver::Table& api;
  // Held while a call is put on several GPUs, so that such calls have one order on all. Every Device of a
  // process that names this GPU has the same one.
  const std::shared_ptr<std::mutex> launch_mutex;

 private:
  [[noreturn]] void throw_failure(int result, const char* action) const;

  struct Module;
  std::shared_ptr<Module> load(const void* image) const;

  int index_;
  bool has_sync_domains_ = false;
  int device_ = 0;
  int multiprocessors_ = 0;
  driver::Context context_ = nullptr;
  std::mutex kernels_mutex_;
  std::map<const void*, std::shared_ptr<Module>> modules_;
  std::map<std::pair<const void*, std::string>, Kernel> kernels_;
  mutable std::mutex occupancy_mutex_;
  mutable std::map<std::tuple<driver::Function, int, std::size_t>, int> occupancy_;
};

// For a scope whose driver calls would otherwise spoil a capture that some thread has under way.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Gpu& gpu) : gpu_(gpu), current_(gpu) {
    gpu.api.exchange_capture_mode(&mode_);
  }
  ~RelaxedCapture() { gpu_.api.exchange_capture_mode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  const Gpu& gpu_;
  Gpu::Current current_;
  int mode_ = driver::capture_mode_relaxed;
};

// An event that any thread can ask about.
class Marker : public Event {
 public:
  explicit Marker(const Device& device, Timing timing = Timing::off) : Event(device, timing) {}

  // Neither waits, nor spoils a capture.
  bool has_passed() const;
  double microseconds_after(const Marker& other) const;  // Both are timed, on a GPU, and have passed.

  void synchronize() const;
};

// Device memory that other processes had open when it was destroyed is freed once they have closed it: by
// this, or by a later allocation.
void free_closed_exports();

// Frees an allocation of cuMemAlloc in that way. False, with nothing done, if no process may have it open.
bool free_once_closed(const Device& device, void* allocation);

inline driver::Address device_address(const void* pointer) {
  return reinterpret_cast<driver::Address>(pointer);
}

}  // namespace lockstep
#pragma GCC visibility pop
