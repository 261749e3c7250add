// What a thread knows only by an idiom, beside what its Clock has by PTX's memory model. Every flag that it
// sees adds some, and little of it is ever asked for. So it is a graph of unions, joined at the first
// question.
#pragma once

#include <array>
#include <optional>

#include "emulator/checks/clock.h"

namespace lockstep::emulator {

class Release;

// From the strongest to the weakest. Knowledge that is passed on is as weak as its weakest step. The first
// four are Idioms. The last two order nothing, and only explain a race.
enum class Basis : std::uint8_t {
  fenced_flag,
  earlier_work,
  warp_exchange,
  finished_reads,
  narrow_scope,
  bare_flag
};

class IdiomClock {
 public:
  using Shared = std::shared_ptr<const IdiomClock>;

  static Shared of(Basis basis, std::shared_ptr<const Clock> clock);
  static Shared of(Basis basis, std::shared_ptr<const Release> release);
  static Shared both(const Shared& first, const Shared& second);  // Either may be null.

  static bool is_union(const Shared& whole, const Shared& first, const Shared& second) {
    return whole && whole->parts_[0] == first && whole->parts_[1] == second;
  }

  IdiomClock() = default;
  ~IdiomClock();
  IdiomClock(const IdiomClock&) = delete;
  IdiomClock& operator=(const IdiomClock&) = delete;

  // The strongest basis on which it knows of that moment, from `first` on.
  std::optional<Basis> knows(const Agent& agent, std::uint32_t thread, std::uint32_t tick, Basis first) const;
  Shared beyond(const Clock& known) const;  // What orders more than that does, or null.
  std::size_t join_now() const;             // Returns its size.

  static inline std::uint64_t last_serial = 0;  // The machine's lock guards it.
  const std::uint64_t serial = ++last_serial;

 private:
  static constexpr int bases = static_cast<int>(Basis::bare_flag) + 1;
  using Layers = std::array<Clock, bases>;

  const Layers& layers() const;
  void drop_sources() const;

  // It has layers, or one source with a basis, or two parts.
  mutable std::unique_ptr<Layers> layers_;
  mutable std::shared_ptr<const Clock> clock_;
  mutable std::shared_ptr<const Release> release_;
  mutable Shared parts_[2];
  Basis basis_ = Basis::fenced_flag;

  mutable Basis visited_as_ = Basis::fenced_flag;
  mutable std::uint64_t visited_by_ = 0;
};

}  // namespace lockstep::emulator
