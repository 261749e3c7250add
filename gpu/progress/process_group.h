// All that joins one process of a communicator to the others. A lone process has a group of one.
#pragma once

#include "progress/proxy.h"

namespace lockstep {

class ProcessGroup {
 public:
  // All-gathers that some of the processes make in one order, one thread each. Results are by process.
  class Series {
   public:
    Series(ProcessGroup& group, std::uint64_t key);
    ~Series();

    // If a process stays away, the others are out of step with it, so the communicator is aborted. The report
    // says what this one was `doing`.
    template <class T>
    std::map<int, T> all_gather(std::span<const int> processes, const T& mine, std::string_view doing) {
      if (processes.size() == 1) return {{processes[0], mine}};
      return decoded<T>(gather(processes, net::encode(mine), doing));
    }

    // For shrink: it works after a failure too, and those that are gone give nothing. Only parts with one
    // `label` meet, and they have one type.
    template <class T>
    std::map<int, T> gather_survivors(std::span<const int> processes, std::uint64_t label, const T& mine,
                                      net::StopSource& stop) {
      if (processes.size() == 1) return {{processes[0], mine}};
      return decoded<T>(gather_remaining(processes, label, net::encode(mine), stop));
    }

   private:
    using Parts = std::map<int, std::string>;
    struct Outcome {
      Parts parts;
      std::vector<int> gone, late;
      bool was_stopped = false;
    };

    template <class T>
    static std::map<int, T> decoded(const Parts& parts) {
      std::map<int, T> all;
      for (const auto& [process, bytes] : parts) all.emplace(process, net::decode<T>(bytes));
      return all;
    }
    Parts gather(std::span<const int> processes, std::string mine, std::string_view doing);
    Parts gather_remaining(std::span<const int> processes, std::uint64_t label, std::string mine,
                           net::StopSource& stop);
    Outcome exchange(std::span<const int> processes, std::string mine, std::optional<std::uint64_t> label,
                     net::StopSource& stop);

    ProcessGroup& group_;
    std::optional<AllGather::Series> series_;
    std::atomic<bool> has_concluded_ = false;
  };

  // `id` is the same in all its processes, and new in the job.
  ProcessGroup(std::shared_ptr<JoinedJob> its_job, std::uint64_t its_id, RankMap its_ranks, LaunchSets sets,
               std::chrono::milliseconds timeout);

  int processes() const { return ranks.processes(); }
  int self() const { return ranks.self; }
  net::Platform& platform() const { return job->engine->platform; }

  // Takes a step of set-up in every process, and returns what each gave. If one throws, all do.
  template <class Step>
  auto all_or_none(Step step, std::string_view doing = "was setting up");

  // `route_to` is by process. Those that map this one's memory get a channel over shm.
  void connect(std::span<const TransportKind> route_to);
  std::vector<int> lost_ranks();

  const std::shared_ptr<JoinedJob> job;
  const std::uint64_t id;
  const RankMap ranks;
  const LaunchSets launch_sets;
  CallLog log;
  AbortState abort;
  Proxy proxy;
  Series survivors;

  // May end the waits of set-up with a reason. It is told whether any process could have finished.
  std::function<std::optional<Error>(bool has_begun)> interruption;

 private:
  std::vector<int> all_processes_;
  Series set_up_;
  bool has_begun_ = false;
};

template <class Step>
auto ProcessGroup::all_or_none(Step step, std::string_view doing) {
  if constexpr (std::is_void_v<decltype(step())>) {
    all_or_none([&] { return step(), true; }, doing);
  } else {
    using Result = decltype(step());
    std::vector<Result> all;
    if (processes() == 1) return all.push_back(step()), all;
    std::variant<net::ErrorMessage, Result> mine;
    try {
      mine.template emplace<1>(step());
    } catch (const Error& error) {
      mine.template emplace<0>(error);
    } catch (const std::bad_alloc&) {
      mine.template emplace<0>(Error(ErrorCode::out_of_memory, "there is no host memory left"));
    }
    for (auto& [process, given] : set_up_.all_gather(all_processes_, mine, doing)) {
      if (given.index() == 0)
        throw std::get<0>(given).error().within("set-up failed on " + ranks.describe(process));
      all.push_back(std::move(std::get<1>(given)));
    }
    return all;
  }
}

}  // namespace lockstep
