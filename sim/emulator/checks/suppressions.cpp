#include "emulator/checks/suppressions.h"

#include <fnmatch.h>

#include <algorithm>

#include "files/text_file.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::emulator {
namespace {

std::optional<FindingKind> suppressible_kind(std::string_view text) {
  if (text == "*") return std::nullopt;
  std::vector<std::string> names;
  for (int kind = 0; kind < static_cast<int>(FindingKind::deadlock); ++kind) {
    if (same_name(text, names.emplace_back(name(static_cast<FindingKind>(kind)))))
      return static_cast<FindingKind>(kind);
  }
  refuse("{} is no kind of finding that can be suppressed; use {} or *", quote(text), join(names));
}

// Reports give a file without its folders and a kernel without its parameters. Only "*" is a wildcard.
std::string as_glob(std::string_view pattern) {
  if (pattern.size() > 2 && pattern.starts_with('"') && pattern.ends_with('"'))
    pattern = pattern.substr(1, pattern.size() - 2);
  if (pattern.ends_with(')')) pattern = pattern.substr(0, pattern.rfind('('));
  std::string glob;
  for (const char letter : pattern.substr(pattern.rfind('/') + 1)) {
    if (letter == '?' || letter == '[' || letter == '\\') glob += '\\';
    glob += letter;
  }
  return glob;
}

// The kernel, also without its template arguments and its namespaces; each source line; and each file.
std::vector<std::string_view> names_of(const Party& party) {
  const std::string_view kernel = party.kernel, plain = kernel.substr(0, kernel.find('<'));
  std::vector<std::string_view> names{kernel, plain, plain.substr(plain.rfind(':') + 1)};
  for (std::string_view line : split(party.source, ',')) {
    if (line.starts_with("from ")) line.remove_prefix(5);
    names.push_back(line);
    names.push_back(line.substr(0, line.rfind(':')));
  }
  return names;
}

}  // namespace

const char* name(FindingKind kind) {
  constexpr const char* names[] = {"race",       "bad_access", "unwritten", "shuffle",
                                   "torn_store", "deadlock",   "assertion", "error"};
  return names[static_cast<int>(kind)];
}

Suppressions Suppressions::read(const std::string& path) {
  const std::string text = read_text_file(path);
  Suppressions list;
  for (int number = 0; std::string_view line : split(text, '\n')) try {
      ++number;
      line = trim(line.substr(0, line.find('#')));
      if (line.empty()) continue;
      const std::size_t colon = line.find(':');
      if (colon == std::string_view::npos || colon + 1 == line.size())
        refuse("{} is not of the form kind:pattern, as race:my_kernel.cu:42 is", quote(line));
      list.rules_.push_back(
          {suppressible_kind(trim(line.substr(0, colon))), as_glob(trim(line.substr(colon + 1)))});
    } catch (const Error& error) {
      throw error.within(fmt::format("{}, line {}", quote(path), number));
    }
  return list;
}

bool Suppressions::cover(const Failure& finding) const {
  for (const Party& party : finding.parties) {
    for (const std::string_view its_name : names_of(party)) {
      const auto matches = [&](const Rule& rule) {
        return rule.kind.value_or(finding.kind) == finding.kind &&
               fnmatch(rule.pattern.c_str(), std::string(its_name).c_str(), 0) == 0;
      };
      if (std::ranges::any_of(rules_, matches)) return true;
    }
  }
  return false;
}

}  // namespace lockstep::emulator
