#include "harness/run/sweep.h"

#include <algorithm>
#include <utility>

#include "emulator/random.h"
#include "harness/backends/library_session.h"
#include "harness/run/expected.h"
#include "vocabulary/fail.h"

namespace lockstep::harness {
namespace {

using emulator::Random;

constexpr int most_drawn_ranks = 16;
constexpr std::size_t wanted_cases = 3000;
constexpr std::size_t most_points = 1 << 20;
constexpr std::size_t most_repeats = 32;
constexpr int draws_for_a_named_algorithm = 24;

struct Point {
  Call call;
  std::optional<int> ranks;
  std::optional<std::size_t> count;
};

template <class T>
std::vector<T> or_all(const std::vector<T>& listed, std::span<const T> all) {
  return listed.empty() ? std::vector<T>(all.begin(), all.end()) : listed;
}

// Replaces each point by one for each value. No values leave the points as they are.
template <class T, class Set>
void cross(std::vector<Point>& points, const std::vector<T>& values, Set set) {
  if (values.empty()) return;
  if (points.size() * values.size() > most_points)
    refuse("the lists have more than the limit of {} combinations; shorten one", most_points);
  std::vector<Point> crossed;
  for (const Point& point : points) {
    for (const T& value : values) {
      Point next = point;
      if (set(next, value)) crossed.push_back(std::move(next));
    }
  }
  points = std::move(crossed);
}

std::vector<Point> points_of(const SweepFilter& filter, const RunOptions& options) {
  const std::vector<Type> types = or_all(filter.types, all_types());
  const std::vector<Op> ops = or_all(filter.ops, all_ops());
  std::vector<Point> points(1);
  cross(points, or_all(filter.collectives, all_collectives()), [&](Point& point, Collective collective) {
    point.call.collective = collective;
    return reduces(collective) || filter.ops.empty() || !filter.collectives.empty();
  });
  cross(points, types, [&](Point& point, Type type) {
    point.call.type = type;
    return point.call.collective != Collective::barrier || type == types[0];
  });
  cross(points, ops, [&](Point& point, Op op) {
    if (!reduces(point.call.collective)) return op == ops[0];
    point.call.op = op;
    return supports(point.call.type, op);
  });
  if (points.empty())
    refuse(
        "--op and --type leave no case: and, or and xor are for integers, and bool has no avg or premul_sum");
  cross(points, filter.algorithms, [&](Point& point, const std::string& algorithm) {
    point.call.algorithm = algorithm;
    const std::vector<Collective> known = options.algorithms().find(algorithm)->collectives;
    return std::count(known.begin(), known.end(), point.call.collective) > 0;
  });
  if (points.empty())
    refuse("--algorithm does none of the collectives asked for; `lockstep algorithms` lists what each does");
  cross(points, filter.ranks, [](Point& point, int ranks) { return (point.ranks = ranks).has_value(); });
  cross(points, filter.counts,
        [](Point& point, std::size_t count) { return (point.count = count).has_value(); });
  return points;
}

class CaseDrawer {
 public:
  CaseDrawer(const SweepFilter& filter, const RunOptions& options)
      : filter_(filter), options_(options), random_(filter.seed) {}

  std::optional<Case> draw(const Point& point) {
    for (int attempt = 0; attempt < draws_for_a_named_algorithm; ++attempt) {
      Case drawn = draw_any(point);
      CaseCall& step = drawn.calls[0];
      if (point.call.algorithm.empty() && !random_.one_in(4)) name_an_algorithm(step);
      last_obstacle = obstacle_in_case(drawn, step, options_);
      if (last_obstacle.empty()) return drawn;
      last_obstacle = fmt::format("algorithm {} does not apply to {} on {} ranks: {}", step.call.algorithm,
                                  describe(step.call), drawn.ranks, last_obstacle);
    }
    return std::nullopt;
  }

  std::string last_obstacle;

 private:
  // Few ranks come more often, since the work grows with their square.
  int draw_ranks() {
    const int gpus = filter_.topology ? filter_.topology->total_gpus() : 0;
    return gpus > 0 && gpus <= 2 * most_drawn_ranks && random_.one_in(4)
               ? gpus
               : 1 + static_cast<int>(random_.below(random_.pick({most_drawn_ranks / 2, most_drawn_ranks})));
  }

  // One in five makes a buffer larger than the scratch.
  std::size_t draw_count(const Case& drawn, const Call& call) {
    const std::size_t ranks = drawn.ranks;
    const std::size_t pack = 16 / size_of(call.type);
    if (!random_.one_in(5)) {
      const std::size_t edge = random_.pick<std::size_t>(
          {1, 2, ranks, pack, 2 * pack, ranks * pack, 64, 256, 1 + random_.below(300)});
      return edge + random_.below(3) - 1;
    }
    const std::size_t blocks = std::max(block_count(call, drawn.ranks, call.root, Side::input),
                                        block_count(call, drawn.ranks, call.root, Side::output));
    const std::size_t scratch =
        drawn.settings.scratch_bytes / size_of(call.type) / std::max<std::size_t>(blocks, 1);
    return scratch + 1 + random_.below(scratch + 1);
  }

  void draw_counts(const Point& point, const Case& drawn, Call& call, const PlanSet* file) {
    call.count = point.count ? *point.count : draw_count(drawn, call);
    if (file != nullptr && !point.count && random_.one_in(2))
      call.count = (1 + call.count / file->plans[0].pieces) * file->plans[0].pieces;
    if (!has_counts(call.collective)) return;
    call.counts.resize(call.collective == Collective::all_to_all_v
                           ? std::size_t{1} * drawn.ranks * drawn.ranks
                           : drawn.ranks);
    for (std::size_t& count : call.counts)
      count = random_.one_in(5)
                  ? 0
                  : call.count - random_.below(std::min<std::size_t>(call.count, 1 << 30) / 2 + 1);
    call.counts[random_.below(call.counts.size())] = std::exchange(call.count, 0);
  }

  void draw_buffers(CaseCall& step, int ranks) {
    step.pattern = random_.pick({Pattern::random, Pattern::random, Pattern::whole, Pattern::hostile});
    step.device_scalars = step.call.op == Op::premul_sum && random_.one_in(2);
    step.unused_buffers = has_root(step.call.collective) && random_.one_in(3);
    if (allows_in_place(step.call.collective) && random_.one_in(2)) step.in_place.values = {true};
    const int alignment = random_.pick({0, 0, 1, ranks});
    for (int rank = 0; rank < alignment; ++rank)
      step.offset.values.push_back(random_.below(16 / size_of(step.call.type) + 1));
    if (!step.in_place[0] && random_.one_in(6))
      step.output_offset.values = {random_.below(16 / size_of(step.call.type))};
  }

  Case draw_any(const Point& point) {
    const PlanSet* file = options_.plan_file(point.call.algorithm);
    Case drawn{.ranks = point.ranks       ? *point.ranks
                        : file != nullptr ? file->ranks
                                          : draw_ranks(),
               .seed = random_.below(1 << 30),
               .topology = filter_.topology};
    CaseSettings& settings = drawn.settings;
    if (!point.count || *point.count <= 4096) settings.scratch_bytes = random_.pick({2048, 4096, 8192});
    if (!filter_.topology)
      settings.gpus = random_.pick(
          {1, 2, std::min(drawn.ranks, most_drawn_ranks), std::min(drawn.ranks, most_drawn_ranks)});
    if (random_.one_in(8)) settings.threads = std::min(drawn.ranks, most_drawn_ranks);
    settings.guards = !random_.one_in(4);
    CaseCall step{point.call};
    Call& call = step.call;
    if (has_root(call.collective))
      call.root = file != nullptr ? file->root % drawn.ranks : static_cast<int>(random_.below(drawn.ranks));
    if (call.collective == Collective::send_recv)
      call.shift =
          file != nullptr ? file->shift : static_cast<int>(random_.below(2 * drawn.ranks)) - drawn.ranks;
    call.reproducible = reduces(call.collective) && random_.one_in(4);
    call.wide_partials =
        reduces(call.collective) && (call.type == Type::f16 || call.type == Type::bf16) && random_.one_in(3);
    if (call.collective == Collective::all_to_all_v && drawn.ranks > 4096)
      refuse("--ranks is {}; all_to_all_v is swept on at most 4096", drawn.ranks);
    if (call.collective != Collective::barrier) draw_counts(point, drawn, call, file);
    draw_buffers(step, drawn.ranks);
    validate(call, drawn.ranks);
    drawn.calls.push_back(std::move(step));
    require_memory_for(drawn);
    return drawn;
  }

  void name_an_algorithm(CaseCall& step) {
    if (can_be_messages(step.call.collective) && random_.one_in(8)) {
      step.point_to_point = true;
      return;
    }
    std::vector<std::string> names;
    for (const SharedAlgorithm& algorithm : options_.algorithms().algorithms()) {
      if (std::count(algorithm->collectives.begin(), algorithm->collectives.end(), step.call.collective) > 0)
        names.push_back(algorithm->name);
    }
    step.call.algorithm = names[random_.below(names.size())];
  }

  const SweepFilter& filter_;
  const RunOptions& options_;
  Random random_;
};

}  // namespace

std::string obstacle_in_case(const Case& test_case, const CaseCall& step, const RunOptions& options) {
  if (step.call.algorithm.empty()) return "";
  const std::vector<bool>& in_place = step.in_place.values;
  const auto ranks_in_place = std::count(in_place.begin(), in_place.end(), true);
  const Placement placement = ranks_in_place == 0                      ? Placement::out_of_place
                              : ranks_in_place == std::ssize(in_place) ? Placement::in_place
                                                                       : Placement::any;
  return obstacle(*options.algorithms().find(step.call.algorithm),
                  {step.call, layout_of(test_case), emulated_access(test_case), placement});
}

std::vector<Case> sweep_cases(const SweepFilter& filter, const RunOptions& options) {
  const std::vector<Point> points = points_of(filter, options);
  // Large cases are what the user asked for by name, and too slow to repeat.
  const bool is_large = std::any_of(points.begin(), points.end(),
                                    [](const Point& it) { return it.count > 1 << 16 || it.ranks > 64; });
  const std::size_t repeats =
      is_large ? 1 : std::clamp<std::size_t>(wanted_cases / points.size(), 1, most_repeats);
  CaseDrawer drawer(filter, options);
  std::vector<Case> cases;
  for (const Point& point : points) {
    for (std::size_t i = 0;
         i < (point.call.collective == Collective::barrier && !is_large ? most_repeats : repeats); ++i) {
      std::optional<Case> drawn = drawer.draw(point);
      if (!drawn) break;
      cases.push_back(std::move(*drawn));
    }
  }
  if (cases.empty()) refuse("{}", drawer.last_obstacle);
  return cases;
}

}  // namespace lockstep::harness
