// The text that nccl-tests prints, and `lockstep bench`.
#include <algorithm>
#include <utility>

#include "calibration/logs/log_lines.h"
#include "calibration/logs/runs.h"
#include "lockstep/topology.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::timing {
namespace {

constexpr std::size_t none = std::string_view::npos;
constexpr std::size_t longest_line = 4096;  // Only so much of a line is looked at.
constexpr std::size_t longest_cause = 200;

bool has_word(Words words, std::string_view word) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

bool has_any(std::string_view line, std::initializer_list<std::string_view> phrases) {
  return std::ranges::any_of(phrases, [&](std::string_view it) { return line.find(it) != none; });
}

// Healthy jobs print errors and warnings too, but not these.
bool tells_of_death(std::string_view line) {
  return has_any(
      line, {"Test NCCL failure", "Test CUDA failure", "Test HIP failure", "Test failure", "Test timeout",
             "Exited with exit code", "CANCELLED AT", "Segmentation fault", ": Killed", ": Aborted",
             "exited on signal", "exited with non-zero status", "BAD TERMINATION", "oom-kill", "oom_kill"});
}

class PrintedReader {
 public:
  explicit PrintedReader(Runs& runs) : runs_(runs) {}

  void read(std::string_view text) {
    while (!text.empty()) {
      ++line_;
      const std::size_t end = text.find('\n');
      is_cut_ = end == none;
      read_line(without_noise(text.substr(0, std::min(end, longest_line))));
      text.remove_prefix(is_cut_ ? text.size() : end + 1);
    }
    close_run(false);
    if (!runs_.runs.empty()) return;
    runs_.runs.push_back(
        {.line = 1,
         .failure = "no row of nccl-tests' table was found (size, count, type, ..., time, algbw, busbw)"});
  }

 private:
  void read_line(const std::string& line) {
    read_setting(line, "NCCL_ALGO", runs_.forced_algorithms);
    read_setting(line, "NCCL_PROTO", runs_.forced_protocols);
    const std::vector<std::string_view> words = words_of(line);
    if (std::optional<RowText> row = RowText::start(line, words, run_columns_)) {
      close_row();
      note_line();
      row_ = std::move(row);
      row_line_ = line_;
      row_is_cut_ = is_cut_;
    } else if (std::optional<RankLine> rank = parse_rank_line(words)) {
      if (has_table_) close_run(false);
      note_line();
      if (run_.rank_lines.size() < max_ranks) run_.rank_lines.push_back(std::move(*rank));
    } else if (!tells_of_death(line) && !read_heading(line, words) && row_) {
      row_->go_on(line);
    }
    has_table_ = has_table_ || row_;
    if (death_.empty() && tells_of_death(line)) {
      note_line();
      death_ = trim(line).substr(0, longest_cause);
    }
    if (complaint_.empty() && has_any(line, {"NCCL WARN", "error", "Error", "ERROR"}))
      complaint_ = trim(line).substr(0, longest_cause);
  }

  void note_line() {
    if (run_.line == 0) run_.line = line_;
  }

  bool read_heading(std::string_view line, Words words) {
    if (has_word(words, "nThread")) {
      if (has_table_ || has_started_ || !death_.empty()) close_run(false);
      note_line();
      has_started_ = true;
      run_.rank_lines.clear();
      run_.gpus_per_thread =
          std::clamp<std::uint64_t>(number_after(words, "nGpus").value_or(1), 1, max_node_gpus);
      last_bytes_ = number_after(words, "maxBytes").value_or(0);
    } else if (has_any(line, {"Out of bounds values", "Avg bus bandwidth"})) {
      if (has_word(words, "FAILED") && has_table_ && run_.failure.empty())
        run_.failure = trim(line).substr(0, longest_cause);
      if (has_table_) close_run(true);
    } else if (has_word(words, "busbw") && has_word(words, "size")) {
      if (has_table_) close_run(false);
      run_columns_ = run_columns_in(words);
      run_.is_host_time = has_word(words, "cputime");
    } else if (const std::string_view test = test_named_in(words); !test.empty()) {
      start_test(test, has_word(words, "starting:"));
    } else if (words.size() > 2 && words[0] == "#" && words[1] == "Backend") {
      read_backend(words[2]);
    } else {
      return false;
    }
    return true;
  }

  // Other libraries' messages name the program too, in the middle of its run.
  void start_test(std::string_view test, bool is_header) {
    const std::optional<Collective> named = collective_in(test);
    const bool is_another = named != run_.named || (!named && test != run_.unknown_test);
    if ((has_table_ && (is_header || is_another)) || (has_started_ && is_header)) close_run(false);
    run_.named = named;
    run_.unknown_test = named ? "" : test;
  }

  // Only `lockstep bench` names one.
  void read_backend(std::string_view backend) {
    if (!backend_.empty() && backend != backend_) {
      refuse("{}:{}: the log measures both {} and {}; give `bench` one backend", runs_.source, line_,
             quote(backend_), quote(backend));
    }
    backend_ = backend;
    runs_.library = backend == "nccl" ? Library::nccl : Library::lockstep;
  }

  // Old versions check a result in place that NCCL does not promise.
  bool checks_in_place() const {
    const std::optional<Collective> collective =
        run_.named ? run_.named : collective_in(runs_.source.substr(runs_.source.rfind('/') + 1));
    return collective ? allows_in_place(*collective) : !row_has_no_operator_;
  }

  void close_row() {
    if (!row_) return;
    const RowText row = *std::exchange(row_, std::nullopt);
    const std::size_t wanted =
        row_is_cut_ && row_values_ == 0 ? 2 * run_columns_ : std::max(row_values_, run_columns_);
    if (row.values() < wanted || row.values() % run_columns_ != 0)
      return runs_.warn(row_line_, "the row is cut short, and is left out");
    row_values_ = row.values();
    row_has_no_operator_ = !row.reduces;
    runs_.add_row(run_, {row.bytes, row.time_us().value_or(0), row_line_, row.count, row.bus_factor()},
                  row.failed_its_check(false) || (checks_in_place() && row.failed_its_check(true)));
  }

  // A table that was pasted without its summary is no failure, but one that stops short of its last size is.
  std::string why_unfinished() const {
    const std::string aside = complaint_.empty() ? "" : ", after " + quote(complaint_);
    if (!death_.empty()) return quote(death_);
    if (run_.rows.empty()) return has_started_ ? "it ends before its first row" + aside : "";
    const bool stops_early = run_.rows.back().bytes <= last_bytes_ / 2;
    return stops_early ? fmt::format("it stops after {} bytes{}", run_.rows.back().bytes, aside) : "";
  }

  void close_run(bool has_footer) {
    close_row();
    if (!has_footer) {
      if (!run_.rows.empty())
        runs_.warn(run_.rows.back().line, "the table ends without its summary, so the log may be truncated");
      if (run_.failure.empty()) run_.failure = why_unfinished();
      run_.has_crashed = !death_.empty();
    }
    // A launcher goes on to report the end of a job that has failed already.
    const bool is_aftermath =
        !has_started_ && !has_table_ && !runs_.runs.empty() && !runs_.runs.back().failure.empty();
    Run next{.named = run_.named, .unknown_test = run_.unknown_test, .gpus_per_thread = run_.gpus_per_thread};
    if (!run_.rows.empty() || (!run_.failure.empty() && !is_aftermath)) runs_.runs.push_back(std::move(run_));
    run_ = std::move(next);
    has_started_ = has_table_ = false;
    row_values_ = last_bytes_ = 0;
    death_.clear();
    complaint_.clear();
  }

  Runs& runs_;
  std::string backend_;
  int line_ = 0;
  bool is_cut_ = false;  // Whether the line in hand lacks its end.

  Run run_;
  bool has_started_ = false;  // It has printed its settings.
  bool has_table_ = false;
  std::uint64_t last_bytes_ = 0;  // By those settings.
  std::string death_;
  std::string complaint_;
  std::size_t run_columns_ = usual_run_columns;
  std::size_t row_values_ = 0;

  std::optional<RowText> row_;
  int row_line_ = 0;
  bool row_is_cut_ = false;
  bool row_has_no_operator_ = false;
};

}  // namespace

void read_printed_runs(std::string_view text, Runs& runs) { PrintedReader(runs).read(text); }

}  // namespace lockstep::timing
