// All that watches a communicator's calls: the log, the trace, Recorders, and the comparing of results. While
// none does, a call pays for one branch.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>

#include "engine/comm_context.h"
#include "engine/operation.h"
#include "net/this_process.h"

namespace lockstep {

class RankRecord;
class ResultComparison;
class TraceFile;

class Observer {
 public:
  explicit Observer(const CommContext& comm);
  ~Observer();

  void read_environment();  // LOCKSTEP_LOG and LOCKSTEP_TRACE.
  void start(int number);   // Once the communicator is whole.
  bool is_on() const { return readers.load(std::memory_order_relaxed) != 0; }

  // The rest is for when it is on.
  static void observe(std::span<Operation> operations, void (*submit)(std::span<Operation>));
  // The calls of each launch set come in the order of their launches.
  void launched(std::span<Operation* const> operations, const Decision& decision);

  RankRecord& record_of(int rank);

  std::atomic<int> readers = 0;

 private:
  void log_set_up() const;

  const CommContext& comm_;
  std::string label_;
  std::shared_ptr<TraceFile> trace_;
  std::unique_ptr<ResultComparison> comparison_;

  net::Mutex mutex_;
  std::set<std::string> logged_decisions_;
  std::map<int, std::unique_ptr<RankRecord>> records_;
};

}  // namespace lockstep
