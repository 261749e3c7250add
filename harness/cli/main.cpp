#include <fcntl.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <cstring>
#include <sstream>

#include "cli/commands.h"
#include "harness/backends/launched_job.h"
#include "harness/reports/report.h"
#include "lockstep/error.h"
#include "lockstep/statistics.h"
#include "vocabulary/fail.h"

namespace lockstep::cli {
namespace {

ExitStatus status_of(ErrorCode code) {
  if (code == ErrorCode::invalid_argument || code == ErrorCode::out_of_memory) return bad_input;
  return code == ErrorCode::unavailable ? unavailable : found_fault;
}

int stop(const Arguments& arguments, const Error& own) {
  const Error error = arguments.launched ? arguments.launched->share(own) : own;
  if (arguments.speaks() || arguments.launched->is_broken())
    std::fprintf(stderr, "lockstep: %s\n", error.what());
  try {
    if (!arguments.has_printed)
      arguments.print(Json::object().set("ok", false).set("error", error.what()), "");
  } catch (const Error& lost) {
    std::fprintf(stderr, "lockstep: %s\n", lost.what());
  }
  try {
    if (arguments.launched) arguments.launched->finish();
  } catch (const Error&) {  // The first error stands.
  }
  return status_of(error.code());
}

// Otherwise the next file or socket to be opened would take the number, and get what is printed.
void fill_closed_standard_streams() {
  for (const int standard : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(standard, F_GETFD) < 0) open("/dev/null", standard == STDIN_FILENO ? O_WRONLY : O_RDONLY);
  }
}

// A network's file system may report a failed write only when a descriptor is closed.
void require_all_written() {
  if (const int copy = dup(STDOUT_FILENO); copy >= 0 && close(copy) != 0)
    refuse("cannot write to standard output: {}", std::strerror(errno));
  check_traces();
}

void add_flag(CLI::App& app, const Flag& flag, Arguments& arguments) {
  const std::string names = flag.names;
  const std::string key = names.substr(names.rfind(',') + 1);
  if (flag.kind == Flag::toggle) {
    app.add_flag_callback(
        names, [&arguments, key] { arguments.given[key] = {}; }, flag.help);
    return;
  }
  CLI::Option* option = app.add_option_function<std::vector<std::string>>(
      names, [&arguments, key](const std::vector<std::string>& values) { arguments.given[key] = values; },
      flag.help);
  option->type_name(names[0] == '-' ? "VALUE" : "");
  if (flag.kind == Flag::words) return;
  option->expected(1)->allow_extra_args(false);
  if (names[0] == '-') option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
}

int count_own_words(int count, char** words) {
  return static_cast<int>(std::find(words, words + count, std::string_view("--")) - words);
}

const Flag* takes_the_rest(const std::vector<Command>& commands, std::string_view name) {
  for (const Command& command : commands) {
    for (const Flag& flag : command.flags) {
      if (command.name == name && flag.kind == Flag::words && flag.names[0] != '-') return &flag;
    }
  }
  return nullptr;
}

int parse_and_run(int count, char** words, Arguments& arguments) {
#define LOCKSTEP_MAKE_COMMAND(name) name##_command(),
  const std::vector<Command> commands = {LOCKSTEP_COMMANDS(LOCKSTEP_MAKE_COMMAND)};
  CLI::App app("Collective communication, checked against a CPU reference with or without a GPU.",
               "lockstep");
  app.set_version_flag("--version", "lockstep " LOCKSTEP_VERSION);
  app.footer(
      "Exit status: 0 all agreed; 1 a fault was found; 2 bad input or a failed write; 3 a backend asked for "
      "is unavailable.");
  app.require_subcommand(0, 1);
  for (const Command& command : commands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
    for (const Flag& flag : command.flags) add_flag(subcommand, flag, arguments);
    add_flag(subcommand, {"--json", "Print one JSON object and nothing else", Flag::toggle}, arguments);
  }
  std::string complaint;
  // The parser would read "[a,b]" as a list, so it does not see the words that a command takes after "--".
  const Flag* rest = count > 1 ? takes_the_rest(commands, words[1]) : nullptr;
  const int parsed = rest == nullptr ? count : count_own_words(count, words);
  try {
    app.parse(parsed, words);
    for (int i = parsed + 1; i < count; ++i) arguments.given[rest->names].emplace_back(words[i]);
  } catch (const CLI::Success& help) {
    std::ostringstream text;
    app.exit(help, text);
    write_standard_output(text.str());
    return agreed;
  } catch (const CLI::ParseError& error) {
    const std::string command =
        app.get_subcommands().empty() ? "" : app.get_subcommands()[0]->get_name() + " ";
    complaint = error.what() + ("; see `lockstep " + command + "--help`");
  }
  for (const Command& command : commands) {
    if (!app.got_subcommand(command.name)) continue;
    // A worker of the fuzzer inherits a launcher's variables, and is none of its processes.
    if (command.joins_launched_job && !arguments.has("--worker"))
      arguments.launched = harness::LaunchedJob::join();
    if (!complaint.empty()) break;
    const ExitStatus status = command.run(arguments);
    require_all_written();
    if (arguments.launched) arguments.launched->finish();
    return status;
  }
  throw Error(ErrorCode::invalid_argument,
              complaint.empty() ? "no command was given\n" + app.help() : complaint);
}

}  // namespace
}  // namespace lockstep::cli

int main(int count, char** words) {
  using namespace lockstep::cli;
  fill_closed_standard_streams();
  Arguments arguments{.command_line = "lockstep", .program = words[0]};
  for (int i = 1; i < count; ++i) arguments.command_line += " " + lockstep::harness::shell_word(words[i]);
  if (std::count(words, words + count_own_words(count, words), std::string_view("--json")) > 0)
    arguments.given["--json"];
  try {
    return parse_and_run(count, words, arguments);
  } catch (const lockstep::Error& error) {
    return stop(arguments, error);
  } catch (const std::bad_alloc&) {
    return stop(arguments, {lockstep::ErrorCode::out_of_memory, "out of memory"});
  } catch (const std::exception& error) {
    return stop(arguments, {lockstep::ErrorCode::device, error.what()});
  }
}
