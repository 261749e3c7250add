#include "plan/formats/import_draft.h"

#include <algorithm>
#include <map>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

std::vector<Operand> operands_for(const std::vector<Place>& places, int rank) {
  std::vector<Operand> operands;
  operands.reserve(places.size());
  for (const Place& place : places) {
    operands.push_back({place.space, place.index});
    if (place.rank != rank || place.space == Space::connection) operands.back().peer = place.rank;
  }
  return operands;
}

}  // namespace

std::optional<Space> imported_space(std::string_view letter) {
  if (same_name(letter, "i")) return Space::input;
  if (same_name(letter, "o")) return Space::output;
  if (same_name(letter, "s")) return Space::scratch;
  return std::nullopt;
}

ImportDraft::ImportDraft(const ImportHeader& header)
    : set_{.name = header.name,
           .collective = header.collective,
           .ranks = header.ranks,
           .require_same_bits = false},
      shares_buffers_(!header.out_of_place),
      lanes_(header.ranks) {
  const Call call{header.collective};
  const int blocks = std::max(block_count(call, header.ranks, 0, Side::input),
                              block_count(call, header.ranks, 0, Side::output));
  if (blocks == 0) refuse("a barrier cannot be imported");
  if (header.chunks < 1 || header.chunks % blocks != 0) {
    refuse("{} chunks do not divide into the {} blocks of {}", header.chunks, blocks,
           name(header.collective));
  }
  if (!header.in_place && !header.out_of_place)
    refuse("the plan is neither for in place nor for out of place");
  for (int rank = 0; rank < header.ranks; ++rank)
    set_.plans.push_back({rank, header.ranks, header.chunks / blocks});
  if (!header.in_place && allows_in_place(header.collective)) set_.placement = Placement::out_of_place;
  if (shares_buffers_)
    note(
        "written for in place; its writes go to the output or to scratch here, so it also runs out of place");
  if (has_root(header.collective)) note("the format has no root, so rank 0 is assumed");
  if (header.collective == Collective::send_recv) note("the format has no shift, so 1 is assumed");
}

void ImportDraft::note(const std::string& text) {
  if (std::ranges::find(set_.notes, text) == set_.notes.end()) set_.notes.push_back(text);
}

void ImportDraft::set_depth(int messages) {
  for (Plan& plan : set_.plans) plan.depth = messages;
}

void ImportDraft::start_lane(int rank) {
  budget_.spend(1);
  rank_ = rank;
  lanes_[rank].emplace_back();
}

ImportDraft::Point ImportDraft::add(UnrolledStep step) {
  budget_.spend(std::ssize(step.sources) + std::ssize(step.destinations));
  const Point point = mark();
  at(point).step = std::move(step);
  return point;
}

ImportDraft::Point ImportDraft::mark() {
  budget_.spend(1);
  std::vector<Entry>& entries = lanes_[rank_].back();
  entries.push_back({.number = number_});
  return {rank_, static_cast<int>(lanes_[rank_].size() - 1), entries.size() - 1};
}

void ImportDraft::order(std::optional<Point> earlier, Point later) {
  budget_.spend(2);
  at(later).after.push_back(earlier);
}

// One semaphore serves a pair of lanes. Leaving out the waits that an earlier one implies keeps the rest in
// the order of their signals.
void ImportDraft::connect(int rank, int lane) {
  struct Progress {
    std::int64_t channel;
    std::size_t entries_over = 0;
  };
  std::map<std::pair<int, int>, Progress> known;
  std::vector<Entry>& entries = lanes_[rank][lane];
  for (std::size_t i = 0; i < entries.size(); ++i) {
    for (const std::optional<Point>& earlier : entries[i].after) {
      if (!earlier) {
        entries[i].waits.push_back({.action = Action::wait, .peer = rank, .channel = next_channel_++});
        continue;
      }
      if (earlier->rank == rank && earlier->lane == lane && earlier->entry < i) continue;
      const auto [found, is_new] = known.try_emplace({earlier->rank, earlier->lane}, Progress{next_channel_});
      if (is_new) ++next_channel_;
      Progress& progress = found->second;
      if (earlier->entry < progress.entries_over) continue;
      progress.entries_over = earlier->entry + 1;
      entries[i].waits.push_back(
          {.action = Action::wait, .peer = earlier->rank, .channel = progress.channel});
      at(*earlier).signals.push_back({.action = Action::signal, .peer = rank, .channel = progress.channel});
    }
  }
}

void ImportDraft::emit(int rank, const std::vector<Entry>& entries) {
  std::vector<Step>& steps = set_.plans[rank].lanes.emplace_back().loops.emplace_back().steps;
  std::vector<std::int64_t>& numbers = set_.step_numbers[rank].emplace_back();
  const auto put = [&](const UnrolledStep& step) {
    steps.push_back({step.action, operands_for(step.sources, rank), operands_for(step.destinations, rank), 1,
                     step.peer, step.channel, step.reduces_in_switch, step.multicasts});
  };
  for (const Entry& entry : entries) {
    std::ranges::for_each(entry.waits, put);
    if (entry.step) put(*entry.step);
    std::ranges::for_each(entry.signals, put);
    numbers.resize(steps.size(), entry.number);
  }
}

// A switch's group may be a part of the ranks, and following the data may give ranks different chunks. Ranks
// that each had the switch add one chunk could get different bits.
void ImportDraft::settle_switch_steps() {
  struct Sum {
    Step* step;
    int rank;
    Place chunk;
  };
  std::vector<Sum> sums;
  for (Plan& plan : set_.plans) {
    for (Lane& lane : plan.lanes) {
      for (LaneCursor cursor(lane, plan.rank); !cursor.done(); cursor.advance()) {
        Step& step = lane.loops[0].steps[cursor.number()];
        const auto settle = [&](bool& is_switched, const std::vector<Place>& places) {
          if (!is_switched || suit_switch(places, set_.ranks)) return;
          is_switched = false;
          note("a switch operation that is not on one chunk of all ranks reads or writes each rank itself");
        };
        settle(step.reduces_in_switch, cursor.step().sources);
        settle(step.multicasts, cursor.step().destinations);
        if (step.reduces_in_switch) sums.push_back({&step, plan.rank, cursor.step().sources[0]});
      }
    }
  }
  std::map<std::pair<Space, std::int64_t>, int> adders;
  const auto repeats = [&](const Sum& it) {
    return adders.try_emplace({it.chunk.space, it.chunk.index}, it.rank).first->second != it.rank;
  };
  if (set_.collective != Collective::all_reduce || std::ranges::none_of(sums, repeats)) return;
  for (const Sum& sum : sums) sum.step->reduces_in_switch = false;
  note("several ranks would have the switch add one chunk, so each adds it itself, to get the same bits");
}

PlanSet ImportDraft::finish() {
  for (int rank = 0; rank < set_.ranks; ++rank) {
    for (int lane = 0; lane < std::ssize(lanes_[rank]); ++lane) connect(rank, lane);
  }
  set_.step_numbers.resize(set_.ranks);
  for (int rank = 0; rank < set_.ranks; ++rank) {
    for (const std::vector<Entry>& entries : lanes_[rank]) emit(rank, entries);
    lanes_[rank].clear();
  }
  settle_switch_steps();
  follow_data_flow(set_, shares_buffers_);
  settle_switch_steps();
  return std::move(set_);
}

}  // namespace lockstep
