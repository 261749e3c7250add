#include "harness/backends/nccl_library.h"

#include <dlfcn.h>

#include "harness/backends/subject.h"
#include "vocabulary/fail.h"

namespace lockstep::harness {
namespace {

using nccl::DataType;
using nccl::Reducer;

constexpr int first_with_premul_sum = 21100, first_with_fp8 = 22400, first_with_all_to_all = 22800;

// Types up to f8e5m2 are in the order of Type.
DataType nccl_type(Type type) {
  constexpr int numbers[] = {0, 1, 2, 3, 4, 5, 6, 9, 7, 8, 10, 11};
  return static_cast<DataType>(numbers[static_cast<int>(type)]);
}

}  // namespace

NcclLibrary::NcclLibrary(void* library) {
#define LOCKSTEP_FIND_IN_NCCL(result, name, ...) \
  (name) = reinterpret_cast<decltype(name)>(dlsym(library, #name));
  LOCKSTEP_NCCL_FUNCTIONS(LOCKSTEP_FIND_IN_NCCL)
  if (ncclGetVersion == nullptr || ncclGetVersion(&version) != nccl::Result::success ||
      version < first_with_premul_sum)
    fail(ErrorCode::unavailable, "NCCL is too old: it must be 2.11 or later");
}

// The codes are those that the drop-in makes each result of.
void NcclLibrary::check(nccl::Result result) const {
  constexpr ErrorCode codes[] = {ErrorCode::device,           ErrorCode::timeout,  ErrorCode::corrupt,
                                 ErrorCode::invalid_argument, ErrorCode::mismatch, ErrorCode::network};
  if (result == nccl::Result::success || result == nccl::Result::in_progress) return;
  const auto index = static_cast<std::size_t>(result) - 1;
  fail(index < std::size(codes) ? codes[index] : ErrorCode::device, "NCCL: {}",
       ncclGetLastError != nullptr && *ncclGetLastError(nullptr) != '\0' ? ncclGetLastError(nullptr)
                                                                         : ncclGetErrorString(result));
}

void NcclLibrary::group(const std::function<void()>& calls) const {
  check(ncclGroupStart());
  try {
    calls();
  } catch (...) {
    ncclGroupEnd();
    throw;
  }
  check(ncclGroupEnd());
}

void NcclLibrary::issue(const CaseCall& step, const Call& call, const Buffers& buffers, nccl::Handle comm,
                        StreamHandle stream) const {
  if (reduces(call.collective)) return reduce(call, buffers, comm, stream);
  const bool goes_as_bytes = call.type >= Type::f8e4m3;
  const DataType type = goes_as_bytes ? DataType::u8 : nccl_type(call.type);
  const std::size_t unit = goes_as_bytes ? size_of(call.type) : 1, count = call.count * unit;
  const auto [input, output] = std::pair(buffers.input, buffers.output);
  const auto is = [&](Collective collective, int since = 0) {
    return call.collective == collective && !step.point_to_point && version >= since;
  };
  if (is(Collective::all_gather)) return check(ncclAllGather(input, output, count, type, comm, stream));
  if (is(Collective::broadcast))
    return check(ncclBroadcast(input, output, count, type, call.root, comm, stream));
  if (is(Collective::all_to_all, first_with_all_to_all))
    return check(ncclAlltoAll(input, output, count, type, comm, stream));
  if (is(Collective::gather, first_with_all_to_all))
    return check(ncclGather(input, output, count, type, call.root, comm, stream));
  if (is(Collective::scatter, first_with_all_to_all))
    return check(ncclScatter(input, output, count, type, call.root, comm, stream));
  int rank = 0, ranks = 0;
  check(ncclCommUserRank(comm, &rank));
  check(ncclCommCount(comm, &ranks));
  const auto post_with = [&](auto function) {
    return [=, this](std::byte* data, std::size_t elements, int peer) {
      if (elements > 0) check(function(data, elements * unit, type, peer, comm, stream));
    };
  };
  as_messages(call, ranks, rank, buffers, post_with(ncclSend), post_with(ncclRecv));
}

void NcclLibrary::reduce(const Call& call, const Buffers& buffers, nccl::Handle comm,
                         StreamHandle stream) const {
  constexpr Reducer ops[] = {Reducer::sum, Reducer::prod, Reducer::min,
                             Reducer::max, Reducer::avg,  Reducer::sum};
  const DataType type = nccl_type(call.type);
  Reducer op = ops[static_cast<int>(call.op)];
  if (call.op == Op::premul_sum) {
    check(ncclRedOpCreatePreMulSum(&op, const_cast<void*>(buffers.scalar.address), type,
                                   buffers.scalar.on_device ? nccl::Residence::device : nccl::Residence::host,
                                   comm));
  }
  if (call.collective == Collective::reduce) {
    check(ncclReduce(buffers.input, buffers.output, call.count, type, op, call.root, comm, stream));
  } else {
    const auto function = call.collective == Collective::all_reduce ? ncclAllReduce : ncclReduceScatter;
    check(function(buffers.input, buffers.output, call.count, type, op, comm, stream));
  }
  if (call.op == Op::premul_sum) check(ncclRedOpDestroy(op, comm));
}

std::string why_nccl_lacks(const CaseCall& step, int version) {
  const Call& call = step.call;
  if (call.collective == Collective::barrier || call.collective == Collective::reduce_scatter_v)
    return fmt::format("NCCL has no {}", name(call.collective));
  const Type last_type = version >= first_with_fp8 ? Type::f8e5m2 : Type::f64;
  if (reduces(call.collective) && (call.type > last_type || call.op > Op::premul_sum))
    return "NCCL lacks the type or the operator";
  if (step.disagree && !reduces(call.collective) && call.type >= Type::f8e4m3)
    return "NCCL gets the type as bytes, which may hide a disagreement";
  if (call.reproducible || !call.algorithm.empty() || step.is_tagged || step.is_registered)
    return "NCCL has no reproducible mode, named algorithms, tagged messages or RegisteredMemory";
  return "";
}

}  // namespace lockstep::harness
