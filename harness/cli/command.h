// What a command of `lockstep` is. Only main.cpp sees the parser, which is slow to compile.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "files/json_writer.h"
#include "files/output_file.h"

namespace lockstep::harness {
class LaunchedJob;
}

namespace lockstep::cli {

enum ExitStatus { agreed = 0, found_fault = 1, bad_input = 2, unavailable = 3 };

struct Flag {
  enum Kind {
    value,
    toggle,
    words
  };  // A name without dashes is positional; `words` takes all that are left.

  const char* names;  // "-b,--minbytes". Arguments knows it by the last.
  const char* help;
  Kind kind = value;
};

// The getters throw an Error that names the flag and what it allows.
class Arguments {
 public:
  bool has(const std::string& flag) const { return given.contains(flag); }
  std::optional<std::string> text(const std::string& flag) const;
  std::string required(const std::string& flag) const;
  std::vector<std::string> words(const std::string& flag) const;
  std::vector<std::string> list(const std::string& flag) const;  // Split at commas; a flag may be repeated.
  std::optional<std::int64_t> integer(const std::string& flag, std::int64_t least, std::int64_t most) const;
  std::vector<int> integers(const std::string& flag, int least, int most) const;  // "2,4-6"
  std::optional<double> positive_number(const std::string& flag) const;
  std::optional<std::uint64_t> size(const std::string& flag) const;
  std::vector<std::uint64_t> sizes(const std::string& flag) const;
  std::uint64_t seed() const;  // --seed, or 1.

  // Ask before reading any input: the file is then refused as one. Nothing for a process that does not speak.
  std::optional<OutputFile> output(const std::string& flag) const;

  template <class Parse>
  auto parsed_list(const std::string& flag, Parse parse) const {
    std::vector<decltype(parse(flag))> values;
    for (const std::string& item : list(flag)) values.push_back(parse(item));
    return values;
  }

  bool json() const { return has("--json"); }

  // Prints the one that was asked for. With --json, standard output is that object and nothing else. A
  // failed write is an Error.
  void print(const Json& object, const std::string& lines) const;
  bool speaks() const;  // Of a launched job, only the first process prints and writes files.
  int processes() const;

  std::shared_ptr<harness::LaunchedJob> launched;  // Null without a launcher.

  mutable bool has_printed = false;  // Or has tried to. Nothing may follow the one JSON object.

  std::string command_line;  // For pages.
  std::string program;       // As it was invoked, for replay commands.
  std::map<std::string, std::vector<std::string>> given;
};

void write_standard_output(std::string_view text);

struct Command {
  const char* name;
  const char* summary;
  std::vector<Flag> flags;  // All commands also take --json.
  ExitStatus (*run)(const Arguments&);
  bool joins_launched_job = false;  // Under a launcher, its processes work together.
};

}  // namespace lockstep::cli
