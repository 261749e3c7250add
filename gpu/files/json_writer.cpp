#include "files/json_writer.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <nlohmann/json.hpp>

namespace lockstep {

Json::Json(bool value) : scalar_(value ? "true" : "false") {}

Json::Json(double value) : scalar_(nlohmann::json(value).dump()) {
  if (std::isnan(value)) scalar_ = "\"nan\"";
  if (std::isinf(value)) scalar_ = value > 0 ? "\"inf\"" : "\"-inf\"";
}

Json::Json(std::string_view value)
    : scalar_(nlohmann::json(value).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace)) {}

Json Json::list() { return std::vector<Json>(); }

Json Json::object() {
  Json result;
  result.kind_ = Kind::object;
  return result;
}

Json Json::from_line(std::string_view line) {
  Json result;
  result.scalar_ = line;
  return result;
}

Json& Json::push(Json value) {
  assert(kind_ == Kind::list);
  items_.push_back(std::move(value));
  return *this;
}

Json& Json::set(std::string_view key, Json value) {
  assert(kind_ == Kind::object);
  keys_.push_back(Json(key).scalar_);
  items_.push_back(std::move(value));
  return *this;
}

std::string Json::line() const {
  std::string out;
  append(out, 0, false);
  return out;
}

std::string Json::text() const {
  std::string out;
  append(out, 0, true);
  return out + '\n';
}

void Json::append(std::string& out, std::size_t indent, bool wrap) const {
  constexpr std::size_t width = 120;
  if (kind_ == Kind::scalar) {
    out += scalar_;
    return;
  }
  const bool flat = std::ranges::all_of(items_, [](auto& item) { return item.kind_ == Kind::scalar; });
  wrap = wrap && !flat && indent + line().size() > width;
  out += kind_ == Kind::list ? '[' : '{';
  for (std::size_t i = 0; i < items_.size(); ++i) {
    if (i > 0) out += wrap ? "," : ", ";
    if (wrap) out += '\n' + std::string(indent + 2, ' ');
    if (kind_ == Kind::object) out += keys_[i] + ": ";
    items_[i].append(out, indent + 2, wrap);
  }
  if (wrap) out += '\n' + std::string(indent, ' ');
  out += kind_ == Kind::list ? ']' : '}';
}

}  // namespace lockstep
