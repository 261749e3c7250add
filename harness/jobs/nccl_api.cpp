#include <bit>
#include <map>

#include "bootstrap/plugin.h"
#include "harness/backends/nccl_library.h"
#include "harness/jobs/job_api.h"
#include "lockstep/gpu.h"
#include "net/library.h"
#include "net/this_process.h"
#include "vocabulary/fail.h"

namespace lockstep::harness {
namespace {

using emulator::SimulatedCluster;

const NcclLibrary& drop_in() {
  static const NcclLibrary library(net::open_library((plugin_folder() + "/nccl/libnccl.so.2").c_str()));
  return library;
}

class NcclApi final : public JobApi {
 public:
  explicit NcclApi(const Case& test_case)
      : config{sizeof config,      nccl::Config::wanted_magic,
               nccl::version_code, test_case.job->api == CaseJob::Api::nccl ? 1 : 0,
               nccl::unset,        nccl::unset,
               nccl::unset},
        has_threads_(test_case.settings.threads > 1) {}

  UniqueId make_id() override {
    nccl::Id id{};
    library.check(library.ncclGetUniqueId(&id));
    return std::bit_cast<UniqueId>(id);
  }

  JobRanks join(const std::optional<UniqueId>& id, int size, int first_rank,
                std::span<const Device> devices) override;

  // It returns once no communicator that the calls named is in progress.
  void group(const std::function<void()>& calls) override {
    std::exception_ptr failure;
    try {
      library.group(calls);
    } catch (const Error&) {
      failure = std::current_exception();
    }
    const auto own = started_.extract(net::this_thread_id());
    nccl::Result first{};
    for (const nccl::Handle handle : own ? own.mapped() : std::vector<nccl::Handle>()) {
      nccl::Result state = nccl::Result::in_progress;
      for (std::chrono::microseconds pause(10); config.blocking == 0 && state == nccl::Result::in_progress;
           pause += pause / 4) {
        SimulatedCluster::sleep(pause = std::min(pause, std::chrono::microseconds(20'000)));
        library.check(library.ncclCommGetAsyncError(handle, &state));
      }
      if (first == nccl::Result::success) first = state;
    }
    if (failure) std::rethrow_exception(failure);
    library.check(first);
  }

  void together(int ranks, const std::function<void(int index)>& step) override {
    if (has_threads_)
      return SimulatedCluster::in_threads(ranks, [&](int index) { group([&] { step(index); }); });
    group([&] {
      for (int index = 0; index < ranks; ++index) step(index);
    });
  }

  void note_start(nccl::Handle handle) { started_[net::this_thread_id()].push_back(handle); }

  const NcclLibrary& library = drop_in();
  nccl::Config config;

 private:
  bool has_threads_;
  std::map<net::ThreadId, std::vector<nccl::Handle>> started_;  // In each thread's open group.
};

class NcclRank final : public JobRank {
 public:
  NcclRank(NcclApi& api, const Device& its_device) : JobRank(its_device), api_(api), library_(api.library) {}
  ~NcclRank() override { is_revoked_ ? library_.ncclCommAbort(handle_) : library_.ncclCommDestroy(handle_); }

  static Pointer join(NcclApi& api, const Device& device, const UniqueId& id, int size, int rank) {
    auto made = std::make_unique<NcclRank>(api, device);
    const Gpu::Current current(*device.gpu());
    api.library.check(api.library.ncclCommInitRankConfig(&made->handle_, size, std::bit_cast<nccl::Id>(id),
                                                         rank, &api.config));
    api.note_start(made->handle_);
    return made;
  }

  int rank() const override { return ask(library_.ncclCommUserRank); }
  int size() const override { return ask(library_.ncclCommCount); }

  void issue(const CaseCall& step, const Call& call, const Buffers& buffers, StreamHandle stream) override {
    api_.note_start(handle_);
    library_.issue(step, call, buffers, handle_, stream);
  }
  void check() override { library_.check(ask(library_.ncclCommGetAsyncError)); }
  bool may_be_cut_short() const override { return true; }
  void abort() override {
    if (std::exchange(is_revoked_, true) || handle_ == nullptr) return;
    api_.group([&] {
      api_.note_start(handle_);
      library_.check(library_.ncclCommRevoke(handle_, 0));
    });
  }

  Pointer split(int color, int key) override {
    Pointer made = derive(
        [&](nccl::Handle* child) { return library_.ncclCommSplit(handle_, color, key, child, nullptr); });
    if (color < 0) no_child_ = std::move(made);
    return made;
  }
  Pointer shrink(std::vector<int> left_out) override { return shrink(std::move(left_out), 0); }
  Pointer recover(std::vector<int> known_dead) override {
    return shrink(std::move(known_dead), nccl::shrink_abort);
  }
  Pointer grow(const UniqueId& id, int size) override { return join(api_, device, id, size, rank()); }

 private:
  // A revoked communicator that does not block tells of a failure only by giving no child.
  template <class T>
  T ask(nccl::Result (*function)(nccl::Handle, T*)) const {
    if (handle_ == nullptr) library_.check(nccl::Result::remote_error);
    T answer{};
    library_.check(function(handle_, &answer));
    return answer;
  }

  Pointer derive(const std::function<nccl::Result(nccl::Handle*)>& call) {
    auto made = std::make_unique<NcclRank>(api_, device);
    api_.note_start(handle_);
    library_.check(call(&made->handle_));
    return made;
  }

  // NCCL's shrink must leave out some rank.
  Pointer shrink(std::vector<int> left_out, int flags) {
    if (left_out.empty()) return split(0, 0);
    return derive([&](nccl::Handle* child) {
      return library_.ncclCommShrink(handle_, left_out.data(), static_cast<int>(left_out.size()), child,
                                     nullptr, flags);
    });
  }

  NcclApi& api_;
  const NcclLibrary& library_;
  nccl::Handle handle_ = nullptr;
  bool is_revoked_ = false;
  Pointer no_child_;  // NCCL has the address of its handle.
};

JobRanks NcclApi::join(const std::optional<UniqueId>& id, int size, int first_rank,
                       std::span<const Device> devices) {
  JobRanks joined(devices.size());
  together(static_cast<int>(devices.size()), [&](int index) {
    joined[index] = NcclRank::join(*this, devices[index], id.value(), size, first_rank + index);
  });
  return joined;
}

}  // namespace

std::unique_ptr<JobApi> make_nccl_api(const Case& test_case) { return std::make_unique<NcclApi>(test_case); }

}  // namespace lockstep::harness
