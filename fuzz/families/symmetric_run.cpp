// Runs a program on a heap and on the reference. Collectives follow each other with nothing in between;
// one-sided steps get the barriers that a right program needs, and no more.
#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "fuzz/families/symmetric_program.h"
#include "symmetric_step_image.h"

namespace lockstep::fuzz {
namespace {

using symmetric::Array;
using symmetric::Team;

constexpr Collective collective_of_deed[] = {Collective::broadcast, Collective::all_gather,
                                             Collective::all_to_all, Collective::all_reduce};

// The heap's two halves are followed by a signal for each step.
std::vector<reference::Bytes> first_contents(const SymmetricProgram& program) {
  Draw draw(program.seed, 0);
  std::vector<reference::Bytes> heaps;
  for (int rank = 0; rank < program.ranks; ++rank) {
    std::vector<std::uint64_t> words(program.half_bytes / 4 + program.steps.size(),
                                     StepParameters::quiet_word);
    std::generate_n(words.begin(), program.half_bytes / 4, [&] { return draw.below(UINT64_MAX); });
    const std::span<const std::byte> bytes = std::as_bytes(std::span(words));
    heaps.emplace_back(bytes.begin(), bytes.end());
  }
  return heaps;
}

class ProgramRun {
 public:
  ProgramRun(const SymmetricProgram& program, const symmetric::Heap& heap, const std::vector<Stream>& streams)
      : program_(program),
        heap_(heap),
        streams_(streams),
        members_(teams_of(program)),
        expected_(first_contents(program)),
        kernel_(heap.load<StepParameters>("program_step", symmetric_step_image)),
        array_(heap.allocate<std::byte>(expected_[0].size())) {
    for (const int rank : heap.ranks()) heap[rank].write(array_, expected_[rank]);
  }

  std::string run() {
    std::string failure = make_teams();
    for (std::size_t number = 0; number < program_.steps.size(); ++number)
      take(program_.steps[number], number);
    heap_.world().barrier(streams_);
    heap_.synchronize(streams_);
    for (const int rank : heap_.ranks()) {
      const std::vector<std::byte> got = heap_[rank].read(array_);
      const auto [left, right] = std::mismatch(got.begin(), got.end(), expected_[rank].begin());
      if (left == got.end() || !failure.empty()) continue;
      failure = fmt::format("rank {}: byte {} of the heap is {:#04x}, and the reference has {:#04x}", rank,
                            left - got.begin(), std::to_integer<int>(*left), std::to_integer<int>(*right));
    }
    for (const Team& team : made_) {
      if (team.is_local()) team.destroy();
    }
    heap_.free(array_);
    return failure;
  }

 private:
  struct Offsets {
    std::size_t to, from, signal, bytes;
  };

  // A team is missing in a process that has no member of its parent.
  std::string make_teams() {
    std::string failure;
    teams_.emplace_back(heap_.world());
    for (const auto& [parent_number, start, stride, size, columns] : program_.splits) {
      const std::optional<Team> parent = teams_[parent_number];
      std::optional<Team>& team = teams_.emplace_back();
      if (!parent || !parent->is_local()) continue;
      if (columns == 0) {
        team = made_.emplace_back(parent->split(start, stride, size));
      } else {
        const symmetric::TeamGrid grid = parent->split_2d(columns);
        team = stride == 0 ? grid.column_of(parent->rank_of(start)) : grid.row_of(parent->rank_of(start));
        for (const auto* axis : {&grid.rows, &grid.columns})
          made_.insert(made_.end(), axis->begin(), axis->end());
      }
      for (int member = 0; member < parent->size(); ++member) {
        if (parent->translate(member, *team) !=
            reference::translate(members_[parent_number], member, members_[teams_.size() - 1]))
          failure = fmt::format("member {} of team {} has the wrong number in team {}", member, parent_number,
                                teams_.size() - 1);
      }
    }
    return failure;
  }

  void take(const SymmetricStep& step, std::size_t number) {
    const std::size_t size = size_of(step.type), half = program_.half_bytes;
    Offsets at{(step.writes_first_half ? 0 : half) + step.to * size,
               (step.writes_first_half ? half : 0) + step.from * size, 2 * half + 8 * number,
               step.count * size};
    if (step.variant == Variant::in_place) at.from = at.to;
    const bool one_sided = step.operation <= Operation::atomic;
    const std::optional<Team>& team = teams_[step.team];
    if (one_sided) heap_.world().barrier(streams_);
    if (team && team->is_local())
      step.by == Issuer::stream ? start_on_streams(step, at, *team) : launch(step, at, *team);
    if (one_sided && (step.operation != Operation::put || step.notification == Notification::barrier))
      heap_.world().barrier(streams_);
    one_sided ? expect_one_sided(step, at) : expect_collective(step, at);
  }

  void start_on_streams(const SymmetricStep& step, const Offsets& at, const Team& team) {
    const std::size_t from_bytes = at.bytes * (step.operation == Operation::all_to_all ? team.size() : 1);
    const auto from = array_.subarray(at.from, from_bytes);
    const auto to =
        array_.subarray(at.to, from_bytes * (step.operation == Operation::all_gather ? team.size() : 1));
    if (step.operation == Operation::broadcast) team.broadcast(to, from, step.shift % team.size(), streams_);
    if (step.operation == Operation::all_gather) team.all_gather(to, from, streams_);
    if (step.operation == Operation::all_to_all) team.all_to_all(to, from, streams_);
    if (step.operation == Operation::all_reduce)
      team.all_reduce(to.region, from.region, step.type, step.op, streams_);
    if (step.operation == Operation::barrier) team.barrier(streams_);
    if (step.operation > Operation::get) return;

    const Array<std::uint64_t> word{array_.subarray(at.signal, 8).region};
    const bool signals = step.operation == Operation::put && step.notification != Notification::barrier;
    const symmetric::StreamSignal then{
        word, signal_values(step).operand,
        step.notification == Notification::signal_set ? symmetric::SignalOp::set : symmetric::SignalOp::add};
    for (std::size_t i = 0; i < streams_.size(); ++i) {
      const symmetric::Rank rank = heap_[heap_.ranks()[i]];
      const int peer = (rank.number() + step.shift) % program_.ranks;
      if (step.operation == Operation::get) {
        rank.get(rank.local(to), from, peer, streams_[i]);
      } else if (signals && step.wait_kind == WaitKind::one) {
        rank.put_signal(to, rank.local(from), then, peer, streams_[i]);
      } else {
        rank.put(to, rank.local(from), peer, streams_[i]);
        if (step.wait_kind == WaitKind::all) rank.quiet(streams_[i]);
        if (signals) rank.signal(then, peer, streams_[i]);
      }
    }
    for (std::size_t i = 0; signals && i < streams_.size(); ++i) {
      const symmetric::Rank rank = heap_[heap_.ranks()[i]];
      rank.wait_signal(word, step.compare, signal_values(step).awaited, streams_[i]);
      // Reading what came is a race, unless the wait has waited.
      const Device& device = streams_[i].device();
      if (from_bytes > 0)
        device.copy(copies_.emplace_back(device, from_bytes).data(), rank.local(to).data(), from_bytes,
                    streams_[i]);
    }
  }

  // Half of the compare-and-swaps find what they expect.
  std::uint64_t guess(const SymmetricStep& step, const Offsets& at, int rank) const {
    std::uint64_t word = 0;
    if (step.operation == Operation::atomic)
      std::memcpy(&word, &expected_[(rank + step.shift) % program_.ranks][at.to], at.bytes);
    return word + (step.operand + rank) % 2;
  }

  void launch(const SymmetricStep& step, const Offsets& at, const Team& team) {
    const auto parameters = [&](int rank) {
      std::byte* base = heap_[rank].local(array_).data();
      const bool gathers_in_place =
          step.operation == Operation::all_gather && step.variant == Variant::in_place;
      return StepParameters{step,
                            team.handle(),
                            base + at.to,
                            base + at.from + (gathers_in_place ? team.member_of(rank) * at.bytes : 0),
                            at.bytes,
                            reinterpret_cast<std::uint64_t*>(base + at.signal),
                            guess(step, at, rank)};
    };
    team.launch(kernel_, {.threads = step.variant == Variant::contended ? contenders : 0}, parameters,
                streams_);
  }

  void expect_one_sided(const SymmetricStep& step, const Offsets& at) {
    using reference::AtomicOp;
    for (int rank = 0; rank < program_.ranks; ++rank) {
      const bool contended = step.variant == Variant::contended;
      const int peer = ((contended ? 0 : rank) + step.shift) % program_.ranks;
      if (step.operation == Operation::get) expected_.copy({rank, at.to}, {peer, at.from}, at.bytes);
      if (step.operation == Operation::put) expected_.copy({peer, at.to}, {rank, at.from}, at.bytes);
      if (step.operation == Operation::put && step.notification != Notification::barrier) {
        expected_.atomic({peer, at.signal}, Type::u64,
                         step.notification == Notification::signal_set ? AtomicOp::set : AtomicOp::add,
                         signal_values(step).operand);
      }
      for (int thread = 0; step.operation == Operation::atomic && thread < (contended ? contenders : 1);
           ++thread) {
        const std::uint64_t old = expected_.atomic({peer, at.to}, step.type, step.atomic, step.operand + rank,
                                                   guess(step, at, rank));
        if (step.fetches) expected_.atomic({rank, at.from}, step.type, AtomicOp::set, old);
      }
    }
  }

  void expect_collective(const SymmetricStep& step, Offsets at) {
    if (step.operation >= Operation::barrier) return;
    const reference::Members& team = members_[step.team];
    if (step.operation == Operation::all_gather && step.variant == Variant::in_place) {
      for (std::size_t member = 0; member < team.size(); ++member) {
        const std::size_t offset = at.to + member * at.bytes;
        for (const int rank : team) expected_.copy({rank, offset}, {team[member], offset}, at.bytes);
      }
      return;
    }
    const Collective collective =
        collective_of_deed[static_cast<int>(step.operation) - static_cast<int>(Operation::broadcast)];
    expected_.collective(
        team, {collective, step.type, step.op, step.count, step.shift % static_cast<int>(team.size())}, at.to,
        at.from);
  }

  static constexpr int contenders = 2;  // Threads of each rank. No emulated block is smaller.

  const SymmetricProgram& program_;
  const symmetric::Heap& heap_;
  const std::vector<Stream>& streams_;
  const std::vector<reference::Members> members_;
  reference::Heaps expected_;
  symmetric::RankKernel<StepParameters> kernel_;
  Array<std::byte> array_;
  std::vector<std::optional<Team>> teams_;
  std::vector<Team> made_;
  std::vector<Memory> copies_;
};

}  // namespace

std::string run_symmetric_program(const SymmetricProgram& program, const symmetric::Heap& heap,
                                  const std::vector<Stream>& streams) {
  return ProgramRun(program, heap, streams).run();
}

}  // namespace lockstep::fuzz
