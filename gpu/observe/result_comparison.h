// Settings::compare_results. Each rank posts the CRC-32 of every result that all ranks share, to every
// process, and waits for the others'. A difference aborts the communicator.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "engine/comm_context.h"
#include "engine/operation.h"
#include "net/this_process.h"

namespace lockstep {

class ResultComparison {
 public:
  explicit ResultComparison(const CommContext& comm);
  ~ResultComparison();

  // A rank whose group holds other work can't post until that is done too, which may need the others' next
  // calls. So they are told not to wait for it, and a difference is thrown by whatever they do next.
  static void prepare(std::span<Operation> group);
  void launched(std::span<Operation* const> operations);  // Numbers those that it wants to hear of.

  void report(const Operation& operation, std::span<const Operation> group);  // Waits for its stream.
  void abstain(const Operation& operation) { post(operation, Word::unknown); }
  void await_verdict(const Operation& operation);

 private:
  enum class Word : std::uint32_t { crc, unknown, late };
  struct Round {
    std::set<int> heard;
    std::map<std::uint32_t, std::vector<int>> ranks_by_crc;
    int final_words = 0;
  };

  void post(const Operation& operation, Word word, std::uint32_t crc = 0);
  void hear(std::uint64_t number, int rank, Word word, std::uint32_t crc, std::string_view call);

  const CommContext& comm_;
  std::vector<std::uint64_t> launched_;  // By rank.
  net::Mutex mutex_;
  std::map<std::uint64_t, Round> rounds_;  // Those still open.
  std::optional<Error> verdict_;
};

}  // namespace lockstep
