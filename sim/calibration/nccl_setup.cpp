#include "calibration/nccl_setup.h"

#include <fmt/core.h>

#include <algorithm>

#include "vocabulary/text.h"

namespace lockstep::timing {
namespace {

struct Option {
  double value;
  double cost;
};
struct Question {
  std::vector<Option> options;  // The usual one first.
  void (*apply)(NcclSettings&, double value);
};

// Of ring, tree, NVLS and NVLS tree. A wrong guess of rings alone ruins every prediction for a larger job.
void keep_algorithms(NcclSettings& settings, double count) {
  if (settings.algorithms != NcclSettings().algorithms) return;
  std::fill(settings.algorithms.begin() + static_cast<int>(count), settings.algorithms.end(), false);
}

// LL128 between nodes, then LL128 everywhere, then LL too.
void drop_protocols(NcclSettings& settings, double how_far) {
  if (settings.protocols != NcclSettings().protocols) return;
  settings.ll128_between_nodes = how_far != 1;
  settings.protocols = {how_far < 3, how_far < 2, true};
}

const Question questions[] = {
    {{{4, 0}, {2, 3}, {1, 10}}, keep_algorithms},
    {{{0, 0}, {1, 2}, {2, 4}, {3, 10}}, drop_protocols},
    {{{0, 0}, {4, 3}, {20, 3}, {75, 3}}, [](NcclSettings& it, double us) { it.plugin_latency_us = us; }},
    {{{1, 0}, {0.25, 3}, {0.5, 2}, {2, 4}}, [](NcclSettings& it, double factor) { it.ll_factor = factor; }},
    {{{1, 0}, {0.5, 3}, {0.75, 3}}, [](NcclSettings& it, double factor) { it.ll128_factor = factor; }},
    {{{1, 0}, {0.5, 4}, {0.8, 2}, {1.3, 3}},
     [](NcclSettings& it, double factor) { it.tree_factor = factor; }},
    {{{1, 0}, {0.75, 3}, {1.3, 3}}, [](NcclSettings& it, double factor) { it.nvls_factor = factor; }}};
static_assert(std::size(questions) == Setup().answers.size());

}  // namespace

double Setup::apply(NcclSettings& settings) const {
  double cost = 0;
  for (std::size_t i = 0; i < answers.size(); ++i) {
    const Option& option = questions[i].options[answers[i]];
    questions[i].apply(settings, option.value);
    cost += option.cost;
  }
  return cost;
}

std::vector<Setup> Setup::single_changes(int topologies) const {
  std::vector<Setup> setups;
  for (std::size_t i = 0; i < answers.size(); ++i) {
    for (int answer = 0; answer < std::ssize(questions[i].options); ++answer)
      setups.emplace_back(*this).answers[i] = answer;
  }
  for (int other = 0; other < topologies; ++other) setups.emplace_back(*this).topology = other;
  return setups;
}

std::string describe_changes(const NcclSettings& shown, const NcclSettings& found) {
  std::vector<std::string> parts;
  if (found.algorithms != shown.algorithms) parts.push_back("only " + found.algorithm_list());
  if (found.protocols != shown.protocols) parts.push_back("only " + found.protocol_list());
  if (!found.ll128_between_nodes) parts.emplace_back("no LL128 between nodes");
  if (found.plugin_latency_us > 0)
    parts.push_back(fmt::format("{:g} us of latency from its network plug-in", found.plugin_latency_us));
  for (const auto& [key, member] : estimate_factors) {
    const std::string_view what = std::string_view(key).substr(0, std::string_view(key).find('_'));
    if (found.*member != 1)
      parts.push_back(fmt::format("{:g} times its usual estimate of {}'s bandwidth", found.*member, what));
  }
  return join(parts, "; ");
}

}  // namespace lockstep::timing
