#include "comm/repeated_calls.h"

#include <cstring>

#include "comm/comm_state.h"

namespace lockstep {
namespace {

// Neither names an algorithm.
bool is_same_call(const Call& a, const Call& b) {
  return a.count == b.count && a.collective == b.collective && a.type == b.type && a.op == b.op &&
         a.root == b.root && a.shift == b.shift && a.reproducible == b.reproducible &&
         a.wide_partials == b.wide_partials && a.wraps_average == b.wraps_average && a.counts == b.counts;
}

std::size_t byte_hash(const Call& call) {
  std::uint64_t word = call.count;
  for (const std::size_t count : call.counts) word = word * 31 + count;
  for (const int field :
       {call.root, static_cast<int>(call.collective), static_cast<int>(call.type), static_cast<int>(call.op)})
    word = word * 33 + field;
  return word * 0x9e3779b97f4a7c15ULL >> 56;
}

}  // namespace

RepeatedCalls::RepeatedCalls(CommState& comm)
    : comm_(comm), log_(comm.group->log), flags_(comm.abort().flags) {}

const RepeatedCalls::Known& RepeatedCalls::find(const Call& call) {
  if (latest_ != nullptr && is_same_call(latest_->asked, call)) return *latest_;
  std::unique_ptr<Known>& known = known_[byte_hash(call)];
  if (!known || !is_same_call(known->asked, call)) known = learn(call);
  return *(latest_ = known.get());
}

[[gnu::noinline]] std::unique_ptr<RepeatedCalls::Known> RepeatedCalls::learn(const Call& call) {
  const int rank = comm_.local_ranks()[0];
  Call completed = comm_.completed(call);
  Prepared prepared = comm_.queue_of(rank).prepare_repeats(completed);
  std::optional<std::ptrdiff_t> distance;
  if (const HostKernel* kernel = prepared.code.host_kernel.get();
      kernel != nullptr && allows_in_place(call.collective)) {
    distance = in_place_offset(completed, comm_.ranks(), rank) * size_of(completed.type);
    if (kernel->input_bytes < kernel->output_bytes) distance = -*distance;
  }
  const bool is_empty = largest_block(completed) == 0 && call.collective != Collective::barrier;
  const std::size_t mask = size_of(completed.type) - 1;
  auto known = std::make_unique<Known>(
      Known{call, std::move(completed), std::move(prepared), is_empty, mask, distance});
  known->request.emplace(comm_.queue_of(rank).request_for(known->completed));
  return known;
}

bool RepeatedCalls::is_sound(const Known& known, const Buffers& buffers) {
  const HostKernel& kernel = *known.prepared.code.host_kernel;
  const auto is_usable = [&](const void* data) {
    return data != nullptr && (reinterpret_cast<std::uintptr_t>(data) & known.alignment_mask) == 0;
  };
  if (kernel.input_bytes > 0 && !is_usable(buffers.input)) return false;
  if (kernel.output_bytes > 0 && !is_usable(buffers.output)) return false;
  if (known.completed.op == Op::premul_sum && !is_usable(buffers.scalar.address)) return false;
  const auto input = reinterpret_cast<std::uintptr_t>(buffers.input);
  const auto output = reinterpret_cast<std::uintptr_t>(buffers.output);
  return kernel.input_bytes == 0 || kernel.output_bytes == 0 || input + kernel.input_bytes <= output ||
         output + kernel.output_bytes <= input ||
         known.in_place_distance == static_cast<std::ptrdiff_t>(output - input);
}

[[gnu::flatten]] bool RepeatedCalls::run(const Call& call, const Buffers& buffers) {
  if (!call.algorithm.empty() || flags_.is_stopped()) return false;
  const Known& known = find(call);
  const Prepared& prepared = known.prepared;
  if (!prepared.code.host_kernel || known.is_empty || !is_sound(known, buffers)) return false;
  const HostKernel& kernel = *prepared.code.host_kernel;
  HostKernel::Operands operands{static_cast<const std::byte*>(buffers.input),
                                static_cast<std::byte*>(buffers.output)};
  if (known.completed.op == Op::premul_sum)
    std::memcpy(&operands.scalar_bits, buffers.scalar.address, known.alignment_mask + 1);
  kernel.run(operands, log_.post(0, prepared.descriptor), nullptr);
  if (comm_.settings.on_launch)
    comm_.settings.on_launch(
        {*known.request, prepared.decision, prepared.exact, kernel.shape, kernel.rounds});
  return true;
}

}  // namespace lockstep
