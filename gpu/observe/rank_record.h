// One rank's calls, on their way to the trace, the log and its Recorders.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "lockstep/gpu.h"
#include "lockstep/statistics.h"
#include "net/this_process.h"
#include "net/wait.h"
#include "trace/trace_file.h"

namespace lockstep {

struct Subscription {
  Subscription(std::shared_ptr<CommState> its_comm, int its_rank, std::size_t most);
  ~Subscription();

  void enter(const CallRecord& record);

  std::shared_ptr<CommState> comm;
  int rank;
  std::size_t most_records;
  std::uint64_t first_number = 0;
  net::Mutex mutex;
  std::deque<CallRecord> records;
  std::map<std::pair<std::string, std::string>, CallTotals> totals;
};

// Any thread may use it. Nothing here throws for a GPU that has failed: its calls just have no device time.
class RankRecord {
 public:
  struct Entry {
    CallRecord record;
    bool tagged = false;  // Then it may overlap others.
    StreamHandle stream = nullptr;
    std::optional<Marker> started, ended;
  };

  RankRecord(net::Platform& platform, Device device, std::string label, std::shared_ptr<TraceFile> trace);

  void subscribe(Subscription& subscription);
  void unsubscribe(Subscription& subscription);

  // Entries that are not tagged end in the reverse of the order in which they began.
  void begin(Entry& entry);
  void end(Entry entry);
  void settle();  // Waits for the streams to pass all that has ended on the host.

 private:
  struct StreamTrack {
    int id = 0;
    double begin_us = 0, end_us = 0;  // Of its last slice.
    double returned_us = 0;           // When that one's call did.
    double group_end_us = 0;
  };

  void mark(std::optional<Marker>& marker, StreamHandle stream) const;
  void trace_on_host(const Entry& entry, const char* phase, double time_us) const;
  void collect();
  void time_on_device(Entry& entry);
  void deliver(const CallRecord& record);

  net::Platform& platform_;
  const Device device_;
  const std::string label_;
  const std::shared_ptr<TraceFile> trace_;
  net::Mutex mutex_;
  std::vector<Subscription*> subscriptions_;
  std::uint64_t begun_ = 0;
  int open_ = 0;                            // Entries that have begun and not ended, tagged ones aside.
  std::map<std::uint64_t, Entry> pending_;  // By number.
  int host_track_ = 0;
  std::map<StreamHandle, StreamTrack> stream_tracks_;
  std::optional<Marker> last_start_;  // The GPU's clock is tied to the host's through this.
  double last_start_us_ = 0;
};

}  // namespace lockstep
