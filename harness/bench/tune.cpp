#include "harness/bench/tune.h"

#include "harness/backends/library_session.h"
#include "harness/bench/saved_profile.h"
#include "vocabulary/fail.h"

namespace lockstep::harness {
namespace {

struct Trial {
  Call call;
  ProfileEntry best;
};

std::vector<std::string> algorithms_to_try(const TuneRequest& request, const RunOptions& options,
                                           const Call& call) {
  if (!request.algorithms.empty()) return request.algorithms;
  std::vector<std::string> names;
  const Request asked{call,
                      layout_of(request.setting),
                      PeerAccess::buffers,
                      Placement::out_of_place,
                      request.subject == Subject::host,
                      request.subject != Subject::host};
  for (const Candidate& candidate : options.algorithms().compare(asked).candidates) {
    if (candidate.obstacle.empty()) names.push_back(candidate.algorithm->name);
  }
  return names;
}

std::uint64_t block_bytes(const Call& call) { return largest_block(call) * size_of(call.type); }

void try_algorithm(Bench& bench, const std::string& algorithm, const TuneRequest& request,
                   const LaunchShape& shape, Trial& trial) {
  CaseCall step{trial.call};
  step.call.algorithm = algorithm;
  Measurement measured;
  try {
    measured = bench.measure(step, request.repetition);
  } catch (const Error& error) {
    if (error.lacks_algorithm()) return;
    throw;
  }
  if (!measured.failure.empty())
    fail(ErrorCode::mismatch, "{} by {}: {}", describe(step.call), algorithm, measured.failure);
  if (!trial.best.algorithm.empty() && trial.best.time_us <= measured.time_us) return;
  trial.best = {.collective = step.call.collective,
                .type = step.call.type,
                .reproducible = step.call.reproducible,
                .algorithm = algorithm,
                .shape = shape,
                .time_us = measured.time_us,
                .measured_bytes = block_bytes(step.call)};
}

}  // namespace

Profile tune(const TuneRequest& request, const RunOptions& options,
             const std::function<void(std::size_t, std::size_t)>& progress) {
  std::vector<std::vector<Trial>> trials;
  std::size_t total = 0, done = 0;
  for (const Call& kind : request.calls) {
    std::vector<Trial>& by_size = trials.emplace_back();
    for (const std::uint64_t size : request.sizes) {
      const Call call = call_of_size(kind, request.setting.ranks, size);
      const bool is_new = by_size.empty() ? block_bytes(call) > 0 || call.collective == Collective::barrier
                                          : block_bytes(call) > block_bytes(by_size.back().call);
      if (is_new) by_size.push_back({call});
    }
    if (by_size.empty())
      refuse("the sizes are too small for one element of {} on {} ranks", name(kind.collective),
             request.setting.ranks);
    total += by_size.size() * request.shapes.size();
  }
  Profile profile;
  for (const LaunchShape& shape : request.shapes) {
    Case setting = request.setting;
    setting.settings.launch = shape;
    Bench bench(request.subject, setting, options);
    profile.machine = bench.session().machine();
    if (request.path) require_room_for_profile(*request.path, profile.machine);
    for (std::vector<Trial>& by_size : trials) {
      for (Trial& trial : by_size) {
        for (const std::string& algorithm : algorithms_to_try(request, options, trial.call))
          try_algorithm(bench, algorithm, request, shape, trial);
        progress(++done, total);
      }
    }
  }
  for (const std::vector<Trial>& by_size : trials) {
    for (const Trial& trial : by_size) {
      if (trial.best.algorithm.empty()) refuse("none of the algorithms applies to {}", describe(trial.call));
      profile.entries.push_back(trial.best);
    }
  }
  share_out_sizes(profile);
  if (request.path) add_to_profile_file(*request.path, profile);
  return profile;
}

}  // namespace lockstep::harness
