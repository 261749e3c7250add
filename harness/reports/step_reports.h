// The tables and pages of `sim --workload`.
#pragma once

#include "harness/reports/page.h"
#include "workload/layout_search.h"

namespace lockstep::harness {

struct StepReport {
  std::string title;
  std::string command;
  std::vector<std::string> facts;       // A sentence each, as are the next two.
  std::vector<std::string> conditions;  // What ails the cluster.
  std::vector<std::string> assumptions;
  workload::Step step;
  std::optional<workload::Step> other;  // On the healthy cluster, or as it was traced.
  std::string other_name;
  std::vector<workload::RankedLayout> layouts;  // Of a search, whose best is the step.
};

std::string text_of(const StepReport& report);
std::string page_of(const StepReport& report);

}  // namespace lockstep::harness
