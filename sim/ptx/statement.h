// One PTX instruction, for a family to turn into the interpreter's.
#pragma once

#include <initializer_list>
#include <map>
#include <span>

#include "ptx/scopes.h"

namespace lockstep::ptx {

// Thrown for a form that PTX may well have, and the engine has not.
struct NotEmulated {
  std::string what;  // Empty for the instruction itself.
};

struct Argument {
  enum class Kind { name, literal, address, list };

  Kind kind = Kind::name;
  std::string_view name;                 // Also an address's base, if it has one.
  Literal literal;                       // Or what is added to the name.
  bool is_negated = false;               // By "!".
  bool has_minus = false;                // Before a name, which only vmad allows.
  std::optional<std::uint32_t> element;  // Of a vector register that was named whole.
  std::vector<Argument> items;           // Of {a, b}, (a, b), a|b, or a vector register.
};

struct Operand {
  Operand read() const { return {index, false, is_temporary}; }

  std::int32_t index;
  bool is_written = false;
  bool is_temporary = false;
};

// What is being built, which all statements of a function share.
struct FunctionBuilder {
  FunctionBuilder(const Program& its_program, const Function& its_function)
      : program(its_program),
        function(its_function),
        lexer(program.text, function.body.data()),
        scopes(program, lexer, draft) {}

  const Program& program;
  const Function& function;
  Lexer lexer;
  Draft draft;
  Scopes scopes;
  std::unique_ptr<Code> code = std::make_unique<Code>();
  std::map<std::uint64_t, std::int32_t> constants;
  std::optional<Operand> carry;
  static constexpr int return_label = 0;
};

class Statement {
 public:
  Statement(FunctionBuilder& its_builder, std::string_view whole_opcode, const Location* location);

  void set_guard(std::string_view name, bool is_negated);
  void read_arguments();

  // Modifiers are taken as they are understood. Any that is left means a form that is not emulated.
  bool take(std::string_view modifier);
  bool has(std::string_view modifier) const;                         // Still, and leaves it.
  int take_one_of(std::initializer_list<std::string_view> choices);  // Its place, or -1.
  void take_all_beginning(std::string_view beginning);
  Type take_type();
  bool is_understood() const { return modifiers_.empty(); }

  void require(bool is_emulated) const;
  void require_arguments(std::size_t count) const { require(arguments.size() == count); }
  [[noreturn]] void fail(const std::string& why) const;

  // Reading may first emit what computes the value. A literal is converted for f32 and f64.
  Operand value(const Argument& argument, Type::Kind kind = Type::Kind::bits);
  Operand predicate(const Argument& argument);
  Operand target(const Argument& argument);
  Operand predicate_target(const Argument& argument);
  Operand constant(std::uint64_t bits);
  Operand temporary() { return new_register(false); }
  Operand temporary_predicate() { return new_register(true); }
  Name meaning(const Argument& argument);
  int bits_of(const Operand& in_register) const { return builder.draft.registers[in_register.index].bits; }

  // Only what does more than set temporaries gets the statement's guard.
  DraftInstruction& emit(Handler handler, std::span<const Operand> operands, std::uint32_t mode = 0);
  DraftInstruction& emit(Handler handler, std::initializer_list<Operand> operands, std::uint32_t mode = 0) {
    return emit(handler, std::span(operands), mode);
  }

  FunctionBuilder& builder;
  std::string_view opcode;
  std::vector<Argument> arguments;

 private:
  Operand new_register(bool is_predicate);
  Operand in_register(const Argument& argument, bool is_predicate, bool is_written);
  Argument read_argument(bool may_be_list);
  void list_elements(Argument& argument);

  std::vector<std::string_view> modifiers_;
  const Location* location_;
  std::int32_t guard_ = always;
  Lanes flip_ = 0;
};

}  // namespace lockstep::ptx
