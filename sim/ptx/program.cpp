#include "ptx/program.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "emulator/checks/failure.h"
#include "emulator/fibers/source_lines.h"
#include "lockstep/driver.h"
#include "ptx/decoder.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {
namespace {

constexpr std::uint64_t most_parameter_bytes = 1 << 20, most_static_shared_bytes = 48 << 10;

std::vector<Variable> read_parameters(Lexer& lexer, Function& function) {
  std::vector<Variable> list;
  if (!lexer.take("(") || lexer.take(")")) return list;
  std::uint64_t bytes = 0;
  do {
    if (lexer.take(".reg")) {
      function.passes_registers = true;
      lexer.take(".pred") ? static_cast<void>(lexer.name()) : static_cast<void>(read_parameter(lexer));
      continue;
    }
    lexer.expect(".param");
    list.push_back(read_parameter(lexer));
    bytes += list.back().bytes + list.back().alignment;
    if (bytes > most_parameter_bytes)
      lexer.fail("the parameters take more than " + format_size(most_parameter_bytes));
  } while (lexer.take(","));
  lexer.expect(")");
  return list;
}

emulator::Dimensions read_dimensions(Lexer& lexer) {
  emulator::Dimensions given;
  given.x = lexer.number(1 << 16);
  if (lexer.take(",")) given.y = lexer.number(1 << 16);
  if (lexer.take(",")) given.z = lexer.number(1 << 16);
  return given;
}

void read_tuning(Lexer& lexer, Function& function) {
  while (lexer.at_directive()) {
    const std::string_view word = lexer.take();
    if (word == ".pragma") {
      lexer.skip_past(";");
    } else if (word == ".maxntid" || word == ".reqntid") {
      const emulator::Dimensions threads = read_dimensions(lexer);
      function.most_threads = std::clamp<std::uint64_t>(threads.volume(), 1, 1024);
      if (word == ".reqntid") function.required_threads = threads;
    } else if (word == ".minnctapersm") {
      function.least_blocks = std::max<std::uint64_t>(lexer.number(1024), 1);
    } else if (word == ".maxnreg") {
      function.most_registers = lexer.number(255);
    } else if (lexer.at_number()) {
      read_dimensions(lexer);  // Of clusters, which are refused at the instructions that would need them.
    }
  }
}

}  // namespace

Program::Program(std::string ptx) : text(std::move(ptx)) {
  Lexer lexer(text, text.data());
  read_header(lexer);
  while (!lexer.at_end()) {
    if (lexer.peek() == ".version") {
      read_header(lexer);
      continue;
    }
    const Linkage linkage = lexer.take(".extern")                          ? Linkage::external
                            : lexer.take(".visible")                       ? Linkage::visible
                            : lexer.take(".weak") || lexer.take(".common") ? Linkage::weak
                                                                           : Linkage::own;
    const Lexer before = lexer;
    const std::string_view word = lexer.take();
    if (word == ".entry" || word == ".func") {
      read_function(lexer, word == ".entry", linkage);
    } else if (word == ".global" || word == ".const" || word == ".shared") {
      const Space space = word == ".global"  ? Space::global
                          : word == ".const" ? Space::constant
                                             : Space::shared;
      for (Variable& variable : read_variables(lexer, space)) declare(before, std::move(variable), linkage);
    } else if (word == ".file") {
      const std::uint64_t number = lexer.number(UINT32_MAX);
      if (!lexer.peek().starts_with('"')) lexer.fail_expecting("a path in quotes");
      units_.rbegin()->second.files[number] = lexer.peek().substr(1, lexer.peek().size() - 2);
      for (lexer.take(); lexer.take(",");) lexer.literal();
    } else if (word == ".section") {
      lexer.take();
      lexer.skip_braces();
    } else if (word == ".alias") {
      read_alias(lexer);
    } else if (word == ".pragma") {
      lexer.skip_past(";");
    } else {
      before.fail_expecting("a function or a variable");
    }
  }
}

void Program::read_header(Lexer& lexer) {
  lexer.take("\xef") && lexer.take("\xbb") && lexer.take("\xbf");  // An editor's byte order mark.
  units_[lexer.peek().data()];
  int needed = 0;
  lexer.expect(".version");
  lexer.literal();
  lexer.expect(".target");
  do {
    const std::string_view target = lexer.name();
    if (target.starts_with("sm_")) std::from_chars(target.data() + 3, target.data() + target.size(), needed);
  } while (lexer.take(","));
  if (needed <= 0) lexer.fail("the target names no architecture");
  architecture = std::max(architecture, needed);
  lexer.expect(".address_size");
  lexer.expect("64");
}

void Program::declare(const Lexer& lexer, Variable variable, Linkage linkage) {
  variable.is_extern = linkage == Linkage::external;
  variable.is_weak = linkage == Linkage::weak;
  const auto [entry, is_new] = symbols_with(linkage).try_emplace(
      variable.name, Symbol{Symbol::Kind::variable, static_cast<std::uint32_t>(variables.size())});
  if (is_new) return variables.push_back(std::move(variable));
  const auto is_firm = [](const Variable& it) { return !it.is_extern && !it.is_weak; };
  if (entry->second.kind != Symbol::Kind::variable ||
      (is_firm(variable) && is_firm(variables[entry->second.index])))
    lexer.fail(quote(variable.name) + " is defined twice");
  Variable& known = variables[entry->second.index];
  if (is_firm(variable) || (known.is_extern && variable.is_weak)) known = std::move(variable);
}

void Program::read_alias(Lexer& lexer) {
  const std::string_view alias = lexer.name();
  lexer.expect(",");
  const std::optional<Symbol> stand_in = find(alias), original = find(lexer.name());
  if (!stand_in || !original || stand_in->kind != Symbol::Kind::function ||
      original->kind != Symbol::Kind::function)
    lexer.fail("an alias needs two functions that are declared before it");
  lexer.expect(";");
  Symbols& own = symbols_with(Linkage::own);
  (own.contains(alias) ? own : linked_)[alias] = *original;
}

void Program::read_function(Lexer& lexer, bool is_kernel, Linkage linkage) {
  Function function{.is_kernel = is_kernel, .is_weak = linkage == Linkage::weak};
  if (!is_kernel) function.results = read_parameters(lexer, function);
  const Lexer at_name = lexer;
  function.name = lexer.name();
  function.parameters = read_parameters(lexer, function);
  read_tuning(lexer, function);
  if (!lexer.take(";")) {
    const char* begin = lexer.peek().data();
    lexer.skip_braces();
    function.body = {begin, lexer.peek().data()};
  }
  const auto [entry, is_new] = symbols_with(linkage).try_emplace(
      function.name, Symbol{Symbol::Kind::function, static_cast<std::uint32_t>(functions.size())});
  if (is_new) return functions.push_back(std::move(function));
  const auto is_firm = [](const Function& it) { return !it.body.empty() && !it.is_weak; };
  if (entry->second.kind != Symbol::Kind::function ||
      (is_firm(function) && is_firm(functions[entry->second.index])))
    at_name.fail(quote(function.name) + " is defined twice");
  Function& known = functions[entry->second.index];
  if (is_firm(function) || known.body.empty()) known = std::move(function);
}

const Program::Unit* Program::unit_at(const char* at) const {
  const auto after = units_.upper_bound(at);
  return after == units_.begin() || !std::less()(at, text.data() + text.size()) ? nullptr
                                                                                : &std::prev(after)->second;
}

std::optional<Symbol> Program::find(std::string_view name) const {
  const auto in = [&](const Symbols& symbols) {
    const auto symbol = symbols.find(name);
    return symbol == symbols.end() ? std::nullopt : std::optional(symbol->second);
  };
  if (const Unit* unit = unit_at(name.data())) {
    const std::optional<Symbol> own = in(unit->own);
    return own ? own : in(linked_);
  }
  std::optional<Symbol> found = in(linked_);
  for (auto unit = units_.begin(); !found && unit != units_.end(); ++unit) found = in(unit->second.own);
  return found;
}

std::string_view Program::file_name(const char* at, std::uint64_t number) const {
  const auto& files = unit_at(at)->files;
  const auto file = files.find(number);
  return file == files.end() ? "" : file->second;
}

const Code& Program::code_of(Function& function) {
  if (!function.code) {
    mentions_of(function);
    function.code = decode(*this, function);
  }
  return *function.code;
}

// It also finds the shared variables that the function declares.
const std::vector<Symbol>& Program::mentions_of(Function& function) {
  if (function.mentions) return *function.mentions;
  std::vector<Symbol> found;
  const char* const end = function.body.data() + function.body.size();
  for (Lexer lexer(text, function.body.empty() ? text.data() + text.size() : function.body.data());
       !lexer.at_end() && lexer.peek().data() < end;) {
    const std::string_view word = lexer.peek();
    if (word == ".loc") {
      lexer.skip_line();
    } else if (lexer.take(".shared")) {
      for (Variable& variable : read_variables(lexer, Space::shared)) {
        const auto [entry, is_new] = inner_variables.try_emplace(variable.name.data(), variables.size());
        if (is_new) variables.push_back(std::move(variable));
        found.push_back({Symbol::Kind::variable, entry->second});
      }
    } else {
      const bool may_be_symbol =
          lexer.at_name() && word[0] != '%' && word.find('.') == std::string_view::npos;
      if (const auto symbol = may_be_symbol ? find(word) : std::nullopt) found.push_back(*symbol);
      if (word == reserved_shared_register) function.mentions_reserved_shared = true;
      lexer.take();
    }
  }
  std::ranges::sort(found);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return function.mentions.emplace(std::move(found));
}

// A kernel has the variables of all functions that it could call, through pointers too.
SharedLayout Program::shared_layout(std::uint32_t kernel) {
  constexpr std::uint32_t reserved_bytes = 1024;
  SharedLayout layout;
  std::set<std::uint32_t> seen_functions, seen_variables;
  for (std::vector<Symbol> pending{{Symbol::Kind::function, kernel}}; !pending.empty();) {
    const auto [kind, index] = pending.back();
    pending.pop_back();
    if (!(kind == Symbol::Kind::function ? seen_functions : seen_variables).insert(index).second) continue;
    if (kind == Symbol::Kind::function) {
      const std::vector<Symbol>& mentions = mentions_of(functions[index]);
      pending.insert(pending.end(), mentions.begin(), mentions.end());
      if (functions[index].mentions_reserved_shared) layout.reserved_bytes = reserved_bytes;
      continue;
    }
    for (const Variable::Reference& reference : variables[index].references) {
      if (const auto symbol = find(reference.symbol)) pending.push_back(*symbol);
    }
  }
  // In the order of the text, and not of the first calls.
  std::map<const char*, std::uint32_t> shared;
  for (const std::uint32_t index : seen_variables) {
    if (variables[index].space == Space::shared) shared[variables[index].name.data()] = index;
  }
  std::uint64_t bytes = 0;
  for (const bool is_dynamic : {false, true}) {
    for (const auto& [place, index] : shared) {
      if (variables[index].is_extern != is_dynamic) continue;
      bytes = aligned_up(bytes, variables[index].alignment);
      layout.offsets[index] = bytes;
      bytes += is_dynamic ? 0 : variables[index].bytes;
    }
  }
  if (bytes > most_static_shared_bytes) {
    emulator::reject(driver::invalid_ptx, "{} has {} bytes of static shared memory; the limit is {}",
                     functions[kernel].name, bytes, most_static_shared_bytes);
  }
  for (auto& [index, offset] : layout.offsets)
    offset = layout.reserved_bytes + (variables[index].is_extern ? bytes : offset);
  layout.static_bytes = bytes;
  return layout;
}

const Location* Program::called_from(const Location* inner, const Location* call) {
  if (inner == nullptr) return call;
  const auto [entry, is_new] = calls_.try_emplace({inner, call}, *inner);
  if (is_new) entry->second.caller = called_from(inner->caller, call);
  return &entry->second;
}

std::string Program::describe(const Location& location) const {
  std::vector<emulator::SourceLine> lines;
  for (const Location* it = &location; it != nullptr; it = it->caller) lines.push_back({it->path, it->line});
  std::string source = emulator::describe_lines(lines);
  if (!source.empty()) return source;
  return fmt::format("line {} of the PTX{}", line_number(text, location.text),
                     unit_at(location.text)->files.empty() ? " (nvcc's -lineinfo gives source lines)" : "");
}

std::vector<emulator::KernelCode::Parameter> parameter_layout(const Function& kernel) {
  std::vector<emulator::KernelCode::Parameter> layout;
  std::uint32_t end = 0;
  for (const Variable& parameter : kernel.parameters) {
    layout.push_back({static_cast<std::uint32_t>(aligned_up(end, parameter.alignment)),
                      static_cast<std::uint32_t>(parameter.bytes)});
    end = layout.back().offset + layout.back().size;
  }
  return layout;
}

}  // namespace lockstep::ptx
