// Jobs: where their processes are, how they regroup, and what goes wrong.
#include <algorithm>
#include <bit>

#include "fuzz/families/cases.h"
#include "fuzz/families/draw_call.h"
#include "fuzz/families/draw_machine.h"

namespace lockstep::fuzz {
namespace {

using harness::Case;
using harness::CaseCall;
using harness::CaseJob;
using harness::JobFault;
using harness::Regroup;
using harness::Stage;
using FaultKind = emulator::Fault::Kind;

void draw_processes(Draw& draw, Case& drawn) {
  CaseJob& job = *drawn.job;
  const int machines = draw.pick({1, 1, 2, 2, 3, 8}), crowd_odds = draw.pick({0, 0, 3, 1});
  const bool is_dealt_round = draw.one_in(4);
  for (int left = drawn.ranks; left > 0; left -= job.processes.back().ranks)
    job.processes.push_back({.ranks = draw.one_in(crowd_odds) ? draw.between(1, std::min(left, 3)) : 1});
  const int processes = static_cast<int>(job.processes.size()), used = std::min(machines, processes);
  for (int i = 0; i < processes; ++i)
    job.processes[i].machine = is_dealt_round ? i % used : i * used / processes;
}

void draw_way_of_joining(Draw& draw, const Scope& scope, Case& drawn) {
  CaseJob& job = *drawn.job;
  const harness::SweepFilter& only = scope.filter;
  if (std::ranges::any_of(scope.subjects, harness::has_own_machine) && only.algorithms.empty() &&
      draw.one_in(5))
    job.api = draw.one_in(3) ? CaseJob::Api::nccl_non_blocking : CaseJob::Api::nccl;
  job.rdma = emulator::has_rdma() && draw.one_in(3);
  job.gpu_direct = job.rdma && !draw.one_in(3);
  if (draw.one_in(6))
    job.transport = job.rdma ? "ucx" : job.machines() == 1 && draw.one_in(2) ? "shm" : "tcp";
  job.are_gpus_linked = !draw.one_in(6);
  if (job.api != CaseJob::Api::lockstep) return;
  if (draw.one_in(3)) job.join = static_cast<CaseJob::Joining>(draw.between(1, 5));
  job.independent_launches = draw.one_in(4);
  job.compare_results = draw.one_in(12);
}

Regroup draw_regroup(Draw& draw, int ranks) {
  using Kind = Regroup::Kind;
  Regroup regroup{
      draw.pick({Kind::synchronize, Kind::synchronize, Kind::split, Kind::split, Kind::shrink, Kind::grow})};
  if (regroup.kind == Kind::split) {
    const int colors = draw.between(1, 3), lowest = draw.one_in(4) ? -1 : 0;
    for (int rank = 0; rank < ranks; ++rank) regroup.colors.push_back(draw.between(lowest, colors - 1));
    regroup.is_reversed = draw.one_in(3);
  }
  for (int left = regroup.kind == Kind::shrink ? draw.between(0, 2) : 0; left > 0; --left)
    regroup.left_out.push_back(draw.between(0, ranks - 1));
  return regroup;
}

void draw_regroups(Draw& draw, Case& drawn) {
  const int odds = draw.pick({0, 1, 2, 3});
  std::vector<harness::JobProcess>& processes = drawn.job->processes;
  for (std::size_t call = 0; call < drawn.calls.size(); call = harness::graph_end(drawn, call)) {
    if (!draw.one_in(odds)) continue;
    const Regroup& regroup = drawn.calls[call].before.emplace(draw_regroup(draw, drawn.ranks));
    if (regroup.kind != Regroup::Kind::grow || call == 0 || processes.back().joins_at > 0) continue;
    for (int i = draw.between(1, std::max<int>(processes.size() - 1, 1)); i < std::ssize(processes); ++i)
      processes[i].joins_at = static_cast<int>(call);
  }
}

void draw_ways_of_calling(Draw& draw, Case& drawn) {
  const bool is_nccl = drawn.job->api != CaseJob::Api::lockstep;
  const int tagged_odds = is_nccl ? 0 : draw.pick({0, 1, 2}),
            registered_odds = is_nccl                 ? 0
                              : drawn.job->gpu_direct ? draw.pick({0, 1, 2})
                                                      : draw.pick({0, 0, 0, 1, 2});
  for (CaseCall& step : drawn.calls) {
    step.is_tagged = step.point_to_point && step.graph_replays == 0 && draw.one_in(tagged_odds);
    step.is_registered = harness::can_be_registered(step) && draw.one_in(registered_odds);
  }
}

// From 1 to `most`, as likely in each decade.
std::int64_t draw_scale(Draw& draw, std::int64_t most) {
  return 1 + static_cast<std::int64_t>(draw.below(
                 std::max<std::int64_t>(most >> draw.below(std::bit_width<std::uint64_t>(most)), 1)));
}

JobFault draw_fault(Draw& draw, const Case& drawn, int kind, bool follows_another) {
  const CaseJob& job = *drawn.job;
  constexpr int last_kind = static_cast<int>(FaultKind::failed_allocation);
  JobFault it{.deed = static_cast<JobFault::Deed>(std::max(kind - last_kind, 0))};
  it.fault = {kind > last_kind ? FaultKind::kill : static_cast<FaultKind>(kind),
              static_cast<int>(draw.below(job.processes.size()))};
  it.call = static_cast<int>(draw.below(drawn.calls.size()));
  it.during =
      follows_another && draw.one_in(2)
          ? Stage::recovery
          : draw.pick({Stage::join, Stage::calls, Stage::calls, Stage::calls, Stage::calls, Stage::end});
  if (const auto& before = drawn.calls[it.call].before;
      before && before->kind != Regroup::Kind::synchronize && draw.one_in(2))
    it.during = Stage::regroup;
  if (it.deed == JobFault::Deed::exit && draw.one_in(2)) it.during = Stage::end;
  if (it.deed == JobFault::Deed::late_join) it.during = Stage::join;
  if (it.during != Stage::regroup && it.during != Stage::calls) it.call = 0;
  if (it.deed == JobFault::Deed::none) it.steps = draw.below(draw.pick({30, 100, 300, 1000, 3000}));

  using std::chrono::microseconds;
  const FaultKind own = it.fault.kind;
  const microseconds spell(draw.pick(
      {draw_scale(draw, 1'000'000), 1000 * draw_scale(draw, 4000), 1000L * draw.between(1, 20'000)}));
  if (it.deed == JobFault::Deed::late_join || own == FaultKind::pause) it.fault.duration = spell;
  if (own == FaultKind::delay) it.fault.duration = microseconds(draw_scale(draw, 50'000));
  if (own != FaultKind::partition && own != FaultKind::one_way_partition) return it;
  if (draw.one_in(2)) it.fault.duration = spell;
  for (int machine = 0; machine < job.machines() && job.machines() > 2; ++machine) {
    if (!draw.one_in(4)) (draw.one_in(2) ? it.fault.from : it.fault.to).push_back(machine);
  }
  if (job.machines() <= 2 && draw.one_in(2)) it.fault.to = {job.processes[it.fault.process].machine};
  return it;
}

// Simulated time costs little but is not free, so the time-out is short where it may run out.
void draw_faults(Draw& draw, Case& drawn) {
  const auto draw_kind = [&] {
    const bool has_network = drawn.job->machines() > 1;
    for (;;) {
      const int kind = draw.one_in(4) ? 0 : draw.between(0, 12);
      const auto is = [&](FaultKind it) { return kind == static_cast<int>(it); };
      if (has_network ||
          !(is(FaultKind::crash) || is(FaultKind::partition) || is(FaultKind::one_way_partition)))
        return kind;
    }
  };
  std::vector<JobFault>& faults = drawn.job->faults;
  for (int left = draw.pick({0, 0, 1, 1, 1, 1, 2, 2, 3, 4}), kind = 0; left > 0; --left) {
    if (faults.empty() || draw.one_in(2)) kind = draw_kind();
    faults.push_back(draw_fault(draw, drawn, kind, !faults.empty()));
  }
  if (draw.one_in(12)) {  // A process ends just after a call, whose last bytes it may still hold.
    const int process = static_cast<int>(draw.below(drawn.job->processes.size()));
    faults = {{.fault = {FaultKind::short_writes, process}, .during = Stage::join},
              {.deed = JobFault::Deed::exit, .fault = {FaultKind::kill, process}, .during = Stage::end}};
    if (draw.one_in(2)) faults.pop_back();
  }
  for (int call = 0; call < std::ssize(drawn.calls); ++call) {  // Some time out in a shrink, and try another.
    const std::optional<Regroup>& before = drawn.calls[call].before;
    if (!before || before->kind != Regroup::Kind::shrink || !draw.one_in(4)) continue;
    const int process = static_cast<int>(draw.below(drawn.job->processes.size()));
    faults = {{.fault = {FaultKind::pause, process, std::chrono::milliseconds(draw.between(2000, 10'000))},
               .during = Stage::regroup,
               .call = call,
               .steps = draw.below(draw.pick({10, 100}))}};
  }
  drawn.settings.timeout_ms = faults.empty() ? 10'000 : draw.pick({2000, 3000, 3000, 8000});
}

}  // namespace

bool runs_jobs(Subject subject) { return subject == Subject::host || harness::has_own_machine(subject); }

Case draw_job(Draw& draw, const Scope& scope) {
  const Subject subject = draw.among(scope.subjects);
  for (int attempts_left = 200;; --attempts_left) {
    Case drawn{.ranks = !scope.filter.ranks.empty() ? draw.among(scope.filter.ranks)
                        : draw.one_in(50)           ? draw.between(6, 9)
                                                    : draw.pick({2, 2, 2, 2, 3, 3, 3, 3, 4, 4, 5}),
               .seed = draw.below(1'000'000),
               .job = CaseJob()};
    draw_processes(draw, drawn);
    draw_way_of_joining(draw, scope, drawn);
    drawn.settings.gpus = draw.pick({0, 0, 0, 1, 2});
    draw_settings(draw, drawn);
    drawn.settings.own_scratch = false;
    drawn.settings.threads = draw.one_in(3) ? 3 : 1;
    draw_calls(draw, scope, drawn, drawn.job->api != CaseJob::Api::lockstep);
    draw_regroups(draw, drawn);
    draw_ways_of_calling(draw, drawn);
    draw_faults(draw, drawn);
    const Subject tried =
        drawn.job->api == CaseJob::Api::lockstep && runs_jobs(subject) ? subject : Subject::emu;
    if (attempts_left == 0 || harness::why_unsupported(tried, drawn).empty()) return drawn;
  }
}

}  // namespace lockstep::fuzz
