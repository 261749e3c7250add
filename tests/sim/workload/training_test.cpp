#include <random>

#include "sim/workload/clusters.h"
#include "workload/layout_search.h"

namespace lockstep::workload {
namespace {

using namespace test;

Transformer dense() { return Transformer::parse(workload_sample("dense.json"), "dense.json"); }
Transformer with_experts() { return Transformer::parse(workload_sample("experts.json"), "experts.json"); }

Step step_of(const Transformer& model, const Training& training, const Cluster& cluster) {
  CallTimes times(cluster);
  Step step = simulate_training(model, training, cluster, times);
  expect_parts_add_up(step);
  return step;
}

// The sizes are those that the models' makers publish.
TEST(Transformer, CountsTheWeightsOfKnownModels) {
  const auto billions = [](const char* fields) {
    return Transformer::parse(fmt::format("{{{}}}", fields), "c").weights() / 1e9;
  };
  EXPECT_NEAR(with_experts().weights() / 1e9, 46.7, 0.05);
  EXPECT_NEAR(
      billions(R"("model_type": "gpt2", "n_embd": 768, "n_head": 12, "n_layer": 12, "vocab_size": 50257)"),
      0.124, 0.001);
  EXPECT_NEAR(
      billions(
          R"("model_type": "llama", "hidden_size": 16384, "intermediate_size": 53248, "num_attention_heads": 128,
                          "num_key_value_heads": 8, "num_hidden_layers": 126, "vocab_size": 128256, "tie_word_embeddings": false)"),
      405.8, 0.1);
  EXPECT_NEAR(
      billions(
          R"("model_type": "deepseek_v3", "hidden_size": 7168, "intermediate_size": 18432, "moe_intermediate_size": 2048,
                          "num_attention_heads": 128, "num_hidden_layers": 61, "vocab_size": 129280, "n_routed_experts": 256,
                          "n_shared_experts": 1, "num_experts_per_tok": 8, "first_k_dense_replace": 3, "kv_lora_rank": 512,
                          "q_lora_rank": 1536, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128,
                          "hidden_act": "silu", "tie_word_embeddings": false)"),
      671, 1);
  EXPECT_THAT(error_of([&] { billions(R"("hidden_size": 8, "vocab_size": 8, "num_hidden_layers": 1)"); }),
              HasSubstr("num_attention_heads"));
  EXPECT_THAT(error_of([&] { billions(R"("is_encoder_decoder": true)"); }), HasSubstr("encoder"));
  EXPECT_THAT(error_of([&] { billions(R"("attn_layer_period": 8)"); }), HasSubstr("state-space"));
  EXPECT_NEAR(
      billions(
          R"("model_type": "qwen", "hidden_size": 4096, "intermediate_size": 22016, "num_attention_heads": 32,
                          "num_hidden_layers": 32, "vocab_size": 151936, "tie_word_embeddings": false)"),
      7.72, 0.01);
  EXPECT_NEAR(
      billions(
          R"("text_config": {"model_type": "gemma3_text", "hidden_size": 2560, "intermediate_size": 10240,
                          "num_hidden_layers": 34})"),
      3.88, 0.01);
}

TEST(TrainingStep, OneGpuComputesSixOperationsForEachWeightAndToken) {
  const double layer = 1024.0 * (1024 + 2 * 512 + 1024 + 3 * 4096), attention = 1024.0 * 2048;
  const double flops = 6 * (8 * (layer + attention) + 1024.0 * 1000) * 4 * 2048;
  Training training{.batch = 4, .sequence = 2048, .tflops = 100};
  EXPECT_NEAR(step_of(dense(), training, cluster_of(1, 1)).step_us, flops / 100e6, 1e-3);
  training.recomputes = true;
  EXPECT_NEAR(step_of(dense(), training, cluster_of(1, 1)).step_us / (flops / 100e6), 4.0 / 3, 0.005);
}

TEST(TrainingStep, APipelineHasItsBubble) {
  Transformer model = dense();
  model.vocabulary = 1;
  for (const auto& [stages, microbatches] : {std::pair{2, 1}, {4, 2}, {4, 4}, {8, 32}}) {
    const Step step = step_of(model, {.pp = stages, .batch = microbatches, .sequence = 2048, .tflops = 0.1},
                              cluster_of(1, stages));
    EXPECT_NEAR(step.step_us / step.compute_us, (microbatches + stages - 1.0) / microbatches, 0.005);
    EXPECT_NEAR(exposed_us(step, Activity::pp), step.step_us - step.compute_us, 1);
  }
}

TEST(TrainingStep, TensorParallelismExposesItsAllReduces) {
  for (const timing::Library library : {timing::Library::nccl, timing::Library::lockstep}) {
    Cluster cluster = cluster_of(1);
    cluster.library = library;
    const Step step =
        step_of(dense(), {.tp = 8, .splits_sequences = false, .sequence = 8192, .tflops = 1e9}, cluster);
    // Four in a layer, one after the embedding, and one in the head's backward pass.
    EXPECT_NEAR(
        exposed_us(step, Activity::tp) / alone_us(cluster, {1, 8}, Collective::all_reduce, 2 * 8192 * 1024),
        4 * 8 + 2, 0.01);
  }
}

TEST(TrainingStep, ComputationHidesAllButTheLastBucket) {
  const Cluster cluster = cluster_of(4);
  const Step slow = step_of(with_experts(), {.dp = 32, .batch = 32, .sequence = 4096, .tflops = 10}, cluster);
  EXPECT_NEAR(
      exposed_us(slow, Activity::dp) /
          (alone_us(cluster, {4, 8}, Collective::all_reduce, 2 * 4096 * 32000) + slow.calls[0].call.time_us),
      1, 0.01);
  const Step fast =
      step_of(with_experts(), {.dp = 32, .batch = 32, .sequence = 4096, .tflops = 1e9}, cluster);
  double all_us = 0, all_bytes = 0;
  for (const auto& [call, count] : fast.calls) {
    all_us += count * call.time_us;
    all_bytes += count * static_cast<double>(call.bytes);
  }
  EXPECT_NEAR(fast.step_us / all_us, 1, 1e-3);
  EXPECT_NEAR(all_bytes / with_experts().weights(), 2, 1e-6);
}

TEST(TrainingStep, FullShardingGathersTwiceAndReducesOnce) {
  const Training training{.dp = 16, .sharding = Sharding::full, .batch = 16, .sequence = 4096, .tflops = 400};
  std::map<Collective, double> bytes;
  for (const auto& [call, count] : step_of(with_experts(), training, cluster_of(2)).calls)
    bytes[call.collective] += count * static_cast<double>(call.bytes);
  EXPECT_NEAR(bytes[Collective::all_gather] / with_experts().weights(), 4, 0.01);
  EXPECT_NEAR(bytes[Collective::reduce_scatter] / with_experts().weights(), 2, 1e-6);
  EXPECT_NEAR(memory_bytes(dense(), {.sequence = 1}) / dense().weights(), 16, 0.01);
}

TEST(TrainingStep, TheBusiestExpertsSetThePace) {
  Training training{.dp = 8, .ep = 8, .batch = 8, .sequence = 4096, .tflops = 400};
  const Step even = step_of(with_experts(), training, cluster_of(1));
  training.expert_skew = 2;
  const Step skewed = step_of(with_experts(), training, cluster_of(1));
  EXPECT_NEAR(skewed.compute_us - even.compute_us, 6 * 32 * 2 * 3.0 * 4096 * 14336 * 4096 / 400e6, 1);
  EXPECT_GT(exposed_us(skewed, Activity::ep), 1.7 * exposed_us(even, Activity::ep));
}

// On dgx-1, GPUs 0 and 1 have one NIC.
TEST(Traffic, TwoGroupsOnOneLinkTakeTwiceAsLong) {
  const Cluster cluster = cluster_of(2, 8, "dgx-1");
  CallTimes times(cluster);
  const auto slowdown = [&](const std::vector<std::vector<Group>>& phases) {
    Traffic traffic(cluster, times);
    StepTasks tasks;
    tasks.graph.add_track({});
    tasks.end = tasks.graph.add({});
    for (const std::vector<Group>& groups : phases) {
      const int transfer = traffic.transfer(traffic.add_route(traffic.add_phase({}, groups)), Activity::dp,
                                            Collective::all_reduce, 1U << 31);
      tasks.graph.order(tasks.graph.add({.transfer = transfer}), tasks.end);
    }
    return time_step(tasks, &traffic, {}).step_us / traffic.calls()[0].alone_us;
  };
  EXPECT_NEAR(slowdown({{{0, 8}, {2, 10}}}), 1, 0.01);
  EXPECT_NEAR(slowdown({{{0, 8}, {1, 9}}}), 2, 0.02);
  EXPECT_NEAR(slowdown({{{0, 8}}, {{2, 10}}}), 1, 0.01);
  EXPECT_NEAR(slowdown({{{0, 8}}, {{1, 9}}}), 2, 0.02);
}

TEST(TrainingStep, FeelsEachFault) {
  Network network = Topology::preset("dgx-h100").network();
  network.nodes_per_leaf = 4;
  const Training training{.tp = 8, .dp = 16, .batch = 16, .sequence = 128, .tflops = 1e9};
  const auto dp_us = [&](const Cluster& cluster) {
    return exposed_us(step_of(with_experts(), training, cluster), Activity::dp);
  };
  const Cluster healthy = cluster_of(16, 8, "dgx-h100", &network);
  const double healthy_us = dp_us(healthy);
  Cluster cluster = healthy;
  cluster.links = {{healthy.model.topology.find_link("node9/nic3->leaf2.rail3"), 0.25}};
  EXPECT_NEAR(dp_us(cluster) / healthy_us, 4, 0.4);
  // A ring in order leaves each leaf once, so only a scattered one minds a thin spine.
  network.oversubscription = 4;
  cluster = cluster_of(16, 8, "dgx-h100", &network);
  EXPECT_NEAR(dp_us(cluster) / healthy_us, 1, 0.01);
  cluster.is_scattered = true;
  EXPECT_GT(dp_us(cluster) / healthy_us, 2.7);
  cluster = healthy;
  cluster.is_scattered = true;
  EXPECT_NEAR(dp_us(cluster) / healthy_us, 1, 0.01);
  cluster.hashed_flows = 1;
  EXPECT_GT(dp_us(cluster) / healthy_us, 1.8);

  const Training plain{.dp = 8, .batch = 8, .sequence = 4096, .tflops = 1};
  cluster = cluster_of(1);
  const Step usual = step_of(dense(), plain, cluster);
  cluster.stragglers = {{5, 1e5}};
  EXPECT_NEAR(step_of(dense(), plain, cluster).step_us - usual.step_us, 1e5, 1);
  cluster.slow_gpus = {{5, 0.5}};
  EXPECT_NEAR(step_of(dense(), plain, cluster).step_us - usual.step_us, 1e5 + usual.compute_us, 1e3);
}

TEST(TrainingStep, NoFaultMakesItFaster) {
  std::mt19937 engine(1);
  const auto power_of_two = [&](int most) { return 1 << engine() % (most + 1); };
  for (int trial = 0; trial < 40; ++trial) {
    Training training{.tp = power_of_two(3),
                      .pp = power_of_two(2),
                      .dp = 8,
                      .ep = power_of_two(3),
                      .sharding = static_cast<Sharding>(engine() % 3),
                      .batch = std::int64_t{8} * power_of_two(2),
                      .sequence = 1024,
                      .tflops = 400};
    SCOPED_TRACE(flags_of(training));
    Cluster cluster = cluster_of(training.tp * training.pp);
    const Step healthy = step_of(with_experts(), training, cluster);
    EXPECT_TRUE(healthy.range.holds(healthy.step_us));
    cluster.links = {{static_cast<LinkId>(engine() % cluster.model.topology.links()), 0.3}};
    cluster.slow_gpus = {{static_cast<int>(engine() % cluster.ranks()), 0.9}};
    EXPECT_GE(step_of(with_experts(), training, cluster).step_us, healthy.step_us);
  }
}

TEST(TrainingStep, NamesWhatALayoutDoesNotDivide) {
  EXPECT_THAT(misfit(dense(), {.tp = 3}), HasSubstr("16 attention heads"));
  EXPECT_THAT(misfit(dense(), {.tp = 16}), HasSubstr("8 key and value heads"));
  EXPECT_THAT(misfit(dense(), {.pp = 3}), HasSubstr("8 layers"));
  EXPECT_THAT(misfit(dense(), {.pp = 2, .stage_layers = {3, 4}}), HasSubstr("adds up to 7"));
  EXPECT_THAT(misfit(dense(), {.dp = 2, .ep = 2}), HasSubstr("no experts"));
  EXPECT_THAT(misfit(with_experts(), {.dp = 3, .ep = 3}), HasSubstr("8 experts"));
  EXPECT_THAT(misfit(with_experts(), {.dp = 2, .ep = 4}), HasSubstr("does not divide --dp 2"));
  EXPECT_THAT(misfit(dense(), {.dp = 4, .batch = 6}), HasSubstr("--batch 6"));
  EXPECT_THAT(error_of([] { step_of(dense(), {.batch = 1'000'000}, cluster_of(1, 1)); }),
              HasSubstr("the limit"));
}

TEST(LayoutSearch, MakesStagesUnevenWhereItMust) {
  const LayoutSearch search =
      LayoutSearch::run(dense(), {.batch = 24}, {.tp = 1, .pp = 3}, cluster_of(3), 72e9);
  EXPECT_THAT(flags_of(search.layouts.at(0).training), HasSubstr("--stage-layers 3,3,2"));
}

TEST(LayoutSearch, RanksWhatFits) {
  const Cluster cluster = cluster_of(4);
  const Training common{.batch = 32, .sequence = 4096, .tflops = 400};
  const LayoutSearch search = LayoutSearch::run(with_experts(), common, {.microbatch = 1}, cluster, 72e9);
  ASSERT_GT(search.layouts.size(), 10);
  EXPECT_GT(search.too_large, 10);
  for (const auto& [training, memory, step] : search.layouts) {
    EXPECT_EQ(training.ranks(), 32);
    EXPECT_LE(memory, 72e9);
    EXPECT_GE(step.step_us, search.layouts[0].step.step_us);
  }
  EXPECT_EQ(step_of(with_experts(), search.layouts[0].training, cluster).step_us,
            search.layouts[0].step.step_us);
  EXPECT_THAT(error_of([&] { LayoutSearch::run(with_experts(), common, {}, cluster, 1e9); }),
              HasSubstr("no layout fits"));
}

}  // namespace
}  // namespace lockstep::workload
