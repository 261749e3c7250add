// A message to this process is delivered within `send`, so each function sends last or copies what it needs.
#include "bootstrap/all_gather.h"

#include <algorithm>
#include <utility>

#include "net/message.h"

namespace lockstep {
namespace {

constexpr Topic gather_topic = 1;

bool lists(const std::vector<int>& ascending, int process) {
  return std::ranges::binary_search(ascending, process);
}

bool answers(const AllGather::Outcome& outcome, int process, const AllGather::Part& part) {
  const auto found = outcome.parts.find(process);
  return found != outcome.parts.end() && found->second.nonce == part.contribution.nonce;
}

}  // namespace

AllGather::Series::Series(AllGather& owner, Key key, int hub, Hooks hooks)
    : owner_(owner), membership_(owner.membership_), key_(key), hub_(hub), hooks_(std::move(hooks)) {
  owner_.series_[key] = this;
}

AllGather::Series::~Series() {
  withdraw();
  if (const auto own = owner_.series_.find(key_); own != owner_.series_.end() && own->second == this)
    owner_.series_.erase(own);
}

std::shared_ptr<const AllGather::Round> AllGather::Series::start(std::vector<int> processes,
                                                                 std::string bytes, bool skips_gone,
                                                                 std::uint64_t label) {
  std::ranges::sort(processes);
  Contribution own{++owner_.last_nonce_, std::move(bytes)};
  Part part{key_, skips_gone ? label : ++rounds_, std::move(own), std::move(processes), skips_gone};
  const auto round = std::make_shared<Round>(Round{std::move(part)});
  pending_ = round;
  review();
  return round;
}

std::vector<int> AllGather::Series::gone_of(const Part& part) const {
  std::vector<int> gone;
  std::ranges::copy_if(part.processes, std::back_inserter(gone), [&](int process) {
    return process != membership_.self() && (membership_.is_gone(process) || hooks_.has_left(process));
  });
  return gone;
}

// Only a process of the set can say who is gone from it, so a hub outside it never decides to skip any.
int AllGather::Series::collector_for(const Part& part, const std::vector<int>& gone) const {
  const Presence hub = membership_.presence(hub_);
  const bool hub_serves = hub == Presence::alive || (hub == Presence::silent && lists(part.processes, hub_));
  if (hub_serves && !part.skips_gone) return hub_;
  return *std::ranges::find_if(part.processes, [&](int process) {
    return process == membership_.self() ||
           !(part.skips_gone ? lists(gone, process) : membership_.is_gone(process));
  });
}

void AllGather::Series::review() {
  // One that has left in good order has told everybody.
  if (const std::shared_ptr<Round> last = last_) {
    const Presence presence = membership_.presence(last->collector);
    const bool has_failed = presence == Presence::lost || presence == Presence::silent;
    const int successor = has_failed ? collector_for(last->part, gone_of(last->part)) : last->collector;
    if (std::exchange(last->collector, successor) != successor) owner_.send(successor, *last->outcome);
  }
  const std::shared_ptr<Round> round = pending_;
  if (!round) return;
  const std::vector<int> gone = gone_of(round->part);
  const int collector = collector_for(round->part, gone);
  const bool has_news = std::exchange(round->part.gone, gone) != gone;
  if (collector != round->collector) {
    if (round->collector >= 0) owner_.update(*round, Update::Kind::withdraw);
    owner_.send(round->collector = collector, round->part);
  } else if (has_news) {
    owner_.update(*round, Update::Kind::gone);
  }
}

void AllGather::Series::give_up() {
  if (const std::shared_ptr<Round> round = pending_) owner_.update(*round, Update::Kind::give_up);
}

void AllGather::Series::withdraw() {
  if (const std::shared_ptr<Round> round = std::exchange(pending_, nullptr))
    owner_.update(*round, Update::Kind::withdraw);
}

// Once this process takes a collector for lost, its successor may have skipped it, and so decided otherwise.
void AllGather::Series::adopt(int collector, const Outcome& outcome) {
  if (!pending_ || !answers(outcome, membership_.self(), pending_->part)) return;
  if (pending_->part.skips_gone && membership_.presence(collector) == Presence::lost) return;
  if (pending_->collector != collector && pending_->collector != membership_.self())
    owner_.update(*pending_, Update::Kind::withdraw);
  pending_->outcome = outcome;
  pending_->collector = collector;
  last_ = std::exchange(pending_, nullptr);
  hooks_.concluded();
}

AllGather::AllGather(Membership& membership) : membership_(membership) {
  membership.subscribe(gather_topic, *this);
}

void AllGather::send(int process, const Message& message) {
  membership_.send(process, gather_topic, net::encode(message));
}

void AllGather::update(const Round& round, Update::Kind kind) {
  const Part& part = round.part;
  send(round.collector, Update{kind, part.key, part.round, part.contribution.nonce, part.gone});
}

void AllGather::received(int process, std::string_view message) {
  Message decoded = net::decode<Message>(message);
  if (auto* part = std::get_if<Part>(&decoded)) return collect(process, std::move(*part));
  if (const auto* update = std::get_if<Update>(&decoded)) return apply(process, *update);
  const Outcome& outcome = std::get<Outcome>(decoded);
  if (const auto series = series_.find(outcome.key); series != series_.end())
    series->second->adopt(process, outcome);
  answer_from(outcome);
}

void AllGather::presence_changed() {
  for (auto& [slot, parts] : collected_)
    std::erase_if(parts, [&](const auto& entry) { return membership_.is_gone(entry.first); });
  std::erase_if(collected_, [](const auto& entry) { return entry.second.empty(); });
  for (const auto& [key, series] : series_) series->review();
}

void AllGather::collect(int process, Part part) {
  if (!is_collecting_) return;
  const auto own = series_.find(part.key);
  if (own != series_.end() && own->second->last_ && answers(*own->second->last_->outcome, process, part))
    return send(process, *own->second->last_->outcome);
  const Slot slot{part.key, part.round};
  collected_[slot][process] = std::move(part);
  try_to_conclude(slot, process, false);
}

void AllGather::apply(int process, const Update& update) {
  const auto slot = collected_.find({update.key, update.round});
  if (slot == collected_.end()) return;
  const auto part = slot->second.find(process);
  if (part == slot->second.end() || part->second.contribution.nonce != update.nonce) return;
  part->second.gone = update.gone;
  if (update.kind != Update::Kind::withdraw)
    return try_to_conclude(slot->first, process, update.kind == Update::Kind::give_up);
  slot->second.erase(part);
  if (slot->second.empty()) collected_.erase(slot);
}

// Ranks may disagree on who takes part in a shrink, so only parts that name each other belong together.
void AllGather::try_to_conclude(Slot slot, int process, bool gives_up) {
  const std::map<int, Part>& parts = collected_.at(slot);
  if (parts.at(process).skips_gone && !gives_up) process = membership_.self();
  if (!is_collecting_ || !parts.contains(process)) return;
  const Part& basis = parts.at(process);
  const bool must_end = gives_up || (!basis.skips_gone && !basis.gone.empty());
  if (!must_end && parts.size() + basis.gone.size() < basis.processes.size()) return;
  Outcome outcome{.key = basis.key, .gone = basis.gone};
  for (const int other : basis.processes) {
    if (lists(basis.gone, other)) continue;
    const auto part = parts.find(other);
    if (part != parts.end() && lists(part->second.processes, process)) {
      outcome.parts.emplace(other, part->second.contribution);
    } else {
      outcome.late.push_back(other);
    }
  }
  if (must_end || outcome.late.empty()) answer_from(outcome);
}

// This process hears last, since it may then end at once.
void AllGather::answer_from(const Outcome& outcome) {
  std::vector<int> answered;
  for (auto slot = collected_.lower_bound({outcome.key, 0});
       slot != collected_.end() && slot->first.first == outcome.key;) {
    std::erase_if(slot->second, [&](const auto& entry) {
      if (!answers(outcome, entry.first, entry.second)) return false;
      answered.push_back(entry.first);
      return true;
    });
    slot = slot->second.empty() ? collected_.erase(slot) : std::next(slot);
  }
  if (answered.empty()) return;
  std::stable_partition(answered.begin(), answered.end(),
                        [&](int process) { return process != membership_.self(); });
  const std::string message = net::encode(Message(outcome));
  for (const int process : answered) membership_.send(process, gather_topic, message);
}

}  // namespace lockstep
