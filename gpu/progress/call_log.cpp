#include "progress/call_log.h"

#include <algorithm>
#include <cstring>

#include "net/message.h"
#include "progress/reports.h"

namespace lockstep {

CallDescriptor::CallDescriptor(Call with_chosen_algorithm) : call(std::move(with_chosen_algorithm)) {
  for (const char byte : net::encode(call)) hash = CallLog::mix(hash, static_cast<unsigned char>(byte));
}

CallLog::CallLog(int processes, const LaunchSets& sets)
    : sets_(sets), cursors_(sets.size()), others_(processes), runs_(capacity) {}

std::string CallLog::share(net::Platform& platform) {
  file_ = platform.make_shared_file(sizeof(Ring), net::SharedFile::Use::sparse);
  shared_ring_ = file_->map(0, sizeof(Ring));
  ring_ = reinterpret_cast<Ring*>(shared_ring_.get());
  return file_->name();
}

void CallLog::map(net::Platform& platform, int process, const std::string& name) {
  const std::unique_ptr<net::SharedFile> file = platform.open_shared_file(name);
  if (!file) fail(ErrorCode::network, "the shared memory of process {} is gone", process);
  Other& other = others_[process];
  other.mapped = file->map(0, sizeof(Ring));
  set_ring(process, reinterpret_cast<Ring*>(other.mapped.get()));
  mapped_.push_back(process);
}

// In a large job few of the others have a ring here, so those are listed.
void CallLog::set_ring(int process, Ring* theirs) {
  Other& other = others_[process];
  if (other.ring.exchange(theirs) != nullptr) return;
  while (!last_listed_.compare_exchange_weak(other.listed_before, process)) continue;
}

void CallLog::post_under_lock(int set, const SharedDescriptor& descriptor, const Entry& entry) {
  const std::lock_guard lock(mutex_);
  if (entry.number > calls()) {
    if (descriptor.get() != latest_) runs_[run_count_++ % capacity] = {entry.number, descriptor, set};
    latest_ = descriptor.get();
    return append(entry);
  }
  if (hash_at(ring(), entry.number).value_or(entry.hash) == entry.hash) return;
  std::vector<RankStatus> statuses;
  const auto add = [&](int of_set, const Call& call) {
    for (const int rank : sets_[of_set]) statuses.push_back({.rank = rank, .asked_call = call});
  };
  if (const Run* first = run_of(entry.number)) add(first->set, first->descriptor->call);
  add(set, descriptor->call);
  std::ranges::sort(statuses, [](const auto& one, const auto& other) { return one.rank < other.rank; });
  throw mismatch_report(statuses, entry.number);
}

const CallLog::Run* CallLog::run_of(std::uint64_t number) const {
  for (std::uint64_t back = 1; number <= calls() && back <= std::min(run_count_, capacity); ++back) {
    const Run& run = runs_[(run_count_ - back) % capacity];
    if (run.first <= number) return &run;
  }
  return nullptr;
}

SharedDescriptor CallLog::descriptor(std::uint64_t number) const {
  const std::lock_guard lock(mutex_);
  const Run* run = run_of(number);
  return run != nullptr ? run->descriptor : nullptr;
}

std::optional<std::uint64_t> CallLog::hash_at(const Ring& ring, std::uint64_t number) {
  const std::uint64_t hash = ring.hashes[number % capacity].load(std::memory_order_acquire);
  if (number == 0 || ring.calls.load(std::memory_order_acquire) - number >= capacity / 2) return std::nullopt;
  return hash;
}

std::uint64_t CallLog::news_for(int process, std::vector<std::uint64_t>& hashes) {
  const std::uint64_t last = calls();
  std::uint64_t& sent = others_[process].sent;
  hashes.clear();
  for (std::uint64_t number = last; number > sent; --number) {
    const std::optional<std::uint64_t> hash = hash_at(ring(), number);
    if (!hash) break;
    hashes.push_back(*hash);
  }
  std::ranges::reverse(hashes);
  if (!hashes.empty()) sent = last;
  return last;
}

// Entries that the sender skipped are 0, and are not compared.
void CallLog::receive(int process, std::uint64_t last, net::Bytes hashes) {
  Other& other = others_[process];
  if (!other.mirrored) set_ring(process, (other.mirrored = std::make_unique<Ring>()).get());
  Ring& theirs = *other.mirrored;
  const std::uint64_t first = last + 1 - hashes.size() / sizeof last;
  for (std::uint64_t number = std::max(theirs.calls + 1, last - std::min(last, capacity / 2)); number <= last;
       ++number) {
    std::uint64_t hash = 0;
    if (number >= first) std::memcpy(&hash, hashes.data() + (number - first) * sizeof hash, sizeof hash);
    theirs.hashes[number % capacity].store(hash, std::memory_order_release);
    if (number == last) theirs.calls.store(last, std::memory_order_release);
  }
}

std::optional<std::uint64_t> CallLog::audit(int process) const {
  const Ring* theirs = others_[process].ring;
  if (theirs == nullptr) return std::nullopt;
  const auto differs = [&](std::uint64_t number) {
    const std::optional<std::uint64_t> own = hash_at(ring(), number);
    const std::optional<std::uint64_t> other = hash_at(*theirs, number);
    return own && other && *other != 0 && *own != *other;
  };
  std::uint64_t number = std::min(calls(), theirs->calls.load(std::memory_order_acquire));
  if (!differs(number)) return std::nullopt;
  while (differs(number - 1)) --number;
  return number;
}

std::optional<std::uint64_t> CallLog::audit_mapped() const {
  for (const int process : mapped_) {
    if (const auto number = audit(process)) return number;
  }
  return std::nullopt;
}

bool CallLog::has_any_made(std::uint64_t number) const {
  return calls() >= number || std::ranges::any_of(mapped_, [&](int process) {
           return others_[process].ring.load()->calls >= number;
         });
}

bool CallLog::has_another_stopped() const {
  return std::ranges::any_of(mapped_,
                             [&](int process) { return others_[process].ring.load()->has_stopped.load(); });
}

std::optional<std::uint64_t> CallLog::audit_all() const {
  for (int process = last_listed_; process >= 0; process = others_[process].listed_before) {
    if (const auto number = audit(process)) return number;
  }
  return std::nullopt;
}

}  // namespace lockstep
