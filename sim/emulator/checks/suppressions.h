// A user's list of findings that are known. Each line is "kind:pattern".
#pragma once

#include <optional>

#include "emulator/checks/failure.h"

namespace lockstep::emulator {

const char* name(FindingKind kind);

class Suppressions {
 public:
  static Suppressions read(const std::string& path);  // An Error names the line that is wrong.

  bool cover(const Failure& finding) const;

 private:
  struct Rule {
    std::optional<FindingKind> kind;  // Nothing for all.
    std::string pattern;
  };

  std::vector<Rule> rules_;
};

}  // namespace lockstep::emulator
