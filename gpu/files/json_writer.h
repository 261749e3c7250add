#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace lockstep {

// A JSON value to write. Objects keep their keys in the order given. It spares its users the compile time of
// nlohmann's header, which formats the strings and numbers.
class Json {
 public:
  Json() = default;  // null
  Json(bool value);
  Json(double value);  // NaN and the infinities become "nan", "inf" and "-inf".
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  Json(T value) : scalar_(std::to_string(value)) {}
  template <class T>
  Json(const std::optional<T>& value) : Json(value ? Json(*value) : Json()) {}
  template <class T>
  Json(const std::vector<T>& values) : kind_(Kind::list), items_(values.begin(), values.end()) {}

  static Json list();
  static Json object();
  static Json from_line(std::string_view line);  // What line() gave, which is not read again.
  Json& push(Json value);
  Json& set(std::string_view key, Json value);

  std::string line() const;  // All on one line.
  std::string text() const;  // Indented where a line would be long, with a final newline.

 private:
  enum class Kind { scalar, list, object };
  void append(std::string& out, std::size_t indent, bool wrap) const;

  Kind kind_ = Kind::scalar;
  std::string scalar_ = "null";
  std::vector<std::string> keys_;
  std::vector<Json> items_;
};

}  // namespace lockstep
