// The questions that can be asked of any one algorithm.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include "algorithms/parts/built_in.h"
#include "algorithms/parts/cost.h"
#include "lockstep/collection.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace algorithms {
namespace {

// Counts the work of an algorithm that has no estimate of its own.
class Tally {
 public:
  Tally(const Request& request, const Plan& plan)
      : request_(request),
        plan_(plan),
        chunk_bytes_(block_bytes(request.call, plan.pieces) / static_cast<double>(plan.pieces)) {
    for (const Lane& lane : plan.lanes) add_lane(lane);
    work_.connections += static_cast<double>(senders_.size());
    for (const auto& [sender, bytes] : senders_) work_.scratch_bytes += plan.depth * bytes;
    // However few steps a rank has, a result that depends on all ranks passes through a tree of them.
    const double depth = std::log(plan.ranks) / std::log(std::max(2.0, work_.connections + 1));
    if (work_.connections > 0 && request.call.collective != Collective::send_recv)
      work_.far_hops = std::max(work_.far_hops, depth - work_.near_hops);
  }

  const Work& work() const { return work_; }

 private:
  // Lanes run side by side, so their bytes add up and their steps do not.
  void add_lane(const Lane& lane) {
    Work steps;
    for (const Loop& loop : lane.loops) {
      for (const Step& step : loop.steps) add_step(step, std::max<std::int64_t>(loop.count, 0), steps);
    }
    for (const auto field :
         {&Work::near_hops, &Work::far_hops, &Work::messages, &Work::local_steps, &Work::turns})
      work_.*field = std::max(work_.*field, steps.*field);
  }

  void add_step(const Step& step, std::int64_t times, Work& steps) {
    if (times == 0) return;
    steps.turns += (static_cast<double>(step.width) - 1) * times;
    double Work::*kind = step.action == Action::signal ? &Work::messages : &Work::local_steps;
    if (step.action == Action::wait) kind = is_far(step.peer, times) ? &Work::far_hops : &Work::near_hops;
    for (const Operand& operand : step.destinations) {
      if (add_operand(operand, step.width, times, true)) kind = &Work::messages;
    }
    for (const Operand& operand : step.sources) {
      if (!add_operand(operand, step.width, times, operand.space != Space::connection)) continue;
      const std::int64_t count = operand.fan.value_or(times);
      kind = is_far(*operand.peer, count) ? &Work::far_hops : &Work::near_hops;
      const double slot_bytes = operand.space == Space::connection ? chunk_bytes_ * step.width : 0;
      if (operand.peer->is_constant()) {
        double& bytes = senders_[operand.peer->at(0)];
        bytes = std::max(bytes, slot_bytes);
      } else {
        work_.connections += static_cast<double>(count);
        work_.scratch_bytes += plan_.depth * slot_bytes * count;
      }
    }
    steps.*kind += static_cast<double>(times);
  }

  // Returns whether another rank is involved.
  bool add_operand(const Operand& operand, std::int64_t width, std::int64_t times, bool uses_link) {
    const int growth = operand.precision == Precision::wide ? wide_ratio(request_.call) : 1;
    const double bytes = chunk_bytes_ * growth * width * times * operand.fan.value_or(1);
    work_.memory_bytes += bytes;
    if (!operand.peer || operand.fan == 0) return false;
    if (operand.peer->is_constant() && operand.peer->at(0) == plan_.rank) return false;
    if (uses_link)
      (is_far(*operand.peer, operand.fan.value_or(times)) ? work_.far_bytes : work_.near_bytes) += bytes;
    return true;
  }

  bool is_far(const Index& peer, std::int64_t count) const {
    const auto elsewhere = std::bind_front(is_on_another_node, std::cref(request_.layout), plan_.rank);
    return elsewhere(peer.at(0)) || elsewhere(peer.at(count / 2)) || elsewhere(peer.at(count - 1));
  }

  const Request& request_;
  const Plan& plan_;
  double chunk_bytes_;
  std::map<std::int64_t, double> senders_;  // With the bytes of their longest messages.
  Work work_;
};

}  // namespace
}  // namespace algorithms

namespace {

Request asked_of(const Algorithm& algorithm, Request request) {
  request.protocol = request.on_host ? Protocol::simple : algorithm.protocol;
  return request;
}

}  // namespace

bool is_exact(const Algorithm& algorithm, const Request& request) {
  const Call& call = request.call;
  return !reduces(call.collective) || !depends_on_order(call.type, call.op) ||
         (algorithm.reference_order && algorithm.reference_order(asked_of(algorithm, request)));
}

std::string obstacle(const Algorithm& algorithm, const Request& request) {
  if (!algorithms::does(algorithm, request.call.collective)) {
    std::vector<std::string> names;
    names.reserve(algorithm.collectives.size());
    for (const Collective collective : algorithm.collectives) names.emplace_back(name(collective));
    return "it does only " + join(names);
  }
  if (std::string own = algorithm.obstacle ? algorithm.obstacle(asked_of(algorithm, request)) : "";
      !own.empty())
    return own;
  if (algorithm.protocol == Protocol::packets && request.access == PeerAccess::messages)
    return "packets need ranks that all reach each other's memory";
  if (request.call.reproducible && !is_exact(algorithm, request))
    return "it can't give the reference's bits, which reproducible mode needs";
  if (algorithm.native && !request.on_host && needs_wide_partials(request.call) &&
      !algorithm.keeps_partials_wide && !(is_float(request.call.type) && is_exact(algorithm, request)))
    return "its kernel is not known to keep partial results wide, which this call needs";
  return "";
}

Plan make_plan(const Algorithm& algorithm, const Request& request, int rank) {
  PlanBuilder builder(rank, request.ranks());
  algorithm.plan(asked_of(algorithm, request), builder);
  return builder.take();
}

double estimate_us(const Algorithm& algorithm, const Request& given) {
  const Request request = asked_of(algorithm, given);
  if (algorithm.estimate_us) return algorithm.estimate_us(request);
  // What its plans say of its work, from a few ranks and without unrolling.
  using namespace algorithms;
  const int n = request.ranks();
  Work slowest;
  for (const int rank : std::set{root_of(request.call), 1 % n, n / 2, n - 1}) {
    const Work work = Tally(request, make_plan(algorithm, request, rank)).work();
    if (time_us(request, work) > time_us(request, slowest)) slowest = work;
  }
  slowest.native = static_cast<bool>(algorithm.native);
  return time_us(request, slowest) + host_traffic_us(request, algorithm.plan);
}

int parse_parameter(std::string_view text, std::string_view what, int least, int most) {
  int number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < least || number > most)
    refuse("{} is {}; it must be a whole number from {} to {}", what, quote(text), least, most);
  return number;
}

}  // namespace lockstep
