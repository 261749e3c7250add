#include "harness/run/case_run.h"

#include <algorithm>

#include "vocabulary/fail.h"

namespace lockstep::harness {
namespace {

int stream_count(const Case& test_case) {
  int count = std::max<int>(1, test_case.abort_order.size());
  for (const CaseCall& step : test_case.calls) count = std::max(count, step.stream + 1);
  return count;
}

}  // namespace

std::string describe_call(const Case& test_case, std::size_t index, std::size_t first_number) {
  return fmt::format("call {} ({})", first_number + index, describe(test_case.calls[index].call));
}

CaseRun::CaseRun(const Case& test_case, Session& session, Expectations& expectations,
                 std::size_t first_number)
    : case_(test_case),
      session_(session),
      expectations_(expectations),
      first_number_(first_number),
      streams_(session, stream_count(test_case)),
      returned_(all_ranks(), [](int /*rank*/) { return 0; }) {
  for (std::size_t call = 0; call < case_.calls.size(); ++call) {
    Resources& own = resources_.emplace_back();
    const int replays = case_.calls[call].graph_replays;
    for (int replay = 0; replay < std::max(replays, 1); ++replay)
      own.replays.push_back(buffers_for(call, replay));
    if (replays > 0 || case_.calls[call].in_stream) own.captured = buffers_for(call, 1);
    const auto event = [&](int rank) { return Event(session.device(rank)); };
    own.starts = {all_ranks(), event};
    own.ends = {all_ranks(), event};
  }
}

void CaseRun::run(Outcome& outcome) {
  for (std::size_t first = 0, end = 0; first < case_.calls.size(); first = end) {
    if (case_.calls[first].graph_replays > 0) {
      replay({first, end = graph_end(case_, first), all_ranks()});
      continue;
    }
    for (end = first; end < case_.calls.size() && case_.calls[end].graph_replays == 0;) ++end;
    session_.in_threads(case_.settings.threads, [&](RankRange ranks) {
      for (std::size_t call = first; call < end; call = group_end(case_, call))
        make_plainly({call, group_end(case_, call), ranks});
    });
  }
  streams_.synchronize();
  session_.check();
  outcome.transports = session_.transports();
  judge_calls(case_.calls.size(), outcome);
  if (outcome.failure.empty()) abort_stuck_communicators();
}

void CaseRun::judge_returned(Outcome& outcome) { judge_calls(std::ranges::min(returned_.all()), outcome); }

ByRank<RankBuffers> CaseRun::buffers_for(std::size_t call, int replay) {
  const Expected& expected = expectations_.of(call, replay);
  return {all_ranks(),
          [&](int rank) { return RankBuffers(session_, expected, rank, case_.settings.guards); }};
}

template <class Visit>
void CaseRun::for_each(const Part& part, Visit visit) {
  for (std::size_t call = part.first; call < part.end; ++call) {
    for (int rank = part.ranks.begin; rank < part.ranks.end; ++rank)
      visit(call, rank, streams_.of(rank, case_.calls[call].stream));
  }
}

void CaseRun::start(const Part& part) {
  for_each(part, [&](std::size_t call, int rank, const Stream& stream) {
    resources_[call].starts[rank].record(stream);
    for (const Delay& delay : case_.delays) {
      if (delay.call == call && delay.rank == rank)
        stream.delay(std::chrono::microseconds(delay.duration_us));
    }
  });
}

void CaseRun::issue(const Part& part) {
  for (std::size_t first = part.first; first < part.end; first = group_end(case_, first)) {
    session_.group([&] {
      for_each({first, group_end(case_, first), part.ranks}, [&](std::size_t call, int rank,
                                                                 const Stream& stream) {
        const CaseCall& step = case_.calls[call];
        const Resources& own = resources_[call];
        const Buffers buffers = (own.captured.empty() ? own.replays[0] : own.captured)[rank].buffers();
        session_.issue(step, call_by(step, rank, case_.ranks), rank, buffers, stream);
      });
    });
  }
}

void CaseRun::finish(const Part& part) {
  for_each(part, [&](std::size_t call, int rank, const Stream& stream) {
    resources_[call].ends[rank].record(stream);
  });
}

void CaseRun::expect_mismatch(const Part& part) {
  const std::string& field = case_.calls[part.first].disagree->field;
  std::string got = "no error";
  try {
    issue(part);
  } catch (const Error& error) {
    got = error.what();
    if (error.code() == ErrorCode::mismatch && got.starts_with("ranks disagree on " + field + ":")) return;
  }
  fail(ErrorCode::mismatch, "{}: the ranks disagree on {}, and rank {} got {}",
       describe_call(case_, part.first), field, part.ranks.begin, got);
}

void CaseRun::copy_in(const Part& part, int replay) {
  for_each(part, [&](std::size_t call, int rank, const Stream& stream) {
    Resources& own = resources_[call];
    if (!own.captured.empty()) own.captured[rank].copy_from(own.replays[replay][rank], stream);
  });
}

void CaseRun::copy_out(const Part& part, int replay) {
  for_each(part, [&](std::size_t call, int rank, const Stream& stream) {
    Resources& own = resources_[call];
    if (replay == 0) returned_[rank] = call + 1;
    if (own.captured.empty()) return;
    own.replays[replay][rank].copy_from(own.captured[rank], stream);
    own.captured[rank].spoil(stream);
  });
}

void CaseRun::make_plainly(const Part& part) {
  start(part);
  copy_in(part, 0);
  case_.calls[part.first].disagree && !session_.is_of_a_job() ? expect_mismatch(part) : issue(part);
  finish(part);
  copy_out(part, 0);
}

// The host has no graphs, so there each replay makes the calls again. Only the library orders a replay
// against the calls on other streams.
void CaseRun::replay(const Part& part) {
  std::vector<int> used;
  for (std::size_t call = part.first; call < part.end; ++call) {
    if (std::ranges::count(used, case_.calls[call].stream) == 0) used.push_back(case_.calls[call].stream);
  }
  const Graphs& graphs =
      graphs_.emplace_back(has_graphs() ? streams_.capture(used, [&] { issue(part); }) : Graphs());
  for (int number = case_.calls[part.first].graph_replays - 1; number >= 0; --number) {
    copy_in(part, number);
    start(part);
    streams_.gather(used);
    for (const auto& [lead, graph] : graphs) graph.launch(streams_.of(lead, used[0]));
    if (!has_graphs()) issue(part);
    streams_.scatter(used);
    finish(part);
    copy_out(part, number);
  }
}

void CaseRun::take_launches(std::vector<CallOutcome>& calls) {
  for (std::size_t first = 0; first < calls.size(); first = graph_end(case_, first)) {
    for (int time = 0; time < (has_graphs() ? 1 : std::max(case_.calls[first].graph_replays, 1)); ++time) {
      for (std::size_t call = first; call < graph_end(case_, first); ++call)
        calls[call].launch =
            case_.calls[call].disagree ? Launch{"none"} : session_.take_launch(case_.calls[call]);
    }
  }
}

void CaseRun::judge_calls(std::size_t end, Outcome& outcome) {
  outcome.calls.resize(end);
  take_launches(outcome.calls);
  for (std::size_t call = 0; call < end; ++call) {
    // Between processes, a call may have moved data before its mismatch was found.
    if (case_.calls[call].disagree && session_.is_of_a_job()) continue;
    CallOutcome& result = outcome.calls[call];
    const Resources& own = resources_[call];
    for (int rank = all_ranks().begin; rank < all_ranks().end; ++rank)
      result.measured_us = std::max(result.measured_us, own.ends[rank].microseconds_since(own.starts[rank]));
    const Standard standard = standard_for(session_, case_.calls[call], result.launch);
    for (int number = static_cast<int>(own.replays.size()) - 1; number >= 0; --number) {
      result.judgement = judge(expectations_.of(call, number), own.replays[number].all(), standard);
      if (!outcome.failure.empty() || result.judgement.failure.empty()) continue;
      const std::string which =
          case_.calls[call].graph_replays == 0 ? "" : fmt::format(", replay {}", own.replays.size() - number);
      outcome.failure = fmt::format("{} by {}{}: {}", describe_call(case_, call, first_number_),
                                    result.launch.algorithm, which, result.judgement.failure);
    }
  }
}

// A barrier is captured for all GPUs and launched on the first alone. Ranks on one GPU can't be left stuck.
void CaseRun::abort_stuck_communicators() {
  for (int stream = 0; stream < std::ssize(case_.abort_order) && has_graphs(); ++stream) {
    const CaseCall barrier{.call = {.collective = Collective::barrier},
                           .communicator = case_.abort_order[stream]};
    const Graphs& graphs = graphs_.emplace_back(streams_.capture({&stream, 1}, [&] {
      session_.group([&] {
        for (int rank = 0; rank < case_.ranks; ++rank)
          session_.issue(barrier, barrier.call, rank, {}, streams_.of(rank, stream));
      });
    }));
    graphs.at(0).launch(streams_.of(0, stream));
    streams_.of(0, stream).is_idle();
  }
  for (int stream = 0; stream < std::ssize(case_.abort_order); ++stream) {
    session_.abort(case_.abort_order[stream]);
    streams_.of(0, stream).synchronize();
  }
}

}  // namespace lockstep::harness
