#include "fuzz/process.h"

#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <ctime>
#include <fstream>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::fuzz {
namespace {

std::vector<char*> pointers_to(const std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  pointers.reserve(texts.size() + 1);
  for (const std::string& text : texts) pointers.push_back(const_cast<char*>(text.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& settings) {
  std::vector<std::string> all = settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view prefix(*entry, std::strcspn(*entry, "=") + 1);
    if (std::none_of(settings.begin(), settings.end(),
                     [&](const std::string& it) { return it.starts_with(prefix); }))
      all.emplace_back(*entry);
  }
  return all;
}

}  // namespace

int usable_cores() {
  cpu_set_t cores;
  return sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : 1;
}

Process::Process(const std::vector<std::string>& words, const std::vector<std::string>& settings,
                 Streams streams) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, streams.input, STDIN_FILENO);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO})
    posix_spawn_file_actions_adddup2(&actions, streams.output, output);
  const std::vector<std::string> environment = environment_with(settings);
  const int error = posix_spawnp(&id_, words[0].c_str(), &actions, nullptr, pointers_to(words).data(),
                                 pointers_to(environment).data());
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0)
    fail(ErrorCode::unavailable, "{} can't be started: {}", quote(words[0]), std::strerror(error));
}

Process::~Process() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
}

double Process::cpu_seconds() const {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(id_, &clock) == 0) clock_gettime(clock, &used);
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) * 1e-9;
}

std::size_t Process::resident_bytes() const {
  std::size_t mapped = 0, resident = 0;
  std::ifstream(fmt::format("/proc/{}/statm", id_)) >> mapped >> resident;
  return resident * getpagesize();
}

std::string Process::wait() {
  int status = 0;
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) continue;
  id_ = 0;
  if (WIFSIGNALED(status))
    return fmt::format("signal {} ({})", WTERMSIG(status), strsignal(WTERMSIG(status)));
  return WEXITSTATUS(status) == 0 ? "" : fmt::format("exit status {}", WEXITSTATUS(status));
}

Descriptor::Descriptor(int number, const char* what) : number_(number) {
  if (number < 0) fail(ErrorCode::unavailable, "{} can't be opened: {}", what, std::strerror(errno));
}

Descriptor::~Descriptor() { close(number_); }

}  // namespace lockstep::fuzz
