#include "ptx/scopes.h"

#include <fmt/core.h>

#include <charconv>

#include "ptx/warp.h"
#include "vocabulary/text.h"

namespace lockstep::ptx {

void Scopes::open() {
  constexpr int deepest = 64;
  if (scopes_[current_].depth == deepest)
    lexer_.fail(fmt::format("braces are nested more than {} deep", deepest));
  scopes_.push_back({current_, scopes_[current_].depth + 1, scopes_[current_].frame_top});
  current_ = static_cast<int>(scopes_.size()) - 1;
}

bool Scopes::close() {
  current_ = scopes_[current_].outer;
  return current_ > 0;
}

void Scopes::declare(std::string_view name, const Name& meaning) {
  if (!scopes_[current_].names.try_emplace(name, meaning).second)
    Lexer(program_.text, name.data()).fail(quote(name) + " is declared twice");
}

Name Scopes::new_register(const RegisterType& type) {
  if (!type.element) return {Name::Kind::not_emulated};
  const auto first = static_cast<std::uint32_t>(draft_.registers.size());
  draft_.registers.resize(first + type.elements,
                          {type.element->kind == Type::Kind::predicate, type.element->bits});
  if (type.elements == 1) return {Name::Kind::in_register, first};
  return {.kind = Name::Kind::in_vector, .index = first, .elements = type.elements};
}

void Scopes::declare_registers(std::string_view name, const RegisterType& type,
                               std::optional<std::uint64_t> count) {
  has_vectors_ = has_vectors_ || type.elements > 1;
  if (!count) return declare(name, new_register(type));
  scopes_[current_].ranges[name] = {type, *count};
}

FrameSlot Scopes::declare_in_frame(const Variable& variable) {
  std::uint32_t& top = scopes_[current_].frame_top;
  const std::uint64_t offset = aligned_up(top, std::max(variable.alignment, local_row_bytes));
  if (offset + variable.bytes > most_local_bytes)
    Lexer(program_.text, variable.name.data())
        .fail("a thread has at most " + format_size(most_local_bytes) + " of local memory");
  top = aligned_up(offset + variable.bytes, local_row_bytes);
  most_frame_bytes_ = std::max(most_frame_bytes_, top);
  frame_alignment_ = std::max(frame_alignment_, variable.alignment);
  const FrameSlot slot{static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(variable.bytes)};
  declare(variable.name, {Name::Kind::in_frame, slot.offset, slot.bytes});
  return slot;
}

// A register of a range is made when it is first named.
std::optional<Name> Scopes::find(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  std::uint64_t number = UINT64_MAX;
  std::from_chars(name.data() + stem.size(), name.data() + name.size(), number);
  for (int at = current_; at >= 0; at = scopes_[at].outer) {
    Scope& scope = scopes_[at];
    if (const auto known = scope.names.find(name); known != scope.names.end()) return known->second;
    const auto range = scope.ranges.find(stem);
    if (range != scope.ranges.end() && number < range->second.count)
      return scope.names[name] = new_register(range->second.type);
  }
  const std::optional<Symbol> symbol = program_.find(name);
  if (!symbol) return std::nullopt;
  return Name{symbol->kind == Symbol::Kind::variable ? Name::Kind::variable : Name::Kind::function,
              symbol->index};
}

void Scopes::place_label(std::string_view name) {
  if (!scopes_[current_].labels.try_emplace(name, draft_.instructions.size()).second)
    lexer_.fail("the label " + quote(name) + " is placed twice");
}

int Scopes::use_label(std::string_view name) {
  draft_.labels.push_back(0);
  return label_uses_.emplace_back(LabelUse{static_cast<int>(draft_.labels.size()) - 1, current_, name}).label;
}

void Scopes::resolve_labels() {
  for (auto [label, at, name] : label_uses_) {
    while (at >= 0 && !scopes_[at].labels.contains(name)) at = scopes_[at].outer;
    if (at < 0) Lexer(program_.text, name.data()).fail("there is no label " + quote(name));
    draft_.labels[label] = scopes_[at].labels[name];
  }
}

}  // namespace lockstep::ptx
