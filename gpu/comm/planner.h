// Chooses the algorithm for each call and makes its code. A repeated call does neither again.
#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "engine/engine.h"

namespace lockstep {

struct Prepared {
  Decision decision;
  Code code;
  bool exact;
  SharedDescriptor descriptor;
  bool is_in_network = false;
};

struct Message {
  int from;
  int to;
  auto operator<=>(const Message&) const = default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

class Planner {
 public:
  Planner(Engine& engine, AlgorithmCollection algorithms);

  // The result lasts until the next call. `is_in_network`: the network reaches all ranks' buffers.
  const Prepared& prepare(const Request& request, bool is_in_network = false);
  Decision compare(const Request& request);

  // Message i goes from block i of its sender's input to block i of its receiver's output.
  const Code& prepare(const std::vector<Message>& messages, int ranks, PeerAccess access);

 private:
  struct Lowered {
    Code code;
    std::optional<Verdict> verdict;  // If the algorithm was not known to be right.
  };
  using CallKey = std::tuple<Collective, Type, Op, int, int, bool, bool, bool, PeerAccess, Placement,
                             std::string, std::size_t, std::vector<std::size_t>, bool>;

  Decision decide(const Request& request, Prepared& prepared, bool compares);
  const Lowered& lowered(const Algorithm& algorithm, const Request& request, bool is_in_network);
  std::string try_algorithm(const Algorithm& algorithm, const Request& request, Prepared& prepared);

  Engine& engine_;
  AlgorithmCollection algorithms_;
  std::map<CallKey, Prepared, std::less<>> prepared_;
  std::map<CallKey, Lowered> lowered_;
  std::map<std::pair<std::vector<Message>, PeerAccess>, Code> exchanges_;
};

// The type that a call's kernel works in: data that is only moved is moved as bytes.
Type working_type(const Call& call);

}  // namespace lockstep
