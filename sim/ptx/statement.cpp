#include "ptx/statement.h"

#include <fmt/core.h>

#include <algorithm>

#include "ptx/families.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {
namespace {

bool take_minus_before_name(Lexer& lexer) {
  if (lexer.peek() != "-") return false;
  Lexer ahead = lexer;
  ahead.take();
  return ahead.at_name() && lexer.take("-");
}

// The place that "v.x" to "v.w", or "v.r" to "v.a", name.
std::optional<std::uint32_t> selected_element(std::string_view name) {
  const std::size_t place = std::string_view("xyzwrgba").find(name.back());
  if (place == std::string_view::npos || name.find('.') != name.size() - 2) return std::nullopt;
  return place % 4;
}

// Constant expressions of integers, such as inline assembly has in "[%0 + 4 * 16]". They bind as C's do.
class ConstantReader {
 public:
  explicit ConstantReader(Lexer& lexer) : lexer_(lexer) {}

  Literal read(int least_rank = 1) {
    Literal left = read_term();
    for (int rank = rank_of(lexer_.peek()); rank >= least_rank; rank = rank_of(lexer_.peek())) {
      const std::string_view sign = lexer_.take();
      if (sign == "<" || sign == ">") lexer_.expect(sign);
      left.bits = combine(sign[0], integer(left), integer(read(rank + 1)));
    }
    return left;
  }

 private:
  static int rank_of(std::string_view token) {
    constexpr std::string_view signs = "|^&<>+-*/";
    constexpr int ranks[] = {1, 2, 3, 4, 4, 5, 5, 6, 6};
    const std::size_t place = token.size() == 1 ? signs.find(token[0]) : std::string_view::npos;
    return place == std::string_view::npos ? 0 : ranks[place];
  }

  Literal read_term() {
    constexpr int most_prefixes = 256;  // Bounds the recursion.
    if (lexer_.at_number() && lexer_.peek() != "-") return lexer_.literal();
    if (++prefixes_ > most_prefixes) lexer_.fail("a constant expression is too long");
    if (lexer_.take("~")) return {~integer(read_term())};
    if (lexer_.take("-")) return read_term().negated();
    if (!lexer_.take("(")) lexer_.fail_expecting("a number");
    const Literal inner = read();
    lexer_.expect(")");
    return inner;
  }

  std::uint64_t integer(const Literal& literal) const {
    if (literal.kind != Literal::Kind::integer) throw NotEmulated{"arithmetic on constants that are floats"};
    return literal.bits;
  }

  std::uint64_t combine(char sign, std::uint64_t left, std::uint64_t right) const {
    if (sign == '/' && right == 0) lexer_.fail("a constant expression divides by zero");
    const auto signed_left = static_cast<std::int64_t>(left);
    switch (sign) {
      case '|':
        return left | right;
      case '^':
        return left ^ right;
      case '&':
        return left & right;
      case '<':
        return left << right % 64;
      case '>':
        return signed_left >> right % 64;
      case '+':
        return left + right;
      case '-':
        return left - right;
      case '*':
        return left * right;
      default:
        return static_cast<std::uint64_t>(__int128{signed_left} / static_cast<std::int64_t>(right));
    }
  }

  Lexer& lexer_;
  int prefixes_ = 0;
};

}  // namespace

Statement::Statement(FunctionBuilder& its_builder, std::string_view whole_opcode, const Location* location)
    : builder(its_builder), modifiers_(split(whole_opcode, '.')), location_(location) {
  opcode = modifiers_[0];
  modifiers_.erase(modifiers_.begin());
  while (builder.lexer.at_directive()) modifiers_.push_back(builder.lexer.take().substr(1));
}

void Statement::fail(const std::string& why) const { Lexer(builder.program.text, opcode.data()).fail(why); }

void Statement::require(bool is_emulated) const {
  if (!is_emulated) throw NotEmulated{};
}

void Statement::set_guard(std::string_view name, bool is_negated) {
  guard_ = in_register({.name = name}, true, false).index;
  flip_ = is_negated ? all_lanes : 0;
}

Argument Statement::read_argument(bool may_be_list) {
  Lexer& lexer = builder.lexer;
  Argument argument;
  if (may_be_list && (lexer.peek() == "{" || (lexer.peek() == "(" && opcode == "call"))) {
    const std::string_view last = lexer.take() == "{" ? "}" : ")";
    argument.kind = Argument::Kind::list;
    if (lexer.take(last)) return argument;
    do argument.items.push_back(read_argument(false));
    while (lexer.take(","));
    lexer.expect(last);
    return argument;
  }
  const bool is_address = lexer.take("[");
  argument.is_negated = lexer.take("!");
  argument.has_minus = !is_address && take_minus_before_name(lexer);
  if (lexer.at_name()) argument.name = lexer.take();
  if (argument.name.empty() || lexer.take("+") || lexer.peek() == "-")
    argument.literal = ConstantReader(lexer).read();
  argument.kind = is_address              ? Argument::Kind::address
                  : argument.name.empty() ? Argument::Kind::literal
                                          : Argument::Kind::name;
  if (is_address) lexer.expect("]");
  if (may_be_list && lexer.take("|"))
    return {.kind = Argument::Kind::list, .items = {argument, read_argument(false)}};
  return argument;
}

// So that families see no difference between a vector register and a list in braces.
void Statement::list_elements(Argument& argument) {
  if (argument.kind != Argument::Kind::name) return;
  const std::optional<Name> name = builder.scopes.find(argument.name);
  if (!name || name->kind != Name::Kind::in_vector) return;
  argument.kind = Argument::Kind::list;
  for (std::uint32_t i = 0; i < name->elements; ++i)
    argument.items.push_back({.name = argument.name, .element = i});
}

void Statement::read_arguments() {
  if (builder.lexer.take(";")) return;
  do arguments.push_back(read_argument(true));
  while (builder.lexer.take(","));
  builder.lexer.expect(";");
  if (!builder.scopes.has_vectors()) return;
  for (Argument& argument : arguments) list_elements(argument);
}

bool Statement::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

bool Statement::has(std::string_view modifier) const { return std::ranges::count(modifiers_, modifier) > 0; }

int Statement::take_one_of(std::initializer_list<std::string_view> choices) {
  const auto found = std::find_first_of(modifiers_.begin(), modifiers_.end(), choices.begin(), choices.end());
  if (found == modifiers_.end()) return -1;
  const auto place = std::find(choices.begin(), choices.end(), *found) - choices.begin();
  modifiers_.erase(found);
  return static_cast<int>(place);
}

void Statement::take_all_beginning(std::string_view beginning) {
  std::erase_if(modifiers_, [&](std::string_view modifier) { return modifier.starts_with(beginning); });
}

Type Statement::take_type() {
  for (const std::string_view modifier : modifiers_) {
    if (const std::optional<Type> type = Type::named(modifier); type && take(modifier)) return *type;
  }
  throw NotEmulated{};
}

Name Statement::meaning(const Argument& argument) {
  if (argument.name.empty()) fail(fmt::format("{} needs a name where it has a number or a list", opcode));
  const std::optional<Name> name = builder.scopes.find(argument.name.substr(0, argument.name.find('.')));
  if (!name) fail(quote(argument.name) + " is not declared");
  if (name->kind == Name::Kind::in_vector) {
    const std::optional<std::uint32_t> element =
        argument.element ? argument.element : selected_element(argument.name);
    if (!element || *element >= name->elements)
      fail(fmt::format("{} needs one of a vector's {} elements where it has {}", opcode, name->elements,
                       quote(argument.name)));
    return {Name::Kind::in_register, name->index + *element};
  }
  if (name->kind == Name::Kind::not_emulated || argument.name.find('.') != std::string_view::npos)
    throw NotEmulated{fmt::format("the type of register {}", argument.name)};
  return *name;
}

Operand Statement::new_register(bool is_predicate) {
  builder.draft.registers.push_back({is_predicate, is_predicate ? 1 : 32});
  return {static_cast<std::int32_t>(builder.draft.registers.size() - 1), true, true};
}

Operand Statement::in_register(const Argument& argument, bool is_predicate, bool is_written) {
  if (is_written && argument.name == "_") return {new_register(is_predicate).index, true};
  const Name name = meaning(argument);
  if (name.kind != Name::Kind::in_register ||
      builder.draft.registers[name.index].is_predicate != is_predicate)
    fail(fmt::format("{} needs a {} where it has {}", opcode, is_predicate ? "predicate" : "register",
                     quote(argument.name)));
  return {static_cast<std::int32_t>(name.index), is_written};
}

Operand Statement::target(const Argument& argument) { return in_register(argument, false, true); }
Operand Statement::predicate_target(const Argument& argument) { return in_register(argument, true, true); }

Operand Statement::constant(std::uint64_t bits) {
  return {builder.constants.try_emplace(bits, -1 - std::ssize(builder.constants)).first->second};
}

Operand Statement::value(const Argument& argument, Type::Kind kind) {
  const Literal& literal = argument.literal;
  if (argument.kind == Argument::Kind::literal)
    return constant(kind == Type::Kind::f32   ? literal.as_f32()
                    : kind == Type::Kind::f64 ? literal.as_f64()
                                              : literal.bits);
  if (argument.kind != Argument::Kind::name)
    fail(fmt::format("{} needs a value where it has an address or a list", opcode));
  require(!argument.has_minus);
  if (const std::optional<Operand> special = read_special_register(*this, argument.name)) return *special;
  const Name name = meaning(argument);
  if (name.kind != Name::Kind::in_register) return address_of(*this, name, literal.bits);
  require(literal.bits == 0);
  return in_register(argument, false, false);
}

Operand Statement::predicate(const Argument& argument) {
  if (argument.kind == Argument::Kind::literal)
    return {(argument.literal.bits != 0) != argument.is_negated ? always : never};
  require(!read_special_register(*this, argument.name));
  const Operand plain = in_register(argument, true, false);
  return argument.is_negated
             ? combine_predicates(*this, temporary_predicate(), plain, plain, Logic::not_first)
             : plain;
}

DraftInstruction& Statement::emit(Handler handler, std::span<const Operand> operands, std::uint32_t mode) {
  DraftInstruction instruction{{.run = handler, .mode = mode, .location = location_}};
  bool is_seen = false;
  for (std::size_t i = 0; i < operands.size(); ++i) {
    instruction.operands[i] = operands[i].index;
    if (operands[i].index >= 0) (operands[i].is_written ? instruction.writes : instruction.reads) |= 1 << i;
    is_seen = is_seen || (operands[i].is_written && !operands[i].is_temporary);
  }
  if (is_seen || instruction.writes == 0) {
    instruction.guard = guard_;
    instruction.flip = flip_;
  }
  return builder.draft.instructions.emplace_back(instruction);
}

}  // namespace lockstep::ptx
