// A request is three lines: the subjects, the family and the program. The answer is one line of JSON.
#include "fuzz/worker.h"

#include <dlfcn.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <filesystem>
#include <iostream>

#include "fuzz/coverage/edges.h"
#include "fuzz/process.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::fuzz {
namespace {

// The library's own time-outs come first and say more. These are for a loop that never ends, and a wait
// without one.
constexpr double most_cpu_seconds = 90;
constexpr int most_ticks = 6000;
constexpr int tick_ms = 100;
constexpr std::size_t most_resident_bytes = 1 << 30;

Json verdict_to_json(const Verdict& verdict) {
  Json object = Json::object(), visits = Json::list();
  object.set("ran", verdict.ran)
      .set("skipped", verdict.skipped)
      .set("failure", verdict.failure)
      .set("invalid", verdict.invalid);
  if (verdict.subject) object.set("subject", name(*verdict.subject));
  if (verdict.culprit) object.set("family", verdict.culprit->family).set("program", verdict.culprit->text);
  for (const Visit& visit : verdict.visits) visits.push(std::vector(visit.begin(), visit.end()));
  return object.set("visits", visits).set("edges", verdict.edges);
}

Verdict verdict_from_json(const JsonField& object) {
  Verdict verdict{.ran = object["ran"].boolean(),
                  .skipped = object["skipped"].string(),
                  .failure = object["failure"].string(),
                  .invalid = object["invalid"].string()};
  if (const auto subject = object.find("subject"))
    verdict.subject = harness::parse_subject(subject->string());
  if (const auto family = object.find("family"))
    verdict.culprit = {family->string(), object["program"].string()};
  for (const JsonField& visit : object["visits"].list()) {
    const std::vector<JsonField> parts = visit.list();
    verdict.visits.push_back({parts[0].string(), parts[1].string(), parts[2].string(), parts[3].string()});
  }
  for (const JsonField& edge : object["edges"].list())
    verdict.edges.push_back(static_cast<std::uint32_t>(edge.number()));
  return verdict;
}

// If the other end is gone, the next read says so.
void send_all(int socket, std::string_view text) {
  while (!text.empty()) {
    const ssize_t sent = send(socket, text.data(), text.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EINTR) return;
    text.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

class Worker {
 public:
  explicit Worker(const WorkerCommand& command)
      : output_(memfd_create("worker's output", MFD_CLOEXEC), "a file in memory"),
        writes_at_exit_(command.writes_at_exit) {
    int ends[2] = {-1, -1};
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends);
    socket_.emplace(ends[0], "a socket");
    process_.emplace(command.words, command.settings,
                     Process::Streams{Descriptor(ends[1], "a socket"), output_});
    if (const Verdict start = answer(); start.failed())
      fail(ErrorCode::unavailable, "the worker process did not start: {}", start.failure);
  }

  ~Worker() {
    socket_.reset();
    if (writes_at_exit_ && is_idle_) process_->wait();
  }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  bool has_grown() const { return process_->resident_bytes() > most_resident_bytes; }

  Verdict check(const Program& program, const std::vector<Subject>& subjects) {
    std::vector<std::string> names;
    names.reserve(subjects.size());
    for (const Subject subject : subjects) names.emplace_back(name(subject));
    send_all(*socket_, fmt::format("{}\n{}\n{}\n", join(names), program.family, program.text));
    return answer();
  }

 private:
  Verdict answer() {
    const double cpu_limit = process_->cpu_seconds() + most_cpu_seconds;
    std::string line;
    is_idle_ = false;
    for (int ticks = 0; !line.ends_with('\n');) {
      pollfd wanted{*socket_, POLLIN, 0};
      const bool has_news = poll(&wanted, 1, tick_ms) > 0;
      if (interrupted && !writes_at_exit_) return {.skipped = "interrupted"};
      if (!has_news) {
        if (++ticks < most_ticks && process_->cpu_seconds() < cpu_limit) continue;
        return {.ran = true, .failure = fmt::format("hang: no answer in {} s", ticks * tick_ms / 1000)};
      }
      char bytes[4096];
      const ssize_t size = recv(*socket_, bytes, sizeof bytes, 0);
      if (size <= 0) return {.ran = true, .failure = "crash: " + process_->wait() + last_words()};
      line.append(bytes, size);
    }
    Verdict verdict = verdict_from_json(JsonField::parse(line, "the worker's answer"));
    is_idle_ = !verdict.failed();
    return verdict;
  }

  // An assertion's message, or a sanitizer's report.
  std::string last_words() const {
    std::string text(8192, '\0');
    const off_t from = std::max<off_t>(lseek(output_, 0, SEEK_CUR) - std::ssize(text), 0);
    text.resize(std::max<ssize_t>(pread(output_, text.data(), text.size(), from), 0));
    return text.empty() ? "" : "\n  " + std::string(trim(text));
  }

  Descriptor output_;
  bool writes_at_exit_, is_idle_ = false;
  std::optional<Descriptor> socket_;
  std::optional<Process> process_;
};

}  // namespace

std::atomic<bool> interrupted = false;

void stop_on_interrupt() {
  struct sigaction action {};
  action.sa_handler = [](int) { interrupted = true; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

Check check_by_worker(const WorkerCommand& command) {
  return [command, worker = std::shared_ptr<Worker>()](const Program& program,
                                                       const std::vector<Subject>& subjects) mutable {
    if (!worker) worker = std::make_shared<Worker>(command);
    Verdict verdict = worker->check(program, subjects);
    if (verdict.failed() || worker->has_grown()) worker.reset();
    return verdict;
  };
}

void serve_as_worker() {
  std::signal(SIGINT, SIG_IGN);  // The terminal sends it to all, and it is the parent's business.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  auto* const take_new_edges =
      reinterpret_cast<decltype(lockstep_take_new_edges)*>(dlsym(RTLD_DEFAULT, "lockstep_take_new_edges"));
  Testbed testbed;
  Program program;
  send_all(STDIN_FILENO, verdict_to_json({}).line() + "\n");
  for (std::string names; std::getline(std::cin, names) && std::getline(std::cin, program.family) &&
                          std::getline(std::cin, program.text);) {
    testbed.subjects.clear();
    for (const std::string_view text : split(names, ','))
      testbed.subjects.push_back(harness::parse_subject(text));
    Verdict verdict = check_program(program, testbed);
    if (take_new_edges != nullptr) take_new_edges(verdict.edges);
    send_all(STDIN_FILENO, verdict_to_json(verdict).line() + "\n");
  }
}

std::string own_executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace lockstep::fuzz
