// Names slow hosts, slow links and failed jobs from runs of nccl-tests on different hosts of one cluster.
#pragma once

#include "diagnosis/series.h"

namespace lockstep::diagnosis {

inline constexpr std::size_t max_runs = 100'000;

struct Suspect {
  std::string host;
  std::vector<std::string> evidence;  // A sentence for each test.
};

// Hosts that are slow together, though not each with others.
struct SlowLink {
  std::vector<std::string> hosts;
  std::vector<std::string> evidence;
};

struct Split {
  std::vector<std::vector<std::string>> sides;
  std::string evidence;
};

struct Diagnosis {
  // An Error if no run names its hosts.
  static Diagnosis of(std::span<const timing::Runs> logs);

  bool is_healthy() const { return suspects.empty() && links.empty() && splits.empty() && failed.empty(); }

  std::vector<Series> series;
  std::vector<std::string> hosts;  // Sorted.
  std::size_t runs = 0;
  std::size_t compared = 0;  // Those that have a like run.
  std::vector<Suspect> suspects;
  std::vector<SlowLink> links;
  std::vector<Split> splits;
  std::vector<timing::FailedJob> failed;
  std::vector<std::string> warnings;
};

}  // namespace lockstep::diagnosis
