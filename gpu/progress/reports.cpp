#include "progress/reports.h"

#include <map>
#include <set>
#include <tuple>

#include "vocabulary/agreement.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

std::string wait_lines(std::span<const RankStatus> statuses) {
  constexpr std::size_t most_lines = 16;
  std::map<std::tuple<std::uint64_t, int, std::string>, std::vector<int>> waiters;
  for (const RankStatus& it : statuses) {
    if (it.awaited >= 0) waiters[{it.stuck_call, it.awaited, it.stuck_description}].push_back(it.rank);
  }
  std::string text;
  for (std::size_t line = 0; const auto& [key, ranks] : waiters) {
    const auto& [call, peer, what] = key;
    if (line++ == most_lines) return text + fmt::format("\n  and {} more waits", waiters.size() - most_lines);
    text += fmt::format("\n  {} waited for rank {} in {}", describe_ranks(ranks), peer,
                        call == 0 ? "a send or receive" : fmt::format("call {} ({})", call, what));
  }
  return text;
}

// Those that the others wait for: absent, or behind the first call that anyone is stuck in.
std::string cause_lines(std::span<const RankStatus> statuses) {
  std::uint64_t stuck = UINT64_MAX;
  std::set<int> awaited_in_messages;
  for (const RankStatus& it : statuses) {
    if (it.awaited >= 0 && it.stuck_call != 0) stuck = std::min(stuck, it.stuck_call);
    if (it.awaited >= 0 && it.stuck_call == 0) awaited_in_messages.insert(it.awaited);
  }
  std::map<std::string, std::vector<int>> causes;
  for (const RankStatus& it : statuses) {
    if (!it.absence.empty()) {
      causes[it.absence].push_back(it.rank);
    } else if (stuck != UINT64_MAX && it.calls < stuck) {
      causes[fmt::format("never arrived at call {}; alive, after {} calls", stuck, it.calls)].push_back(
          it.rank);
    } else if (it.awaited < 0 && awaited_in_messages.contains(it.rank)) {
      causes["alive, but not in the matching send or receive"].push_back(it.rank);
    }
  }
  std::string text;
  for (const auto& [cause, ranks] : causes) text += fmt::format("\n  {}: {}", describe_ranks(ranks), cause);
  return text;
}

std::string advice_line(std::span<const RankStatus> statuses) {
  std::vector<int> senders;
  for (const RankStatus& it : statuses) {
    if (it.in_send) senders.push_back(it.rank);
  }
  if (senders.empty()) return "";
  return fmt::format(
      "\n  A send of {} waited for its receive. If that stands behind another send, the program counts on "
      "buffering: put the sends and receives in one group, or let one side receive first",
      describe_ranks(senders));
}

}  // namespace

Error mismatch_report(std::span<const RankStatus> statuses, std::uint64_t call) {
  std::vector<CallClaim> claims;
  for (const RankStatus& it : statuses) {
    if (it.asked_call) claims.push_back({it.rank, &*it.asked_call});
  }
  std::string what = claims.empty() ? "" : disagreement(claims);
  if (what.empty()) what = "ranks disagree on an earlier call, too long ago to say how";
  return make_error(ErrorCode::mismatch,
                    "{}. That is call {} of the communicator, which was aborted. If all ranks make these "
                    "calls, they make them in a different order.",
                    what, call);
}

Error stall_report(std::span<const RankStatus> statuses, std::chrono::milliseconds timeout) {
  return make_error(ErrorCode::timeout,
                    "the time-out of {} ms ran out, and the communicator was aborted:{}{}{}", timeout.count(),
                    cause_lines(statuses), wait_lines(statuses), advice_line(statuses));
}

}  // namespace lockstep
