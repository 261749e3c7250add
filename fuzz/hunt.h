// Hunts the planted bugs of mutants/mutants.json with the ordinary search.
#pragma once

#include "fuzz/rebuilt_library.h"
#include "fuzz/search.h"
#include "harness/reports/report.h"

namespace lockstep::fuzz {

struct Hunt {
  std::string name;
  std::string fault;  // The kind, as other libraries have shipped it.
  Subject subject;
  std::string family;  // The one whose programs reach its code, or "" for any.
  bool caught = false;
  std::size_t cases = 0;  // Until it was caught, or given up.
  double seconds = 0;
  std::optional<Finding> finding;  // If it is not `caught`, this also fails without the bug.
};

class Mutants {
 public:
  Mutants(WorkerCommand worker, harness::Subject subject);  // Builds what is stale.

  // Those named, or all. Each gets one job and at most `options.cases` programs; `options.seconds` is for
  // all.
  std::vector<Hunt> hunt(const std::vector<std::string>& names, const Scope& scope,
                         const SearchOptions& options,
                         const std::function<void(const std::string& line)>& progress) const;

  std::string to_text(const std::vector<Hunt>& hunts, const std::string& lockstep) const;
  Json to_json(const std::vector<Hunt>& hunts, const std::string& lockstep) const;

 private:
  std::vector<Hunt> listed(const std::vector<std::string>& names) const;
  Check check_with(const std::string& name) const;
  harness::Finding describe(const Hunt& hunt, const std::string& lockstep) const;

  RebuiltLibrary library_;
  WorkerCommand worker_;
  harness::Subject subject_;
};

}  // namespace lockstep::fuzz
