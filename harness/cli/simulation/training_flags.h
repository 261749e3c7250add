// The flags of `sim --workload config.json` that say how the model is trained.
#pragma once

#include "cli/command.h"
#include "workload/layout_search.h"

namespace lockstep::cli {

inline constexpr Flag training_flags[] = {
    {"--tp", "Tensor parallelism (default: 1)"},
    {"--pp", "Pipeline stages (default: 1)"},
    {"--dp", "Data parallelism (default: --ep)"},
    {"--ep", "Expert parallelism, over so many of the data-parallel ranks (default: 1)"},
    {"--shard", "What data-parallel ranks divide: none, optimizer or full (default: none)"},
    {"--stage-layers", "The layers of each stage, a comma list (default: even)"},
    {"--batch", "Sequences in a step (default: a microbatch for each stage and data-parallel rank)"},
    {"--microbatch", "Sequences in a microbatch (default: 1)"},
    {"--sequence", "Tokens in a sequence (default: the model's longest, up to 4096)"},
    {"--tflops", "What a GPU achieves (default: 45% of its peak)"},
    {"--gradients", "The type in which gradients are kept and summed (default: bf16)"},
    {"--expert-skew", "The tokens of the busiest expert-parallel rank, over the mean (default: 1)"},
    {"--recompute", "Repeat each layer's forward pass before its backward pass", Flag::toggle},
    {"--no-sequence-parallel", "Tensor parallelism all-reduces, and keeps whole activations", Flag::toggle},
    {"--search", "Rank the layouts that fit --nodes and the GPUs' memory; flags that are given stay fixed",
     Flag::toggle},
    {"--memory", "What a GPU has for the search, as in 80G (default: 90% of its memory)"}};

void refuse_training_flags(const Arguments& arguments, std::string_view why);

workload::FixedChoices fixed_choices_from(const Arguments& arguments);

// Adds a sentence to `assumptions` for each default that is a guess.
workload::Training training_from(const Arguments& arguments, const workload::Transformer& model,
                                 const GpuModel& gpu, std::vector<std::string>& assumptions);

std::optional<double> usable_memory_from(const Arguments& arguments, const GpuModel& gpu);  // In bytes.

}  // namespace lockstep::cli
