#include "comm/runtime.h"

#include <algorithm>
#include <cstdlib>

// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer's, if the program has it.
extern "C" [[gnu::weak, gnu::visibility("default")]] void __lsan_ignore_object(const void* object);

namespace lockstep {

void RetiredMemory::retire(std::set<const Gpu*> gpus, std::shared_ptr<void> memory) {
  decltype(kept_) freed;  // After the lock is gone.
  const std::lock_guard lock(mutex_);
  if (memory) kept_.emplace_back(std::move(gpus), std::move(memory));
  if (--users_ == 0) freed.swap(kept_);
}

void RetiredMemory::free_on(const std::set<const Gpu*>& gpus) {
  std::vector<std::shared_ptr<void>> freed;
  const std::lock_guard lock(mutex_);
  for (auto& [its_gpus, memory] : kept_) {
    if (std::ranges::includes(gpus, its_gpus)) freed.push_back(std::move(memory));
  }
  kept_.remove_if([](const auto& it) { return !it.second; });
}

// It takes no lock, which a fork could strand.
Runtime& Runtime::of_this_process() {
  struct Current {
    ~Current() { delete runtime.load(); }
    std::atomic<Runtime*> runtime = nullptr;
  };
  std::atomic<Runtime*>& current = net::process_local<Current>().runtime;
  net::Platform& system = net::this_platform();
  Runtime* known = current;
  if (known != nullptr && known->process_id_ == system.process_id()) return *known;
  auto fresh = std::make_unique<Runtime>(system);
  if (known != nullptr) {
    fresh->launcher_joins = known->launcher_joins.load();
    fresh->last_heap = known->last_heap.load();
  }
  if (!current.compare_exchange_strong(known, fresh.get())) return *known;
  // At exit, the callers of an open id are told who never came.
  if (known == nullptr) system.at_exit([] { of_this_process().close_id(""); });
  return *fresh.release();
}

void Runtime::abandon(const void* object) {
  if (__lsan_ignore_object != nullptr) __lsan_ignore_object(object);
}

std::shared_ptr<ProgressEngine> Runtime::progress_engine() {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<ProgressEngine> engine = progress_engine_.lock();
  if (!engine) progress_engine_ = engine = std::make_shared<ProgressEngine>(platform);
  return engine;
}

net::Endpoint Runtime::open_id(const net::Address& address) {
  const std::shared_ptr<ProgressEngine> engine = progress_engine();
  const std::lock_guard lock(mutex_);
  ids_.remove_if([](const HostedRendezvous& hosted) { return hosted.is_over(); });
  return ids_
      .emplace_back(engine, address, platform.random_token(), RendezvousServer::Options{.only_join = 0})
      .endpoint();
}

void Runtime::note_failed_join(const std::string& token) {
  constexpr std::size_t most_failed_ids = 16;
  std::unique_lock lock(mutex_);
  failed_ids_.remove(token);
  failed_ids_.push_back(token);
  if (failed_ids_.size() <= most_failed_ids) return;
  const std::string oldest = std::move(failed_ids_.front());
  failed_ids_.pop_front();
  lock.unlock();
  close_id(oldest);
}

// An empty token closes all.
void Runtime::close_id(const std::string& token, ErrorCode code) {
  const std::lock_guard lock(mutex_);
  ids_.remove_if([&](HostedRendezvous& hosted) {
    if (!token.empty() && hosted.endpoint().token != token) return false;
    hosted.closing_code = code;
    return true;
  });
}

}  // namespace lockstep
