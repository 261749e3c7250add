#include <numeric>

#include "harness/backends/subject.h"
#include "harness/jobs/job_api.h"

namespace lockstep::harness {
namespace {

class LibraryRank final : public JobRank {
 public:
  explicit LibraryRank(Communicator own) : JobRank(own.device()), own_(std::move(own)) {}

  int rank() const override { return own_.rank(); }
  int size() const override { return own_.size(); }
  Communicator* communicator() override { return &own_; }

  void issue(const CaseCall& step, const Call& call, const Buffers& buffers, StreamHandle stream) override {
    issue_on(own_, step, call, buffers, stream);
  }
  void check() override { own_.check(); }
  bool may_be_cut_short() const override { return own_.was_cut_short(); }
  void abort() override { own_.abort(); }

  Pointer split(int color, int key) override {
    std::optional<Communicator> child = own_.split(color, key);
    return child ? std::make_unique<LibraryRank>(std::move(*child)) : nullptr;
  }
  Pointer shrink(std::vector<int> left_out) override {
    return std::make_unique<LibraryRank>(own_.shrink(left_out));
  }
  Pointer recover(std::vector<int> /*known_dead*/) override { return shrink({}); }
  Pointer grow(const UniqueId& id, int size) override {
    return std::make_unique<LibraryRank>(own_.grow(id, size));
  }

 private:
  Communicator own_;
};

class LibraryApi final : public JobApi {
 public:
  LibraryApi(Settings settings, bool has_threads)
      : settings_(std::move(settings)), has_threads_(has_threads) {}

  UniqueId make_id() override { return make_unique_id(); }

  JobRanks join(const std::optional<UniqueId>& id, int size, int first_rank,
                std::span<const Device> devices) override {
    JobRanks joined(devices.size());
    const auto join_with = [&](int first, int count) {
      std::vector<int> ranks(count);
      std::iota(ranks.begin(), ranks.end(), first_rank + first);
      const Job job = id ? Job::from_id(*id, size, ranks) : Job::from_environment();
      for (Communicator& one : Communicator::join(job, devices.subspan(first, count), settings_))
        joined[first++] = std::make_unique<LibraryRank>(std::move(one));
    };
    const auto count = static_cast<int>(devices.size());
    id&& has_threads_ ? together(count, [&](int index) { join_with(index, 1); }) : join_with(0, count);
    return joined;
  }

  void group(const std::function<void()>& calls) override { lockstep::group(calls); }
  void together(int ranks, const std::function<void(int index)>& step) override {
    emulator::SimulatedCluster::in_threads(ranks, step);
  }

 private:
  Settings settings_;
  bool has_threads_;
};

}  // namespace

std::unique_ptr<JobApi> make_library_api(const Case& test_case, Settings settings) {
  return std::make_unique<LibraryApi>(std::move(settings), test_case.settings.threads > 1);
}

}  // namespace lockstep::harness
