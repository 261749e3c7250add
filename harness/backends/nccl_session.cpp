#include "harness/backends/nccl_session.h"

#include "harness/backends/launched_job.h"
#include "harness/backends/nccl_library.h"
#include "lockstep/gpu.h"
#include "net/bytes.h"
#include "vocabulary/fail.h"

#ifdef LOCKSTEP_NCCL_LIBRARY

#include <dlfcn.h>

#include <map>

namespace lockstep::harness {
namespace {

const NcclLibrary& installed_nccl() {
  static const NcclLibrary installed([] {
    void* library = dlopen("libnccl.so.2", RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) library = dlopen(LOCKSTEP_NCCL_LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) fail(ErrorCode::unavailable, "no NCCL: {}", dlerror());
    return library;
  }());
  return installed;
}

// The GPU of a rank of this process. The processes of a machine take its GPUs in turn.
int nccl_device(const LaunchedJob* launched, int ranks, int rank) {
  if (launched == nullptr || launched->launcher().one_machine) return rank;
  const int each = (ranks + launched->processes() - 1) / launched->processes();
  return launched->launcher().local_process * each + rank - launched->share_of(ranks).begin;
}

std::vector<nccl::Handle> join_nccl(LaunchedJob& launched, int ranks) {
  const RankRange own = launched.share_of(ranks);
  nccl::Id id{};
  if (own.begin == 0) installed_nccl().check(installed_nccl().ncclGetUniqueId(&id));
  std::memcpy(&id, launched.job().exchange(std::string(net::image_of(id)), {})[0].data(), sizeof id);
  std::vector<nccl::Handle> made(ranks);
  installed_nccl().check(installed_nccl().ncclGroupStart());
  for (int rank = own.begin; rank < own.end; ++rank) {
    const Device device(nccl_device(&launched, ranks, rank), Backend::cuda);
    const Gpu::Current current(*device.gpu());  // NCCL takes its GPU from the current context.
    installed_nccl().check(installed_nccl().ncclCommInitRank(&made[rank], ranks, id, rank));
  }
  installed_nccl().check(installed_nccl().ncclGroupEnd());
  return made;
}

// NCCL takes a second to set up, so each size's communicators are kept. Other processes' ranks have null.
const std::vector<nccl::Handle>& communicators(LaunchedJob* launched, int ranks, int number) {
  static std::map<std::pair<int, int>, std::vector<nccl::Handle>> known;
  if (const auto found = known.find({ranks, number}); found != known.end()) return found->second;
  if (launched != nullptr) return known[{ranks, number}] = join_nccl(*launched, ranks);
  std::vector<nccl::Handle> made(ranks);
  installed_nccl().check(installed_nccl().ncclCommInitAll(made.data(), ranks, nullptr));
  return known[{ranks, number}] = made;
}

class NcclSession final : public Session {
 public:
  NcclSession(const Case& test_case, LaunchedJob* launched) {
    devices_ = {own_ranks(launched, test_case.ranks), [&](int rank) {
                  return Device(nccl_device(launched, test_case.ranks, rank), Backend::cuda);
                }};
    for (int i = 0; i < communicator_count(test_case); ++i)
      communicators_.push_back(communicators(launched, test_case.ranks, i));
  }

  void issue(const CaseCall& step, const Call& call, int rank, const Buffers& buffers,
             StreamHandle stream) override {
    api_.issue(step, call, buffers, communicators_[step.communicator][rank], stream);
  }

  void group(const std::function<void()>& calls) override { api_.group(calls); }

  Launch take_launch(const CaseCall& step) override {
    return {"nccl", !reduces(step.call.collective) || !is_float(step.call.type)};
  }

  void check() const override {
    for (const std::vector<nccl::Handle>& all : communicators_) {
      for (int rank = ranks().begin; rank < ranks().end; ++rank) {
        nccl::Result state{};
        api_.check(api_.ncclCommGetAsyncError(all[rank], &state));
        api_.check(state);
      }
    }
  }

  void abort(int /*communicator*/) override { refuse("the nccl backend does not run aborts"); }
  std::vector<std::string> transports() const override { return {"nccl"}; }
  Promises promises() const override { return Promises::nccl; }

 private:
  const NcclLibrary& api_ = installed_nccl();
  std::vector<std::vector<nccl::Handle>> communicators_;
};

}  // namespace

std::string why_no_nccl() {
  try {
    installed_nccl();
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

std::string nccl_version() {
  return fmt::format("NCCL {}.{}.{}", installed_nccl().version / 10000, installed_nccl().version / 100 % 100,
                     installed_nccl().version % 100);
}

std::string why_nccl_cannot(const Case& test_case, const LaunchedJob* launched) {
  // All processes must answer alike. On several machines, one that lacks a GPU says so when it asks for it.
  const bool one_machine = launched == nullptr || launched->launcher().one_machine;
  if (one_machine && test_case.ranks > Device::count(Backend::cuda)) return "NCCL needs a GPU for each rank";
  if (!test_case.abort_order.empty()) return "aborts are not run on NCCL";
  for (const CaseCall& step : test_case.calls) {
    if (step.disagree) return "NCCL has no check of arguments";
    if (std::string why = why_nccl_lacks(step, installed_nccl().version); !why.empty()) return why;
  }
  return "";
}

std::unique_ptr<Session> open_nccl_session(const Case& test_case, LaunchedJob* launched) {
  return std::make_unique<NcclSession>(test_case, launched);
}

}  // namespace lockstep::harness

#else

namespace lockstep::harness {

std::string why_no_nccl() { return "this build was made without NCCL"; }
std::string nccl_version() { return "no NCCL"; }
std::string why_nccl_cannot(const Case& /*test_case*/, const LaunchedJob* /*launched*/) {
  return why_no_nccl();
}
std::unique_ptr<Session> open_nccl_session(const Case& /*test_case*/, LaunchedJob* /*launched*/) {
  fail(ErrorCode::unavailable, "{}", why_no_nccl());
}

}  // namespace lockstep::harness

#endif
