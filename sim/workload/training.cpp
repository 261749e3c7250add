#include "workload/training.h"

#include <algorithm>
#include <numeric>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::workload {
namespace {

constexpr std::string_view sharding_names[] = {"none", "optimizer", "full"};
constexpr double value_bytes = 2;
constexpr double optimizer_bytes = 12;  // A copy of each weight and Adam's two moments, all f32.

// In a deep pipeline the embedding and the head may each take a layer's place, as in Llama 3's 126 layers on
// 16 stages.
std::vector<int> layers_by_stage(int layers, const Training& training) {
  constexpr int least_deep_pipeline = 8;
  if (!training.stage_layers.empty()) return training.stage_layers;
  if (layers % training.pp == 0) return std::vector(training.pp, layers / training.pp);
  if (training.pp < least_deep_pipeline || (layers + 2) % training.pp != 0 || layers < training.pp) return {};
  std::vector counts(training.pp, (layers + 2) / training.pp);
  --counts.front();
  --counts.back();
  return counts;
}

std::string pipeline_misfit(const Transformer& model, const Training& training) {
  const std::vector<int> counts = layers_by_stage(model.layers(), training);
  if (counts.empty())
    return fmt::format("--pp {} does not divide the model's {} layers; --stage-layers gives uneven stages",
                       training.pp, model.layers());
  if (std::ssize(counts) != training.pp)
    return fmt::format("--stage-layers has {} stages, but --pp is {}", counts.size(), training.pp);
  if (const std::int64_t total = std::accumulate(counts.begin(), counts.end(), std::int64_t{0});
      total != model.layers())
    return fmt::format("--stage-layers adds up to {}, but the model has {} layers", total, model.layers());
  return "";
}

std::string experts_misfit(const Transformer& model, const Training& training) {
  if (model.experts == 0) {
    if (training.ep > 1) return fmt::format("--ep is {}, but the model has no experts", training.ep);
    return training.expert_skew > 1 ? "--expert-skew is given, but the model has no experts" : "";
  }
  if (model.experts % training.ep != 0)
    return fmt::format("--ep {} does not divide the model's {} experts", training.ep, model.experts);
  if (training.dp % training.ep != 0) {
    return fmt::format(
        "--ep {} does not divide --dp {}; as in Megatron, the experts are spread over data-parallel ranks",
        training.ep, training.dp);
  }
  if (training.tp > 1 && !training.splits_sequences) return "experts with --tp need sequence parallelism";
  // A token takes each expert at most once.
  const double most = std::min<double>(training.ep, 1.0 * model.experts / model.experts_per_token);
  if (training.expert_skew <= most) return "";
  return fmt::format("--expert-skew is {:g}, but with --ep {} one rank can get at most {:g} times the mean",
                     training.expert_skew, training.ep, most);
}

class UnitMaker {
 public:
  UnitMaker(const Transformer& model, const Training& training) : model_(model), training_(training) {}

  Unit embedding() const {
    return {.blocks = {{.gathers = false}}, .weights = model_.embedding_weights() / tp_};
  }

  // The logits are kept as bf16 and as f32.
  Unit head() const {
    const double flops = flops_of(model_.embedding_weights());
    const bool is_shared = model_.ties_embeddings && training_.pp == 1;
    return {.blocks = {{.flops = flops, .first_flops = flops, .reduces = false}},
            .weights = is_shared ? 0 : model_.embedding_weights() / tp_,
            .kept_bytes = split_bytes(3.0 * model_.vocabulary)};
  }

  Unit layer(int number) const {
    // A token looks back at half the sequence on average.
    const double sequence = training_.sequence;
    const double window =
        model_.windows[number] > 0 ? std::min<double>(model_.windows[number], sequence) : sequence;
    const double scores = model_.score_width * window * (1 - window / sequence / 2);
    const double weights = model_.qkv_weights + model_.output_weights;
    Unit unit{.blocks = {{flops_of(weights + scores), flops_of(model_.qkv_weights)}},
              .is_layer = true,
              .weights = weights / tp_,
              .kept_bytes = stream_bytes(4) + split_bytes(model_.kept_width)};
    const bool is_routed = model_.has_experts[number];
    if (const std::int64_t width = is_routed ? model_.shared_width : model_.mlp_width; width > 0) {
      const double flops = flops_of(model_.mlp_weights(width));
      unit.blocks.push_back({flops, flops * (model_.is_gated ? 2.0 / 3 : 0.5)});
      unit.weights += model_.mlp_weights(width) / tp_;
      unit.kept_bytes += mlp_bytes(width);
    }
    if (is_routed) add_experts(unit);
    return unit;
  }

  // Of so many copies of the hidden state.
  double stream_bytes(double copies) const {
    return copies * value_bytes * training_.tokens() * model_.hidden / (training_.splits_sequences ? tp_ : 1);
  }

 private:
  double flops_of(double weights) const { return 2 * weights * training_.tokens() / tp_; }
  double split_bytes(double width) const { return value_bytes * training_.tokens() * width / tp_; }
  double mlp_bytes(std::int64_t width) const { return split_bytes((model_.is_gated ? 3.0 : 2.0) * width); }

  void add_experts(Unit& unit) const {
    const double router = 1.0 * model_.hidden * model_.experts;
    const double visits = model_.experts_per_token * training_.expert_skew;
    unit.blocks[0].flops += flops_of(router);
    unit.blocks.push_back(
        {.flops = visits * flops_of(model_.mlp_weights(model_.expert_width)), .is_routed = true});
    unit.weights += router;
    unit.expert_weights = model_.mlp_weights(model_.expert_width) * model_.experts / training_.ep / tp_;
    unit.kept_bytes += visits * (mlp_bytes(model_.expert_width) + stream_bytes(2));
  }

  const Transformer& model_;
  const Training& training_;
  double tp_ = training_.tp;
};

}  // namespace

std::string_view name(Sharding sharding) { return sharding_names[static_cast<int>(sharding)]; }

Sharding parse_sharding(std::string_view text) {
  constexpr std::pair<std::string_view, Sharding> others[] = {{"ddp", Sharding::none},
                                                              {"zero1", Sharding::optimizer},
                                                              {"fsdp", Sharding::full},
                                                              {"zero3", Sharding::full}};
  for (const auto& [spelling, sharding] : others) {
    if (same_name(text, spelling) || same_name(text, name(sharding))) return sharding;
  }
  refuse("unknown sharding {}; use none, optimizer or full", quote(text));
}

std::string misfit(const Transformer& model, const Training& training) {
  const auto divides = [&](std::int64_t count, std::string_view what) {
    return count % training.tp == 0
               ? ""
               : fmt::format("--tp {} does not divide the model's {} {}", training.tp, count, what);
  };
  const bool has_mlp = std::ranges::count(model.has_experts, false) > 0;
  for (const std::string& why :
       {divides(model.heads, "attention heads"), divides(model.kv_heads, "key and value heads"),
        divides(has_mlp ? model.mlp_width : 0, "columns of each MLP"),
        divides(model.expert_width, "columns of each expert"), pipeline_misfit(model, training),
        experts_misfit(model, training)}) {
    if (!why.empty()) return why;
  }
  if (training.batch % (std::int64_t{training.dp} * training.microbatch) == 0) return "";
  return fmt::format("--batch {} is no multiple of --dp {} times --microbatch {}", training.batch,
                     training.dp, training.microbatch);
}

std::vector<std::vector<Unit>> stages_of(const Transformer& model, const Training& training) {
  const UnitMaker maker(model, training);
  std::vector<std::vector<Unit>> stages;
  int layer = 0;
  for (const int count : layers_by_stage(model.layers(), training)) {
    std::vector<Unit>& units = stages.emplace_back();
    if (stages.size() == 1) units.push_back(maker.embedding());
    for (int i = 0; i < count; ++i) units.push_back(maker.layer(layer++));
  }
  stages.back().push_back(maker.head());
  return stages;
}

double memory_bytes(const Transformer& model, const Training& training) {
  const double model_bytes = value_bytes + static_cast<double>(size_of(training.gradients));
  const auto bytes_of_a_weight = [&](double sharers) {
    return model_bytes / (training.sharding == Sharding::full ? sharers : 1) +
           optimizer_bytes / (training.sharding != Sharding::none ? sharers : 1);
  };
  const double input_bytes = UnitMaker(model, training).stream_bytes(1);
  double most = 0;
  int later_stages = training.pp;
  for (const std::vector<Unit>& units : stages_of(model, training)) {
    const auto in_flight =
        static_cast<double>(std::min<std::int64_t>(later_stages--, training.microbatches()));
    double total = 0;
    double largest_weights = 0;
    double largest_kept = 0;
    for (const Unit& unit : units) {
      total += unit.weights * bytes_of_a_weight(training.dp) +
               unit.expert_weights * bytes_of_a_weight(1.0 * training.dp / training.ep) +
               in_flight * (training.recomputes && unit.is_layer ? input_bytes : unit.kept_bytes);
      largest_weights = std::max(largest_weights, unit.weights + unit.expert_weights);
      if (training.recomputes && unit.is_layer) largest_kept = std::max(largest_kept, unit.kept_bytes);
    }
    // FSDP has the unit in hand and the next one whole.
    most = std::max(most, total + largest_kept +
                              (training.sharding == Sharding::full ? 2 * model_bytes * largest_weights : 0));
  }
  return most;
}

}  // namespace lockstep::workload
