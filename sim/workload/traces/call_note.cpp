#include "workload/traces/call_note.h"

#include <algorithm>
#include <cctype>

#include "calibration/logs/log_lines.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::workload {
namespace {

std::string lower_case_word(std::string_view text) {
  std::string word;
  for (const char letter : text) {
    if (std::isalnum(static_cast<unsigned char>(letter)) != 0)
      word += static_cast<char>(std::tolower(letter));
  }
  return word;
}

// The profiler has PyTorch's names in one place and those of C++ in another. The first match counts. 0 if
// none does.
int element_bytes(std::string_view type) {
  constexpr std::pair<std::string_view, int> sizes[] = {
      {"complexdouble", 16}, {"complex128", 16}, {"complexfloat", 8}, {"complex64", 8},
      {"float8", 1},         {"float4", 1},      {"int8", 1},         {"char", 1},
      {"byte", 1},           {"bool", 1},        {"16", 2},           {"half", 2},
      {"short", 2},          {"64", 8},          {"double", 8},       {"long", 8},
      {"float", 4},          {"int", 4}};
  const std::string word = lower_case_word(type);
  for (const auto& [part, bytes] : sizes) {
    if (word.find(part) != std::string::npos) return bytes;
  }
  return 0;
}

std::optional<std::uint64_t> bytes_of(std::optional<double> elements, std::string_view type) {
  if (!elements || element_bytes(type) == 0) return std::nullopt;
  const double bytes = *elements * element_bytes(type);
  if (!(bytes >= 0 && bytes <= 0x1p50))
    refuse("a collective has {:g} elements; the limit is 2^50 bytes", *elements);
  return static_cast<std::uint64_t>(bytes);
}

// Of the tensors among "[[4,2],[8]]", with the types "[float,float]".
std::optional<std::uint64_t> bytes_of_shapes(std::string_view shapes, std::string_view types) {
  if (shapes.size() < 2 || types.size() < 2) return std::nullopt;
  std::optional<std::uint64_t> total;
  const std::vector<std::string_view> dimensions = split(shapes.substr(1), ']');
  const std::vector<std::string_view> names = split(types.substr(1), ',');
  for (std::size_t i = 0; i < std::min(names.size(), dimensions.size()); ++i) {
    double elements = 1;
    for (const std::string_view size : split(dimensions[i].substr(dimensions[i].rfind('[') + 1), ','))
      elements *= timing::real_number(size).value_or(1);
    if (const auto bytes = bytes_of(elements, names[i])) total = total.value_or(0) + *bytes;
  }
  return total;
}

int rank_in(const TraceRecord& event, std::string_view key, int absent) {
  const double value = event.number(key).value_or(absent);
  if (!(value <= max_ranks)) refuse("{} is {:g}; the limit is 2^20 ranks", quote(key), value);
  return value < 0 ? absent : static_cast<int>(value);
}

}  // namespace

std::optional<CallNote> CallNote::of(const TraceRecord& event) {
  const std::string_view title = event.text("name"), named = event.text("Collective name");
  if (named.empty()) {
    if (!title.starts_with("nccl:") && !title.starts_with("gloo:") && !title.starts_with("lockstep:"))
      return std::nullopt;
    return CallNote{.name = lower_case_word(title.substr(title.find(':'), 64)),
                    .input_bytes = bytes_of_shapes(event.text("Input Dims"), event.text("Input type"))};
  }
  if (named == "wait" || named == "init") return std::nullopt;
  return CallNote{.name = lower_case_word(named.substr(0, 64)),
                  .has_details = true,
                  .input_bytes = bytes_of(event.number("In msg nelems"), event.text("dtype")),
                  .output_bytes = bytes_of(event.number("Out msg nelems"), event.text("dtype")),
                  .unknown_type = std::string(
                      element_bytes(event.text("dtype")) == 0 ? event.text("dtype").substr(0, 64) : ""),
                  .group_name = std::string(event.text("Process Group Name")),
                  .group_description = std::string(event.text("Process Group Description")),
                  .group_ranks = std::string(event.text("Process Group Ranks")),
                  .group_size = rank_in(event, "Group size", 0),
                  .first_rank = rank_in(event, "Global rank start", -1),
                  .rank_stride = rank_in(event, "Global rank stride", -1),
                  .peer = rank_in(event, "Dst Rank", rank_in(event, "Src Rank", -1))};
}

std::optional<Collective> CallNote::collective() const {
  using enum Collective;
  constexpr std::pair<std::string_view, Collective> names[] = {
      {"allreduce", all_reduce}, {"allgather", all_gather}, {"reducescatter", reduce_scatter},
      {"alltoall", all_to_all},  {"broadcast", broadcast},  {"reduce", reduce},
      {"gather", gather},        {"scatter", scatter},      {"send", send_recv},
      {"recv", send_recv},       {"barrier", barrier}};
  for (const auto& [part, known] : names) {
    if (name.find(part) != std::string::npos) return known;
  }
  return std::nullopt;
}

std::uint64_t CallNote::bytes(int ranks) const {
  const std::optional<Collective> kind = collective();
  const bool collects = kind == Collective::all_gather || kind == Collective::gather;
  const bool deals = kind == Collective::reduce_scatter || kind == Collective::scatter;
  const double most = std::max(1.0 * input_bytes.value_or(0) * (collects ? ranks : 1),
                               1.0 * output_bytes.value_or(0) * (deals ? ranks : 1));
  return static_cast<std::uint64_t>(std::clamp(most, 1.0, 0x1p50));
}

}  // namespace lockstep::workload
