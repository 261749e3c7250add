#include "cli/simulation/training_flags.h"

#include <algorithm>
#include <cmath>

#include "topology/catalog.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::cli {
namespace {

constexpr double usual_share_of_peak = 0.45;
constexpr double usable_share_of_memory = 0.9;
constexpr std::int64_t usual_sequence = 4096;
constexpr std::int64_t most_tokens = 1 << 30;

double tflops_from(const Arguments& arguments, const GpuModel& gpu, std::vector<std::string>& assumptions) {
  const GpuFacts* facts = gpu_in_product_name(gpu.name);
  if (const std::optional<double> given = arguments.positive_number("--tflops")) {
    if (*given < 1e-6 || *given > 1e12) refuse("--tflops is {:g}; it must be from 1e-6 to 1e12", *given);
    return *given;
  }
  if (facts == nullptr || facts->peak_tflops <= 0)
    refuse("the speed of {} is not known; give --tflops", quote(gpu.name));
  const double tflops = std::round(usual_share_of_peak * facts->peak_tflops);
  assumptions.push_back(
      fmt::format("A GPU is taken to achieve {:g} TFLOPS, 45% of its peak; --tflops gives yours.", tflops));
  return tflops;
}

}  // namespace

void refuse_training_flags(const Arguments& arguments, std::string_view why) {
  for (const Flag& flag : training_flags) {
    if (arguments.has(flag.names)) refuse("{} {}", flag.names, why);
  }
}

workload::FixedChoices fixed_choices_from(const Arguments& arguments) {
  const auto count = [&](const char* flag) -> std::optional<int> {
    return arguments.integer(flag, 1, max_ranks);
  };
  workload::FixedChoices fixed{count("--tp"), count("--pp"), count("--dp"), count("--ep"),
                               count("--microbatch")};
  if (const auto sharding = arguments.text("--shard")) fixed.sharding = workload::parse_sharding(*sharding);
  if (!fixed.pp && arguments.has("--stage-layers")) fixed.pp = arguments.list("--stage-layers").size();
  return fixed;
}

workload::Training training_from(const Arguments& arguments, const workload::Transformer& model,
                                 const GpuModel& gpu, std::vector<std::string>& assumptions) {
  const workload::FixedChoices fixed = fixed_choices_from(arguments);
  workload::Training training{.tp = fixed.tp.value_or(1),
                              .pp = fixed.pp.value_or(1),
                              .dp = fixed.dp.value_or(fixed.ep.value_or(1)),
                              .ep = fixed.ep.value_or(1),
                              .stage_layers = arguments.integers("--stage-layers", 0, model.layers()),
                              .sharding = fixed.sharding.value_or(workload::Sharding::none),
                              .splits_sequences = !arguments.has("--no-sequence-parallel"),
                              .recomputes = arguments.has("--recompute"),
                              .microbatch = fixed.microbatch.value_or(1),
                              .tflops = tflops_from(arguments, gpu, assumptions),
                              .gradients = parse_type(arguments.text("--gradients").value_or("bf16")),
                              .expert_skew = arguments.positive_number("--expert-skew").value_or(1)};
  if (training.ranks() > max_ranks)
    refuse("--tp, --pp and --dp give {} ranks; the limit is 2^20", training.ranks());
  if (training.expert_skew < 1)
    refuse("--expert-skew is {:g}; the busiest rank has at least the mean, 1", training.expert_skew);
  if (!is_float(training.gradients))
    refuse("--gradients is {}; it must be a floating-point type", name(training.gradients));
  training.batch = arguments.integer("--batch", 1, most_tokens)
                       .value_or(std::int64_t{training.microbatch} * training.pp * training.dp);
  training.sequence =
      arguments.integer("--sequence", 1, most_tokens)
          .value_or(model.longest_sequence > 0 ? std::min(model.longest_sequence, usual_sequence)
                                               : usual_sequence);
  if (!arguments.has("--batch"))
    assumptions.push_back(
        fmt::format("A step is taken to have {} sequences; --batch gives yours.", training.batch));
  if (!arguments.has("--sequence"))
    assumptions.push_back(
        fmt::format("A sequence is taken to have {} tokens; --sequence gives yours.", training.sequence));
  return training;
}

std::optional<double> usable_memory_from(const Arguments& arguments, const GpuModel& gpu) {
  if (const std::optional<std::uint64_t> bytes = arguments.size("--memory")) {
    if (*bytes < 1 << 20) refuse("--memory is {} bytes; give a unit, as in 80G", *bytes);
    return static_cast<double>(*bytes);
  }
  const GpuFacts* facts = gpu_in_product_name(gpu.name);
  return facts != nullptr && facts->memory_gib > 0
             ? std::optional(usable_share_of_memory * facts->memory_gib * 0x1p30)
             : std::nullopt;
}

}  // namespace lockstep::cli
