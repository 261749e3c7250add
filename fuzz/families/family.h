// A family is one kind of generated program, with the properties that it must have. Programs travel as JSON,
// so what fails in a worker process is exactly what is saved and replayed. To add a family, see families.h.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "files/json_reader.h"
#include "files/json_writer.h"
#include "fuzz/families/draw.h"
#include "harness/run/runner.h"
#include "harness/run/sweep.h"

namespace lockstep::fuzz {

using harness::Subject;

// What programs are drawn for.
struct Scope {
  std::vector<Subject> subjects;
  harness::SweepFilter filter;  // An empty list leaves its field to the generator.
  harness::RunOptions options;
};

// What programs are checked on.
struct Testbed {
  std::vector<Subject> subjects;
  harness::RunOptions options;
  std::function<decltype(harness::run_case)> run_case = harness::run_case;
};

struct Program {
  std::string family;
  std::string text;  // JSON.
};

// A call that ran: its collective, algorithm, type and path.
using Visit = std::array<std::string, 4>;

struct Verdict {
  bool failed() const { return !failure.empty(); }

  bool ran = false;
  std::string skipped;  // Why it did not run on some subject.
  std::string failure;
  std::optional<Subject> subject;  // The one that failed, unless the failure is between several.
  std::optional<Program> culprit;  // What shows the failure, if that is not the program itself.
  std::string invalid;             // Why this is no program of its family.
  std::vector<Visit> visits;
  std::vector<std::uint32_t> edges;  // In the coverage build: those that the worker had not taken before.
};

struct Family {
  const char* name;
  const char* summary;
  int weight;  // Its share of the programs.
  bool (*suits)(const Scope& scope);
  Json (*draw)(Draw& draw, const Scope& scope);
  // An Error says that the program is not valid; a failure of the subject belongs in the verdict.
  void (*check)(const JsonField& program, Testbed& testbed, Verdict& verdict);
  // Simpler programs, the boldest first. They need not all be valid.
  std::vector<Json> (*smaller)(const JsonField& program);
  bool spans_processes = false;  // Whether launched processes, each checking a program, take the same steps.
};

std::span<const Family> all_families();
const Family& find_family(std::string_view name);  // An Error lists the names.

// In this process.
Verdict check_program(const Program& program, Testbed& testbed);

// Whether a subject is this library, and so has its algorithms, modes and checks.
bool is_ours(Subject subject);
bool has_one_of_ours(const Scope& scope);

}  // namespace lockstep::fuzz
