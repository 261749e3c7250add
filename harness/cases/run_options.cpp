#include "harness/cases/run_options.h"

#include <unistd.h>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::harness {
namespace {

std::string without_protocol(const std::string& name) {
  const std::size_t slash = name.rfind('/');
  const std::string last = slash == std::string::npos ? "" : name.substr(slash + 1);
  return same_name(last, "packets") || same_name(last, "simple") ? name.substr(0, slash) : name;
}

bool looks_like_a_path(const std::string& text) {
  return without_protocol(text).find_first_of("/.") != std::string::npos;
}

}  // namespace

std::string RunOptions::add_algorithm(const std::string& name_or_path) {
  if (files_.contains(name_or_path)) return name_or_path;
  if (!looks_like_a_path(name_or_path)) return algorithms_.find(name_or_path)->name;
  if (const std::string path = without_protocol(name_or_path); path != name_or_path) {
    add_algorithm(path);
    return algorithms_.find(name_or_path)->name;
  }
  PlanSet set = read_plan_file(name_or_path);
  if (const Verdict verdict = verify(set); !verdict.ok) {
    throw WrongPlan(
        fmt::format("{} holds a wrong plan: {}", quote(name_or_path), verdict.problems[0].text()));
  }
  Algorithm algorithm = algorithm_from(set);
  algorithm.name = name_or_path;
  algorithms_ = builder_.add(std::move(algorithm)).build();
  files_[name_or_path] = std::move(set);
  return name_or_path;
}

void RunOptions::add_algorithms_of(Case& test_case, const std::string& case_folder) {
  for (std::size_t i = 0; i < test_case.calls.size(); ++i) {
    std::string& name = test_case.calls[i].call.algorithm;
    if (name.empty()) continue;
    if (looks_like_a_path(name) && access((case_folder + without_protocol(name)).c_str(), F_OK) == 0)
      name.insert(0, case_folder);
    try {
      name = add_algorithm(name);
    } catch (const Error& error) {
      refuse("calls[{}].algorithm: {}", i, error.what());
    }
  }
}

void RunOptions::use_algorithms(const AlgorithmCollection& collection) {
  builder_ = {};
  for (const SharedAlgorithm& algorithm : collection.algorithms()) builder_.add(*algorithm);
  algorithms_ = collection;
}

AlgorithmCollection RunOptions::algorithms_for(const Machine& machine) const {
  return CollectionBuilder(builder_).selector(select_by_profile(*profile, machine)).build();
}

const PlanSet* RunOptions::plan_file(const std::string& name) const {
  const auto file = files_.find(without_protocol(name));
  return file == files_.end() ? nullptr : &file->second;
}

}  // namespace lockstep::harness
