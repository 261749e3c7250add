// lockstep_plant MUTANTS.json FROM TO FILE...
//
// Copies the files from one folder to another, with every mutant's edits behind a switch: `old` becomes
// `(planted ? new : old)`. So a file is compiled once however many bugs it holds, and its lines keep their
// numbers.
#include <algorithm>
#include <cctype>
#include <filesystem>
#include <set>

#include "files/json_reader.h"
#include "files/text_file.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

// Text without its blanks, so that an edit survives reformatting.
struct Squeezed {
  explicit Squeezed(std::string_view text) {
    for (std::size_t i = 0; i < text.size(); ++i) {
      if (std::isspace(static_cast<unsigned char>(text[i])) != 0) continue;
      letters += text[i];
      places.push_back(i);
    }
  }

  std::string letters;
  std::vector<std::size_t> places;
};

struct Insertion {
  std::size_t place;
  std::ptrdiff_t order;  // At one place, ends come before beginnings, and edits nest.
  std::string text;
};

struct Source {
  std::string path;
  std::string text;
  Squeezed squeezed{text};
  std::vector<Insertion> insertions;
};

void plant_edit(const JsonField& edit, const std::string& name, std::vector<Source>& sources) {
  const std::string& find = edit["find"].string();
  std::vector<std::string_view> parts = split(find, '`');
  if (parts.size() == 1) parts = {"", find, ""};
  if (parts.size() != 3 || parts[1].empty()) edit["find"].refuse("mark one part with two backticks, or none");
  const std::string before = Squeezed(parts[0]).letters, old = Squeezed(parts[1]).letters;
  const std::string wanted = before + old + Squeezed(parts[2]).letters;
  const bool is_statement = old.ends_with(';') || old.ends_with('}');
  const std::string is_on =
      fmt::format("::lockstep::planted_bug == {}U", std::hash<std::string_view>()(name));
  const std::string& with = edit["with"].string();
  std::vector<std::string> found;
  for (Source& source : sources) {
    const auto& [letters, places] = source.squeezed;
    for (std::size_t at = letters.find(wanted); at != std::string::npos; at = letters.find(wanted, at + 1)) {
      const std::size_t begin = places[at + before.size()],
                        end = places[at + before.size() + old.size() - 1] + 1;
      const std::ptrdiff_t length = std::ssize(old);
      source.insertions.push_back({begin, PTRDIFF_MAX - length,
                                   is_statement ? fmt::format("{{ if ({}) {{ {} }} else {{ ", is_on, with)
                                                : fmt::format("({} ? ({}) : (", is_on, with)});
      source.insertions.push_back({end, length, is_statement ? " } }" : "))"});
      found.push_back(fmt::format("{}:{}", source.path, line_at(source.text, begin)));
    }
  }
  if (found.size() != 1)
    edit["find"].refuse(fmt::format("for {}, it must be found once, and is found {}", name,
                                    found.empty() ? "nowhere" : "at " + join(found)));
}

void plant_all(const JsonField& table, std::vector<Source>& sources) {
  table.version(1);
  std::set<std::string> names;
  std::vector<std::string> problems;
  for (const JsonField& mutant : table["mutants"].list()) {
    mutant.allow_only({"name", "fault", "bug", "find", "with", "also", "backend", "family"});
    const std::string& name = mutant["name"].string();
    if (!names.insert(name).second) mutant["name"].refuse("another mutant has this name");
    try {
      plant_edit(mutant, name, sources);
      if (const auto second = mutant.find("also")) plant_edit(*second, name, sources);
    } catch (const Error& error) {
      problems.emplace_back(error.what());
    }
  }
  if (!problems.empty()) refuse("{}", join(problems, "\n"));
}

// A file that has not changed keeps its time, and is not compiled again.
void write_copy(Source& source, const std::filesystem::path& folder) {
  std::sort(
      source.insertions.begin(), source.insertions.end(), [](const Insertion& left, const Insertion& right) {
        return std::tie(left.place, left.order, left.text) > std::tie(right.place, right.order, right.text);
      });
  for (const Insertion& insertion : source.insertions) source.text.insert(insertion.place, insertion.text);
  const std::filesystem::path path = folder / source.path;
  std::filesystem::create_directories(path.parent_path());
  if (!std::filesystem::exists(path) || read_text_file(path) != source.text)
    write_text_file(path, source.text);
}

}  // namespace
}  // namespace lockstep

int main(int count, char** words) try {
  using namespace lockstep;
  if (count < 5) refuse("usage: lockstep_plant MUTANTS.json FROM TO FILE...");
  std::vector<Source> sources;
  for (int i = 4; i < count; ++i)
    sources.push_back({words[i], read_text_file(std::filesystem::path(words[2]) / words[i])});
  plant_all(JsonField::read(words[1]), sources);
  for (Source& source : sources) write_copy(source, words[3]);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 2;
}
