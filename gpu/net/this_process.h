// What the library keeps for each process and for each thread, and its locks. They go through the Platform,
// since the processes and threads of a simulated cluster all run on one real thread.
#pragma once

#include <atomic>
#include <mutex>

#include "net/platform.h"

namespace lockstep {

// All the library's thread-local state. Plain pointers, since programs make calls while their threads end.
struct ThreadContext {
  net::Platform* platform = nullptr;      // Null: the operating system.
  std::uintptr_t id = 0;                  // 0: this object's address.
  const void* entered_context = nullptr;  // Of the innermost Gpu::Current.
  void* open_group = nullptr;
  void* open_nccl_group = nullptr;
  std::uint64_t nccl_caller = 0;  // Once the drop-in needs a number for it that no later thread gets.
};

// Tools have their own copy of this folder's code, so this function is defined in the library alone.
[[gnu::visibility("default")]] ThreadContext& thread_context();

namespace net {

inline Platform& this_platform() {
  Platform* platform = thread_context().platform;
  return platform != nullptr ? *platform : operating_system();
}

using ThreadId = std::uintptr_t;
inline ThreadId this_thread_id() {
  const ThreadContext& context = thread_context();
  return context.id != 0 ? context.id : reinterpret_cast<ThreadId>(&context);
}

// The process's one T, made on first use. It outlives users' static objects.
template <class T>
T& process_local() {
  static const Platform::LocalType type{[]() -> void* { return new T(); },
                                        [](void* it) { delete static_cast<T*>(it); }};
  return *static_cast<T*>(this_platform().local(type));
}

// For whatever is held across a call of the Platform or of the driver.
class Mutex {
 public:
  void lock() { this_platform().lock(mutex_); }
  bool try_lock() { return mutex_.try_lock(); }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

inline std::unique_lock<std::mutex> lock(std::mutex& mutex) {
  this_platform().lock(mutex);
  return {mutex, std::adopt_lock};
}

// Only the owner can find its own id in `owner_`, so relaxed accesses will do.
class RecursiveMutex {
 public:
  void lock() {
    if (!is_owner()) mutex_.lock();
    enter();
  }
  bool try_lock() {
    if (!is_owner() && !mutex_.try_lock()) return false;
    enter();
    return true;
  }
  void unlock() {
    if (--depth_ > 0) return;
    owner_.store(0, std::memory_order_relaxed);
    mutex_.unlock();
  }

 private:
  bool is_owner() const { return owner_.load(std::memory_order_relaxed) == this_thread_id(); }
  void enter() {
    if (depth_++ == 0) owner_.store(this_thread_id(), std::memory_order_relaxed);
  }

  Mutex mutex_;
  std::atomic<ThreadId> owner_ = 0;
  int depth_ = 0;
};

}  // namespace net
}  // namespace lockstep
