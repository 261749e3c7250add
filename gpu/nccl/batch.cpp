// Launches a group's batches, or estimates their time.
#include <algorithm>
#include <deque>

#include "nccl/group.h"
#include "vocabulary/fail.h"

namespace lockstep::nccl {
namespace {

struct Range {
  Range(const void* data, std::size_t bytes)
      : begin(reinterpret_cast<std::uintptr_t>(data)), end(begin + bytes) {}

  std::uintptr_t begin, end;
};

// Ascending, and each `end` is the greatest so far, so that one search finds any overlap.
std::vector<Range> received_ranges(const Batch& batch) {
  std::vector<Range> ranges;
  for (const CallInfo& info : batch.infos) {
    if (info.receives && info.count > 0) ranges.emplace_back(info.output, info.block_bytes());
  }
  std::ranges::sort(ranges, {}, &Range::begin);
  for (std::size_t i = 1; i < ranges.size(); ++i) ranges[i].end = std::max(ranges[i].end, ranges[i - 1].end);
  return ranges;
}

bool overlaps(const Range& range, std::span<const Range> others) {
  const auto after = std::ranges::lower_bound(others, range.end, {}, &Range::begin);
  return after != others.begin() && std::prev(after)->end > range.begin;
}

// The size of a collective's input if its output overlaps that otherwise than in place, and else 0.
std::size_t overwritten_bytes(const CallInfo& info, const Communicator& ours) {
  const Call call = info.call();
  const auto bytes_of = [&](Side side) {
    return buffer_elements(call, ours.size(), ours.rank(), side) * size_of(call.type);
  };
  const std::size_t input_bytes = bytes_of(Side::input), output_bytes = bytes_of(Side::output);
  const Range input(info.input, input_bytes), output(info.output, output_bytes);
  if (input_bytes == 0 || output_bytes == 0 || !overlaps(input, {&output, 1})) return 0;
  if (!allows_in_place(call.collective)) return input_bytes;
  const std::size_t shift =
      input_bytes < output_bytes ? input.begin - output.begin : output.begin - input.begin;
  return shift == in_place_offset(call, ours.size(), ours.rank()) * size_of(call.type) ? 0 : input_bytes;
}

void require_one_buffer(const CallInfo& send, const Batch& batch) {
  const auto is_its_twin = [&](const CallInfo& it) {
    return it.receives && it.output == send.input && it.block_bytes() == send.block_bytes();
  };
  if (std::ranges::any_of(batch.infos, is_its_twin)) return;
  refuse(
      "the send to rank {} reads memory that a receive of its group writes, and NCCL runs a group's calls in "
      "any "
      "order, nested groups' too; end the outermost group between them",
      send.root);
}

// NCCL checks no overlap, and many work by the order of its loads and stores. Such calls read a copy instead.
// nccl-tests gives an all-to-all, and a send and a receive, one buffer, so even strictness allows those.
void stage_overwritten_inputs(Batch& batch) {
  const auto padded = [](std::size_t bytes) { return (bytes + 15) / 16 * 16; };
  const std::vector<Range> received = received_ranges(batch);
  std::vector<std::pair<CallInfo*, std::size_t>> staged;
  std::size_t total = 0;
  for (CallInfo& info : batch.infos) {
    if (info.input == nullptr || info.count == 0 || batch.state->hands_over(info)) continue;
    std::size_t bytes = 0;
    if (info.is_message()) {
      if (overlaps({info.input, info.block_bytes()}, received)) bytes = info.block_bytes();
      if (bytes > 0 && batch.state->strictness) require_one_buffer(info, batch);
    } else if (!batch.state->strictness || info.collective == Collective::all_to_all) {
      bytes = overwritten_bytes(info, batch.state->communicator);
    }
    if (bytes == 0) continue;
    staged.emplace_back(&info, bytes);
    total += padded(bytes);
  }
  if (staged.empty()) return;
  std::byte* room = batch.state->staging(total, batch.merged);
  for (const auto& [info, bytes] : staged) {
    batch.state->communicator.device().copy(room, info->input, bytes, batch.merged);
    info->input = room;
    room += padded(bytes);
  }
}

void start(RankState& state, const CallInfo& info, StreamHandle stream) {
  Communicator& communicator = state.communicator;
  const Call call = state.strictness ? info.call() : info.call_in_bytes();
  if (info.receives) return communicator.receive(info.output, call.count, call.type, info.root, stream);
  if (info.is_message()) return communicator.send(info.input, call.count, call.type, info.root, stream);
  Scalar scalar;
  if (const std::optional<Premultiplier>& by = info.premultiplier)
    scalar = {by->address(), by->device_scalar != nullptr};
  const bool ignores_windows = !state.strictness && !info.has_symmetric_kernel();
  communicator.submit(call, {info.input, info.output, scalar, ignores_windows}, stream);
}

void hand_over(std::span<const Batch> batches) {
  std::vector<std::pair<const Batch*, const CallInfo*>> handed;
  for (const Batch& batch : batches) {
    for (const CallInfo& info : batch.infos) {
      if (batch.state->hands_over(info)) handed.emplace_back(&batch, &info);
    }
  }
  if (handed.empty()) return;
  handed[0].first->state->real->group([&] {
    for (const auto& [batch, info] : handed) batch->state->real->start(*info, batch->merged);
  });
}

// The calls of a non-blocking communicator return at once, so they need no group.
void require_groups(std::span<const Batch> batches) {
  std::optional<Caller> caller;
  for (const Batch& batch : batches) {
    if (!batch.state->strictness || !batch.comm->blocking) continue;
    if (!caller) caller = Caller::next();
    batch.state->strictness->require_group(batch.infos, *caller);
  }
}

double call_estimate_us(const Communicator& communicator, const Call& call) {
  const Decision decision = communicator.decide(call);
  for (const Candidate& candidate : decision.candidates) {
    if (candidate.algorithm->name == decision.algorithm->name) return candidate.estimate_us.value_or(0);
  }
  return 0;
}

}  // namespace

void launch(std::span<Batch> batches) {
  std::deque<RankState::Busy> busy;
  for (const Batch& batch : batches) {
    busy.emplace_back(*batch.state);
    for (const CallInfo& info : batch.infos) batch.comm->note(info);
  }
  require_groups(batches);
  for (Batch& batch : batches) {
    batch.merged = batch.state->merge(batch.streams);
    if (batch.state->strictness) batch.state->strictness->follow_sends(batch.merged);
    stage_overwritten_inputs(batch);
  }
  group([&] {
    for (const Batch& batch : batches) {
      for (const CallInfo& info : batch.infos) {
        if (!batch.state->hands_over(info)) start(*batch.state, info, batch.merged);
      }
    }
  });
  hand_over(batches);
  for (const Batch& batch : batches) {
    if (batch.state->strictness) batch.state->strictness->note_sends(batch.infos, batch.merged);
    batch.state->branch(batch.merged, batch.streams);
  }
}

double estimate_us(std::span<const Batch> batches) {
  double longest = 0;
  for (const Batch& batch : batches) {
    const Communicator& communicator = batch.state->communicator;
    double time = 0;
    std::size_t sent = 0, received = 0;
    for (const CallInfo& info : batch.infos) {
      if (info.is_message()) {
        (info.receives ? received : sent) += info.block_bytes();
      } else if (info.count > 0) {
        time += call_estimate_us(communicator, info.call());
      }
    }
    if (const std::size_t bytes = std::max(sent, received); bytes > 0)
      time += call_estimate_us(communicator,
                               {.collective = Collective::send_recv, .type = Type::u8, .count = bytes});
    longest = std::max(longest, time);
  }
  return longest;
}

}  // namespace lockstep::nccl
