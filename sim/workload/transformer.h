// The shape of a language model, from its Hugging Face configuration.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::workload {

struct Transformer {
  // Errors name `source`, the line and the key.
  static Transformer parse(std::string_view text, const std::string& source);

  int layers() const { return static_cast<int>(has_experts.size()); }
  double mlp_weights(std::int64_t width) const { return (is_gated ? 3.0 : 2.0) * hidden * width; }
  double embedding_weights() const { return 1.0 * vocabulary * hidden; }
  double weights() const;  // Of its matrices; norms and biases are left out.

  std::string type;  // "llama", or "".
  std::int64_t hidden = 0;
  std::int64_t vocabulary = 0;
  std::int64_t longest_sequence = 0;  // Or 0.
  bool ties_embeddings = false;

  int heads = 0;
  int kv_heads = 0;
  double qkv_weights = 0;
  double output_weights = 0;
  double score_width = 0;             // The widths of a query and of a value, over all heads.
  double kept_width = 0;              // Of the queries, keys, values and results.
  std::vector<std::int64_t> windows;  // By layer: how far back attention looks, or 0.

  bool is_gated = false;
  std::int64_t mlp_width = 0;

  std::vector<bool> has_experts;  // By layer.
  int experts = 0;
  int experts_per_token = 0;
  std::int64_t expert_width = 0;
  std::int64_t shared_width = 0;  // Of the experts that every token takes.
};

}  // namespace lockstep::workload
