// Barriers, and meetings of a warp's lanes.
#include "ptx/warp.h"

#include <algorithm>
#include <utility>

namespace lockstep::ptx {

using State = emulator::Thread::State;

Group& Warp::new_group() {
  auto spare = std::find_if(groups.begin(), groups.end(),
                            [](const auto& group) { return group->state == State::ended; });
  if (spare == groups.end()) {
    block.threads.push_back(groups.emplace_back(std::make_unique<Group>(*this)).get());
    spare = groups.end() - 1;
  }
  (*spare)->note_progress();
  return **spare;
}

void Warp::release(const std::vector<Group*>& waiting) {
  for (auto group = waiting.begin(); group != waiting.end(); ++group) {
    const auto same = std::find_if(waiting.begin(), group, [&](const Group* it) {
      return it->next_ == (*group)->next_ && it->frames_ == (*group)->frames_;
    });
    if (same == group) {
      block.scheduler.make_runnable(**group);
    } else {
      (*same)->lanes_ |= (*group)->lanes_;
      (*group)->state = State::ended;
    }
  }
}

void Warp::try_to_meet(Lanes members) {
  std::vector<Group*> waiting;
  Meeting meeting{0, offered.get()};
  for (const auto& group : groups) {
    if (group->state != State::at_warp_barrier || group->awaited_ != members) continue;
    waiting.push_back(group.get());
    meeting.members |= group->lanes_;
  }
  if ((members & live) != meeting.members) return;
  for (Group* group : waiting) {
    group->bind();
    group->tally_meeting(meeting.members);
    group->conclude_(*group, group->next_[-1], group->lanes_, meeting);
  }
  release(waiting);
}

PtxBlock::PtxBlock(emulator::Scheduler& its_scheduler, emulator::Job& its_job, std::uint32_t index,
                   Program& its_program, const Code& kernel, const SharedLayout& layout)
    : Block(its_scheduler, its_job, index), program(its_program), shared_layout(layout) {
  if (scheduler.meter) tally = std::make_unique<Tally>(*this);
  for (std::uint32_t first = 0; first < running; first += warp_lanes, ++live_warps_) {
    const Lanes lanes = all_lanes >> (warp_lanes - std::min<std::uint32_t>(running - first, warp_lanes));
    warps_.emplace_back(*this, first, lanes).new_group().start(kernel, lanes);
  }
}

void PtxBlock::arrive(Warp& warp, Lanes lanes, std::uint32_t barrier, std::uint32_t count, Lanes votes) {
  if (barriers_.size() <= barrier) barriers_.resize(barrier + 1);
  Barrier& it = barriers_[barrier];
  it.threads = count;
  it.meeting.voters += std::popcount(lanes);
  it.meeting.votes += std::popcount(votes & lanes);
  if (count == 0) {
    emulator::Ordering::arrive(knowledge, {lanes, warp.first_thread});
  } else {
    scheduler.ordering.tell(knowledge, {lanes, warp.first_thread}, it.common);
  }
  if (tally) tally->arrive({lanes, warp.first_thread}, it.chain);
  warp.arrived[barrier] |= lanes;
  count_warp(warp, barrier);
}

void PtxBlock::count_warp(Warp& warp, std::uint32_t barrier) {
  if (warp.arrived[barrier] != 0 && (warp.live & ~warp.arrived[barrier]) == 0) {
    warp.arrived[barrier] = 0;
    ++barriers_[barrier].warps;
    for (const auto& group : warp.groups) {
      if (group->state == State::at_barrier && group->awaited_ == barrier) group->is_counted_ = true;
    }
  }
  try_to_open(barrier);
}

void PtxBlock::try_to_open(std::uint32_t barrier) {
  Barrier& waiting = barriers_[barrier];
  if (waiting.warps == 0 ||
      waiting.warps < (waiting.threads == 0 ? live_warps_ : waiting.threads / warp_lanes))
    return;
  Barrier opened = std::exchange(waiting, {});
  ++scheduler.counters.barriers;
  std::vector<emulator::ThreadSet> waiters;
  std::vector<Group*> groups;
  for (Warp& warp : warps_) {
    groups.clear();
    for (const auto& group : warp.groups) {
      if (group->state != State::at_barrier || group->awaited_ != barrier || !group->is_counted_) continue;
      groups.push_back(group.get());
      if (opened.threads != 0) waiters.push_back({group->lanes_, warp.first_thread});
      group->hops = opened.chain.hops;
      if (tally) tally->leave({group->lanes_, warp.first_thread}, opened.chain, true);
      if (group->conclude_ == nullptr) continue;
      group->bind();
      group->conclude_(*group, group->next_[-1], group->lanes_, opened.meeting);
    }
    warp.release(groups);
  }
  if (opened.threads == 0) return emulator::Ordering::pass_barrier(knowledge);
  scheduler.ordering.hear(knowledge, waiters, std::move(opened.common));
}

// As on the hardware, nobody waits for lanes that have ended.
void PtxBlock::end_lanes(Warp& warp, Lanes lanes) {
  ++scheduler.progress;
  emulator::Ordering::arrive(knowledge, {lanes, warp.first_thread});
  running -= std::popcount(lanes);
  warp.live &= ~lanes;
  if (warp.live == 0) --live_warps_;
  for (const auto& group : warp.groups) {
    if (group->state == State::at_warp_barrier) warp.try_to_meet(group->awaited_);
  }
  for (std::uint32_t barrier = 0; barrier < barriers_.size(); ++barrier) count_warp(warp, barrier);
}

}  // namespace lockstep::ptx
