// Finds data races by happens-before, and reads of memory that was never written. It remembers four readers
// of a byte, so it may miss a race, but never invents one.
#pragma once

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "emulator/checks/findings.h"
#include "emulator/checks/kernel_code.h"
#include "emulator/checks/memory.h"
#include "emulator/checks/ordering.h"
#include "emulator/checks/shadow.h"

namespace lockstep::emulator {

// What reports say of an access, beside its block and thread.
struct Actor {
  auto operator<=>(const Actor&) const = default;  // NOLINT(modernize-use-nullptr)

  std::shared_ptr<const KernelCode> code;  // Null for a stream's other operations.
  int device = 0;
  int rank = -1;
  Dimensions grid, block;
  std::string_view operation;  // "a copy"
};

// A block, or a copy or fill, as the detector sees it.
struct Accessor : BlockKnowledge {
  // Bytes that any of its threads may read with nothing to check or to record, while the line keeps its
  // version and the block passes no barrier.
  struct Settled {
    ByteMask bytes = 0;
    std::uint64_t version = 0;
    std::uint32_t barrier_ticks = 0;
  };

  std::uint32_t actor = 0;
  std::array<Settled, 16> settled;
};

// The checks report a finding that gives both accesses.
class RaceDetector {
 public:
  RaceDetector(bool is_enabled, Findings& findings) : enabled(is_enabled), findings_(findings) {}

  std::uint32_t number_of(const Actor& actor);
  const Actor& actor(std::uint32_t number) const { return *actors_[number]; }
  Party party(std::uint32_t actor, std::uint32_t block, std::uint32_t thread, const void* site) const;

  void allocated(const Allocation& allocation, bool is_written = false);
  void freed(const Allocation& allocation);

  void check(Accessor& who, const Allocation& allocation, const Touch& touch);
  void check_transfer(Accessor& who, const Allocation& allocation, const Touch& touch);  // May read poison.
  void make_unwritten(const Allocation& allocation);  // After a transfer has covered it.

  // A collective is a barrier even if it has no fence, since a GPU fences between kernels. So a flag between
  // two ranks passes what had finished before the one's kernel began to what follows the other's.
  Clock& earlier_work(const Agent& launch) { return earlier_work_[{launch.chain, launch.sequence}]; }

  // Forgetting takes time for what is kept too, so it waits until as much has been spent on checks.
  bool is_crowded() const { return checks_ > std::max<std::size_t>(kept_ + pages_ / 8, 1024); }
  void forget(const Clock& known_to_all);
  std::size_t bytes() const;

  const bool enabled;
  bool allows_fresh_reads = false;

 private:
  struct Place {
    const Allocation& allocation;
    std::size_t line;
    const StoredValues* values = nullptr;
    bool is_updated = false;
  };

  Line& line_of(const Place& place);
  void fold_oldest_page();
  void check_line(Accessor& who, const Record& access, const Place& place, Line& line);
  bool is_atomic_with(const Record& earlier, const Record& access, const Accessor& who) const;
  void pass_on_earlier_work(const Record& flag, const Accessor& reader);
  void add(Line& line, const Record& access, int fellows);
  void require_written(const Record& access, std::size_t size, const Place& place, const Line& line);
  void require_order(const Record& earlier, const Record& access, const Accessor& who, const Place& place);
  Party party(const Record& record, std::uint32_t thread) const;

  Findings& findings_;
  std::vector<Shadow> shadows_;                                   // By Allocation::index.
  std::deque<std::pair<std::uint32_t, std::size_t>> open_pages_;  // With their allocations, oldest first.
  std::map<Actor, std::uint32_t> numbers_;
  std::vector<const Actor*> actors_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Clock> earlier_work_;  // By chain and sequence.
  std::size_t checks_ = 0, kept_ = 0;  // Lines, since the last time and by it.
  std::size_t pages_ = 0;
  std::uint32_t victim_ = 0;
};

}  // namespace lockstep::emulator
