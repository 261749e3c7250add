#include "fuzz/search.h"

#include <rapidcheck/seq/Create.h>
#include <rapidcheck/shrinkable/Create.h>
#include <rapidcheck/shrinkable/Operations.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <set>
#include <unordered_set>

#include "fuzz/corpus.h"
#include "harness/backends/threads.h"
#include "vocabulary/fail.h"

namespace lockstep::fuzz {
namespace {

using Clock = std::chrono::steady_clock;

constexpr auto longest_shrink = std::chrono::minutes(2);

bool suits(const Family& family, const Scope& scope) {
  return family.suits(scope) && (family.spans_processes || scope.options.launched == nullptr);
}

const Family& draw_family(Draw& draw, const Scope& scope, const SearchOptions& options) {
  std::vector<const Family*> tickets;
  for (const std::string& name : options.families) {
    const Family& family = find_family(name);
    if (!suits(family, scope))
      refuse("the family {} has no programs for these backends and flags", family.name);
    tickets.insert(tickets.end(), family.weight, &family);
  }
  for (const Family& family : all_families()) {
    if (options.families.empty() && suits(family, scope))
      tickets.insert(tickets.end(), family.weight, &family);
  }
  return *draw.among(tickets);
}

rc::Seq<Program> smaller_programs(const Program& program) {
  std::vector<Program> programs;
  for (const Json& smaller :
       find_family(program.family).smaller(JsonField::parse(program.text, "the program")))
    programs.push_back({program.family, smaller.line()});
  return rc::seq::fromContainer(std::move(programs));
}

// Messages that differ only in their numbers are about the same thing.
std::string without_numbers(const std::string& text) {
  std::string result;
  for (const char letter : text) {
    if (letter < '0' || letter > '9') {
      result += letter;
    } else if (!result.ends_with('N')) {
      result += 'N';
    }
  }
  return result;
}

Program draw_program(Draw& draw, const Scope& scope, const SearchOptions& options) {
  const Family& family = draw_family(draw, scope, options);
  return {family.name, family.draw(draw, scope).line()};
}

// A few choices are made anew, or left out, or the end is drawn again. The first, of the family, stays.
Draw::Choices varied(Draw::Choices choices, Draw& draw) {
  for (int changes = draw.between(1, 4); changes > 0 && choices.size() > 1; --changes) {
    const std::size_t place = 1 + draw.below(choices.size() - 1);
    if (draw.one_in(8)) {
      choices.resize(place);
    } else if (draw.one_in(8)) {
      choices.erase(choices.begin() + static_cast<std::ptrdiff_t>(place));
    } else {
      choices[place] = draw.below(UINT64_MAX);
    }
  }
  return choices;
}

class Search {
 public:
  Search(const Scope& scope, const SearchOptions& options)
      : scope_(scope), options_(options), next_(options.first) {}

  void work(const Check& check, const std::function<void(const Tally&)>& progress) {
    for (std::uint64_t number = 0;
         !is_over() && (number = next_.fetch_add(options_.stride)) < options_.cases;) {
      Draw draw = draw_for(number);
      const Program program = draw_program(draw, scope_, options_);
      const Verdict verdict = check(program, scope_.subjects);
      if (!verdict.invalid.empty()) refuse("program {} can't be run: {}", number, verdict.invalid);
      if (verdict.failed() && failures_++ < options_.most_failures) {
        keep({verdict.culprit.value_or(program), verdict.failure,
              verdict.subject ? std::vector{*verdict.subject} : scope_.subjects, number},
             check);
      }
      const std::lock_guard lock(mutex_);
      if (verdict.ran || !interrupted) tally.add(program, verdict);
      keep_if_new(draw, verdict.edges);
      tally.seconds = seconds();
      if (progress) progress(tally);
    }
  }

  void stop() { failures_ = options_.most_failures; }

  Tally tally;

 private:
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }
  bool is_over() const {
    return interrupted || failures_ >= options_.most_failures ||
           (options_.seconds && seconds() >= *options_.seconds);
  }

  // Every other program varies one that took a new edge. The latest of those are the likeliest.
  Draw draw_for(std::uint64_t number) {
    Draw draw(options_.seed, number);
    const std::lock_guard lock(mutex_);
    if (kept_.empty() || number % 2 == 0) return draw;
    const std::size_t age = draw.below(1 + draw.below(kept_.size()));
    draw.start_with(varied(kept_[kept_.size() - 1 - age], draw));
    return draw;
  }

  void keep_if_new(const Draw& draw, const std::vector<std::uint32_t>& edges) {
    edges_.insert(edges.begin(), edges.end());
    if (edges_.size() > tally.edges) kept_.push_back(draw.choices());
    tally.edges = edges_.size();
    tally.kept = kept_.size();
  }

  // A corpus that can't be written to loses nothing, since the replay command then holds the program.
  SavedProgram save(const Finding& finding) const {
    try {
      return options_.corpus.empty() ? SavedProgram()
                                     : save_program(options_.corpus, finding.program, finding.failure);
    } catch (const Error& error) {
      fmt::print(stderr, "warning: the finding was not saved: {}\n", error.what());
      return {};
    }
  }

  // It is saved before it is shrunk, so that no way of ending the process can lose it.
  void keep(const Finding& found, const Check& check) {
    const SavedProgram first = save(found);
    const Finding finding = shrink(found, check);
    const std::lock_guard lock(mutex_);
    if (!tally.tells_of(finding)) tally.findings.emplace_back(finding).path = save(finding).path;
    const auto is_there = [&](const Finding& it) { return it.path == first.path; };
    if (first.is_new && std::none_of(tally.findings.begin(), tally.findings.end(), is_there))
      std::remove(first.path.c_str());
  }

  const Scope& scope_;
  const SearchOptions& options_;
  const Clock::time_point start_ = Clock::now();
  std::atomic<std::uint64_t> next_;
  std::atomic<std::size_t> failures_ = 0;
  std::mutex mutex_;
  std::unordered_set<std::uint32_t> edges_;
  std::vector<Draw::Choices> kept_;
};

}  // namespace

void Tally::add(const Program& program, const Verdict& verdict) {
  if (!verdict.skipped.empty()) ++skips[without_numbers(verdict.skipped)];
  if (!verdict.ran) return;
  ++cases;
  ++families[program.family];
  for (const Visit& visit : verdict.visits) ++visits[visit];
}

bool Tally::tells_of(const Finding& finding) const {
  return std::any_of(findings.begin(), findings.end(), [&](const Finding& it) {
    return without_numbers(it.failure) == without_numbers(finding.failure);
  });
}

Program draw_program(const Scope& scope, const SearchOptions& options, std::uint64_t number) {
  Draw draw(options.seed, number);
  return draw_program(draw, scope, options);
}

Finding shrink(Finding finding, const Check& check) {
  const Clock::time_point deadline = Clock::now() + longest_shrink;
  std::set<std::string> tried = {finding.program.text};
  const auto fails = [&](const Program& program) {
    if (interrupted || Clock::now() > deadline || !tried.insert(program.text).second) return false;
    const Verdict verdict = check(program, finding.subjects);
    if (!verdict.failed()) return false;
    finding.program = verdict.culprit.value_or(program);
    finding.failure = verdict.failure;
    if (verdict.subject) finding.subjects = {*verdict.subject};
    return true;
  };
  const rc::Shrinkable<Program> tree =
      rc::shrinkable::shrinkRecur(Program(finding.program), &smaller_programs);
  finding.shrink_steps = rc::shrinkable::findLocalMin(tree, fails).second;
  finding.repeats = check(finding.program, finding.subjects).failed() || interrupted;
  return finding;
}

Tally search(const Scope& scope, const SearchOptions& options, const std::function<Check()>& make_check,
             const std::function<void(const Tally&)>& progress) {
  Search search(scope, options);
  harness::for_rank_ranges(options.jobs, options.jobs, [&](harness::RankRange /*job*/) {
    try {
      search.work(make_check(), progress);
    } catch (...) {
      search.stop();
      throw;
    }
  });
  return std::move(search.tally);
}

}  // namespace lockstep::fuzz
