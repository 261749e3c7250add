// PTX text as tokens. Damage throws an emulator::Failure that gives the line.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep::ptx {

struct Literal {
  enum class Kind : std::uint8_t { integer, f32, f64 };

  std::uint64_t as_f32() const;
  std::uint64_t as_f64() const;
  Literal negated() const;

  std::uint64_t bits = 0;
  Kind kind = Kind::integer;
};

// A token is a directive (".reg"), a name or an opcode with its modifiers ("ld.global.u32", "%tid.x"), a
// number, a string in its quotes, or one other character. It is empty at the end.
class Lexer {
 public:
  Lexer(std::string_view text, const char* from);

  std::string_view peek() const { return token_; }
  bool at_end() const { return token_.empty(); }
  bool at_directive() const { return token_.starts_with('.'); }
  bool at_name() const;
  bool at_number() const;

  std::string_view take();  // There must be one.
  bool take(std::string_view wanted);
  void expect(std::string_view wanted);
  std::string_view name();
  Literal literal();  // With any sign.
  std::uint64_t number(std::uint64_t most);

  void skip_line();
  void skip_past(std::string_view last);
  void skip_braces();  // From "{" to after its match.

  [[noreturn]] void fail(const std::string& why) const;
  [[noreturn]] void fail_expecting(std::string_view wanted) const;

 private:
  void read_from(const char* at);
  const char* after_comment_or_string(const char* at);

  std::string_view text_;
  std::string_view token_;
};

std::size_t line_number(std::string_view text, const char* at);

}  // namespace lockstep::ptx
