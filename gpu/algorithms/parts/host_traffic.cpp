// Over a network, the host's time goes on its messages and their bytes, so those are counted in the plans.
#include <algorithm>
#include <set>

#include "algorithms/parts/cost.h"

namespace lockstep::algorithms {
namespace {

// As TCP's cost on loopback.
constexpr double send_us = 6;
constexpr double receive_us = 1.5;
constexpr double neighbour_us = 2;  // Of each other rank's message from the same machine.
constexpr double network_gbs = 3;

constexpr int most_samples = 4;

struct Flow {
  double messages = 0;
  double bytes = 0;
};
struct Traffic {
  Flow sent, received;
};

Traffic traffic_of(const Request& request, const Planner& planner, int rank) {
  PlanBuilder builder(rank, request.ranks());
  planner(request, builder);
  const Plan plan = builder.take();
  const double chunk_bytes =
      busiest_block_bytes(request.call, request.ranks()) / static_cast<double>(plan.pieces);
  const auto add = [&](Flow& flow, const Index& peer, std::int64_t peers, double messages, double chunks) {
    const double far = request.layout.nodes() == 1 ? (peer.is_constant() && peer.at(0) == rank ? 0 : 1)
                                                   : far_share(request.layout, rank, peer, peers);
    flow.messages += far * messages;
    flow.bytes += far * messages * chunks * chunk_bytes;
  };
  Traffic traffic;
  for (const Lane& lane : plan.lanes) {
    for (const Loop& loop : lane.loops) {
      for (auto step = loop.steps.begin(); loop.count > 0 && step != loop.steps.end(); ++step) {
        const auto times = static_cast<double>(loop.count);
        if (step->action >= Action::signal)
          add(step->action == Action::signal ? traffic.sent : traffic.received, step->peer, loop.count, times,
              0);
        for (const bool sends : {false, true}) {
          for (const Operand& end : sends ? step->destinations : step->sources) {
            if (end.space != Space::connection || !end.peer || end.fan == 0) continue;
            const bool is_wide = end.precision == Precision::wide ||
                                 (needs_wide_partials(request.call) && step->action != Action::finish);
            add(sends ? traffic.sent : traffic.received, *end.peer, end.fan.value_or(loop.count),
                times * static_cast<double>(end.fan.value_or(1)),
                static_cast<double>(step->width) * (is_wide ? wide_ratio(request.call) : 1));
          }
        }
      }
    }
  }
  return traffic;
}

// Of some ranks, each of which stands for `weight` that share a way to the network.
double machine_us(const Request& request, const Planner& planner, std::span<const int> ranks, double weight) {
  Traffic all;
  double busiest_us = 0, its_messages = 0;
  for (const int rank : ranks) {
    const auto [sent, received] = traffic_of(request, planner, rank);
    all.sent = {all.sent.messages + weight * sent.messages, all.sent.bytes + weight * sent.bytes};
    all.received.bytes += weight * received.bytes;
    busiest_us = std::max(busiest_us, sent.messages * send_us + received.messages * receive_us);
    its_messages = std::max(its_messages, sent.messages);
  }
  return busiest_us + (all.sent.messages - its_messages) * neighbour_us +
         transfer_us(std::max(all.sent.bytes, all.received.bytes), network_gbs);
}

}  // namespace

double host_traffic_us(const Request& request, const Planner& planner) {
  if (request.network_users == 0) return 0;
  const Layout& layout = request.layout;
  const int n = request.ranks(), root = root_of(request.call);
  double slowest_us = 0;
  std::set<int> nodes;
  for (const int rank : std::set{root, (root + 1) % n, (root + n / 2) % n, (root + n - 1) % n}) {
    if (layout.nodes() == 1) {
      slowest_us = std::max(slowest_us, machine_us(request, planner, {&rank, 1}, request.network_users));
    } else if (nodes.insert(layout.node_of(rank)).second) {
      std::vector<int> ranks = layout.ranks_of(layout.node_of(rank));
      const auto size = static_cast<double>(ranks.size());
      const int first = layout.node_of(rank) == layout.node_of(root) ? layout.index_in_node(root) : 0;
      std::rotate(ranks.begin(), ranks.begin() + first, ranks.end());
      ranks.resize(std::min<std::size_t>(ranks.size(), most_samples));
      slowest_us =
          std::max(slowest_us, machine_us(request, planner, ranks, size / static_cast<double>(ranks.size())));
    }
  }
  return slowest_us;
}

Estimate with_host_traffic(Estimate estimate, Planner planner) {
  return [estimate = std::move(estimate), planner = std::move(planner)](const Request& request) {
    return estimate(request) + host_traffic_us(request, planner);
  };
}

}  // namespace lockstep::algorithms
