// The generator's second half: calls for the ranks of a case.
#pragma once

#include "fuzz/families/family.h"

namespace lockstep::fuzz {

class CallDrawer {
 public:
  // `portable` calls use nothing that only this library has.
  CallDrawer(Draw& draw, const Scope& scope, const harness::Case& machine, bool portable = false);

  // A whole call whose buffers take about `budget_bytes` at most, over all ranks.
  harness::CaseCall fresh(std::size_t budget_bytes);
  // The same call, or one that differs in one field, which is what a cache or a reused buffer gets wrong.
  harness::CaseCall like(harness::CaseCall step, std::size_t budget_bytes);

  // The parts of a call.
  void draw_signature(Call& call, Collective collective);
  void draw_counts(Call& call, std::size_t budget_bytes);
  void draw_buffers(harness::CaseCall& step);
  void draw_algorithm(harness::CaseCall& step);  // One that applies, or none.

 private:
  std::size_t draw_count(const Call& call, std::size_t most);
  std::string draw_algorithm_name(Collective collective);
  bool applies(const harness::CaseCall& step) const;

  Draw& draw_;
  const Scope& scope_;
  const harness::Case& machine_;
  const int ranks_;
  const bool portable_;
  const Layout layout_;
  const PeerAccess access_;
};

// The reducing collectives count for more, since they have more to get wrong.
Collective draw_collective(Draw& draw, const Scope& scope);

// Emulated GPUs get small buffers, and tiny scratch and blocks to match. The others need more to reach a
// second tile.
std::size_t draw_budget_bytes(Draw& draw, const Scope& scope);

}  // namespace lockstep::fuzz
