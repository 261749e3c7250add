#include "ptx/decoder.h"

#include <tuple>

#include "ptx/families.h"
#include "ptx/warp.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {
namespace {

void stop_as_not_emulated(Group& group, const Instruction& it, Lanes lanes) {
  emulator::reject(driver::not_supported, "{}\n  reached by {}", group.code().not_emulated[it.mode],
                   group.describe(it, lanes));
}

std::string describe_missing(std::string_view whole_opcode, const NotEmulated& missing) {
  const std::string instruction = fmt::format("the PTX instruction {}", whole_opcode);
  if (const std::string_view kind = refused_kind_of(whole_opcode); !kind.empty())
    return fmt::format("{} is a {} instruction, which is not emulated", instruction, kind);
  return (missing.what.empty() ? instruction : missing.what) + " is not emulated";
}

class BodyReader {
 public:
  BodyReader(const Program& program, const Function& function) : builder_(program, function) {}

  std::unique_ptr<const Code> read() {
    declare_parameters();
    draft_.labels.push_back(0);  // The return's.
    lexer_.expect("{");
    scopes_.open();
    for (bool inside = true; inside;) {
      if (lexer_.take("{"))
        scopes_.open();
      else if (lexer_.take("}"))
        inside = scopes_.close();
      else if (lexer_.at_directive())
        read_directive();
      else if (!lexer_.take(";"))
        read_statement();
    }
    return finish();
  }

 private:
  void declare_parameters() {
    const Function& function = builder_.function;
    if (!function.is_kernel) {
      for (const Variable& result : function.results)
        code_.signature.results.push_back(scopes_.declare_in_frame(result));
      for (const Variable& parameter : function.parameters)
        code_.signature.arguments.push_back(scopes_.declare_in_frame(parameter));
      return;
    }
    const auto layout = parameter_layout(function);
    for (std::size_t i = 0; i < layout.size(); ++i)
      scopes_.declare(function.parameters[i].name,
                      {Name::Kind::kernel_parameter, layout[i].offset, layout[i].size});
  }

  void read_directive() {
    const Lexer before = lexer_;
    const std::string_view word = lexer_.take();
    if (word == ".loc") return read_location(word.data());
    if (word == ".reg") return read_registers();
    if (word == ".pragma") return lexer_.skip_past(";");
    if (word != ".local" && word != ".param" && word != ".shared" && word != ".global" && word != ".const")
      before.fail_expecting("an instruction or a declaration");
    for (const Variable& variable : read_variables(lexer_, Space::local)) {
      const auto shared = builder_.program.inner_variables.find(variable.name.data());
      if (word == ".local" || word == ".param")
        scopes_.declare_in_frame(variable);
      else if (shared != builder_.program.inner_variables.end())
        scopes_.declare(variable.name, {Name::Kind::variable, shared->second});
      else
        scopes_.declare(variable.name, {Name::Kind::not_emulated});
    }
  }

  // The engine's registers have 64 bits, so one of 128 is a vector of its two halves.
  RegisterType read_register_type() {
    const std::uint32_t elements = lexer_.take(".v2") ? 2 : lexer_.take(".v4") ? 4 : 1;
    if (lexer_.take(".b128")) return {Type::named("b64"), 2 * elements};
    if (!lexer_.at_directive()) lexer_.fail_expecting("a type");
    return {Type::named(lexer_.take().substr(1)), elements};
  }

  void read_registers() {
    const RegisterType type = read_register_type();
    do {
      const std::string_view name = lexer_.name();
      std::optional<std::uint64_t> count;
      if (lexer_.take("<")) {
        count = lexer_.number(UINT32_MAX);
        lexer_.expect(">");
      }
      scopes_.declare_registers(name, type, count);
    } while (lexer_.take(","));
    lexer_.expect(";");
  }

  using Position = std::tuple<std::uint64_t, std::uint64_t, std::uint64_t>;

  Position read_position() {
    const std::uint64_t file = lexer_.number(UINT32_MAX), line = lexer_.number(INT32_MAX);
    return {file, line, lexer_.number(UINT32_MAX)};
  }

  // A call that was inlined is given by its position, and stands for the latest location with that.
  void read_location(const char* text) {
    const Position position = read_position();
    Location location{text, builder_.program.file_name(text, std::get<0>(position)),
                      static_cast<int>(std::get<1>(position))};
    while (lexer_.take(",")) {
      if (lexer_.take("inlined_at")) {
        location.caller = positions_[read_position()];
        continue;
      }
      lexer_.expect("function_name");
      lexer_.take();
      if (lexer_.take("+")) lexer_.literal();
    }
    positions_[position] = &code_.locations.emplace_back(location);
    if (location.line > 0) location_ = &code_.locations.back();
  }

  void read_label(std::string_view name) {
    if (lexer_.take(".callprototype") || lexer_.take(".calltargets")) return lexer_.skip_past(";");
    if (!lexer_.take(".branchtargets")) return scopes_.place_label(name);
    std::vector<std::string_view> targets;
    do targets.push_back(lexer_.name());
    while (lexer_.take(","));
    lexer_.expect(";");
    scopes_.branch_tables[name] = targets;
  }

  void read_statement() {
    const bool is_guarded = lexer_.take("@"), is_negated = is_guarded && lexer_.take("!");
    const std::string_view guard = is_guarded ? lexer_.name() : "", word = lexer_.name();
    if (!is_guarded && lexer_.take(":")) return read_label(word);
    Statement statement(
        builder_, word,
        location_ != nullptr ? location_ : &code_.locations.emplace_back(Location{word.data()}));
    const Lexer at_arguments = lexer_;
    const std::size_t first = draft_.instructions.size();
    try {
      if (is_guarded) statement.set_guard(guard, is_negated);
      decode_statement(statement);
    } catch (const NotEmulated& missing) {
      draft_.instructions.resize(first);
      statement.emit(stop_as_not_emulated, {}, code_.not_emulated.size()).leaves = true;
      code_.not_emulated.push_back(describe_missing(word, missing));
      lexer_ = at_arguments;
      lexer_.skip_past(";");
    }
    if (draft_.instructions.size() > first) draft_.instructions[first].weight = 1;
    for (std::size_t i = first; i < draft_.instructions.size(); ++i)
      draft_.instructions[i].is_move = statement.opcode == "mov";
  }

  static void decode_statement(Statement& statement) {
    const Family family = family_of(statement.opcode);
    statement.require(family != nullptr);
    statement.read_arguments();
    try {
      family(statement);
    } catch (const emulator::Failure&) {
      if (statement.is_understood()) throw;  // Or else its arguments may be right for a form that is unknown.
    }
    statement.require(statement.is_understood());
  }

  std::unique_ptr<const Code> finish() {
    scopes_.resolve_labels();
    draft_.labels[FunctionBuilder::return_label] = draft_.instructions.size();
    DraftInstruction last{
        {.run = builder_.function.is_kernel ? exit_lanes : return_lanes,
         .location = &code_.locations.emplace_back(Location{builder_.function.body.data()})}};
    last.leaves = true;
    draft_.instructions.push_back(last);
    allocate_registers(draft_, order_blocks(draft_, jump), code_);
    code_.instructions.assign(draft_.instructions.begin(), draft_.instructions.end());
    code_.constants.resize(builder_.constants.size());
    for (const auto& [bits, operand] : builder_.constants)
      std::fill_n(code_.constants.end()[operand].lane, warp_lanes, bits);
    code_.frame_bytes = scopes_.frame_bytes();
    code_.frame_alignment = scopes_.frame_alignment();
    return std::move(builder_.code);
  }

  FunctionBuilder builder_;
  Lexer& lexer_ = builder_.lexer;
  Draft& draft_ = builder_.draft;
  Scopes& scopes_ = builder_.scopes;
  Code& code_ = *builder_.code;
  std::map<Position, const Location*> positions_;
  const Location* location_ = nullptr;
};

}  // namespace

std::unique_ptr<const Code> decode(const Program& program, const Function& function) {
  return BodyReader(program, function).read();
}

}  // namespace lockstep::ptx
