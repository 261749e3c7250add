#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <list>

#include "calibration/logs/benchmark_size.h"
#include "cli/bench_flags.h"
#include "cli/bench_ratios.h"
#include "cli/commands.h"
#include "harness/backends/launched_job.h"
#include "harness/backends/library_session.h"
#include "harness/bench/bench_page.h"
#include "harness/bench/counts_table.h"
#include "harness/reports/report.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::cli {
namespace {

using namespace harness;

std::string_view nccl_name(Type type) {
  constexpr const char* names[] = {"int8",   "uint8", "int32",    "uint32", "int64",
                                   "uint64", "half",  "bfloat16", "float",  "double"};
  return type <= Type::f64 ? names[static_cast<int>(type)] : name(type);
}

std::string describe_devices(const Arguments& arguments, const Session& session) {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  std::string own;
  for (int rank = session.ranks().begin; rank < session.ranks().end; ++rank) {
    const Device& device = session.device(rank);
    own += fmt::format("#  Rank {:2} Group  0 Pid {:6} on {:>10} device {:2} [0x00] {}\n", rank, getpid(),
                       host, device.index(), device.name());
  }
  return arguments.launched ? join(arguments.launched->all_gather(own), "") : own;
}

// Prints nccl-tests' table row by row, and keeps the points for --json.
class Table {
 public:
  Table(const Arguments& arguments, const BenchSetup& setup) : arguments_(arguments), setup_(setup) {}

  void begin(const Bench& bench, Collective collective) {
    const int own = bench.session().ranks().end - bench.session().ranks().begin;
    const int threads = std::min(setup_.setting.settings.threads, own);
    say(fmt::format("# Collective test starting: {}_perf\n# Backend {}{}\n", name(collective),
                    name(bench.subject()),
                    is_emulated(bench.subject()) ? " (emulated, in virtual time)" : ""));
    say(fmt::format(
        "# nThread {} nGpus {} minBytes {} maxBytes {} warmup iters: {} iters: {} validation: "
        "{:d} graph: {}\n#\n# Using devices\n",
        threads, own / threads, setup_.sizes.front(), setup_.sizes.back(), setup_.repetition.warmups,
        setup_.repetition.iterations, setup_.repetition.check, setup_.repetition.graph_launches));
    say(describe_devices(arguments_, bench.session()));
    say(fmt::format("#\n# {:>52}{:^33}{:^33}\n", "", "out-of-place", "in-place"));
    say(fmt::format("# {:>10}  {:>12}  {:>8}  {:>6}  {:>6}{}{}\n", "size", "count", "type", "redop", "root",
                    heading("time", "algbw", "busbw", "#wrong"),
                    heading("time", "algbw", "busbw", "#wrong")));
    say(fmt::format("# {:>10}  {:>12}  {:>24}{}{}\n", "(B)", "(elements)", "",
                    heading("(us)", "(GB/s)", "(GB/s)", ""), heading("(us)", "(GB/s)", "(GB/s)", "")));
    bus_total_ = 0;
    columns_ = wrong_ = 0;
  }

  // The first bench has the row, and all have points.
  void row(std::span<Bench* const> benches, const Call& call, RatioTable& ratios) {
    const int ranks = setup_.setting.ranks;
    const std::uint64_t bytes = size_of_call(call, ranks);
    std::string line = fmt::format("{:>12}  {:>12}  {:>8}  {:>6}  {:>6}", bytes, largest_block(call),
                                   nccl_name(call.type), reduces(call.collective) ? name(call.op) : "none",
                                   has_root(call.collective) ? call.root : -1);
    const bool both = allows_in_place(call.collective);
    const std::vector<Measurement> aparts = measure(benches, call, false, line);
    const std::vector<Measurement> in_places =
        both ? measure(benches, call, true, line) : std::vector<Measurement>(benches.size());
    say(line + (both ? "" : heading("N/A", "N/A", "N/A", "N/A")) + "\n");
    std::vector<PlacedTimes> times;
    for (std::size_t i = 0; i < benches.size(); ++i) {
      const Subject subject = benches[i]->subject();
      const Measurement& apart = aparts[i];
      times.push_back({apart.time_us, both ? std::optional(in_places[i].time_us) : std::nullopt});
      Json point = Json::object();
      point.set("backend", name(subject))
          .set("emulated", is_emulated(subject))
          .set("collective", name(call.collective))
          .set("type", name(call.type))
          .set("bytes", bytes);
      const auto if_timed = [&](const Json& value) { return std::isnan(apart.time_us) ? Json() : value; };
      point.set("time_us", if_timed(apart.time_us))
          .set("busbw_gbs",
               if_timed(algorithm_gbs(bytes, apart) * timing::bus_factor(call.collective, ranks)));
      point.set("wrong", apart.wrong ? Json(*apart.wrong + in_places[i].wrong.value_or(0)) : Json())
          .set("algorithm", apart.algorithm);
      if (apart.counts) {
        point.set("counts", counts_to_json(*apart.counts));
        count_lines += counts_line(bytes, name(subject), *apart.counts);
      }
      points.push(point.set("in_place_time_us", if_timed(times.back().in_place_us)));
      if (std::isnan(apart.time_us)) continue;
      timings.push_back(
          {std::string(name(subject)), is_emulated(subject), call, bytes, apart.time_us, apart.algorithm});
    }
    if (!is_emulated(benches[0]->subject())) ratios.add(bytes, times);
  }

  void end() {
    say(fmt::format("# Out of bounds values : {} {}\n# Avg bus bandwidth    : {:g}\n#\n", wrong_,
                    wrong_ == 0 ? "OK" : "FAILED", bus_total_ / std::max<std::size_t>(columns_, 1)));
  }

  void say(const std::string& text) const {
    if (!arguments_.json()) arguments_.print({}, text);
  }

  Json points = Json::list();
  std::vector<BenchTiming> timings;
  std::vector<Finding> findings;
  std::string count_lines;  // Since they were last taken.

 private:
  static std::string heading(const std::string& time, const std::string& rate, const std::string& bus,
                             const std::string& wrong) {
    return fmt::format("  {:>7}  {:>6}  {:>6}  {:>6}", time, rate, bus, wrong);
  }
  static double algorithm_gbs(std::uint64_t bytes, const Measurement& measured) {
    return bytes == 0 ? 0 : bytes / measured.time_us / 1e3;
  }

  std::vector<Measurement> measure(std::span<Bench* const> benches, const Call& call, bool in_place,
                                   std::string& line) {
    Repetition repetition = setup_.repetition;
    repetition.counts_work = !in_place;
    std::vector<Measurement> all =
        Bench::measure_in_turns(benches, {.call = call, .in_place = {{in_place}}}, repetition);
    const Measurement& measured = all[0];
    const double rate = algorithm_gbs(size_of_call(call, setup_.setting.ranks), measured);
    const double bus = rate * timing::bus_factor(call.collective, setup_.setting.ranks);
    line += heading(fmt::format("{:.{}f}", measured.time_us,
                                measured.time_us < 100     ? 2
                                : measured.time_us < 10000 ? 1
                                                           : 0),
                    fmt::format("{:.2f}", rate), fmt::format("{:.2f}", bus),
                    measured.wrong ? std::to_string(*measured.wrong) : "N/A");
    bus_total_ += bus;
    ++columns_;
    wrong_ += measured.wrong.value_or(0);
    for (std::size_t i = 0; i < all.size(); ++i) {
      if (all[i].failure.empty()) continue;
      const Subject subject = benches[i]->subject();
      findings.push_back(
          {fmt::format("on {}: {}", name(subject), all[i].failure),
           replay_command(arguments_.program, benches[i]->last_case(), subject, arguments_.launched.get())});
    }
    return all;
  }

  const Arguments& arguments_;
  const BenchSetup& setup_;
  double bus_total_ = 0;
  std::size_t columns_ = 0;
  std::size_t wrong_ = 0;
};

std::vector<Subject> rivals_from(const Arguments& arguments, BenchSetup& setup) {
  std::vector<Subject> rivals;
  for (const Subject subject : arguments.parsed_list("--against", parse_subject)) {
    if (!is_another_library(subject)) refuse("--against takes mpi, gloo and nccl, not {}", name(subject));
    require_available(subject);
    if (setup.repetition.graph_launches > 0 && backend_of(subject) == Backend::host)
      refuse("--cudagraph does not go with --against {}, which has no graphs", name(subject));
    if (std::count(rivals.begin(), rivals.end(), subject) == 0) rivals.push_back(subject);
  }
  if (rivals.empty()) return rivals;
  setup.repetition.rounds = 5;
  if (!arguments.has("--iters") && setup.repetition.graph_launches == 0) setup.repetition.round_us = 5000;
  return rivals;
}

// A backend, and the libraries that it is timed against.
class SideBySide {
 public:
  SideBySide(Subject subject, const std::vector<Subject>& rivals, const BenchSetup& setup,
             const RunOptions& options)
      : setup_(setup), launched_(options.launched) {
    std::vector<Subject> subjects = rivals;
    subjects.insert(subjects.begin(), subject);
    const bool compares_counts = launched_ == nullptr && std::ranges::all_of(subjects, runs_emulated_ptx);
    for (std::size_t i = 0; i < subjects.size(); ++i) {
      if (is_emulated(subjects[i]) && !rivals.empty() && !compares_counts) {
        refuse(
            "--against needs measured time, and {}'s is virtual. Under `lockstep emulate --nccl`, ptx and "
            "cuda "
            "are compared with nccl by their counts, in one process",
            name(subjects[i]));
      }
      if (i == 0 && is_emulated(subject) && is_another_library(subject))
        refuse("{} has no time on emulated GPUs, since the simulator does not know its plans", name(subject));
      const auto objection = [&](const Call& kind) { return why_not(subjects[i], kind, i > 0); };
      const auto can = std::count_if(setup.calls.begin(), setup.calls.end(),
                                     [&](const Call& kind) { return objection(kind).empty(); });
      for (const Call& kind : setup.calls) {
        if ((i == 0 || can == 0) && !objection(kind).empty())
          refuse("the {} backend can't run this: {}", name(subjects[i]), objection(kind));
      }
    }
    for (const Subject each : subjects) benches_.emplace_back(each, setup.setting, options);
  }

  Bench& main() { return benches_.front(); }

  // A rival that lacks this kind of call sits it out. Returns the text of the ratios, or of the counts.
  std::string run(const Call& kind, Table& table, Json& ratio_list) {
    std::vector<Bench*> entered;
    std::vector<std::string> names;
    std::string notes;
    for (Bench& bench : benches_) {
      const std::string why = why_not(bench.subject(), kind, !entered.empty());
      if (!why.empty()) {
        notes += fmt::format("# Not timed: {} {} on {}: {}\n", name(kind.collective), name(kind.type),
                             name(bench.subject()), why);
        continue;
      }
      entered.push_back(&bench);
      names.emplace_back(name(bench.subject()));
    }
    RatioTable ratios(kind, names);
    for (const std::uint64_t size :
         kind.collective == Collective::barrier ? std::vector<std::uint64_t>{0} : setup_.sizes)
      table.row(entered, call_of_size(kind, setup_.setting.ranks, size), ratios);
    if (!table.count_lines.empty()) {
      return notes + counts_heading(fmt::format("{} of {}", name(kind.collective), name(kind.type))) +
             std::exchange(table.count_lines, "");
    }
    ratios.push_to(ratio_list);
    return notes + ratios.text();
  }

 private:
  std::string why_not(Subject subject, const Call& kind, bool is_rival) const {
    Case largest = setup_.setting;
    Call& call =
        largest.calls.emplace_back(CaseCall{call_of_size(kind, largest.ranks, setup_.sizes.back())}).call;
    if (is_rival) call.algorithm.clear();
    call.reproducible = call.reproducible && !is_rival;
    call.wide_partials = call.wide_partials && !is_rival;
    return why_unsupported(subject, largest, launched_);
  }

  const BenchSetup& setup_;
  const LaunchedJob* launched_;
  std::list<Bench> benches_;
};

ExitStatus bench(const Arguments& arguments) {
  const std::optional<OutputFile> report = arguments.output("--report");
  RunOptions options = options_from(arguments);
  BenchSetup setup = bench_setup_from(arguments);
  const std::vector<Subject> rivals = rivals_from(arguments, setup);
  if (const auto algorithm = arguments.text("--algorithm")) {
    for (Call& kind : setup.calls) kind.algorithm = options.add_algorithm(*algorithm);
  }
  Table table(arguments, setup);
  Json ratios = Json::list(), copies = Json::object(), libraries = Json::object();
  for (const Subject subject : subjects_from(arguments, [&] { return std::vector{setup.subject}; })) {
    SideBySide side_by_side(subject, rivals, setup, options);
    std::string comparison;
    for (std::size_t i = 0; i < setup.calls.size(); ++i) {
      const Call& kind = setup.calls[i];
      if (i == 0 || kind.collective != setup.calls[i - 1].collective)
        table.begin(side_by_side.main(), kind.collective);
      comparison += side_by_side.run(kind, table, ratios);
      if (i + 1 < setup.calls.size() && kind.collective == setup.calls[i + 1].collective) continue;
      table.end();
      table.say(std::exchange(comparison, ""));
    }
    if (is_emulated(subject)) continue;
    const double copy_gbs = side_by_side.main().copy_bandwidth_gbs();
    copies.set(name(subject), copy_gbs);
    table.say(fmt::format("# Copy bandwidth       : {:.2f} GB/s, of all ranks at once\n", copy_gbs));
  }
  for (const Subject rival : rivals) {
    libraries.set(name(rival), describe_machine(rival));
    table.say(fmt::format("# Against {:<13}: {}\n", name(rival), describe_machine(rival)));
  }
  if (report) report->write(bench_page(table.timings, setup.setting.ranks, table.findings));
  Json object = Json::object();
  object.set("ok", table.findings.empty())
      .set("ranks", setup.setting.ranks)
      .set("processes", arguments.processes());
  object.set("points", table.points).set("copy_gbs", copies).set("against", libraries).set("ratios", ratios);
  arguments.print(object.set("failures", findings_to_json(table.findings)), findings_to_text(table.findings));
  return table.findings.empty() ? agreed : found_fault;
}

}  // namespace

Command bench_command() {
  return {"bench", "Time a collective, with nccl-tests' flags and table",
          bench_flags({{"-c,--check", "0: do not compare with the reference (default: 1)"},
                       {"--algorithm", "A name or a plan file"},
                       {"--against", "Comma list of mpi, gloo and nccl, to time in turns and compare with"},
                       {"--report", "Write an HTML page of time and bus bandwidth by size"},
                       profile_flag}),
          bench, true};
}

}  // namespace lockstep::cli
