// How a model is trained: its parallel layout, its batch, and what each GPU then holds and computes.
#pragma once

#include <optional>

#include "lockstep/types.h"
#include "workload/transformer.h"

namespace lockstep::workload {

// What the data-parallel ranks divide among themselves.
enum class Sharding : std::uint8_t {
  none,       // DDP.
  optimizer,  // Megatron's distributed optimizer, or ZeRO's first stage.
  full,       // FSDP, or ZeRO's third stage.
};
std::string_view name(Sharding sharding);
Sharding parse_sharding(std::string_view text);

// As in Megatron, ranks run through tp first, then dp, then pp, and each `ep` data-parallel ranks hold all
// experts.
struct Training {
  std::int64_t ranks() const { return std::int64_t{tp} * pp * dp; }
  std::int64_t microbatches() const { return batch / dp / microbatch; }
  double tokens() const { return 1.0 * microbatch * sequence; }  // Of a microbatch.

  int tp = 1;
  int pp = 1;
  int dp = 1;
  int ep = 1;
  std::vector<int> stage_layers;  // If they are not even.
  Sharding sharding = Sharding::none;
  bool splits_sequences = true;  // Megatron's sequence parallelism.
  bool recomputes = false;

  std::int64_t batch = 1;
  int microbatch = 1;
  int sequence = 1;
  double tflops = 1;
  Type gradients = Type::bf16;
  double expert_skew = 1;  // The tokens of the busiest expert-parallel rank, over the mean.
};

// Why the layout does not divide the model or the batch, or "".
std::string misfit(const Transformer& model, const Training& training);

// Work between two of tensor parallelism's calls, on one GPU and for one microbatch's forward pass.
struct Block {
  double flops = 0;
  double first_flops = 0;  // Of its first product, whose gradients hide the calls of the backward pass.
  bool gathers = true;     // It starts with a product that is split by columns.
  bool reduces = true;     // It ends with one that is split by rows.
  bool is_routed = false;
};

// A layer, the embedding or the head, as one GPU has it.
struct Unit {
  std::vector<Block> blocks;
  bool is_layer = false;
  double weights = 0;
  double expert_weights = 0;
  double kept_bytes = 0;  // A microbatch's activations.
};

// The layout must fit, here and below.
std::vector<std::vector<Unit>> stages_of(const Transformer& model, const Training& training);

// Of the fullest GPU: weights, gradients, Adam's state and activations.
double memory_bytes(const Transformer& model, const Training& training);

}  // namespace lockstep::workload
