#include "cli/commands.h"
#include "cli/common_flags.h"
#include "harness/backends/library_session.h"
#include "lockstep/plan_file.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::cli {
namespace {

PlanSet built_in_plans(const Arguments& arguments) {
  const int ranks = static_cast<int>(arguments.integer("--ranks", 1, max_ranks).value_or(8));
  const Layout layout = harness::layout_of({.ranks = ranks, .topology = topology_from(arguments)});
  const SharedAlgorithm algorithm = AlgorithmCollection().find(*arguments.text("--algorithm"));
  Call call{.collective = arguments.has("--collective") ? parse_collective(*arguments.text("--collective"))
                                                        : algorithm->collectives[0]};
  if (has_counts(call.collective))
    call.counts.resize(call.collective == Collective::all_to_all_v ? std::size_t{1} * ranks * ranks : ranks);
  Request request{call, layout};
  if (!obstacle(*algorithm, request).empty()) request.access = PeerAccess::buffers;
  if (const std::string why = obstacle(*algorithm, request); !why.empty())
    refuse("algorithm {} does not apply: {}", algorithm->name, why);
  PlanSet set{.name = algorithm->name, .collective = call.collective, .ranks = ranks};
  for (int rank = 0; rank < ranks; ++rank) set.plans.push_back(make_plan(*algorithm, request, rank));
  return set;
}

std::vector<std::string> properties(const PlanSet& set, const Verdict& verdict) {
  std::vector<std::string> lines;
  if (reduces(set.collective)) {
    lines.emplace_back(
        !verdict.reference_tree ? "the order is not the reference's"
        : verdict.wide_partials
            ? "the order is the reference's"
            : "the order is the reference's, but partial results of floats below f32 are rounded");
    if (verdict.reduces_in_switch)
      lines.emplace_back("except in reproducible mode, an NVSwitch may add instead, in an order of its own");
    if (!verdict.same_tree)
      lines.emplace_back("ranks add in different orders, so their float results may differ");
  }
  if (verdict.needs_even_pieces)
    lines.push_back(fmt::format("the count must be a multiple of {}", set.plans[0].pieces));
  if (set.placement != Placement::any)
    lines.emplace_back(set.placement == Placement::in_place ? "it is for in place only"
                                                            : "it is for out of place only");
  if (verdict.touches_peer_buffers || verdict.touches_peer_scratch)
    lines.emplace_back("ranks must be able to reach each other's memory");
  return lines;
}

ExitStatus prove(const Arguments& arguments) {
  if (arguments.has("file") == arguments.has("--algorithm"))
    refuse("give one plan: a file, or a built-in's name after --algorithm");
  const std::optional<OutputFile> out = arguments.output("--out");
  const PlanSet set =
      arguments.has("file") ? read_plan_file(*arguments.text("file")) : built_in_plans(arguments);
  const Verdict verdict = verify(set);
  std::vector<std::string> problems;
  problems.reserve(verdict.problems.size());
  for (const Problem& problem : verdict.problems) problems.push_back(problem.text());
  const std::vector<std::string> facts = verdict.ok ? properties(set, verdict) : std::vector<std::string>();
  std::string text = fmt::format("{}: {} on {} ranks is {}\n", quote(set.name), name(set.collective),
                                 set.ranks, verdict.ok ? "proved" : "WRONG");
  for (const std::string& line : verdict.ok ? facts : problems) text += "  " + line + "\n";
  for (const std::string& note : set.notes) text += "  note: " + quote(note) + "\n";
  if (out) out->write(plan_text(set));
  Json object = Json::object();
  object.set("ok", verdict.ok)
      .set("collective", name(set.collective))
      .set("ranks", set.ranks)
      .set("problems", problems);
  arguments.print(object.set("reference_order", verdict.ok && verdict.reference_tree)
                      .set("properties", facts)
                      .set("notes", set.notes),
                  text);
  return verdict.ok ? agreed : found_fault;
}

}  // namespace

Command verify_command() {
  return {"verify",
          "Prove a plan",
          {{"file", "Lockstep's JSON, MSCCL's XML or MSCCL++'s JSON"},
           {"--algorithm", "A built-in algorithm, in place of a file"},
           {"--collective", "For --algorithm (default: its first)"},
           {"--ranks", "For --algorithm (default: 8)"},
           {"--out", "Save the plan in Lockstep's format"},
           topology_flag,
           nodes_flag,
           gpu_flag},
          prove};
}

}  // namespace lockstep::cli
