// What becomes of a failed check. By default it stops the machine. A program under `lockstep emulate` may
// have it suppressed, or have it shown and go on.
#pragma once

#include <bitset>
#include <set>
#include <tuple>

#include "emulator/checks/suppressions.h"
#include "lockstep/emulator.h"

namespace lockstep::emulator {

// What working code leans on, though PTX's memory model does not promise it.
enum class Idiom : std::uint8_t {
  fenced_flag,
  earlier_work,
  warp_exchange,
  finished_reads,
  same_value,
  plain_flag,
  plain_look,
  whole_line,
  count
};

const char* describe(Idiom idiom);

struct FindingPolicy {
  bool goes_on = false;
  Suppressions suppressions;
};

class Findings {
 public:
  Findings(const Config& config, FindingPolicy policy)
      : accepts_idioms(config.accepts_idioms), policy_(std::move(policy)), seed_(config.seed) {}

  // False from the second time on, so that a loop's finding is put into words only once.
  bool is_new(FindingKind kind, const void* site, const void* other_site = nullptr) {
    return sites_.emplace(kind, site, other_site).second;
  }
  void report(const Failure& finding);  // Throws it, unless the machine goes on.
  bool record(const Failure& finding);  // False if this process or another has had it.

  bool has_noted(Idiom idiom) const { return noted_[static_cast<int>(idiom)]; }
  void note(Idiom idiom, const std::vector<Party>& example);

  const bool accepts_idioms;
  std::size_t passed_over = 0;  // Findings that the machine went on after, but for the suppressed.

 private:
  FindingPolicy policy_;
  std::uint64_t seed_;
  std::set<std::tuple<FindingKind, const void*, const void*>> sites_;
  std::set<std::string> keys_;
  std::bitset<static_cast<int>(Idiom::count)> noted_;
};

}  // namespace lockstep::emulator
