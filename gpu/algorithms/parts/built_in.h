// The list of built-in algorithms, and what they share.
#pragma once

#include <bit>
#include <string>
#include <string_view>

#include "lockstep/algorithm.h"

namespace lockstep::algorithms {

// Each line names a function `Algorithm name()` in a file of that name. Of two with equal estimates, the
// earlier is chosen.
// clang-format off
#define LOCKSTEP_BUILT_IN_ALGORITHMS(add) \
  add(two_shot)                           \
  add(one_shot)                           \
  add(direct)                             \
  add(ring)                               \
  add(halving_doubling)                   \
  add(recursive_doubling)                 \
  add(binomial)                           \
  add(tree)                               \
  add(double_tree)                        \
  add(node_tree)                          \
  add(bruck)                              \
  add(pairwise)                           \
  add(scattered)                          \
  add(relay)                              \
  add(centralized)                        \
  add(hierarchical)                       \
  add(nvls)
// clang-format on

#define LOCKSTEP_DECLARE(name) Algorithm name();
LOCKSTEP_BUILT_IN_ALGORITHMS(LOCKSTEP_DECLARE)
#undef LOCKSTEP_DECLARE

// `own` on this rank and a connection to every other, in rank order.
Operands everyone(const PlanBuilder& rank, const Operand& own, Precision precision = Precision::narrow);

// What an input must travel as to keep the reference's bits: premul_sum's products are wide.
Precision input_precision(const Call& call);

// What partial results must be stored and travel as.
Precision partial_precision(const Call& call);

// Why a call can't be summed one rank after another, or "".
std::string chain_obstacle(const Request& request);

// The library's kernel `family` for a type: "two_shot_f32".
std::string kernel_name(std::string_view family, Type type);

// Why a native kernel that needs `access` to every peer can't run, or "".
std::string native_obstacle(const Request& request, PeerAccess access);

inline bool always(const Request& /*request*/) { return true; }
inline int power_below(int number) { return static_cast<int>(std::bit_floor(static_cast<unsigned>(number))); }

bool is_direct(const Algorithm& algorithm);  // The built-in one, under whatever name.
bool does(const Algorithm& algorithm, Collective collective);
bool is_one_block(Collective collective);  // All-reduce, or one with a root.
int root_of(const Call& call);             // Rank 0 if the collective has none.
bool rounds_partials(const Call& call);    // Whether narrow ones are allowed, and differ from wide ones.

// Asks the verifier whether a plan gives the reference's bits. Among a few ranks an algorithm with an order
// of its own can meet the reference's by chance; above `most_ranks` the answer is no.
using Planner = decltype(Algorithm::plan);
bool proves_exact(const Request& request, const Planner& plan, int most_ranks = 4);

}  // namespace lockstep::algorithms
