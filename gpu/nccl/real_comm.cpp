#include "nccl/real_comm.h"

#include <dlfcn.h>

#include <map>
#include <utility>

#include "lockstep/gpu.h"
#include "nccl/report.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep::nccl {

struct RealLibrary {
  explicit RealLibrary(const std::string& path);

  void require(Result result, const char* function) const {
    if (result != Result::success)
      throw Refusal{result,
                    fmt::format("the real NCCL's {} failed: {}", function, ncclGetErrorString(result))};
  }

  // NOLINTNEXTLINE(bugprone-macro-parentheses)
#define LOCKSTEP_DECLARE_POINTER(result, name, ...) result (*name)(__VA_ARGS__) = nullptr;
  LOCKSTEP_NCCL_FUNCTIONS(LOCKSTEP_DECLARE_POINTER)
#undef LOCKSTEP_DECLARE_POINTER
};

// NCCL calls some of its own exports by name, and must find its own and not ours. AddressSanitizer forbids
// asking for that.
RealLibrary::RealLibrary(const std::string& path) {
  const int own_first = dlsym(RTLD_DEFAULT, "__asan_init") == nullptr ? RTLD_DEEPBIND : 0;
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | own_first);
  if (library == nullptr) refuse("LOCKSTEP_NCCL_LIBRARY: {}", dlerror());
  if (dlsym(library, "lockstep_nccl_drop_in") != nullptr)
    refuse("LOCKSTEP_NCCL_LIBRARY is {}, which is Lockstep's own; give the full path of NVIDIA's",
           quote(path));
#define LOCKSTEP_FIND_POINTER(result, name, ...) \
  name = reinterpret_cast<decltype(name)>(dlsym(library, #name));
  LOCKSTEP_NCCL_FUNCTIONS(LOCKSTEP_FIND_POINTER)
#undef LOCKSTEP_FIND_POINTER
  if (ncclRedOpCreatePreMulSum == nullptr)
    refuse("LOCKSTEP_NCCL_LIBRARY is {}, which is not NCCL 2.11 or later", quote(path));
}

namespace {

const RealLibrary& real_library(const NcclSettings& settings) {
  static std::mutex mutex;
  static auto* const loaded = new std::map<std::string, RealLibrary>();
  const std::lock_guard lock(mutex);
  const RealLibrary& library =
      loaded->try_emplace(settings.real_library, settings.real_library).first->second;
  const std::uint32_t recent =
      bit_of(Collective::all_to_all) | bit_of(Collective::gather) | bit_of(Collective::scatter);
  if ((settings.handed_over & recent) != 0 && library.ncclAlltoAll == nullptr)
    refuse("LOCKSTEP_NCCL_HAND_OVER: all_to_all, gather and scatter need NCCL 2.28 or later");
  return library;
}

struct Invitation {
  Id id;
  Result result;
  std::uint32_t handed_over;
};

// Rank 0's id reaches the others through our own communicator. Every rank sees all, so all fail alike.
std::vector<Invitation> exchange_invitations(Communicator& ours, const Invitation& mine) {
  const Stream stream(ours.device());
  Buffer<Invitation> input(ours.device(), 1), output(ours.device(), ours.size());
  input.write({&mine, 1}, stream);
  ours.all_gather(input.span(), output.span(), stream);
  ours.synchronize(stream);
  return output.read(stream);
}

}  // namespace

RealComm::RealComm(Communicator& ours, const NcclSettings& settings)
    : library_(real_library(settings)), handed_over_(settings.handed_over) {
  const Gpu::Current current(*ours.device().gpu());
  Invitation mine{.result = Result::success, .handed_over = handed_over_};
  if (ours.rank() == 0) mine.result = library_.ncclGetUniqueId(&mine.id);
  const std::vector<Invitation> all = exchange_invitations(ours, mine);
  for (int rank = 0; rank < ours.size(); ++rank) {
    if (all[rank].handed_over != all[0].handed_over)
      misuse(fmt::format("ranks 0 and {} disagree on LOCKSTEP_NCCL_HAND_OVER", rank));
  }
  library_.require(all[0].result, "ncclGetUniqueId");
  library_.require(library_.ncclCommInitRank(&handle_, ours.size(), all[0].id, ours.rank()),
                   "ncclCommInitRank");
}

void RealComm::group(const std::function<void()>& calls) const {
  library_.require(library_.ncclGroupStart(), "ncclGroupStart");
  try {
    calls();
  } catch (...) {
    library_.ncclGroupEnd();
    throw;
  }
  library_.require(library_.ncclGroupEnd(), "ncclGroupEnd");
}

Result RealComm::call(const CallInfo& it, Reducer reducer, CudaStream stream) const {
  switch (it.collective) {
    case Collective::all_reduce:
      return library_.ncclAllReduce(it.input, it.output, it.count, it.type, reducer, handle_, stream);
    case Collective::reduce:
      return library_.ncclReduce(it.input, it.output, it.count, it.type, reducer, it.root, handle_, stream);
    case Collective::reduce_scatter:
      return library_.ncclReduceScatter(it.input, it.output, it.count, it.type, reducer, handle_, stream);
    case Collective::broadcast:
      return library_.ncclBroadcast(it.input, it.output, it.count, it.type, it.root, handle_, stream);
    case Collective::all_gather:
      return library_.ncclAllGather(it.input, it.output, it.count, it.type, handle_, stream);
    case Collective::all_to_all:
      return library_.ncclAlltoAll(it.input, it.output, it.count, it.type, handle_, stream);
    case Collective::gather:
      return library_.ncclGather(it.input, it.output, it.count, it.type, it.root, handle_, stream);
    case Collective::scatter:
      return library_.ncclScatter(it.input, it.output, it.count, it.type, it.root, handle_, stream);
    default:
      return it.receives ? library_.ncclRecv(it.output, it.count, it.type, it.root, handle_, stream)
                         : library_.ncclSend(it.input, it.count, it.type, it.root, handle_, stream);
  }
}

void RealComm::start(const CallInfo& info, CudaStream stream) {
  const std::lock_guard lock(mutex_);
  if (handle_ == nullptr) fail(ErrorCode::aborted, "the communicator was aborted");
  Reducer reducer = info.reducer;
  if (const std::optional<Premultiplier>& by = info.premultiplier) {
    library_.require(library_.ncclRedOpCreatePreMulSum(
                         &reducer, const_cast<void*>(by->address()), by->type,
                         by->device_scalar != nullptr ? Residence::device : Residence::host, handle_),
                     "ncclRedOpCreatePreMulSum");
  }
  const Result result = call(info, reducer, stream);
  if (info.premultiplier) library_.ncclRedOpDestroy(reducer, handle_);
  library_.require(result, info.function);
}

void RealComm::check() {
  const std::lock_guard lock(mutex_);
  if (handle_ == nullptr) return;
  Result state = Result::success;
  library_.require(library_.ncclCommGetAsyncError(handle_, &state), "ncclCommGetAsyncError");
  library_.require(state, "communicator");
}

void RealComm::abort() {
  const std::lock_guard lock(mutex_);
  if (handle_ != nullptr) library_.ncclCommAbort(std::exchange(handle_, nullptr));
}

void RealComm::destroy() {
  const std::lock_guard lock(mutex_);
  if (handle_ != nullptr)
    library_.require(library_.ncclCommDestroy(std::exchange(handle_, nullptr)), "ncclCommDestroy");
}

}  // namespace lockstep::nccl
