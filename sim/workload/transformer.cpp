// Each family of models has names of its own for the same few numbers.
#include "workload/transformer.h"

#include <algorithm>

#include "files/json_reader.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::workload {
namespace {

constexpr std::int64_t widest = 1 << 24;
constexpr std::int64_t most_layers = 10'000;

using Keys = std::initializer_list<std::string_view>;

bool is_one_of(std::string_view name, Keys names) { return std::ranges::count(names, name) > 0; }

class Config {
 public:
  // A model with images or sound keeps its language model apart, and some keep their attention and experts
  // apart.
  explicit Config(const JsonField& root) : objects_{root} {
    for (const std::string_view key : {"text_config", "llm_config", "language_config"}) {
      if (const auto inner = root.find(key); inner && inner->is_object())
        objects_.insert(objects_.begin(), *inner);
    }
    for (const std::string_view key : {"ffn_config", "attn_config"}) {
      if (const auto inner = root.find(key); inner && inner->is_object()) objects_.push_back(*inner);
    }
  }

  std::optional<JsonField> find(Keys keys) const {
    for (const JsonField& object : objects_) {
      for (const std::string_view key : keys) {
        if (auto field = object.find(key); field && !field->is_null()) return field;
      }
    }
    return std::nullopt;
  }

  std::int64_t number(Keys keys, std::int64_t absent, std::int64_t least = 1,
                      std::int64_t most = widest) const {
    const std::optional<JsonField> field = find(keys);
    return field ? field->integer(least, most) : absent;
  }

  std::int64_t required(Keys keys, std::int64_t most = widest) const {
    if (!find(keys))
      refuse(fmt::format("the key {} is missing; add it with the model's value", quote(*keys.begin())));
    return number(keys, 0, 1, most);
  }

  // For a family whose saved configurations leave out what has its default.
  void add_defaults(std::string_view json) { objects_.push_back(JsonField::parse(json, "the defaults")); }

  bool says(Keys keys, bool absent = false) const { return find(keys) ? find(keys)->boolean() : absent; }
  std::string text(Keys keys) const {
    return find(keys) && find(keys)->is_string() ? find(keys)->string() : "";
  }
  [[noreturn]] void refuse(const std::string& cause) const { objects_[0].refuse(cause); }

 private:
  std::vector<JsonField> objects_;
};

// Latent attention, as in DeepSeek, projects queries, keys and values through narrow layers.
void read_latent_attention(const Config& config, Transformer& model) {
  const double heads = model.heads;
  const double plain = config.required({"qk_nope_head_dim"}), rotary = config.required({"qk_rope_head_dim"});
  const double value = config.required({"v_head_dim"}), kv_rank = config.required({"kv_lora_rank"});
  const double query = heads * (plain + rotary), q_rank = config.number({"q_lora_rank"}, 0, 0);
  model.kv_heads = model.heads;
  model.qkv_weights = (q_rank > 0 ? q_rank * (model.hidden + query) : model.hidden * query) +
                      model.hidden * (kv_rank + rotary) + kv_rank * heads * (plain + value);
  model.output_weights = heads * value * model.hidden;
  model.score_width = query + heads * value;
  model.kept_width = 2 * model.score_width;
}

void read_attention(const Config& config, Transformer& model) {
  model.heads = config.required({"num_attention_heads", "n_head", "n_heads", "num_heads"});
  if (config.find({"kv_lora_rank"})) return read_latent_attention(config, model);
  const bool has_one_key = config.says({"multi_query"}) && !config.says({"new_decoder_architecture"});
  model.kv_heads = has_one_key ? 1
                               : config.number({"num_key_value_heads", "num_kv_heads", "n_head_kv",
                                                "kv_n_heads", "multi_query_group_num"},
                                               model.heads);
  if (model.heads % model.kv_heads != 0)
    config.refuse(fmt::format("its {} key and value heads don't divide its {} attention heads",
                              model.kv_heads, model.heads));
  const double head = config.number({"head_dim", "kv_channels"}, model.hidden / model.heads);
  if (head == 0)
    config.refuse(fmt::format("its {} heads are more than its hidden size of {}", model.heads, model.hidden));
  model.qkv_weights = model.hidden * head * (model.heads + 2 * model.kv_heads);
  model.output_weights = model.hidden * head * model.heads;
  model.score_width = 2 * head * model.heads;
  model.kept_width = 2 * head * (model.heads + model.kv_heads);
}

void read_windows(const Config& config, Transformer& model) {
  const std::int64_t window =
      config.says({"use_sliding_window"}, true) ? config.number({"sliding_window"}, 0, 0) : 0;
  const std::int64_t period =
      config.number({"sliding_window_pattern"}, model.type == "gemma2" ? 2 : most_layers + 1);
  for (int layer = 0; layer < model.layers(); ++layer)
    model.windows.push_back((layer + 1) % period == 0 ? 0 : window);
  const std::optional<JsonField> kinds = config.find({"layer_types", "layers_block_type"});
  if (!kinds) return;
  const std::vector<JsonField> list = kinds->list();
  for (std::size_t layer = 0; layer < std::min(list.size(), model.windows.size()); ++layer) {
    const std::string& kind = list[layer].string();
    if (!is_one_of(kind, {"full_attention", "attention", "sliding_attention", "chunked_attention"}))
      list[layer].refuse(
          fmt::format("layers of the type {} are not modelled, only those with attention", quote(kind)));
    model.windows[layer] = kind == "sliding_attention" ? window : 0;
  }
}

// A configuration does not say if its MLP has a gate, but these follow from its family and its activation.
bool has_gate(const Config& config, const std::string& type) {
  const std::string activation =
      config.text({"hidden_act", "hidden_activation", "activation_function", "activation"});
  if (type.starts_with("gemma") ||
      is_one_of(type, {"llama", "mistral", "mixtral", "dbrx", "chatglm", "qwen", "modernbert"}))
    return true;
  if (!activation.empty()) return is_one_of(activation, {"silu", "swish", "swiglu", "geglu"});
  return !config.find({"n_embd", "n_embed", "n_layer", "d_model", "multi_query"}) &&
         !is_one_of(type, {"falcon", "opt", "bert"});
}

void read_experts(const Config& config, Transformer& model) {
  const int experts =
      config.number({"num_local_experts", "num_experts", "n_routed_experts", "moe_num_experts"}, 0, 0);
  if (experts <= 1) return;
  model.experts = experts;
  model.experts_per_token = config.required(
      {"num_experts_per_tok", "experts_per_token", "moe_top_k", "moe_k", "top_k_experts"}, experts);
  model.expert_width = config.number({"moe_intermediate_size"}, model.mlp_width);
  const std::int64_t shared =
      config.number({"n_shared_experts", "num_shared_experts"}, model.type.starts_with("llama4") ? 1 : 0, 0);
  model.shared_width = config.number({"shared_expert_intermediate_size", "shared_intermediate_size"},
                                     shared * model.expert_width, 0);
  model.mlp_width = config.number({"intermediate_size_mlp"}, model.mlp_width);
  const std::int64_t first = config.number({"first_k_dense_replace"}, 0, 0);
  const std::int64_t step = config.number({"decoder_sparse_step", "interleave_moe_layer_step"}, 1);
  const std::optional<JsonField> frequency = config.find({"moe_layer_freq"});
  const std::vector<JsonField> listed =
      frequency && frequency->is_list() ? frequency->list() : std::vector<JsonField>();
  for (int layer = 0; layer < model.layers(); ++layer) {
    const bool is_due = layer < std::ssize(listed) ? listed[layer].integer(0, 1) == 1
                                                   : !frequency || frequency->is_list() ||
                                                         layer % frequency->integer(1, widest) == 0;
    model.has_experts[layer] = is_due && layer >= first && (layer + 1) % step == 0;
  }
  if (const auto dense = config.find({"mlp_only_layers"})) {
    for (const JsonField& layer : dense->list())
      model.has_experts[layer.integer(0, model.layers() - 1)] = false;
  }
}

}  // namespace

Transformer Transformer::parse(std::string_view text, const std::string& source) {
  Config config(JsonField::parse(text, source));
  const Keys hidden_keys = {"hidden_size", "n_embd", "n_embed", "d_model", "dim"};
  if (config.text({"model_type"}).starts_with("gemma3")) {
    config.add_defaults(
        R"({"vocab_size": 262208, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
                            "sliding_window_pattern": 6})");
  }
  if (config.find({"attn_layer_period", "hybrid_override_pattern", "full_attention_interval", "mamba_d_state",
                   "state_size"}))
    config.refuse("it has state-space or linear layers, and only those with attention are modelled");
  if (config.says({"is_encoder_decoder"}))
    config.refuse("models with an encoder and a decoder are not modelled");
  if (!config.find(hidden_keys))
    config.refuse(
        "it has neither a \"hidden_size\", as a transformer's config.json does, nor the \"traceEvents\" of "
        "PyTorch's profiler");
  Transformer model{
      .type = config.text({"model_type"}),
      .hidden = config.required(hidden_keys),
      .vocabulary = config.required({"vocab_size", "padded_vocab_size"}),
      .longest_sequence = config.number(
          {"max_position_embeddings", "n_positions", "max_seq_len", "seq_length"}, 0, 0, INT64_MAX)};
  // A saved configuration leaves out the key where it has the library's default, which is true.
  const bool is_untied_family = is_one_of(model.type, {"", "llama", "mistral", "mixtral"});
  model.ties_embeddings = config.says({"tie_word_embeddings"}, !is_untied_family);
  model.has_experts.resize(
      config.required({"num_hidden_layers", "n_layer", "n_layers", "num_layers"}, most_layers));
  read_attention(config, model);
  read_windows(config, model);
  model.is_gated = has_gate(config, model.type);
  model.mlp_width =
      config.number({"intermediate_size", "n_inner", "ffn_dim", "ffn_hidden_size", "hidden_dim"},
                    config.number({"expansion_ratio"}, 4) * model.hidden);
  if (model.type == "qwen") model.mlp_width = (model.mlp_width + 1) / 2;  // It counts the gate too.
  read_experts(config, model);
  return model;
}

double Transformer::weights() const {
  double total = embedding_weights() * (ties_embeddings ? 1 : 2);
  for (const bool is_routed : has_experts) {
    total += qkv_weights + output_weights +
             (is_routed ? experts * (hidden + mlp_weights(expert_width)) + mlp_weights(shared_width)
                        : mlp_weights(mlp_width));
  }
  return total;
}

}  // namespace lockstep::workload
