#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "cli/commands.h"
#include "cli/emulate_environment.h"
#include "files/findings_log.h"
#include "harness/reports/report.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::cli {
namespace {

using Section = FindingsLog::Section;

class Program {
 public:
  explicit Program(std::vector<std::string> words) : words_(std::move(words)) {
    if (words_.empty())
      refuse("no program was given; put it after --, as in `lockstep emulate --gpus 8 -- ./program`");
    for (std::string& word : words_) pointers_.push_back(word.data());
    pointers_.push_back(nullptr);
  }

  // It takes this process's place, and so its signals, terminal and exit status.
  [[noreturn]] void take_over() const {
    execvp(pointers_[0], pointers_.data());
    refuse_to_run(errno);
  }

  // Returns its exit status, as a shell gives it.
  int run(int output, int errors) const {
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, errors, STDERR_FILENO);
    pid_t child = 0;
    const int failure = posix_spawnp(&child, pointers_[0], &actions, nullptr, pointers_.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    int status = 0;
    if (failure != 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0)
      refuse_to_run(failure != 0 ? failure : errno);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }

 private:
  [[noreturn]] void refuse_to_run(int cause) const {
    refuse("can't run {}: {}", quote(words_[0]), std::strerror(cause));
  }

  std::vector<std::string> words_;
  std::vector<char*> pointers_;
};

// Holds a run's output back, until it is known to matter.
class HeldOutput {
 public:
  int descriptor() const { return fileno(file_.get()); }

  void show() const {
    std::rewind(file_.get());
    char part[4096];
    while (const std::size_t size = std::fread(part, 1, sizeof part, file_.get()))
      std::fwrite(part, 1, size, stderr);
  }

 private:
  static std::FILE* open() {
    std::FILE* file = fdopen(memfd_create("output", MFD_CLOEXEC), "a+");
    if (file == nullptr)
      fail(ErrorCode::unavailable, "can't hold the program's output: {}", std::strerror(errno));
    return file;
  }

  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_{open(), std::fclose};
};

void set_seed(std::uint64_t seed) { setenv("LOCKSTEP_EMU_SEED", std::to_string(seed).c_str(), 1); }

std::string command_for_seed(const Arguments& arguments, std::uint64_t seed) {
  std::string line = fmt::format("{} emulate --seed {}", harness::shell_word(arguments.program), seed);
  for (const Flag& flag : emulate_command().flags) {
    const std::string name = flag.names;
    if (!arguments.has(name) || name == "--seed" || name == "--seeds" || flag.kind == Flag::words) continue;
    line +=
        " " + name + (flag.kind == Flag::toggle ? "" : " " + harness::shell_word(arguments.required(name)));
  }
  line += " --";
  for (const std::string& word : arguments.words("program")) line += " " + harness::shell_word(word);
  return line;
}

struct SeedsOutcome {
  int status = 0;  // Of the first run that failed.
  std::optional<std::uint64_t> failed_seed;
  std::int64_t runs = 0;
};

// The first run's output is shown, and a later one's only if it has something new to tell. A finding counts
// even if the program's launcher drops the status of the process that had it.
SeedsOutcome run_seeds(const Arguments& arguments, const Program& program, const FindingsLog& log,
                       std::int64_t seeds) {
  SeedsOutcome outcome;
  for (std::size_t found = 0;
       outcome.runs < seeds && (outcome.status == 0 || arguments.has("--all-findings"));) {
    const std::uint64_t seed = arguments.seed() + outcome.runs;
    set_seed(seed);
    const HeldOutput held;
    int status = outcome.runs++ > 0
                     ? program.run(held.descriptor(), held.descriptor())
                     : program.run(arguments.json() ? STDERR_FILENO : STDOUT_FILENO, STDERR_FILENO);
    const std::size_t before = std::exchange(found, log.entries(Section::findings).size());
    if (status == 0 && found > before && !arguments.has("--keep-going")) status = found_fault;
    if (status == 0 || (outcome.status != 0 && found == before)) continue;
    held.show();
    if (seeds > 1)
      fmt::print(stderr, "lockstep: seed {} failed. To repeat it:\n  {}\n", seed,
                 command_for_seed(arguments, seed));
    if (outcome.status == 0) outcome = {status, seed, outcome.runs};
  }
  return outcome;
}

std::string counted(std::size_t count, const char* noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

ExitStatus emulate_program(const Arguments& arguments) {
  const Program program(arguments.words("program"));
  const std::int64_t seeds = arguments.integer("--seeds", 1, 1'000'000).value_or(1);
  set_up_emulation(arguments);
  set_seed(arguments.seed());
  const FindingsLog log;
  setenv(FindingsLog::variable, log.name().c_str(), 1);
  if (!arguments.json() && !arguments.has("--seeds") && !arguments.has("--all-findings")) program.take_over();

  const SeedsOutcome outcome = run_seeds(arguments, program, log, seeds);
  const std::vector<Json> findings = log.entries(Section::findings),
                          suppressed = log.entries(Section::suppressed);
  Json result =
      Json::object().set("ok", outcome.status == 0).set("status", outcome.status).set("seeds", outcome.runs);
  if (outcome.failed_seed)
    result.set("failed_seed", *outcome.failed_seed)
        .set("replay", command_for_seed(arguments, *outcome.failed_seed));
  result.set("findings", findings).set("suppressed", suppressed).set("notes", log.entries(Section::notes));
  if (!arguments.json()) {
    fmt::print(stderr, "lockstep: {} on {}{}\n", counted(findings.size(), "finding"),
               counted(outcome.runs, "seed"),
               suppressed.empty() ? "" : fmt::format(", and {} suppressed", suppressed.size()));
  }
  arguments.print(result, "");
  std::exit(outcome.status);
}

}  // namespace

Command emulate_command() {
  return {
      "emulate",
      "Run an unmodified CUDA or NCCL program on emulated GPUs",
      {{"program", "The program and its arguments, after --", Flag::words},
       {"--gpus", "How many GPUs each process sees (default: 8)"},
       {"--gpu", "Their model: h100 or a100 (default: h100)"},
       {"--seed", "Of the GPUs' schedule (default: 1)"},
       {"--seeds", "Run it with so many seeds, from that one on, until one fails"},
       {"--strict", "Hold it to PTX's memory model and to NCCL's guide", Flag::toggle},
       {"--all-findings", "Show each race and bad access once, and go on", Flag::toggle},
       {"--suppressions", "A file of known findings, with a line such as race:kernel.cu:42 for each"},
       {"--nccl", "A libnccl.so.2 to run in place of the drop-in; it must link libcudart.so and carry PTX"},
       {"--timeout", "Seconds that a rank waits for another before it is called a deadlock (default: 10)"},
       {"--keep-going", "Return failures to the program, instead of ending it at the first", Flag::toggle},
       {"--unwritten", "Fail a call that reads device memory that was never written", Flag::toggle},
       {"--no-races", "Save the time and memory that race detection takes", Flag::toggle}},
      emulate_program};
}

}  // namespace lockstep::cli
