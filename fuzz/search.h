// Draws programs, checks them, and shrinks those that fail.
#pragma once

#include <map>

#include "fuzz/worker.h"

namespace lockstep::fuzz {

struct SearchOptions {
  std::uint64_t seed = 1;
  std::uint64_t cases = UINT64_MAX;  // Programs are numbered from 0 to below this.
  std::uint64_t first = 0;           // This process takes first, first + stride, and so on.
  std::uint64_t stride = 1;
  std::optional<double> seconds;
  std::vector<std::string> families;  // Empty: all that suit the scope.
  int jobs = 1;
  std::size_t most_failures = 1;
  std::string corpus;  // The folder for findings, or "".
};

struct Finding {
  Program program;
  std::string failure;
  std::vector<Subject> subjects;  // Those that it takes to show it.
  std::uint64_t number = 0;       // Of the program that it was shrunk from.
  std::size_t shrink_steps = 0;
  bool repeats = true;  // Whether it failed again, in a new process.
  std::string path;
  std::string launcher;  // The command that starts its processes, if its ranks were spread over several.
};

struct Tally {
  void add(const Program& program, const Verdict& verdict);
  bool tells_of(const Finding& finding) const;  // Or of one that differs only in its numbers.

  std::size_t cases = 0;  // That ran.
  double seconds = 0;
  std::size_t edges = 0, kept = 0;  // In the coverage build: edges taken, and programs that took new ones.
  std::map<std::string, std::size_t> families;
  std::map<std::string, std::size_t> skips;
  std::map<Visit, std::size_t> visits;
  std::vector<Finding> findings;  // None says the same as another.
};

// The program with this number.
Program draw_program(const Scope& scope, const SearchOptions& options, std::uint64_t number);

// Each job gets a Check of its own. `progress` is called after each program, by one job at a time.
Tally search(const Scope& scope, const SearchOptions& options, const std::function<Check()>& make_check,
             const std::function<void(const Tally&)>& progress = {});

// A program that fails, and none of whose simpler ones does, unless time or attempts ran out first.
Finding shrink(Finding finding, const Check& check);

}  // namespace lockstep::fuzz
