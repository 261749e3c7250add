// Explains which runs were bad by as few causes as it can: a split of the network, then single hosts, then
// links.
#pragma once

#include <string>
#include <vector>

namespace lockstep::diagnosis {

struct Observation {
  std::vector<std::string> hosts;  // Sorted.
  bool is_bad = false;
};

struct Cause {
  enum class Kind {
    split,    // Runs are good within each of `sides`, and bad across them.
    host,     // Most of its runs are bad, with more than one partner.
    unclear,  // No good run clears any of these hosts, so it may be one of them or their link.
    link,     // Between these hosts. A host that is slow only now and then is listed so too.
  };

  Kind kind;
  std::vector<std::vector<std::string>> sides;  // Only a split has more than one.
  std::vector<int> bad;                         // The observations that it explains.
  int observed = 0;                             // Those that it would have made bad.
};

std::vector<Cause> explain(const std::vector<Observation>& observations);

}  // namespace lockstep::diagnosis
