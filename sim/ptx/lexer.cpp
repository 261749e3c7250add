#include "ptx/lexer.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "emulator/checks/failure.h"
#include "lockstep/driver.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {
namespace {

constexpr bool is_digit(int letter) { return letter >= '0' && letter <= '9'; }

constexpr auto word_letters = [] {
  std::array<bool, 256> table{};
  for (int letter = 0; letter < 128; ++letter) {
    table[letter] = is_digit(letter) || ((letter | 32) >= 'a' && (letter | 32) <= 'z') || letter == '_' ||
                    letter == '$' || letter == '%';
  }
  return table;
}();
bool is_word_letter(char letter) { return word_letters[static_cast<unsigned char>(letter)]; }

template <class Number, class... Options>
bool parse_whole(std::string_view text, Number& value, Options... options) {
  const auto parsed = std::from_chars(text.data(), text.data() + text.size(), value, options...);
  return parsed.ec == std::errc() && parsed.ptr == text.data() + text.size();
}

}  // namespace

std::uint64_t Literal::as_f64() const {
  if (kind == Kind::f64) return bits;
  return std::bit_cast<std::uint64_t>(kind == Kind::f32
                                          ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                                          : static_cast<double>(static_cast<std::int64_t>(bits)));
}

std::uint64_t Literal::as_f32() const {
  return kind == Kind::f32
             ? bits
             : std::bit_cast<std::uint32_t>(static_cast<float>(std::bit_cast<double>(as_f64())));
}

Literal Literal::negated() const {
  return {kind == Kind::integer ? -bits : bits ^ std::uint64_t{1} << (kind == Kind::f32 ? 31 : 63), kind};
}

std::size_t line_number(std::string_view text, const char* at) {
  return 1 + std::count(text.data(), at, '\n');
}

Lexer::Lexer(std::string_view text, const char* from) : text_(text) { read_from(from); }

void Lexer::fail(const std::string& why) const {
  emulator::reject(driver::invalid_ptx, "line {} of the PTX: {}", line_number(text_, token_.data()), why);
}

void Lexer::fail_expecting(std::string_view wanted) const {
  fail(fmt::format("expected {}, and found {}", wanted, at_end() ? "the end" : quote(token_)));
}

// `at` itself if neither begins there.
const char* Lexer::after_comment_or_string(const char* at) {
  const std::string_view rest(at, text_.end());
  if (rest.starts_with("//")) return at + std::min(rest.find('\n'), rest.size());
  const bool is_string = rest.starts_with('"');
  if (!is_string && !rest.starts_with("/*")) return at;
  const std::size_t last = is_string ? rest.find('"', 1) : rest.find("*/", 2);
  if (last != std::string_view::npos) return at + last + (is_string ? 1 : 2);
  token_ = rest;
  fail(is_string ? "a string has no end" : "a comment has no end");
}

void Lexer::read_from(const char* at) {
  const char* const end = text_.data() + text_.size();
  while (at != end) {
    const char* after = static_cast<unsigned char>(*at) <= ' ' ? at + 1
                        : *at == '/'                           ? after_comment_or_string(at)
                                                               : at;
    if (after == at) break;
    at = after;
  }
  const char* last = at == end ? at : *at == '"' ? after_comment_or_string(at) : at + 1;
  if (at != end && (*at == '.' || is_word_letter(*at))) {
    for (; last != end; ++last) {
      if (is_word_letter(*last) || (*last == '.' && *at != '.')) continue;
      const bool is_exponent_sign =
          (*last == '-' || *last == '+') && is_digit(*at) && (last[-1] | 32) == 'e' &&
          std::all_of(at, last - 1, [](char it) { return is_digit(it) || it == '.'; });
      if (is_exponent_sign) continue;
      if (!std::string_view(last, end).starts_with("::")) break;
      ++last;
    }
  }
  token_ = {at, last};
}

bool Lexer::at_name() const { return !at_end() && is_word_letter(token_[0]) && !is_digit(token_[0]); }
bool Lexer::at_number() const { return !at_end() && (is_digit(token_[0]) || token_ == "-"); }

std::string_view Lexer::take() {
  if (at_end()) fail("the text ends too soon");
  const std::string_view taken = token_;
  read_from(taken.data() + taken.size());
  return taken;
}

bool Lexer::take(std::string_view wanted) {
  if (token_ != wanted) return false;
  take();
  return true;
}

void Lexer::expect(std::string_view wanted) {
  if (!take(wanted)) fail_expecting(quote(wanted));
}

std::string_view Lexer::name() {
  if (!at_name()) fail_expecting("a name");
  return take();
}

Literal Lexer::literal() {
  const bool negative = take("-");
  std::string_view text = token_;
  const char form = text.size() > 2 && text[0] == '0' ? static_cast<char>(text[1] | 32) : '\0';
  Literal result;
  bool is_sound = false;
  if (form == 'f' || form == 'd') {
    result.kind = form == 'f' ? Literal::Kind::f32 : Literal::Kind::f64;
    is_sound = text.size() == (form == 'f' ? 10 : 18) && parse_whole(text.substr(2), result.bits, 16);
  } else if (form != 'x' && text.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    is_sound = parse_whole(text, value);
    result = {std::bit_cast<std::uint64_t>(value), Literal::Kind::f64};
  } else {
    if (text.ends_with('U')) text.remove_suffix(1);
    is_sound = form == 'x' || form == 'b' ? parse_whole(text.substr(2), result.bits, form == 'x' ? 16 : 2)
                                          : parse_whole(text, result.bits, text.starts_with('0') ? 8 : 10);
  }
  if (!is_sound) fail_expecting("a number");
  take();
  return negative ? result.negated() : result;
}

std::uint64_t Lexer::number(std::uint64_t most) {
  const Lexer before = *this;
  const Literal value = literal();
  if (value.kind != Literal::Kind::integer || value.bits > most)
    before.fail_expecting(fmt::format("a whole number up to {}", most));
  return value.bits;
}

void Lexer::skip_line() {
  read_from(text_.data() + std::min(text_.find('\n', token_.data() - text_.data()), text_.size()));
}

void Lexer::skip_past(std::string_view last) {
  while (take() != last) continue;
}

// Most of a module is never run, so this does not make tokens.
void Lexer::skip_braces() {
  if (token_ != "{") fail_expecting("\"{\"");
  const char* const end = text_.data() + text_.size();
  std::size_t depth = 0;
  for (const char* at = token_.data(); at != end; ++at) {
    if (*at == '/' || *at == '"')
      at = std::max(at, after_comment_or_string(at) - 1);
    else if (*at == '{')
      ++depth;
    else if (*at == '}' && --depth == 0)
      return read_from(at + 1);
  }
  fail("this brace is never closed");
}

}  // namespace lockstep::ptx
