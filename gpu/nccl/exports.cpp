// The functions of nccl.h. They are all in this file because an alias must be beside what it names.
#include <cstring>
#include <set>

#include "lockstep/gpu.h"
#include "nccl/group.h"
#include "nccl/hooks.h"
#include "nccl/lifecycle.h"
#include "vocabulary/fail.h"

namespace lockstep::nccl {
namespace {

using std::size_t;

Result enqueue(Handle comm, const CallInfo& info) {
  return grouped(info.function, [&] { add_to_group(comm, info); });
}

template <class T, class Get>
Result answer(const char* function, T* result, const Get& get) {
  return guarded(function, [&] {
    require_pointer(result, "the pointer for the result");
    *result = get();
  });
}

Result unsupported(const char* function) {
  guarded(function, [] { fail(ErrorCode::unavailable, "Lockstep does not implement this part of NCCL"); });
  return Result::invalid_usage;
}

Team whole_team(const char* function, Handle comm) {
  Team team{0, 0, 1};
  guarded(function, [&] {
    const std::shared_ptr<RankState> state = find_comm(comm)->ready();
    team = {state->communicator.size(), state->communicator.rank(), 1};
  });
  return team;
}

// Memory lasts only as long as its context, which the program may not hold yet.
const Device& current_device_for_good() {
  struct Kept {
    net::Mutex mutex;
    std::map<int, Device> devices;
  };
  Kept& kept = net::process_local<Kept>();
  const Device device = current_device(NcclSettings::read().backend);
  const std::lock_guard lock(kept.mutex);
  return kept.devices.try_emplace(device.index(), device).first->second;
}

void check_buffer(const RankState& state, const void* buffer, size_t bytes) {
  const Gpu& gpu = *state.communicator.device().gpu();
  const Gpu::Current current(gpu);
  const PointerInfo info = gpu.inspect(buffer);
  if (info.kind == PointerInfo::Kind::unknown ||
      (info.kind == PointerInfo::Kind::device && info.device != gpu.index()))
    refuse("rank {}: buff is not memory of its GPU, {}", state.communicator.rank(), gpu.index());
  if (info.reaches_peers && info.bytes_left < bytes)  // A range that is mapped piece by piece may go on.
    refuse("size is {}, and buff's allocation ends after {} bytes", bytes, info.bytes_left);
}

// What ncclMemAlloc has given out.
struct OwnAllocations {
  net::Mutex mutex;
  std::set<const void*> starts;
};

// Another process keeps a buffer mapped for a while after it is deregistered, and only ncclMemFree can wait
// for that. So, as in NCCL, they map other memory only if the user asks for it.
bool may_be_mapped(const void* allocation) {
  if (net::this_platform().environment().number("NCCL_LEGACY_CUDA_REGISTER", 0, 1) == 1) return true;
  auto& own = net::process_local<OwnAllocations>();
  const std::lock_guard lock(own.mutex);
  return own.starts.contains(allocation);
}

void forget_allocation(const void* allocation) {
  for (const SharedComm& comm : all_comms()) {
    if (const std::shared_ptr<RankState> state = comm->state()) state->registrations.forget(allocation);
  }
  auto& own = net::process_local<OwnAllocations>();
  const std::lock_guard lock(own.mutex);
  own.starts.erase(allocation);
}

// NCCL takes any range.
void* register_buffer(RankState& state, void* buffer, size_t bytes) {
  if (buffer == nullptr || bytes == 0) return nullptr;
  if (state.strictness) check_buffer(state, buffer, bytes);
  const Gpu& gpu = *state.communicator.device().gpu();
  const Gpu::Current current(gpu);
  auto* const start = static_cast<std::byte*>(buffer);
  Registrations::Entry entry{start - gpu.inspect(buffer).offset};
  if (state.communicator.processes() == 1 || may_be_mapped(entry.allocation)) {
    entry.local.emplace(state.communicator, std::span(start, bytes));
  } else {
    LocalRegistration::decline(state.communicator,
                               "it is not from ncclMemAlloc, and NCCL_LEGACY_CUDA_REGISTER is not 1");
  }
  void* registration = new_token();
  state.registrations.add(registration, std::move(entry));
  return registration;
}

// A symmetric window among processes becomes RegisteredMemory, in an AsyncJob of the open group.
void register_window(Handle handle, void* buffer, size_t bytes, Window* made, int flags) {
  require_pointer(made, "win");
  *made = nullptr;
  const SharedComm comm = find_comm(handle);
  if (comm->settings.strict) {
    require_pointer(buffer, "buff");
    if (bytes == 0) refuse("size is 0");
    if ((flags & ~window_symmetric) != 0)
      refuse("winFlags is {}; it must be 0 or NCCL_WIN_COLL_SYMMETRIC", flags);
  }
  if (buffer == nullptr || bytes == 0) return;
  const std::shared_ptr<RankState> state = comm->ready();
  check_buffer(*state, buffer, bytes);
  // Ranks of one process need map nothing, and other windows may be used at any offsets.
  if (state->communicator.processes() == 1 || (flags & window_symmetric) == 0) {
    *made = static_cast<Window>(register_buffer(*state, buffer, bytes));
    return;
  }
  const auto window = static_cast<Window>(new_token());
  add_to_group({"ncclCommWindowRegister", comm, [=] {
                  const RelaxedCapture relaxed(*state->communicator.device().gpu());
                  const std::span memory(static_cast<std::byte*>(buffer), bytes);
                  state->registrations.add(window, {.window = RegisteredMemory(state->communicator, memory)});
                  std::atomic_ref(*made).store(window);
                }});
}

void deregister_buffer(Handle handle, const void* registration) {
  const std::shared_ptr<RankState> state = find_comm(handle)->state();
  if (registration == nullptr) return;
  std::optional<RelaxedCapture> relaxed;  // Mappings are closed.
  if (state) relaxed.emplace(*state->communicator.device().gpu());
  if (!state || !state->registrations.remove(registration))
    misuse("the handle is not registered with this communicator");
}

}  // namespace

extern "C" {

#define LOCKSTEP_DECLARE_EXPORT(result, name, ...) result name(__VA_ARGS__);
LOCKSTEP_NCCL_FUNCTIONS(LOCKSTEP_DECLARE_EXPORT)
LOCKSTEP_NCCL_TEAM_FUNCTIONS(LOCKSTEP_DECLARE_EXPORT)

Result ncclGetVersion(int* version) {
  return answer(__func__, version, [] { return version_code; });
}

const char* ncclGetErrorString(Result result) {
  constexpr const char* texts[] = {"no error",
                                   "unhandled cuda error (see ncclGetLastError)",
                                   "unhandled system error or time-out (see ncclGetLastError)",
                                   "internal error (see ncclGetLastError)",
                                   "invalid argument (see ncclGetLastError)",
                                   "invalid usage (see ncclGetLastError)",
                                   "a remote process exited or aborted, or the network failed",
                                   "NCCL operation in progress"};
  const auto index = static_cast<size_t>(result);
  return index < std::size(texts) ? texts[index] : "unknown result code";
}

const char* ncclGetLastError(Handle /*comm*/) { return last_error(); }

// NCCL_DEBUG is read for each new communicator, so there is nothing to reload.
void ncclResetDebugInit() {}
void ncclResetDebugInitInternal() {}

Result ncclMemAlloc(void** buffer, size_t size) {
  return answer(__func__, buffer, [&]() -> void* {
    if (size == 0) return nullptr;
    const Gpu& gpu = *current_device_for_good().gpu();
    const Gpu::Current current(gpu);
    driver::Address address = 0;
    gpu.check(gpu.api.allocate(&address, size), "allocating");
    auto& own = net::process_local<OwnAllocations>();
    const std::lock_guard lock(own.mutex);
    own.starts.insert(reinterpret_cast<void*>(address));
    return reinterpret_cast<void*>(address);
  });
}

Result ncclMemFree(void* buffer) {
  return guarded(__func__, [&] {
    if (buffer == nullptr) return;
    const Device& device = current_device_for_good();
    forget_allocation(buffer);
    if (free_once_closed(device, buffer)) return;  // Slower ranks may still have it mapped.
    const Gpu& gpu = *device.gpu();
    const Gpu::Current current(gpu);
    gpu.check(gpu.api.free(device_address(buffer)), "freeing");
  });
}

Result ncclGetUniqueId(Id* id) { return answer(__func__, id, make_id); }

Result ncclCommInitRank(Handle* comm, int ranks, Id id, int rank) {
  return grouped(__func__, [&] { init_rank(comm, ranks, id, rank, nullptr); });
}

Result ncclCommInitRankConfig(Handle* comm, int ranks, Id id, int rank, Config* config) {
  return grouped(__func__, [&] { init_rank(comm, ranks, id, rank, config); });
}

Result ncclCommInitRankScalable(Handle* comm, int ranks, int rank, int id_count, Id* ids, Config* config) {
  return grouped(__func__, [&] {
    require_pointer(ids, "commIds");
    if (id_count < 1 || id_count > ranks) refuse("nId is {}; it must be from 1 to nranks", id_count);
    init_rank(comm, ranks, ids[0], rank, config);
  });
}

Result ncclCommInitAll(Handle* comms, int count, const int* devices) {
  return grouped(__func__, [&] { init_all(comms, count, devices); });
}

Result ncclCommSplit(Handle comm, int color, int key, Handle* made, Config* config) {
  return grouped(__func__, [&] { split_comm(comm, color, key, made, config); });
}

Result ncclCommShrink(Handle comm, int* left_out, int count, Handle* made, Config* config, int flags) {
  return grouped(__func__, [&] {
    require_pointer(left_out, "excludeRanksList");
    if (count < 1) refuse("excludeRanksCount is {}; it must be 1 or more", count);
    shrink_comm(comm, {left_out, left_out + count}, made, config, flags);
  });
}

Result ncclCommFinalize(Handle comm) {
  return grouped(__func__, [&] { finalize_comm(comm); });
}
Result ncclCommDestroy(Handle comm) {
  return grouped(__func__, [&] { destroy_comm(comm); });
}
Result ncclCommAbort(Handle comm) {
  return guarded(__func__, [&] { abort_comm(comm); });
}
Result ncclCommRevoke(Handle comm, int flags) {
  return grouped(__func__, [&] { revoke_comm(comm, flags); });
}

Result ncclCommGetAsyncError(Handle comm, Result* state) {
  return answer(__func__, state, [&] { return find_comm(comm)->status("ncclCommGetAsyncError"); });
}

Result ncclCommCount(Handle comm, int* count) {
  return answer(__func__, count, [&] { return find_comm(comm)->ready()->communicator.size(); });
}

Result ncclCommCuDevice(Handle comm, int* device) {
  return answer(__func__, device, [&] { return find_comm(comm)->ready()->communicator.device().index(); });
}

Result ncclCommUserRank(Handle comm, int* rank) {
  return answer(__func__, rank, [&] { return find_comm(comm)->ready()->communicator.rank(); });
}

Result ncclCommRegister(Handle comm, void* buffer, size_t size, void** registration) {
  return answer(__func__, registration,
                [&] { return register_buffer(*find_comm(comm)->ready(), buffer, size); });
}

Result ncclCommDeregister(Handle comm, void* registration) {
  return guarded(__func__, [&] { deregister_buffer(comm, registration); });
}

Result ncclCommWindowRegister(Handle comm, void* buffer, size_t size, Window* window, int flags) {
  return grouped(__func__, [&] { register_window(comm, buffer, size, window, flags); });
}

Result ncclCommWindowDeregister(Handle comm, Window window) {
  return guarded(__func__, [&] { deregister_buffer(comm, window); });
}

Result ncclRedOpCreatePreMulSum(Reducer* op, void* scalar, DataType type, Residence residence, Handle comm) {
  return answer(__func__, op, [&] {
    require_pointer(scalar, "scalar");
    const size_t bytes = size_of(type_of(type));
    Premultiplier premultiplier{type};
    if (residence == Residence::host) {
      std::memcpy(&premultiplier.host_bits, scalar, bytes);
    } else if (residence == Residence::device) {
      premultiplier.device_scalar = scalar;
    } else {
      refuse("residence is {}; it must be ncclScalarDevice or ncclScalarHostImmediate",
             static_cast<int>(residence));
    }
    return find_comm(comm)->add_premultiplier(premultiplier);
  });
}

Result ncclRedOpDestroy(Reducer op, Handle comm) {
  return guarded(__func__, [&] { find_comm(comm)->remove_premultiplier(op); });
}

Result ncclAllReduce(const void* input, void* output, size_t count, DataType type, Reducer op, Handle comm,
                     CudaStream stream) {
  return enqueue(comm, {__func__, Collective::all_reduce, input, output, count, type, stream, op});
}

Result ncclReduce(const void* input, void* output, size_t count, DataType type, Reducer op, int root,
                  Handle comm, CudaStream stream) {
  return enqueue(comm, {__func__, Collective::reduce, input, output, count, type, stream, op, root});
}

Result ncclReduceScatter(const void* input, void* output, size_t count, DataType type, Reducer op,
                         Handle comm, CudaStream stream) {
  return enqueue(comm, {__func__, Collective::reduce_scatter, input, output, count, type, stream, op});
}

Result ncclBroadcast(const void* input, void* output, size_t count, DataType type, int root, Handle comm,
                     CudaStream stream) {
  return enqueue(comm, {__func__, Collective::broadcast, input, output, count, type, stream, {}, root});
}

Result ncclBcast(void* buffer, size_t count, DataType type, int root, Handle comm, CudaStream stream) {
  return enqueue(comm, {__func__, Collective::broadcast, buffer, buffer, count, type, stream, {}, root});
}

Result ncclAllGather(const void* input, void* output, size_t count, DataType type, Handle comm,
                     CudaStream stream) {
  return enqueue(comm, {__func__, Collective::all_gather, input, output, count, type, stream});
}

Result ncclAlltoAll(const void* input, void* output, size_t count, DataType type, Handle comm,
                    CudaStream stream) {
  return enqueue(comm, {__func__, Collective::all_to_all, input, output, count, type, stream});
}

Result ncclGather(const void* input, void* output, size_t count, DataType type, int root, Handle comm,
                  CudaStream stream) {
  return enqueue(comm, {__func__, Collective::gather, input, output, count, type, stream, {}, root});
}

Result ncclScatter(const void* input, void* output, size_t count, DataType type, int root, Handle comm,
                   CudaStream stream) {
  return enqueue(comm, {__func__, Collective::scatter, input, output, count, type, stream, {}, root});
}

Result ncclSend(const void* input, size_t count, DataType type, int peer, Handle comm, CudaStream stream) {
  return enqueue(comm, {__func__, Collective::send_recv, input, nullptr, count, type, stream, {}, peer});
}

Result ncclRecv(void* output, size_t count, DataType type, int peer, Handle comm, CudaStream stream) {
  return enqueue(comm,
                 {__func__, Collective::send_recv, nullptr, output, count, type, stream, {}, peer, true});
}

Result ncclGroupStart() { return guarded(__func__, start_group); }
Result ncclGroupEnd() { return end_group(__func__); }
Result ncclGroupSimulateEnd(Simulation* simulation) { return simulate_group(simulation); }

// Without the device API no rank can load or store another's memory, so each is a team to itself for that.
Team ncclTeamWorld(Handle comm) { return whole_team(__func__, comm); }
Team ncclTeamRail(Handle comm) { return whole_team(__func__, comm); }
Team ncclTeamLsa(Handle /*comm*/) { return {1, 0, 1}; }
int ncclTeamRankToLsa(Handle /*comm*/, Team team, int rank) { return (rank - team.rank) * team.stride; }
int ncclTeamRankToWorld(Handle comm, Team team, int rank) {
  return whole_team(__func__, comm).rank + (rank - team.rank) * team.stride;
}
int ncclLLA2ACalcSlots(int elements, int element_bytes) { return elements * ((element_bytes + 7) / 8); }

#define LOCKSTEP_DEFINE_TWIN(result, name, ...) [[gnu::alias(#name)]] result p##name(__VA_ARGS__);
#define LOCKSTEP_DEFINE_UNSUPPORTED(name)      \
  Result name() { return unsupported(#name); } \
  LOCKSTEP_DEFINE_TWIN(Result, name, void)
LOCKSTEP_NCCL_FUNCTIONS(LOCKSTEP_DEFINE_TWIN)
LOCKSTEP_NCCL_TEAM_FUNCTIONS(LOCKSTEP_DEFINE_TWIN)
LOCKSTEP_NCCL_UNSUPPORTED(LOCKSTEP_DEFINE_UNSUPPORTED)

void lockstep_nccl_drop_in() {}  // Tells any copy of this library from a real NCCL.
}

}  // namespace lockstep::nccl
