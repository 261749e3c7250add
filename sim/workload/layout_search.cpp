#include "workload/layout_search.h"

#include <fmt/format.h>

#include <algorithm>

#include "vocabulary/fail.h"

namespace lockstep::workload {
namespace {

std::vector<int> divisors_of(int number, std::optional<int> fixed, int most = INT32_MAX) {
  if (fixed) return number % *fixed == 0 ? std::vector{*fixed} : std::vector<int>();
  std::vector<int> divisors;
  for (int divisor = 1; divisor <= std::min(number, most); ++divisor) {
    if (number % divisor == 0) divisors.push_back(divisor);
  }
  return divisors;
}

// Nothing where they are even. The last stage has the head and the first the embedding, so they are the first
// to get fewer.
std::vector<int> uneven_stages(int layers, int stages) {
  if (layers % stages == 0 || layers < stages) return {};
  std::vector<int> counts(stages, layers / stages + 1);
  const int fewer = stages - layers % stages;
  for (int i = 0; i < fewer; ++i) --counts[i == 0 ? stages - 1 : i - 1];
  return counts;
}

// Tensor parallelism stays within an NVLink domain, and FSDP takes a pipeline's place, unless they are asked
// for.
std::vector<Training> shapes_of(const Transformer& model, Training training, const FixedChoices& fixed,
                                const Cluster& cluster) {
  std::vector<Training> shapes;
  const bool has_own_stages = !training.stage_layers.empty();
  const int domain_ranks = cluster.gpus_per_node * cluster.model.topology.network().nvlink_domain_nodes;
  for (const int tp : divisors_of(cluster.ranks(), fixed.tp, domain_ranks)) {
    for (const int pp : divisors_of(cluster.ranks() / tp, fixed.pp, model.layers())) {
      training.tp = tp;
      training.pp = pp;
      training.dp = cluster.ranks() / tp / pp;
      if (!has_own_stages) training.stage_layers = uneven_stages(model.layers(), pp);
      if (training.dp != fixed.dp.value_or(training.dp)) continue;
      for (const int ep : divisors_of(training.dp, fixed.ep, std::max(model.experts, 1))) {
        training.ep = ep;
        shapes.push_back(training);
      }
    }
  }
  return shapes;
}

std::vector<Training> variants_of(Training training, const FixedChoices& fixed) {
  std::vector<Training> variants;
  training.expert_skew = std::min<double>(training.expert_skew, training.ep);
  for (const Sharding sharding : {Sharding::none, Sharding::optimizer, Sharding::full}) {
    const bool is_usual =
        sharding == Sharding::none || (training.dp > 1 && (sharding != Sharding::full || training.pp == 1));
    if (fixed.sharding ? sharding != *fixed.sharding : !is_usual) continue;
    for (const int microbatch : fixed.microbatch ? std::vector{*fixed.microbatch} : std::vector{1, 2, 4}) {
      training.sharding = sharding;
      training.microbatch = microbatch;
      variants.push_back(training);
    }
  }
  return variants;
}

}  // namespace

std::string flags_of(const Training& training) {
  const std::string stages = training.stage_layers.empty()
                                 ? ""
                                 : fmt::format(" --stage-layers {}", fmt::join(training.stage_layers, ","));
  return fmt::format("--tp {} --pp {} --dp {} --ep {} --microbatch {} --shard {}{}", training.tp, training.pp,
                     training.dp, training.ep, training.microbatch, name(training.sharding), stages);
}

LayoutSearch LayoutSearch::run(const Transformer& model, const Training& common, const FixedChoices& fixed,
                               const Cluster& cluster, double usable_bytes) {
  cluster.validate();
  LayoutSearch search;
  CallTimes times(cluster);
  std::string last_misfit = "the flags' product does not divide them";
  std::optional<RankedLayout> smallest;
  for (const Training& shape : shapes_of(model, common, fixed, cluster)) {
    for (const Training& training : variants_of(shape, fixed)) {
      if (const std::string why = misfit(model, training); !why.empty()) {
        last_misfit = fmt::format("for one, {}", why);
        continue;
      }
      RankedLayout layout{training, memory_bytes(model, training)};
      if (!smallest || layout.memory_bytes < smallest->memory_bytes) smallest = layout;
      if (layout.memory_bytes > usable_bytes) {
        ++search.too_large;
        continue;
      }
      try {
        layout.step = simulate_training(model, training, cluster, times);
        search.layouts.push_back(std::move(layout));
      } catch (const Error& error) {
        search.left_out.push_back(fmt::format("{} is left out: {}.", flags_of(training), error.what()));
      }
    }
  }
  if (!smallest)
    refuse("no layout divides the model, the batch of {} and the {} GPUs; {}", common.batch, cluster.ranks(),
           last_misfit);
  if (search.layouts.empty() && !search.left_out.empty())
    refuse("no layout can be simulated: {}", search.left_out[0]);
  if (search.layouts.empty()) {
    refuse("no layout fits in {:.1f} GiB of each GPU: the smallest, {}, needs {:.1f} GiB; try more GPUs{}",
           usable_bytes / 0x1p30, flags_of(smallest->training), smallest->memory_bytes / 0x1p30,
           common.recomputes ? "" : ", or --recompute");
  }
  std::ranges::stable_sort(search.layouts, {}, [](const RankedLayout& it) { return it.step.step_us; });
  return search;
}

}  // namespace lockstep::workload
