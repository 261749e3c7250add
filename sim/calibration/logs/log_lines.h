// The single lines of an nccl-tests log.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "calibration/logs/runs.h"

namespace lockstep::timing {

using Words = std::span<const std::string_view>;

// A line without colour codes, no-break spaces, and the tags that mpirun puts even inside rows.
std::string without_noise(std::string_view line);

// Splits at spaces and at the bars of a Markdown table, and drops what NCCL's or libfabric's log appended.
std::vector<std::string_view> words_of(std::string_view line);

std::optional<std::uint64_t> whole_number(std::string_view word);
std::optional<double> real_number(std::string_view word);
std::optional<std::uint64_t> number_after(Words words, std::string_view label);

Bounds rounding_of(std::string_view number);  // 12.3 was from 12.25 to 12.35.
Bounds bus_factor_of(std::uint64_t bytes, Bounds time_us, Bounds bus_gbs);

// Sets `value` from "NAME set by environment to VALUE" or "NAME=VALUE", if the line has either.
void read_setting(std::string_view line, std::string_view variable, std::string& value);

// The collective in a name such as "all_reduce_perf" or "n4-AllGather.log".
std::optional<Collective> collective_in(std::string_view text);

std::optional<RankLine> parse_rank_line(Words words);

// The test in a word such as "./build/all_reduce_perf_mpi", or "".
std::string_view test_in(std::string_view word);

// The test that a header or a command starts, or "". Other programs' names end in "_perf" too.
std::string_view test_named_in(Words words);

// Each run gives a time, two bandwidths and a check, and then whatever else the table's header lists.
inline constexpr std::size_t usual_run_columns = 4;
std::size_t run_columns_in(Words header);

// nccl-tests prints a row in three parts, between which other output may come.
class RowText {
 public:
  // `words` are those of `line`.
  static std::optional<RowText> start(std::string_view line, Words words, std::size_t run_columns);
  void go_on(std::string_view line);  // Takes the line if it is more of a row.

  // Some logs have no second, in-place run.
  std::size_t values() const { return cells_.size() - has_root(); }
  std::optional<double> time_us() const { return real_number(value(0)); }
  std::optional<Bounds> bus_factor() const;
  bool failed_its_check(bool in_place) const;

  std::uint64_t bytes = 0;
  std::uint64_t count = 0;
  bool reduces = false;

 private:
  std::string without_prefix(std::string_view text) const;
  void add_cells(Words words);
  bool has_root() const;
  std::string_view value(std::size_t index) const { return cells_[has_root() + index]; }

  std::size_t run_columns_ = usual_run_columns;
  bool is_narrow_float_ = false;
  std::string prefix_;  // A launcher's, which it may repeat before each part.
  std::vector<std::string> cells_;
};

}  // namespace lockstep::timing
