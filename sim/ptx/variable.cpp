#include "ptx/variable.h"

#include <algorithm>
#include <bit>

namespace lockstep::ptx {
namespace {

constexpr std::uint64_t most_variable_bytes = std::uint64_t{1} << 36;

struct Element {
  Type type;
  std::uint32_t bytes;  // Of a whole vector.
  std::uint32_t alignment;
  bool is_managed;
};

Element read_element(Lexer& lexer) {
  std::optional<Type> type;
  std::uint32_t count = 1, alignment = 0;
  bool describes_pointee = false, is_managed = false;
  while (lexer.at_directive()) {
    const std::string_view word = lexer.take().substr(1);
    if (word == "align") {
      const auto given = static_cast<std::uint32_t>(lexer.number(1 << 16));
      if (!std::has_single_bit(given)) lexer.fail("an alignment is a power of two");
      if (!describes_pointee) alignment = given;
    } else if (word == "v2" || word == "v4") {
      count = word[1] - '0';
    } else if (word == "attribute") {
      lexer.expect("(");
      is_managed = lexer.take(".managed");
      lexer.skip_past(")");
    } else if (word == "ptr") {
      describes_pointee = true;
    } else if (word == "b128" || word.ends_with("ref")) {  // Nothing that could use these is emulated.
      type = Type::named("b64");
      count *= word == "b128" ? 2 : 1;
    } else if (!describes_pointee) {
      type = Type::named(word);
      if (!type) break;
    }
  }
  if (!type || type->bytes() == 0) lexer.fail("a variable needs a type of 8 bits or more");
  const std::uint32_t bytes = type->bytes() * count;
  return {*type, bytes, alignment != 0 ? alignment : bytes, is_managed};
}

Variable read_declarator(Lexer& lexer, Space space, const Element& element) {
  Variable variable{space, lexer.name(), element.bytes, element.alignment, element.is_managed};
  while (lexer.take("[")) {
    variable.bytes *= lexer.peek() == "]"
                          ? 0
                          : lexer.number(most_variable_bytes / std::max<std::uint64_t>(variable.bytes, 1));
    lexer.expect("]");
  }
  return variable;
}

Variable::Reference read_reference(Lexer& lexer, std::size_t offset) {
  Variable::Reference reference{offset, lexer.name(), 0};
  if (reference.symbol == "generic" && lexer.take("(")) {
    reference.symbol = lexer.name();
    lexer.expect(")");
  }
  if (lexer.take("+")) reference.addend = lexer.literal().bits;
  return reference;
}

// In an array of bytes, "0xFF00(name)" is the second of an address.
void read_initial_value(Lexer& lexer, Variable& variable, Type type) {
  std::uint64_t bits = 0;
  if (lexer.at_name()) {
    variable.references.push_back(read_reference(lexer, variable.initial.size()));
    if (type.bits != 64) lexer.fail("an address takes 64 bits");
  } else if (const Literal value = lexer.literal(); lexer.take("(")) {
    variable.references.push_back(read_reference(lexer, variable.initial.size()));
    variable.references.back().byte = std::countr_zero(value.bits) / 8 % 8;
    lexer.expect(")");
  } else {
    bits = type.kind == Type::Kind::f32   ? value.as_f32()
           : type.kind == Type::Kind::f64 ? value.as_f64()
                                          : value.bits;
  }
  variable.initial.append(reinterpret_cast<const char*>(&bits), type.bytes());
}

void read_initialiser(Lexer& lexer, Variable& variable, Type type) {
  std::size_t depth = 0;
  do {
    while (lexer.take("{")) ++depth;
    if (lexer.peek() != "}") read_initial_value(lexer, variable, type);
    while (depth > 0 && lexer.take("}")) --depth;
  } while (depth > 0 && lexer.take(","));
  if (depth > 0) lexer.fail_expecting("\"}\"");
  if (variable.bytes == 0) variable.bytes = variable.initial.size();
  if (variable.initial.size() > variable.bytes) lexer.fail("there are more values than the variable holds");
}

}  // namespace

Variable read_parameter(Lexer& lexer) {
  return read_declarator(lexer, Space::parameter, read_element(lexer));
}

std::vector<Variable> read_variables(Lexer& lexer, Space space) {
  const Element element = read_element(lexer);
  std::vector<Variable> variables;
  do {
    variables.push_back(read_declarator(lexer, space, element));
    if (lexer.take("=")) read_initialiser(lexer, variables.back(), element.type);
  } while (lexer.take(","));
  lexer.expect(";");
  return variables;
}

}  // namespace lockstep::ptx
