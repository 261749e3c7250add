// One round of all ranks' plans, reduced to what timing needs. Sizes are in units of the largest chunk, so a
// graph serves calls of every count.
#pragma once

#include <cstdint>
#include <vector>

#include "lockstep/algorithm.h"
#include "timing/fabric.h"
#include "timing/symmetry.h"

namespace lockstep::timing {

struct StepGraph {
  enum class Use : std::uint8_t { receive, wait, send, signal, read, write };

  // A step's dealing with one peer.
  struct Port {
    std::int32_t peer;
    std::uint32_t queue;  // The channel, until the queues are joined.
    float units;
    Use use;
  };

  // Its ports are those that take from a queue, those that give to one, and those that touch a peer's memory.
  struct Step {
    double fixed_us = 0;
    double link_us_per_byte = 0;  // For each byte in a unit, at its share of its busiest resource.
    float block_us_per_byte = 0;  // The same for the work of one thread block.
    float posting_us = 0;         // What a proxy needs for its messages, however short they are.
    float turns = 0;
    float switch_units = 0;  // Of each rank, in what the switch adds or multicasts.
    float local_units = 0;   // Read or written in the rank's own memory.
    std::uint32_t first_port = 0;
    std::uint32_t takes = 0;
    std::uint32_t gives = 0;
    std::uint32_t touches = 0;
    std::uint32_t repeats = 1;      // A loop whose peers do not change stays rolled up.
    std::uint16_t closes_loop = 0;  // On the last step of such a loop, its length.
    bool adds_in_switch = false;
    bool multicasts = false;
    Action action = Action::move;
  };

  struct Lane {
    int rank;
    std::uint32_t first_step;
    std::uint32_t end_step;
    double round_us_per_byte = 0;  // What the busiest resource that it uses needs for a whole round.
    double guard_us = 0;           // The latency to the farthest rank whose memory it touches.
  };

  // A connection, or a semaphore.
  struct Queue {
    std::uint32_t capacity = 0;
    std::int32_t receiver = 0;
    float latency_us = 0;
    bool has_credits = false;
    bool stays_at_sender = false;  // Until the switch fetches it.
  };

  // A lane that touches another rank's memory starts after that rank has.
  struct Guard {
    std::uint32_t lane;
    int owner;
    double latency_us;
  };

  int ranks = 0;  // Those in the graph: one period. Rank r stands for all that equal r, modulo this.
  std::vector<Lane> lanes;
  std::vector<Step> steps;
  std::vector<Port> ports;
  std::vector<Queue> queues;
  std::vector<Guard> guards;
  std::vector<double> round_units;  // By resource.

  bool sends_packets = false;
  double fence_us = 0;     // Part of the latency of each signal, and of each message that is not packets.
  double switch_cost = 1;  // The time of a byte through the switch, over that of a plain one.
  std::int64_t pieces = 1;
  std::uint64_t scratch_units = 0;  // The most of any rank, as are the next two.
  std::uint64_t inbox_units = 0;
  std::uint64_t packet_units = 0;  // Sent, or received, in a round.
  std::size_t most_lanes = 1;
  std::uint32_t most_moves = 1;  // In one step.
  double steps_in_a_round = 0;
};

// Throws TooLarge if a graph of so many ranks would be, going by the first and the last of them.
void require_room(const Algorithm& algorithm, const Request& request, int ranks,
                  const Conditions& conditions);

// The graph of the first period's ranks. It may throw TooLarge too.
StepGraph build_graph(const Algorithm& algorithm, const Request& request, const Symmetry& symmetry,
                      const Conditions& conditions);

// Gives each step its latencies and its share of the links.
void share_links(StepGraph& graph, const Layout& layout, Fabric& fabric);

}  // namespace lockstep::timing
