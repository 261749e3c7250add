// Split, shrink and grow. A child communicator shares its parent's job, and so its connections.
#include <algorithm>
#include <set>

#include "comm/check_settings.h"
#include "comm/comm_state.h"
#include "vocabulary/agreement.h"

namespace lockstep {
namespace {

// One rank's part in a split or a shrink.
struct Regrouper {
  int rank;
  std::stop_token stop;
  std::optional<int> max_blocks;
  std::int64_t color = 0;
  int key = 0;
  std::vector<int> kept;
  std::shared_ptr<CommState> child;
  int rank_in_child = 0;
};
using Regroupers = std::span<Regrouper* const>;

bool any_aborted(Regroupers regroupers) {
  return std::ranges::any_of(regroupers, [](const Regrouper* it) { return it->stop.stop_requested(); });
}

// A child has the parent's settings, but scratch of its own.
Settings inherited(const CommState& parent) {
  Settings settings = parent.settings;
  settings.scratch.clear();
  settings.layout.reset();
  settings.algorithms = parent.given_algorithms;
  settings.timeout = parent.abort().timeout;
  return settings;
}

// Rank i of the child is the parent's members[i].
struct Child {
  Child(CommState& parent, std::vector<int> its_members, std::uint64_t id, Regroupers regroupers,
        bool follows_failure)
      : members(std::move(its_members)) {
    std::vector<int> holders;
    std::vector<Device> devices;
    for (const int rank : members) {
      holders.push_back(parent.group->ranks.in_job[parent.process_of(rank)]);
      if (parent.is_local(rank)) devices.push_back(parent.devices[rank]);
    }
    Settings settings = inherited(parent);
    settings.max_blocks = 0;
    for (const Regrouper* own : regroupers) {
      if (std::ranges::count(members, own->rank) > 0)
        settings.max_blocks =
            least_bound(settings.max_blocks, own->max_blocks.value_or(parent.settings.max_blocks));
    }
    if (parent.settings.layout) settings.layout = parent.settings.layout->subset(members);
    comm = CommState::begin(parent.runtime, parent.group->job, id, holders, devices, settings);
    // Until the child's first all-gather, only the parent can tell of a process that will never make it.
    comm->group->interruption = [&parent, awaited = members, regroupers,
                                 follows_failure](bool has_begun) -> std::optional<Error> {
      if (any_aborted(regroupers) || (!has_begun && !follows_failure && parent.abort().flags.is_stopped()))
        return Error(ErrorCode::aborted, "the communicator was aborted while another was being made of it");
      if (has_begun || !parent.abort().departures.any()) return std::nullopt;
      for (const int rank : awaited) {
        if (parent.abort().departures.has_left(rank))
          return parent.departure_of(rank, "the set-up of a new one");
      }
      return std::nullopt;
    };
  }

  void hand_out(Regroupers regroupers) const {
    for (const int rank : comm->local_ranks()) {
      Regrouper& own = **std::ranges::lower_bound(regroupers, members[rank], {}, &Regrouper::rank);
      own.child = comm->handle_for(own.rank_in_child = rank);
    }
  }

  std::vector<int> members;
  std::shared_ptr<CommState> comm;
};

struct SplitOffer {
  std::uint64_t nonce = 0;
  std::map<int, std::pair<std::int64_t, int>> colors_and_keys;  // By rank.
  LOCKSTEP_FIELDS(nonce, colors_and_keys)
};

void split_for_process(CommState& parent, Regroupers regroupers) {
  SplitOffer own{parent.runtime.platform.random()};
  std::set<std::int64_t> own_colors;
  for (const Regrouper* it : regroupers) {
    own.colors_and_keys[it->rank] = {it->color, it->key};
    if (it->color >= 0) own_colors.insert(it->color);
  }
  const std::vector<SplitOffer> offers = parent.group->all_or_none([&] { return own; }, "called split");
  std::map<std::int64_t, std::set<std::pair<int, int>>> ranked;  // Keys and ranks, by color.
  for (const SplitOffer& offer : offers) {
    for (const auto& [rank, choice] : offer.colors_and_keys)
      ranked[choice.first].emplace(choice.second, rank);
  }
  parent.runtime.retired.free_on(parent.local_gpus());
  std::vector<Child> children;
  for (const std::int64_t color : own_colors) {
    std::vector<int> members;
    for (const auto& [key, rank] : ranked[color]) members.push_back(rank);
    children.emplace_back(parent, std::move(members), CallLog::mix(offers[0].nonce, color), regroupers,
                          false);
  }
  // By ascending color in every process, so that none waits for one that waits for it.
  for (const Child& child : children) child.comm->set_up();
  for (const Child& child : children) child.hand_out(regroupers);
}

struct ShrinkOffer {
  std::uint64_t nonce = 0;
  std::map<int, std::vector<int>> left_out;  // By rank, for the first of its ranks that gave each list.
  std::vector<int> lost;                     // As far as it knows.
  std::vector<int> left;                     // Its ranks that have destroyed the communicator.
  LOCKSTEP_FIELDS(nonce, left_out, lost, left)
};

class Shrinking {
 public:
  Shrinking(CommState& parent, Regroupers regroupers)
      : parent_(parent), group_(*parent.group), regroupers_(regroupers) {}

  // If a process dies at any step, the others find it gone in the second all-gather, and begin again.
  void run() {
    net::StopWhen is_stopped([&](bool /*thorough*/) { return any_aborted(regroupers_); });
    for (std::vector<int> present = processes_of(regroupers_[0]->kept);;) {
      offers_ = group_.survivors.gather_survivors(present, 0, own_offer(), is_stopped);
      const Child child(parent_, agree_on_members(), offers_.begin()->second.nonce, regroupers_, true);
      if (std::ssize(child.members) < parent_.ranks()) group_.abort.set_successor(true);
      child.comm->abort().set_successor(true);
      std::optional<net::ErrorMessage> failure;
      try {
        child.comm->set_up();
      } catch (const Error& error) {
        failure = error;
      }
      const std::vector<int> makers = processes_of(child.members);
      present.clear();
      for (const auto& [process, theirs] :
           group_.survivors.gather_survivors(makers, child.comm->group->id, failure, is_stopped)) {
        present.push_back(process);
        if (!failure) failure = theirs;
      }
      if (failure && present == makers) throw failure->error();
      if (present != makers && !have_others_finished(child)) continue;
      group_.abort.note_shrunk(child.comm->group->id);
      child.comm->abort().set_successor(false);
      return child.hand_out(regroupers_);
    }
  }

 private:
  // Word that a process has finished and destroyed the parent may overtake the all-gather's outcome, or
  // outlive its collector.
  bool have_others_finished(const Child& child) const {
    const auto lock = group_.job->engine->lock_control();
    return group_.abort.has_closed_after(child.comm->group->id);
  }

  std::vector<int> processes_of(std::span<const int> ranks) const {
    std::set<int> processes;
    for (const int rank : ranks) processes.insert(parent_.process_of(rank));
    return {processes.begin(), processes.end()};
  }

  std::vector<int> all_but(std::span<const int> ascending) const {
    std::vector<int> others;
    for (int rank = 0; rank < parent_.ranks(); ++rank) {
      if (!std::ranges::binary_search(ascending, rank)) others.push_back(rank);
    }
    return others;
  }

  ShrinkOffer own_offer() const {
    ShrinkOffer offer{.nonce = parent_.runtime.platform.random(), .lost = group_.lost_ranks()};
    for (const Regrouper* it : regroupers_) {
      if (it == regroupers_[0] || it->kept != regroupers_[0]->kept)
        offer.left_out[it->rank] = all_but(it->kept);
    }
    for (const int rank : parent_.local_ranks()) {
      if (group_.abort.departures.has_left(rank)) offer.left.push_back(rank);
    }
    return offer;
  }

  // One that all would keep is absent only if it is gone. Needs the control plane's lock.
  bool is_gone(int rank) const {
    const int process = parent_.process_of(rank);
    if (offers_.contains(process)) return std::ranges::binary_search(offers_.at(process).left, rank);
    bool all_keep = true;
    for (const auto& [sender, offer] : offers_) {
      if (std::ranges::binary_search(offer.lost, rank)) return true;
      for (const auto& [keeper, left_out] : offer.left_out)
        all_keep &= !std::ranges::binary_search(left_out, rank);
    }
    return all_keep || group_.abort.is_lost(process) || group_.abort.has_closed(process);
  }

  // Some may list a dead rank and others not, so the lists are compared without the dead.
  std::vector<int> agree_on_members() const {
    const auto lock = group_.job->engine->lock_control();
    const auto living = [&](std::vector<int> ranks) {
      std::erase_if(ranks, [&](int rank) { return is_gone(rank); });
      return ranks;
    };
    std::vector<int> members = living(regroupers_[0]->kept);
    require_majority(members);
    std::vector<Claim> claims;
    std::map<std::vector<int>, std::string> described;
    for (const auto& [process, offer] : offers_) {
      for (const auto& [rank, left_out] : offer.left_out) {
        const auto [known, is_new] = described.try_emplace(left_out);
        if (is_new) known->second = describe_ranks(living(all_but(left_out)));
        claims.push_back({rank, known->second});
      }
    }
    require_agreement("left_out", claims, "would keep");
    return members;
  }

  // Ranks that are gone, and not known to have ended, may be shrinking on the other side of a cut in the
  // network. Only one side can have a majority.
  void require_majority(std::span<const int> present) const {
    std::vector<int> absent = regroupers_[0]->kept;
    std::erase_if(absent, [&](int rank) {
      return offers_.contains(parent_.process_of(rank)) || group_.abort.has_ended(parent_.process_of(rank));
    });
    if (present.size() > absent.size() || (present.size() == absent.size() && present[0] < absent[0])) return;
    fail(ErrorCode::network,
         "shrink needs a majority, and has only {}; {} may be going on elsewhere. If that is known not to be "
         "so, name them in left_out",
         describe_ranks(present), describe_ranks(absent));
  }

  CommState& parent_;
  ProcessGroup& group_;
  Regroupers regroupers_;
  std::map<int, ShrinkOffer> offers_;
};

}  // namespace

std::optional<Communicator> Communicator::split(std::int64_t color, int key,
                                                std::optional<int> max_blocks) const {
  CommState& parent = state();
  Regrouper own{rank_, parent.next_abort_of(rank_), max_blocks, color, key};
  check();
  parent.meet("split", rank_, own, [&](Regroupers all) { split_for_process(parent, all); });
  if (!own.child) return std::nullopt;
  return Communicator(std::move(own.child), own.rank_in_child);
}

Communicator Communicator::shrink(std::span<const int> left_out, std::optional<int> max_blocks) const {
  CommState& parent = state();
  const std::set<int> dropped(left_out.begin(), left_out.end());
  for (const int rank : dropped) {
    if (rank < 0 || rank >= size())
      refuse("rank {}: left_out has {}; ranks are from 0 to {}", rank_, rank, size() - 1);
    if (rank == rank_) refuse("rank {}: left_out has this rank; those left out don't call shrink", rank_);
  }
  Regrouper own{rank_, parent.next_abort_of(rank_), max_blocks};
  std::vector<int> kept_here;
  for (int rank = 0; rank < size(); ++rank) {
    if (dropped.contains(rank)) continue;
    own.kept.push_back(rank);
    if (parent.is_local(rank)) kept_here.push_back(rank);
  }
  net::StopWhen is_stopped([&](bool /*thorough*/) { return own.stop.stop_requested(); });
  Meeting meeting = parent.meeting("shrink", {&rank_, 1}, kept_here);
  meeting.stop = &is_stopped;
  meeting.is_excused = [&](int rank) { return parent.abort().departures.has_left(rank); };
  if (!parent.threads.meet(meeting, own, [&](Regroupers all) { Shrinking(parent, all).run(); }))
    fail(ErrorCode::aborted, "the communicator was aborted during shrink");
  return {std::move(own.child), own.rank_in_child};
}

Communicator Communicator::grow(const UniqueId& id, int size) const {
  const int old_size = state().ranks();
  if (size < old_size) refuse("size is {}; a communicator of {} ranks can't grow to that", size, old_size);
  return join(Job::from_id(id, size, {rank_}, state().next_abort_of(rank_)), device(), inherited(state()));
}

}  // namespace lockstep
