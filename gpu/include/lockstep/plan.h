// A plan is one rank's part in an algorithm, as data. The executors run it, the verifier proves it and the
// simulator times it. docs/plans.md gives the rules that a plan can rely on.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#pragma GCC visibility push(default)
namespace lockstep {

// A number that may depend on a counter i: offset + scale * table[(base + stride * i) mod modulus].
// The modulus and the table are optional.
struct Index {
  using Table = std::shared_ptr<const std::vector<int>>;

  Index(std::int64_t constant = 0) : base(constant) {}
  static Index counter();

  std::int64_t at(std::int64_t i) const;
  bool is_constant() const { return stride == 0; }
  Index through(Table values) const;  // Looks this number up. A null table is the identity.

  std::int64_t base = 0;
  std::int64_t stride = 0;
  std::int64_t modulus = 0;
  Table table;
  std::int64_t scale = 1;
  std::int64_t offset = 0;
};

Index operator+(Index index, std::int64_t term);
Index operator+(std::int64_t term, const Index& index);
Index operator-(const Index& index, std::int64_t term);
Index operator-(std::int64_t term, const Index& index);
Index operator*(Index index, std::int64_t factor);
Index operator%(Index index, std::int64_t modulus);  // Never negative.

enum class Space : std::uint8_t {
  input,       // Read only. In a premul_sum, reading it multiplies by its owner's scalar.
  output,      // Chunk c of either is piece c % pieces of block c / pieces.
  scratch,     // Undefined when the plan starts.
  connection,  // A queue between two ranks: a source receives from `peer`, a destination sends to it.
};

// Scratch and connections hold values in the element type, or in the type that reductions accumulate in.
// Narrow and wide scratch are separate rows of chunks. Both ends of a message name the same precision. Where
// a call needs_wide_partials() and its plan has narrow ones, a communicator widens the plan.
enum class Precision : std::uint8_t { narrow, wide };

struct Operand {
  Operand of(Index rank) const;                // The same place in another rank's memory.
  Operand as(Precision wanted) const;          // For scratch and connections.
  Operand for_each(std::int64_t count) const;  // One operand for each counter value below `count`.

  Space space = Space::input;
  Index index;                // The chunk, or a connection's channel.
  std::optional<Index> peer;  // Nothing: this rank.
  Precision precision = Precision::narrow;
  std::optional<std::int64_t> fan;  // If set, the indices count through the fan instead of the loop.
};

Operand input(Index chunk);
Operand output(Index chunk);
Operand scratch(Index chunk, Precision precision = Precision::narrow);
Operand from(Index peer, Index channel = 0);
Operand to(Index peer, Index channel = 0);

enum class Action : std::uint8_t {
  move,    // Combines the sources, in the reference's tree over their order here, into every destination.
  finish,  // A move that completes a reduction: it also divides for avg and gives NaN its one form.
  signal,  // Adds one to the semaphore (this rank, peer, channel), and releases the lane's earlier work.
  wait,    // Takes one from the semaphore (peer, this rank, channel), and acquires.
};

// A move starts once all sources have a message and all destinations room. It may write what it reads.
struct Step {
  Action action = Action::move;
  std::vector<Operand> sources;
  std::vector<Operand> destinations;
  std::int64_t width = 1;  // Consecutive chunks in each operand; one message carries them all.
  Index peer;              // Of a signal or wait. It may be this rank, to order two lanes.
  Index channel;
  // The sources are one narrow chunk or channel of every rank, in order, and an NVSwitch may add them.
  bool reduces_in_switch = false;
  bool multicasts = false;  // Likewise the destinations, which it may write with one store.
};

struct Loop {
  std::int64_t count = 1;
  std::vector<Step> steps;
};

// Steps that run in order, beside the rank's other lanes. Each end of a connection or semaphore has one lane.
struct Lane {
  std::vector<Loop> loops;
};

struct Plan {
  int rank = 0;
  int ranks = 1;
  std::int64_t pieces = 1;  // Chunks in each block of the input and output. The same on all ranks.
  int depth = 2;            // Messages that a connection holds. The same on all ranks.
  std::int64_t scratch_chunks = 0;
  std::int64_t wide_scratch_chunks = 0;
  std::vector<Lane> lanes;
};

}  // namespace lockstep
#pragma GCC visibility pop
