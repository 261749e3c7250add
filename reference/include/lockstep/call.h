// One collective call, apart from its buffers. docs/semantics.md says what each means.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/types.h"

#pragma GCC visibility push(default)
namespace lockstep {

// What all ranks must agree on. A field that the collective does not use is ignored.
struct Call {
  Collective collective = Collective::all_reduce;
  Type type = Type::f32;
  Op op = Op::sum;
  std::size_t count = 0;  // Elements in one block.
  int root = 0;
  int shift = 1;                    // send_recv: each rank sends to rank + shift, modulo the ranks.
  std::vector<std::size_t> counts;  // _v forms: one a rank; all_to_all_v: [from * ranks + to].
  bool reproducible = false;
  std::string algorithm;       // Empty: the selector chooses.
  bool wide_partials = false;  // Keep the partial results of f16 and bf16 in f32, with any algorithm.
  bool wraps_average = false;  // For the NCCL drop-in: an integer avg divides a sum that has wrapped.

  bool operator==(const Call&) const = default;
};

enum class Side { input, output };

// Throws an Error that names the first bad field and what it allows. The functions below need a valid call.
void validate(const Call& call, int ranks);

// A buffer is a row of blocks: none where the rank does not use it, else one, or one for each rank.
int block_count(const Call& call, int ranks, int rank, Side side);
std::size_t block_elements(const Call& call, int ranks, int rank, Side side, int block);
std::size_t buffer_elements(const Call& call, int ranks, int rank, Side side);
std::size_t largest_block(const Call& call);

// In place, the shorter buffer starts this many elements into the longer one.
std::size_t in_place_offset(const Call& call, int ranks, int rank);

// The size of the type that a reduction accumulates in, over that of its elements. 1 for other collectives.
int wide_ratio(const Call& call);

// Whether the call's partial results must never be stored or sent in the element type.
bool needs_wide_partials(const Call& call);

int send_recv_target(const Call& call, int ranks, int rank);
int send_recv_source(const Call& call, int ranks, int rank);

// "all_reduce f32 sum count 257"
std::string describe(const Call& call);

}  // namespace lockstep
#pragma GCC visibility pop
