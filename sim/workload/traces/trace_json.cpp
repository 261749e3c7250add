#include "workload/traces/trace_json.h"

#include <fmt/format.h>
#include <algorithm>
#include <nlohmann/json.hpp>

#include "calibration/logs/log_lines.h"
#include "files/json_reader.h"
#include "vocabulary/fail.h"

namespace lockstep::workload {
namespace {

constexpr std::size_t longest_value = std::size_t{16} << 20;
constexpr std::size_t most_fields = 200;

// Only ASCII matters in a trace, and the profiler writes names that are neither escaped nor UTF-8.
bool is_kept(char byte) { return byte == '\n' || (byte >= ' ' && byte <= '~'); }

struct TraceBytes {
  bool is_at_end() {
    for (;; block.remove_prefix(1)) {
      if (block.empty() && (block = blocks()).empty()) return true;
      if (is_kept(block.front())) return false;
    }
  }

  const BlockSource& blocks;
  std::string_view block;
  std::size_t line = 1;
  std::size_t value_bytes = 0;
};

// Equal to any other at the end.
struct TraceCursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = char;

  char operator*() const { return bytes->block.front(); }
  bool operator==(const TraceCursor&) const { return bytes->is_at_end(); }
  TraceCursor& operator++() {
    bytes->line += **this == '\n' ? 1 : 0;
    if (++bytes->value_bytes > longest_value) refuse("a value is over the limit of 16 MiB");
    bytes->block.remove_prefix(1);
    return *this;
  }

  TraceBytes* bytes;
};

// The methods are those that nlohmann's parser calls.
class RecordMaker {
 public:
  RecordMaker(TraceBytes& bytes, const std::function<void(TraceSection, const TraceRecord&)>& take)
      : bytes_(bytes), take_(take) {}

  bool null() { return add("", std::nullopt); }
  bool boolean(bool) { return null(); }
  bool binary(nlohmann::json::binary_t&) { return null(); }
  bool number_integer(std::int64_t value) { return add(fmt::format_int(value).c_str(), value); }
  bool number_unsigned(std::uint64_t value) { return add(fmt::format_int(value).c_str(), value); }
  bool number_float(double value, const std::string& text) { return add(text, value); }
  bool string(const std::string& text) { return add(text, std::nullopt); }

  bool key(const std::string& text) {
    key_ = text;
    return true;
  }

  bool start_object(std::size_t) {
    const Place place = object_place();
    if (place == Place::job) job_.clear();
    if (place == Place::record) record_.clear();
    return open(place);
  }

  bool end_object() {
    const Place place = close();
    if (place == Place::job) take_(TraceSection::job, job_);
    if (place == Place::record) take_(section_, record_);
    return true;
  }

  bool start_array(std::size_t) {
    const Place outer = places_.back();
    if (outer == Place::outside || (outer == Place::root && key_ == "traceEvents"))
      return open_section(TraceSection::event);
    if (outer == Place::root && key_ == "deviceProperties") return open_section(TraceSection::device);
    if (outer == Place::job && key_ == "pg_config") return open_section(TraceSection::group);
    if (outer == Place::record || outer == Place::args) list_ = &record_.add(key_).text;
    const bool is_listed = outer == Place::record || outer == Place::args || outer == Place::list;
    if (is_listed) append("[");
    return open(is_listed ? Place::list : Place::other);
  }

  bool end_array() {
    if (close() == Place::list && list_->size() < longest_value) *list_ += ']';
    return true;
  }

  static bool parse_error(std::size_t, const std::string&, const std::exception& error) {
    const std::string_view cause = error.what();
    if (cause.find("unexpected end of input") != std::string_view::npos ||
        cause.find("missing closing quote") != std::string_view::npos)
      refuse("the trace is cut short");
    const std::size_t dash = cause.find(" - ");
    refuse("the trace is not JSON: {}", cause.substr(dash == std::string_view::npos ? 0 : dash + 3, 120));
  }

 private:
  enum class Place { outside, root, job, section, record, args, list, other };

  Place object_place() const {
    const Place outer = places_.back();
    if (outer == Place::outside) return Place::root;
    if (outer == Place::section) return Place::record;
    if (outer == Place::record && key_ == "args") return Place::args;
    return outer == Place::root && key_ == "distributedInfo" ? Place::job : Place::other;
  }

  bool open(Place place) {
    if (places_.size() > max_nesting) refuse("it is nested over {} deep, the limit", max_nesting);
    places_.push_back(place);
    bytes_.value_bytes = 0;
    return true;
  }

  bool open_section(TraceSection section) {
    section_ = section;
    return open(Place::section);
  }

  Place close() {
    const Place place = places_.back();
    places_.pop_back();
    return place;
  }

  void append(std::string_view item) {
    if (list_->size() >= longest_value) refuse("a list is over the limit of 16 MiB");
    if (!list_->empty() && list_->back() != '[') *list_ += ',';
    *list_ += item;
  }

  bool add(std::string_view text, std::optional<double> number) {
    bytes_.value_bytes = 0;
    const Place place = places_.back();
    if (place == Place::list) append(text);
    if (place != Place::record && place != Place::args && place != Place::job) return true;
    TraceRecord::Field& field = (place == Place::job ? job_ : record_).add(key_);
    field.text = text;
    field.number = number;
    return true;
  }

  TraceBytes& bytes_;
  const std::function<void(TraceSection, const TraceRecord&)>& take_;
  std::vector<Place> places_ = {Place::outside};
  TraceSection section_ = TraceSection::event;
  std::string key_;
  TraceRecord job_;
  TraceRecord record_;
  std::string* list_ = nullptr;
};

}  // namespace

bool looks_like_a_trace(std::string_view first_block) {
  std::string text;
  std::ranges::copy_if(first_block, std::back_inserter(text),
                       [](char byte) { return is_kept(byte) && byte > ' '; });
  return text.starts_with("[{\"")
             ? text.find("\"ph\":") != std::string::npos
             : text.starts_with('{') && (text.find("\"traceEvents\":") != std::string::npos ||
                                         text.find("\"distributedInfo\":") != std::string::npos);
}

const TraceRecord::Field* TraceRecord::find(std::string_view key) const {
  for (std::size_t i = 0; i < used_; ++i) {
    if (fields_[i].key == key) return &fields_[i];
  }
  return nullptr;
}

std::string_view TraceRecord::text(std::string_view key) const {
  const Field* field = find(key);
  return field != nullptr ? field->text : std::string_view();
}

std::optional<double> TraceRecord::number(std::string_view key) const {
  const Field* field = find(key);
  if (field == nullptr) return std::nullopt;
  return field->number ? field->number : timing::real_number(field->text);
}

// The last of too many takes the place of the one before it.
TraceRecord::Field& TraceRecord::add(std::string_view key) {
  used_ = std::min(used_ + 1, most_fields);
  if (fields_.size() < used_) fields_.emplace_back();
  Field& field = fields_[used_ - 1];
  field.key = key;
  field.text.clear();
  field.number.reset();
  return field;
}

void read_trace_json(const BlockSource& blocks, const std::string& source,
                     const std::function<void(TraceSection, const TraceRecord&)>& take) {
  TraceBytes bytes{blocks};
  RecordMaker maker(bytes, take);
  try {
    nlohmann::json::sax_parse(TraceCursor{&bytes}, TraceCursor{&bytes}, &maker);
  } catch (const Error& error) {
    refuse("{}:{}: {}", source, bytes.line, error.what());
  }
}

}  // namespace lockstep::workload
