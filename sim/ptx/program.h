// A PTX module, or several that are linked. Making one only indexes it; a function's body is read at its
// first call.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <unordered_map>

#include "emulator/checks/kernel_code.h"
#include "ptx/code.h"
#include "ptx/variable.h"

namespace lockstep::ptx {

struct Symbol {
  enum class Kind { variable, function };
  auto operator<=>(const Symbol&) const = default;  // NOLINT(modernize-use-nullptr)

  Kind kind;
  std::uint32_t index;
};

struct Function {
  std::string_view name;
  bool is_kernel = false, is_weak = false;
  bool passes_registers = false;  // In place of parameters.
  std::vector<Variable> results, parameters;
  std::string_view body;  // Empty if it is only declared.
  std::optional<emulator::Dimensions> required_threads;
  std::uint32_t most_threads = 1024;
  std::uint32_t least_blocks = 1;
  std::uint32_t most_registers = 255;

  std::optional<std::vector<Symbol>> mentions;
  bool mentions_reserved_shared = false;
  std::unique_ptr<const Code> code;
};

// Where a kernel's shared variables lie. The system's part comes first, if it is used, and the dynamic last.
struct SharedLayout {
  std::map<std::uint32_t, std::uint32_t> offsets;  // By variable.
  std::uint32_t reserved_bytes = 0, static_bytes = 0;
};

// Damage throws an emulator::Failure.
class Program {
 public:
  explicit Program(std::string ptx);  // Modules to link come one after another, each with its header.
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  std::optional<Symbol> find(std::string_view name) const;  // A part of the text sees its module's own first.
  std::string_view file_name(const char* at, std::uint64_t number) const;
  const Code& code_of(Function& function);
  SharedLayout shared_layout(std::uint32_t kernel);
  std::string describe(const Location& location) const;
  const Location* called_from(const Location* inner, const Location* call);  // As if it were inlined there.

  const std::string text;
  int architecture = 0;
  std::vector<Function> functions;
  std::deque<Variable> variables;
  std::map<const char*, std::uint32_t> inner_variables;  // Declared in a function, by where their names are.

 private:
  using Symbols = std::unordered_map<std::string_view, Symbol>;
  enum class Linkage { own, visible, weak, external };
  struct Unit {
    Symbols own;
    std::map<std::uint64_t, std::string_view> files;
  };

  void read_header(Lexer& lexer);
  void read_function(Lexer& lexer, bool is_kernel, Linkage linkage);
  void read_alias(Lexer& lexer);
  void declare(const Lexer& lexer, Variable variable, Linkage linkage);
  Symbols& symbols_with(Linkage linkage) {
    return linkage == Linkage::own ? units_.rbegin()->second.own : linked_;
  }
  const Unit* unit_at(const char* at) const;
  const std::vector<Symbol>& mentions_of(Function& function);

  std::map<const char*, Unit> units_;  // By where each begins.
  Symbols linked_;
  std::map<std::pair<const Location*, const Location*>, Location> calls_;
};

// Kernels' parameters are packed as a struct's members would be.
std::vector<emulator::KernelCode::Parameter> parameter_layout(const Function& kernel);

}  // namespace lockstep::ptx
