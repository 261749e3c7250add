#include "engine/operation.h"

#include <cstring>

#include "vocabulary/fail.h"

namespace lockstep {
namespace {

std::uintptr_t number(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

std::span<std::byte> checked_span(const Operation& operation, const char* field, const void* data,
                                  std::size_t elements) {
  if (elements == 0) return {};
  const std::size_t size = size_of(operation.call.type);
  if (data == nullptr)
    refuse("rank {}: {} is null; {} needs {} elements there", operation.rank, field, operation.describe(),
           elements);
  if (number(data) % size != 0) {
    refuse("rank {}: {} is at {}; {} needs an address that is a multiple of {}", operation.rank, field, data,
           name(operation.call.type), size);
  }
  return {static_cast<std::byte*>(const_cast<void*>(data)), elements * size};
}

Placement placement_of(const Operation& operation, int ranks) {
  const auto input = number(operation.input.data());
  const auto output = number(operation.output.data());
  if (operation.input.empty() || operation.output.empty()) return Placement::any;
  if (input + operation.input.size() <= output || output + operation.output.size() <= input)
    return Placement::out_of_place;
  const Call& call = operation.call;
  if (!allows_in_place(call.collective)) {
    refuse("rank {}: input and output overlap; {} needs them apart", operation.rank, name(call.collective));
  }
  const std::size_t offset = in_place_offset(call, ranks, operation.rank);
  const bool input_is_inside = operation.input.size() < operation.output.size();
  if ((input_is_inside ? input - output : output - input) == offset * size_of(call.type))
    return Placement::in_place;
  refuse("rank {}: input and output overlap; {} needs them apart, or in place with {} == {} + {} elements",
         operation.rank, name(call.collective), input_is_inside ? "input" : "output",
         input_is_inside ? "output" : "input", offset);
}

}  // namespace

std::string Operation::describe() const {
  if (kind == Kind::collective) return lockstep::describe(call);
  return fmt::format("a {} of {} {} {} rank {}", kind == Kind::send ? "send" : "receive", call.count,
                     name(call.type), kind == Kind::send ? "to" : "from", peer);
}

Call normalized(Call call, int ranks) {
  const Call defaults;
  const bool is_barrier = call.collective == Collective::barrier;
  if (is_barrier) call.type = defaults.type;
  if (!reduces(call.collective)) {
    call.op = defaults.op;
    call.reproducible = false;
    call.wide_partials = false;
  }
  if (call.op != Op::avg || is_float(call.type)) call.wraps_average = false;
  if (!has_root(call.collective)) call.root = defaults.root;
  if (!has_counts(call.collective)) call.counts.clear();
  if (has_counts(call.collective) || is_barrier) call.count = 0;
  call.shift = call.collective == Collective::send_recv ? send_recv_target(call, ranks, 0) : defaults.shift;
  return call;
}

void attach_buffers(Operation& collective, const Buffers& buffers, int ranks) {
  const Call& call = collective.call;
  collective.input = checked_span(collective, "input", buffers.input,
                                  buffer_elements(call, ranks, collective.rank, Side::input));
  collective.output = checked_span(collective, "output", buffers.output,
                                   buffer_elements(call, ranks, collective.rank, Side::output));
  collective.placement = placement_of(collective, ranks);
  collective.ignores_registration = buffers.ignores_registration;
  if (call.op == Op::premul_sum && !collective.input.empty()) {
    const std::span<const std::byte> scalar = checked_span(collective, "scalar", buffers.scalar.address, 1);
    if (buffers.scalar.on_device) {
      collective.device_scalar = scalar.data();
    } else {
      std::memcpy(&collective.scalar_bits, scalar.data(), scalar.size());
    }
  }
}

void attach_data(Operation& message, const void* data, int ranks) {
  validate(message.call, ranks);
  if (message.peer < 0 || message.peer >= ranks)
    refuse("rank {}: peer is {}; it must be from 0 to {}", message.rank, message.peer, ranks - 1);
  const std::span<std::byte> bytes = checked_span(message, "data", data, message.call.count);
  if (message.kind == Operation::Kind::send) {
    message.input = bytes;
  } else {
    message.output = bytes;
  }
}

}  // namespace lockstep
