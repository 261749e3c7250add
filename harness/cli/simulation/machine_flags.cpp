#include "cli/simulation/machine_flags.h"

#include "calibration/logs/log_lines.h"
#include "cli/common_flags.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::cli {
namespace {

// The two sides of "NAME:NUMBER".
std::pair<std::string_view, double> name_and_number(std::string_view item, std::string_view flag,
                                                    std::string_view form) {
  const std::size_t colon = item.rfind(':');
  const auto number =
      colon == std::string_view::npos ? std::nullopt : timing::real_number(trim(item.substr(colon + 1)));
  if (!number) refuse("{} is {}; it must be {}", flag, quote(item), form);
  return {trim(item.substr(0, colon)), *number};
}

}  // namespace

timing::Model model_from(const Arguments& arguments) {
  if (arguments.has("--model") == arguments.has("--topology"))
    refuse("give either --model FILE, or --topology with a file or one of {}",
           join(Topology::preset_names()));
  if (arguments.has("--model") && arguments.has("--gpu"))
    refuse("--gpu goes with --topology; a model has its own GPU");
  timing::Model model = arguments.has("--model")
                            ? timing::Model::load(arguments.required("--model"))
                            : timing::Model::uncalibrated(Topology::load(arguments.required("--topology"),
                                                                         {arguments.text("--gpu")}));
  Blueprint blueprint = model.topology.blueprint();
  blueprint.nodes = arguments.integer("--nodes", 1, max_ranks).value_or(blueprint.nodes);
  Network& network = blueprint.network;
  network.oversubscription =
      arguments.positive_number("--oversubscription").value_or(network.oversubscription);
  model.topology = Topology(std::move(blueprint));
  return model;
}

std::vector<std::pair<int, double>> ranks_with_numbers(const Arguments& arguments, const std::string& flag,
                                                       std::string_view form) {
  return arguments.parsed_list(flag, [&](const std::string& item) {
    const auto [rank_text, number] = name_and_number(item, flag, form);
    const std::optional<std::uint64_t> rank = timing::whole_number(rank_text);
    if (!rank || *rank >= max_ranks)
      refuse("{} is {}; its rank must be one of the job's, from 0", flag, quote(item));
    return std::pair(static_cast<int>(*rank), number);
  });
}

std::vector<timing::Straggler> stragglers_from(const Arguments& arguments) {
  std::vector<timing::Straggler> stragglers;
  for (const auto& [rank, delay_us] :
       ranks_with_numbers(arguments, "--straggler", "RANK:DELAY_US, as in 5:100"))
    stragglers.push_back({rank, delay_us});
  return stragglers;
}

std::vector<timing::LinkChange> link_changes_from(const Arguments& arguments, const Topology& topology) {
  std::vector<timing::LinkChange> changes;
  for (const std::string& item : arguments.list("--slow-link")) {
    const auto [link, speed] =
        name_and_number(item, "--slow-link", "LINK:SPEED, as in node0/nic0->leaf0.rail0:0.5");
    if (speed <= 0 || speed > 1)
      refuse("--slow-link is {}; its speed must be above 0 and at most 1", quote(item));
    changes.push_back({topology.find_link(link), speed});
  }
  for (const std::string& link : arguments.list("--dead-link"))
    changes.push_back({topology.find_link(link), 0});
  return changes;
}

void refuse_paths_for_nccl(const Arguments& arguments, timing::Library library) {
  if (library == timing::Library::nccl && (arguments.has("--registered") || arguments.has("--staged")))
    refuse("--registered and --staged need Lockstep's plans, not NCCL; add --library lockstep");
}

void refuse_flags(const Arguments& arguments, std::initializer_list<const char*> flags,
                  std::string_view why) {
  for (const char* flag : flags) {
    if (arguments.has(flag)) refuse("{} {}", flag, why);
  }
}

}  // namespace lockstep::cli
