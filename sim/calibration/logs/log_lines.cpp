#include "calibration/logs/log_lines.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "files/text_file.h"
#include "vocabulary/text.h"

namespace lockstep::timing {
namespace {

constexpr std::size_t not_found = std::string_view::npos;
constexpr std::size_t most_words = 64;

// The length of the "[1,0]<stdout>:" at the start of `text`, or 0.
std::size_t noise_at(std::string_view text) {
  text = text.substr(0, 48);
  const std::size_t end = text.starts_with('[') ? text.find_first_not_of("0123456789,", 1) : not_found;
  if (end == not_found || !text.substr(end).starts_with("]<std")) return 0;
  return text.find(':', end) + 1;
}

bool is_type(std::string_view word) {
  for (const std::string_view stem :
       {"float", "double", "half", "bfloat", "int", "uint", "char", "f8e", "fp8"}) {
    if (word.starts_with(stem)) return true;
  }
  const auto types = all_types();
  return std::any_of(types.begin(), types.end(), [&](Type type) { return name(type) == word; });
}

bool is_cell(std::string_view word) {
  if (word.ends_with('*')) word.remove_suffix(1);
  return word == "N/A" || word == "nan" || word == "-nan" || word == "inf" || real_number(word);
}

template <class Number>
std::optional<Number> number_in(std::string_view word) {
  Number number{};
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  if (error != std::errc() || end != word.data() + word.size()) return std::nullopt;
  return number;
}

}  // namespace

std::string without_noise(std::string_view coloured) {
  const std::string uncoloured = without_colours(coloured);
  std::string_view line = uncoloured;
  std::string plain;
  while (!line.empty()) {
    const std::size_t noise = noise_at(line);
    plain += noise == 0 ? line[0] : ' ';
    line.remove_prefix(std::max<std::size_t>(noise, 1));
  }
  return plain;
}

std::vector<std::string_view> words_of(std::string_view line) {
  constexpr std::string_view gaps = " \t|";
  line = line.substr(0, line.find("libfabric:"));
  std::vector<std::string_view> words;
  for (std::size_t at = line.find_first_not_of(gaps); at != not_found && words.size() < most_words;) {
    const std::size_t end = line.find_first_of(gaps, at);
    const std::string_view word = words.emplace_back(line.substr(at, end - at));
    // "host:12:34 [0] NCCL INFO ..."
    if ((word == "INFO" || word == "WARN") && words.size() > 1 && words.end()[-2] == "NCCL") {
      // The host's name may follow a row's last number with no space.
      const std::string_view host = words.size() > 4 ? words.end()[-4] : "";
      const std::string_view number = host.substr(0, host.find_first_not_of("-.0123456789"));
      words.resize(words.size() - std::min<std::size_t>(4, words.size()));
      if (number == "0") words.push_back(number);
      break;
    }
    at = line.find_first_not_of(gaps, end);
  }
  return words;
}

std::optional<std::uint64_t> whole_number(std::string_view word) { return number_in<std::uint64_t>(word); }

std::optional<double> real_number(std::string_view word) {
  const std::optional<double> number = number_in<double>(word);
  return number && std::isfinite(*number) ? number : std::nullopt;
}

std::optional<std::uint64_t> number_after(Words words, std::string_view label) {
  const auto found = std::find(words.begin(), words.end(), label);
  return words.end() - found >= 2 ? whole_number(found[1]) : std::nullopt;
}

Bounds rounding_of(std::string_view number) {
  const std::size_t exponent_at = std::min(number.find_first_of("eE"), number.size());
  const std::size_t point = number.find('.');
  double place = point < exponent_at ? -static_cast<double>(exponent_at - point - 1) : 0;
  if (exponent_at + 1 < number.size())
    place += real_number(number.substr(exponent_at + (number[exponent_at + 1] == '+' ? 2 : 1))).value_or(0);
  const double value = real_number(number).value_or(0);
  const double slack = 0.5 * std::pow(10.0, place) + 2e-6 * std::abs(value);
  return {value - slack, value + slack};
}

Bounds bus_factor_of(std::uint64_t bytes, Bounds time_us, Bounds bus_gbs) {
  const double kilobytes = std::max(static_cast<double>(bytes), 1.0) / 1e3;
  return {std::max(bus_gbs.low, 0.0) * std::max(time_us.low, 0.0) / kilobytes,
          bus_gbs.high * time_us.high / kilobytes};
}

void read_setting(std::string_view line, std::string_view variable, std::string& value) {
  const std::size_t at = line.find(variable);
  if (at == not_found) return;
  line.remove_prefix(at + variable.size());
  for (const std::string_view joint : {" set by environment to ", "="}) {
    if (line.starts_with(joint))
      value = line.substr(joint.size(), line.find(' ', joint.size()) - joint.size());
  }
}

std::optional<Collective> collective_in(std::string_view text) {
  std::string letters;
  for (const unsigned char letter : text) {
    if (std::isalnum(letter) != 0) letters += static_cast<char>(std::tolower(letter));
  }
  if (letters.find("alltoallvperf") != not_found) return std::nullopt;
  using enum Collective;
  constexpr std::pair<std::string_view, Collective> names[] = {{"reducescatter", reduce_scatter},
                                                               {"allreduce", all_reduce},
                                                               {"allgather", all_gather},
                                                               {"alltoall", all_to_all},
                                                               {"all2all", all_to_all},
                                                               {"sendrecv", send_recv},
                                                               {"broadcast", broadcast},
                                                               {"bcast", broadcast},
                                                               {"reduce", reduce},
                                                               {"gather", gather},
                                                               {"scatter", scatter}};
  for (const auto& [spelling, collective] : names) {
    if (letters.find(spelling) != not_found) return collective;
  }
  return std::nullopt;
}

std::optional<RankLine> parse_rank_line(Words words) {
  const auto rank = number_after(words, "Rank");
  const auto device = number_after(words, "device");
  if (!rank || !device || *rank >= max_ranks || *device >= max_ranks) return std::nullopt;
  auto word = std::find(words.begin(), words.end(), "device");
  if (word == words.begin()) return std::nullopt;
  RankLine line{static_cast<int>(*rank), static_cast<int>(*device), number_after(words, "Group").value_or(0),
                std::string(word[-1])};
  word += 2;
  if (word != words.end() && word->starts_with('[')) line.bus = *word++;
  line.gpu = join({word, words.end()}, " ");
  return line;
}

std::string_view test_in(std::string_view word) {
  word.remove_prefix(word.rfind('/') + 1);
  if (word.ends_with("_mpi")) word.remove_suffix(4);
  return word.ends_with("_perf") ? word : "";
}

std::string_view test_named_in(Words words) {
  if (std::ranges::count(words, "concluded:") > 0) return "";
  for (std::size_t i = 0; i < words.size(); ++i) {
    const std::string_view test = test_in(words[i]);
    const bool is_announced = i > 0 && words[i - 1] == "starting:";
    const bool has_sizes = i + 1 < words.size() && (words[i + 1] == "-b" || words[i + 1] == "--minbytes");
    if (!test.empty() && (is_announced || has_sizes || collective_in(test) || test == "hypercube_perf" ||
                          test == "alltoallv_perf"))
      return test;
  }
  return "";
}

std::size_t run_columns_in(Words header) {
  const auto first = std::find(header.begin(), header.end(), "busbw");
  const auto second = first == header.end() ? first : std::find(first + 1, header.end(), "busbw");
  return second == header.end() ? usual_run_columns : std::max<std::size_t>(second - first, 3);
}

std::optional<RowText> RowText::start(std::string_view line, Words words, std::size_t run_columns) {
  for (std::size_t i = 2; i < words.size(); ++i) {
    const std::string_view size = words[i - 2].substr(words[i - 2].find_last_of(":]") + 1);
    const std::optional<std::uint64_t> bytes = whole_number(size), count = whole_number(words[i - 1]);
    if (!bytes || !count || !is_type(words[i])) continue;
    RowText row;
    row.run_columns_ = run_columns;
    row.bytes = *bytes;
    row.count = *count;
    row.is_narrow_float_ = words[i] != "float" && words[i] != "double";
    row.prefix_ = trim(line.substr(0, size.data() - line.data()));
    const std::string rest = row.without_prefix(line.substr(words[i].data() + words[i].size() - line.data()));
    const std::vector<std::string_view> cells = words_of(rest);
    const bool has_operator = !cells.empty() && !is_cell(cells[0]);
    row.reduces = has_operator && cells[0] != "none";
    row.add_cells(Words(cells).subspan(has_operator));
    return row;
  }
  return std::nullopt;
}

// One that could be part of a number, such as a pasted line's own, is left alone.
std::string RowText::without_prefix(std::string_view text) const {
  std::string plain(text);
  if (prefix_.find_first_not_of("0123456789.+- ") == not_found) return plain;
  for (std::size_t at = 0; (at = plain.find(prefix_, at)) != not_found;)
    plain.replace(at, prefix_.size(), " ");
  return plain;
}

std::optional<Bounds> RowText::bus_factor() const {
  if (!real_number(value(0)) || !real_number(value(2))) return std::nullopt;
  return bus_factor_of(bytes, rounding_of(value(0)), rounding_of(value(2)));
}

void RowText::add_cells(Words words) {
  for (const std::string_view word : words) {
    if (word.ends_with(':')) continue;  // srun's "0:", which may come inside a row too.
    if (!is_cell(word) || cells_.size() > 2 * run_columns_) return;
    cells_.emplace_back(word);
  }
}

void RowText::go_on(std::string_view line) {
  const std::string plain = without_prefix(line);
  const std::vector<std::string_view> words = words_of(plain);
  if (values() % run_columns_ == 0 && values() < 2 * run_columns_ &&
      std::count_if(words.begin(), words.end(), is_cell) >= run_columns_)
    add_cells(words);
}

// A long time has no decimals either, but the bandwidths always have, and a check never does.
bool RowText::has_root() const {
  const auto has_point = [&](std::size_t index) { return cells_[index].find('.') != not_found; };
  if (cells_.empty() || has_point(0)) return false;
  return cells_.size() < 4 || (has_point(3) && cells_.size() % run_columns_ != 0) ||
         cells_.size() % run_columns_ == 1 || cells_[0] == "-1";
}

// New versions count the wrong elements; old ones give the largest difference.
bool RowText::failed_its_check(bool in_place) const {
  const std::size_t index = (in_place ? run_columns_ : 0) + 3;
  if (run_columns_ < usual_run_columns || index >= values() || value(index) == "N/A") return false;
  const std::optional<double> error = real_number(value(index));
  return !error || *error > (is_narrow_float_ ? 0.5 : 1e-3);
}

}  // namespace lockstep::timing
