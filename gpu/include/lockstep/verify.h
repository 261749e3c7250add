// Proves a plan by running it on symbols. docs/plans.md says what is proved.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/call.h"
#include "lockstep/plan.h"

#pragma GCC visibility push(default)
namespace lockstep {

// Where the buffers may be. `any` lets each rank choose for itself.
enum class Placement : std::uint8_t { any, out_of_place, in_place };

// [rank][lane][unrolled step]: the number that problems call each step by.
using StepNumbers = std::vector<std::vector<std::vector<std::int64_t>>>;

struct VerifyOptions {
  Placement placement = Placement::any;
  bool require_same_bits = true;  // If not, ranks may combine differently, and the verdict says so.
  // On the chunks of all ranks, and on the operands of all unrolled steps, each counted `width` times.
  // An eighth of it limits the connections and semaphores.
  std::int64_t size_limit = std::int64_t{1} << 25;
  const StepNumbers* step_numbers = nullptr;  // Steps that it leaves out keep their own.
};

struct Problem {
  std::string text() const;  // "rank 2, lane 0, step 5, output chunk 3: ..."

  int rank = 0;
  std::optional<std::int64_t> lane;  // Nothing if no step is to blame, as for a chunk that none writes.
  std::optional<std::int64_t> step;  // Counted from 0 in its lane, with loops unrolled.
  std::string chunk;                 // Or the connection or semaphore. It may be empty.
  std::string cause;
};

// The properties mean something only if the plan is ok.
struct Verdict {
  // What the properties come to for one type and operator.
  bool gives_reference_bits(Type type, Op op) const;
  bool gives_same_bits(Type type, Op op) const;
  bool keeps_partials_wide(Op op) const { return wide_partials && (wide_inputs || op != Op::premul_sum); }

  bool ok = false;
  std::vector<Problem> problems;

  bool needs_even_pieces = false;  // Right only when count is a multiple of the pieces.
  bool touches_peer_scratch = false;
  bool touches_peer_buffers = false;  // Another rank's input or output.

  // Some step may be left to a switch, which adds in an order of its own. It is not in reproducible mode, nor
  // where partial results must be wide, and the next three properties are of the plan as it then runs.
  bool reduces_in_switch = false;
  bool reference_tree = true;  // Every result is combined in the reference's tree.
  bool wide_partials = true;   // No partial result is stored or sent narrow.
  bool wide_inputs = true;     // Nor is any lone contribution, which would round premul_sum's product.

  bool same_tree = true;              // All ranks' results are combined in one order,
  bool same_partial_rounding = true;  // with the same partial results narrow,
  bool same_input_rounding = true;    // and the same lone contributions narrow.
};

// `plans` holds every rank's, in order. The proof holds for any count, type and operator, but a plan whose
// ranks round their inputs differently is a problem only for a premul_sum that this would change. A _v form
// is proved for the call's counts or, if it has none, for all counts. A wrong plan gives problems; a bad
// call, or a plan past the limit, is an Error.
Verdict verify(const Call& call, std::span<const Plan> plans, const VerifyOptions& options = {});

}  // namespace lockstep
#pragma GCC visibility pop
