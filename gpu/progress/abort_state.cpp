#include "progress/abort_state.h"

#include <algorithm>
#include <bit>

#include "trace/log.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

// A process that exits without destroying its communicator looks dead, so the others may end the last call.
constexpr auto grace_after_loss = 250ms;
constexpr auto time_to_note_waits = 100ms;  // For stopped ranks to say what they were waiting for.
constexpr auto time_to_answer = 1500ms;     // Longer than it takes to miss a heartbeat.
constexpr auto time_for_turn = 100ms;
constexpr auto time_for_verdict = 5s;
constexpr auto vigil_after_call = 1s;  // In which a kernel's mismatch is looked for at every tick.

}  // namespace

AbortState::AbortState(JoinedJob& job, Topic topic, const RankMap& ranks, const LaunchSets& sets,
                       const CallLog& log, std::chrono::milliseconds first_timeout)
    : timeout(first_timeout),
      flags(ranks.ranks()),
      departures(ranks.ranks()),
      bell(job.engine->platform),
      job_(job),
      topic_(topic),
      ranks_(ranks),
      sets_(sets),
      log_(log) {
  const auto lock = job.engine->lock_control();
  membership().subscribe(topic, *this);
  presence_changed();
}

// An inquiry that is under way needs this process, so it is seen through first.
AbortState::~AbortState() {
  if (flags.is_stopped() && ranks_.processes() > 1) await_verdict();
  const auto lock = job_.engine->lock_control();
  membership().unsubscribe(topic_);
  if (ranks_.processes() == 1) return;
  Goodbye goodbye{.closes = true, .has_successor = has_successor_, .shrunk_to = shrunk_to_};
  if (!is_large()) goodbye.verdict = verdict_;  // Otherwise it has been announced.
  for (int set = 0; set < std::ssize(sets_); ++set) {
    for (const int rank : sets_[set]) goodbye.ranks.push_back(departures.totals_of(rank, log_.calls(set)));
  }
  membership().announce(topic_, net::encode(Notice(std::move(goodbye))));
}

void AbortState::pin_flags(SharedMemory pinned) {
  const auto lock = job_.engine->lock_control();
  flags.move_to(std::move(pinned));
}

void AbortState::explain_with(const void* key, Explanation explanation) {
  const auto lock = job_.engine->lock_control();
  if (!explanation) examine();
  explanation ? void(explanations_[key] = std::move(explanation)) : void(explanations_.erase(key));
}

void AbortState::stop() {
  is_handled_ = true;
  log_.note_stop();
  flags.stop();
  bell.ring();
  job_.engine->wake();
}

void AbortState::tell(int process, const Notice& notice) {
  if (process != ranks_.self && !has_closed(process))
    membership().send(ranks_.in_job[process], topic_, net::encode(notice));
}

// In a large job many notice a failure at once, and could not each connect to all. So they take turns, and
// the first to speak silences the rest. Each turn has twice the processes of the last, from all over the job.
int AbortState::turn_of(int process) const {
  return static_cast<int>(process * 2654435761ULL % ranks_.processes());
}

void AbortState::tell_all(const Notice& notice) {
  if (!is_large()) return tell_each(notice);
  untold_ = {notice, now() + time_for_turn * std::bit_width<unsigned>(turn_of(ranks_.self))};
  if (verdict_) membership().announce(topic_, net::encode(notice));
}

void AbortState::tell_each(const Notice& notice) {
  for (int process = 0; process < ranks_.processes(); ++process) tell(process, notice);
  if (inquiry_) inquiry_->since = now();
}

void AbortState::adopt(const Error& verdict) {
  if (!verdict_) verdict_ = verdict;
  stop();
}

void AbortState::conclude(const Error& reason) {
  if (verdict_) return;
  log_at(LogLevel::error, "a communicator is aborted: {}", reason.what());
  adopt(reason);
  tell_all(net::ErrorMessage(reason));
}

void AbortState::inquire(std::uint64_t call) {
  stop();
  inquiry_ = {call, now()};
  tell_all(Question{call});
}

void AbortState::fail(const Error& reason) {
  const auto lock = job_.engine->lock_control();
  if (flags.is_stopped()) examine();
  if (!is_handled_) conclude(reason);
}

void AbortState::fail_and_throw(const Error& reason) {
  fail(reason);
  throw_verdict();
}

bool AbortState::accept(std::optional<std::uint64_t> differing_call) {
  if (!differing_call) return true;
  const auto lock = job_.engine->lock_control();
  if (!is_handled_) inquire(*differing_call);
  return false;
}

// The call logs say how the calls differ, unless that was too long ago.
void AbortState::fail_to_agree(int rank, int peer, std::uint64_t call) {
  if (accept(log_.audit(ranks_.process_of[peer])))
    fail(make_error(ErrorCode::mismatch, "ranks {} and {} disagree on call {} or an earlier one", rank, peer,
                    call));
}

std::optional<std::string> AbortState::unmet_need() const {
  // Ranks that all meet on the host launch nothing that lacks its partner.
  if (!departures.any() || (ranks_.processes() == 1 && sets_.size() == 1)) return std::nullopt;
  for (int set = 0; set < std::ssize(sets_); ++set) {
    for (const int rank : sets_[set]) {
      if (auto need = departures.unmet_need(rank, log_.calls(set))) return need;
    }
  }
  return std::nullopt;
}

void AbortState::review() {
  if (!log_.audit_all() && !unmet_need() && !has_lender_stopped()) return;
  const auto lock = job_.engine->lock_control();
  examine();
  if (has_lender_stopped()) stop();
}

// Looks for a failure that nobody has reported yet.
void AbortState::examine() {
  if (is_handled_) return;
  if (const auto call = log_.audit_all()) return inquire(*call);
  if (!flags.is_stopped()) {
    if (const auto need = unmet_need())
      conclude(withdrawals_.empty() ? Error(ErrorCode::network, *need) : withdrawal_verdict());
    return;
  }
  for (const auto& [key, explanation] : explanations_) {
    if (const std::optional<Error> reason = explanation()) return conclude(*reason);
  }
  for (const int rank : ranks_.local_ranks()) {
    if (const std::string wrong = flags.wrong_message_at(rank); !wrong.empty())
      return conclude({ErrorCode::mismatch, wrong});
  }
  if (flags.has_timed_out()) return inquire(0);
  if (!withdrawals_.empty()) return conclude(withdrawal_verdict());
  if (!outlived_.empty()) return conclude(loss_of(outlived_));
  conclude({ErrorCode::aborted, "the communicator was aborted by " + ranks_.describe(ranks_.self)});
}

// The waiter turns the state machine itself, since a job of one process has no thread to do it.
bool AbortState::await_verdict() {
  return net::Wait{.platform = job_.engine->platform, .timeout = time_for_verdict, .bell = &bell}.until([&] {
    const auto lock = job_.engine->lock_control();
    examine();
    close_inquiry();
    return verdict_.has_value();
  }) == net::WaitResult::done;
}

void AbortState::throw_verdict() {
  const bool has_verdict = await_verdict();
  const auto lock = job_.engine->lock_control();
  if (!has_verdict)
    conclude(
        {ErrorCode::aborted, "another process aborted the communicator, and fell silent before it said why"});
  throw Error(*verdict_);
}

AbortState::Answer AbortState::statuses(std::uint64_t asked_call) const {
  Answer answer;
  const SharedDescriptor asked = log_.descriptor(asked_call);
  for (int set = 0; set < std::ssize(sets_); ++set) {
    for (const int rank : sets_[set]) {
      RankStatus& status = answer.emplace_back(RankStatus{.rank = rank, .calls = log_.calls(set)});
      if (asked && status.calls >= asked_call) status.asked_call = asked->call;
      const std::optional<kernels::Awaited> awaited = flags.awaited_by(rank);
      if (!awaited) continue;
      status.awaited = static_cast<int>(awaited->peer);
      status.in_send = awaited->in_send != 0;
      // A kernel knows only the low half of its call's number.
      if (awaited->call != 0)
        status.stuck_call = status.calls - static_cast<std::uint32_t>(status.calls - awaited->call);
      const SharedDescriptor stuck = log_.descriptor(status.stuck_call);
      status.stuck_description = stuck ? describe(stuck->call) : "made long before";
    }
  }
  return answer;
}

void AbortState::answer_questions() {
  std::erase_if(questions_, [&](const auto& entry) {
    const Inquiry& question = entry.second;
    const Answer answer = statuses(question.call);
    const bool is_settled = std::ranges::all_of(answer, [&](const RankStatus& it) {
      return question.call == 0 ? it.awaited >= 0 : it.asked_call.has_value();
    });
    if (!is_settled && now() - question.since < time_to_note_waits) return false;
    tell(entry.first, answer);
    return true;
  });
}

void AbortState::close_inquiry() {
  if (!inquiry_ || verdict_ || untold_) return;
  const bool is_overdue = now() - inquiry_->since > time_to_answer;
  if (is_overdue)
    membership().give_up_unreachable();  // Before the verdict, so that all who hear it can shrink.
  answers_[ranks_.self] = statuses(inquiry_->call);
  std::vector<RankStatus> all(ranks_.ranks());
  for (int process = 0; process < ranks_.processes(); ++process) {
    if (const auto answer = answers_.find(process); answer != answers_.end()) {
      for (const RankStatus& status : answer->second) all.at(status.rank) = status;
      continue;
    }
    if (!is_overdue && !has_closed(process) && !is_lost(process)) return;
    const char* absence = has_closed(process)  ? "has destroyed its communicator"
                          : !is_lost(process)  ? "sends no heartbeat and no answer; stopped, or cut off"
                          : has_ended(process) ? "dead"
                                               : "could not be reached";
    for (const int rank : ranks_.ranks_of[process]) all[rank] = {rank, absence};
  }
  conclude(inquiry_->call != 0 ? mismatch_report(all, inquiry_->call) : stall_report(all, timeout));
}

bool AbortState::has_closed(int process) const {
  return closed_.contains(process) || membership().is_gone(ranks_.in_job[process], Presence::left);
}

bool AbortState::is_lost(int process) const {
  return !closed_.contains(process) && membership().is_gone(ranks_.in_job[process], Presence::lost);
}

bool AbortState::has_ended(int process) const {
  const auto closed = closed_.find(process);
  return closed != closed_.end() ? !closed->second : membership().has_ended(ranks_.in_job[process]);
}

Error AbortState::loss_of(std::span<const int> processes) const {
  const bool died = std::ranges::all_of(processes, [&](int process) { return has_ended(process); });
  return make_error(ErrorCode::network, "{} {} ({}), and the communicator was aborted",
                    ranks_.describe(processes), died ? "died" : "could not be reached",
                    membership().why_lost(ranks_.in_job[processes[0]]));
}

void AbortState::presence_changed() {
  for (int process = 0; !first_loss_ && process < ranks_.processes(); ++process) {
    if (is_lost(process)) first_loss_ = now();
  }
  bell.ring();
}

void AbortState::judge_losses() {
  if (!first_loss_ || verdict_ || inquiry_) return;
  // Or a process that exits on finding a mismatch would leave the others to think that it merely died.
  for (const auto& [process, call] : askers_) {
    if (call != 0) return inquire(call);
  }
  if (now() - *first_loss_ < grace_after_loss) return;
  std::vector<int> lost;
  for (int process = 0; process < ranks_.processes(); ++process) {
    if (is_lost(process)) lost.push_back(process);
  }
  // One that is only out of reach takes nothing from the proxy, which would hold up all of a rank's calls.
  const bool goes_on = outlives_processes_ && !is_handled_ &&
                       std::ranges::all_of(lost, [&](int process) { return has_ended(process); });
  if (!lost.empty() && !goes_on) return conclude(loss_of(lost));
  first_loss_.reset();
  for (const int process : outlived_ = std::move(lost)) {
    for (const int rank : ranks_.ranks_of[process]) flags.note_end(rank);
  }
}

void AbortState::withdraw(int local_rank) {
  const auto lock = job_.engine->lock_control();
  withdrawals_.emplace(local_rank, now());
  mark_withdrawals();
  if (ranks_.processes() > 1) membership().announce(topic_, net::encode(Notice(Withdrawal{local_rank})));
  job_.engine->wake();
}

bool AbortState::mark_withdrawals() {
  bool has_more = false;
  for (const auto& [rank, due] : withdrawals_) {
    if (now() < due) {
      has_more = true;
    } else if (!flags.has_ended(rank)) {
      flags.note_end(rank);
      has_withdrawal_ = true;
      bell.ring();
    }
  }
  return has_more;
}

Error AbortState::withdrawal_verdict() const {
  return make_error(ErrorCode::aborted, "the communicator was aborted by rank {}",
                    withdrawals_.begin()->first);
}

bool AbortState::tick() {
  examine();
  if (untold_ && now() >= untold_->due) tell_each(std::exchange(untold_, {})->notice);
  answer_questions();
  close_inquiry();
  judge_losses();
  if (std::exchange(calls_seen_, log_.calls()) != calls_seen_) last_call_ = now();
  return mark_withdrawals() || !questions_.empty() || untold_ ||
         (!verdict_ && (is_handled_ || first_loss_ || now() - last_call_ < vigil_after_call));
}

// A process that has died or left breaks its connections too, and there is a better report of that, or no
// failure at all. So it is for the other end to conclude, if it is still there.
void AbortState::report_disconnect(int process, const std::string& why) {
  const auto lock = job_.engine->lock_control();
  tell(process, Disconnect{why});
}

void AbortState::note_departure(int local_rank, bool is_state_kept) {
  const auto holds = [&](const std::vector<int>& set) { return std::ranges::binary_search(set, local_rank); };
  const RankTotals totals = departures.totals_of(
      local_rank, log_.calls(static_cast<int>(std::ranges::find_if(sets_, holds) - sets_.begin())));
  departures.add(totals);
  bell.ring();
  const std::vector<int>& local = ranks_.local_ranks();
  if (ranks_.processes() == 1 && sets_.size() == 1) return;
  if (!is_state_kept && std::ranges::all_of(local, [&](int rank) { return departures.has_left(rank); }))
    return;
  const auto lock = job_.engine->lock_control();
  examine();
  if (ranks_.processes() > 1) membership().announce(topic_, net::encode(Notice(Goodbye{.ranks = {totals}})));
}

void AbortState::received(int job_process, std::string_view message) {
  const int process = job_process < std::ssize(ranks_.from_job) ? ranks_.from_job[job_process] : -1;
  if (process < 0 || process == ranks_.self) return;
  auto notice = net::decode<Notice>(message);
  if (const auto* verdict = std::get_if<net::ErrorMessage>(&notice)) {
    if (!verdict_ || turn_of(process) < turn_of(ranks_.self)) untold_.reset();
    adopt(verdict->error());
  } else if (const auto* question = std::get_if<Question>(&notice)) {
    if (untold_ && !verdict_) {
      untold_.reset();
      inquiry_.reset();
    }
    stop();
    questions_[process] = {askers_[process] = question->call, now()};
  } else if (auto* answer = std::get_if<Answer>(&notice)) {
    answers_[process] = std::move(*answer);
  } else if (auto* goodbye = std::get_if<Goodbye>(&notice)) {
    if (goodbye->verdict) adopt(goodbye->verdict->error());
    for (RankTotals& totals : goodbye->ranks) departures.add(std::move(totals));
    if (goodbye->closes) closed_[process] = goodbye->has_successor;
    others_children_.insert(goodbye->shrunk_to);
    bell.ring();
  } else if (const auto* withdrawal = std::get_if<Withdrawal>(&notice)) {
    if (withdrawal->rank >= 0 && withdrawal->rank < ranks_.ranks())
      withdrawals_.emplace(withdrawal->rank, now() + grace_after_loss);
  } else if (!is_handled_) {
    conclude(make_error(
        ErrorCode::network, "the connection of {} to {} failed ({}), and the communicator was aborted",
        ranks_.describe(process), ranks_.describe(ranks_.self), std::get<Disconnect>(notice).why));
  }
}

}  // namespace lockstep
