// The flags of `sim` that describe the cluster, for a collective and for a training step alike.
#pragma once

#include "calibration/predict.h"
#include "cli/command.h"

namespace lockstep::cli {

timing::Model model_from(const Arguments& arguments);  // With --nodes nodes, if that is given.

std::vector<timing::Straggler> stragglers_from(const Arguments& arguments);
std::vector<timing::LinkChange> link_changes_from(const Arguments& arguments, const Topology& topology);

// Of a flag whose items are "RANK:NUMBER". `form` shows that in errors.
std::vector<std::pair<int, double>> ranks_with_numbers(const Arguments& arguments, const std::string& flag,
                                                       std::string_view form);

void refuse_paths_for_nccl(const Arguments& arguments,
                           timing::Library library);  // --registered and --staged.

// An Error names the first of `flags` that is given, and then says `why`.
void refuse_flags(const Arguments& arguments, std::initializer_list<const char*> flags, std::string_view why);

ExitStatus simulate_collective(const Arguments& arguments);
ExitStatus simulate_workload(const Arguments& arguments);

}  // namespace lockstep::cli
