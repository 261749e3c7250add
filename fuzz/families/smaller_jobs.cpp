#include <algorithm>

#include "fuzz/families/cases.h"

namespace lockstep::fuzz {

using harness::Case;
using harness::CaseJob;
using harness::JobFault;

Case with_some_ranks(const Case& whole, std::span<const int> kept) {
  Case result = harness::restricted_to(whole, kept);
  const auto renumbered = [&](std::vector<int> ranks) {
    std::erase_if(ranks, [&](int rank) { return std::ranges::count(kept, rank) == 0; });
    for (int& rank : ranks) rank = static_cast<int>(std::ranges::find(kept, rank) - kept.begin());
    return ranks;
  };
  for (harness::CaseCall& step : result.calls) {
    if (step.before) step.before->left_out = renumbered(step.before->left_out);
  }
  if (!whole.job) return result;
  CaseJob& job = result.job.emplace(*whole.job);
  job.processes.clear();
  job.faults.clear();
  for (int process = 0, first = 0; const harness::JobProcess& spec : whole.job->processes) {
    const auto held =
        std::ranges::count_if(kept, [&](int rank) { return rank >= first && rank < first + spec.ranks; });
    for (JobFault it : whole.job->faults) {
      if (std::exchange(it.fault.process, static_cast<int>(job.processes.size())) == process && held > 0)
        job.faults.push_back(it);
    }
    if (held > 0) job.processes.push_back({spec.machine, static_cast<int>(held), spec.joins_at});
    first += spec.ranks;
    ++process;
  }
  return result;
}

void renumber_calls(CaseJob& job, std::span<const int> kept) {
  const auto position = [&](int call) {
    return static_cast<int>(
        std::min<std::ptrdiff_t>(std::ranges::lower_bound(kept, call) - kept.begin(), std::ssize(kept) - 1));
  };
  for (harness::JobProcess& process : job.processes) process.joins_at = position(process.joins_at);
  for (JobFault& fault : job.faults) fault.call = position(fault.call);
}

std::vector<Case> with_fewer_faults(const Case& whole) {
  std::vector<Case> smaller;
  for (std::size_t i = 0; whole.job && i < whole.job->faults.size(); ++i) {
    std::vector<JobFault>& faults = smaller.emplace_back(whole).job->faults;
    faults.erase(faults.begin() + static_cast<std::ptrdiff_t>(i));
  }
  return smaller;
}

std::vector<Case> with_a_simpler_job(const Case& whole) {
  std::vector<Case> smaller;
  if (!whole.job) return smaller;
  const auto edited = [&]() -> CaseJob& { return *smaller.emplace_back(whole).job; };
  edited().api = CaseJob::Api::lockstep;
  edited().join = CaseJob::Joining::id;
  edited().transport.clear();
  edited().gpu_direct = false;
  edited().rdma = false;
  edited().are_gpus_linked = true;
  edited().independent_launches = false;
  edited().compare_results = false;
  for (harness::JobProcess& process : edited().processes) process.machine = 0;
  for (harness::JobProcess& process : edited().processes) process.joins_at = 0;
  for (std::size_t i = 0; i < whole.job->faults.size(); ++i) {
    edited().faults[i].steps = 0;
    edited().faults[i].steps /= 2;
  }
  for (std::size_t i = 0; i < whole.calls.size(); ++i) {
    smaller.emplace_back(whole).calls[i].before.reset();
    smaller.emplace_back(whole).calls[i].is_tagged = false;
    smaller.emplace_back(whole).calls[i].is_registered = false;
  }
  return smaller;
}

}  // namespace lockstep::fuzz
