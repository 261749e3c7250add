#include "engine/shm/shm_schedule.h"

#include <algorithm>

#include "executor/tiling.h"
#include "lockstep/kernels/reduction.h"

namespace lockstep {
namespace {

// A second step pays once each rank would otherwise read this much more.
constexpr std::size_t bytes_worth_a_step = 4 << 10;
constexpr std::size_t bytes_worth_a_crowded_step = 32 << 10;
constexpr std::size_t bytes_worth_a_system_call = 256 << 10;

bool is_worth_sharing(const Call& call, int ranks, const ShmParameters& parameters) {
  const std::size_t bytes = call.count * size_of(call.type);
  if (call.collective == Collective::reduce) return ranks > 3 && bytes > parameters.tile_bytes;
  return call.collective == Collective::all_reduce &&
         bytes * (ranks - 2) > (parameters.crowded ? bytes_worth_a_crowded_step : bytes_worth_a_step);
}

// Reading a buffer saves its owner a copy, but is slower than reading a segment. That is a loss where one
// copy serves many readers, or where the owner has nothing else to do. So it is in an all-reduce, whose ranks
// must wait for each other at every tile.
bool is_worth_reading(const Call& call, int ranks, std::size_t bytes, const ShmParameters& parameters) {
  const Collective kind = regular_form(call.collective);
  return (kind == Collective::reduce_scatter || kind == Collective::all_to_all ||
          kind == Collective::scatter || kind == Collective::send_recv ||
          (kind == Collective::all_gather && ranks == 2)) &&
         bytes >= std::min(bytes_worth_a_system_call, 4 * parameters.tile_bytes);
}

// Shares are whole lines, so that ranks with aligned buffers get aligned shares.
Call scattering_shares(const Call& call, int ranks) {
  const std::size_t share =
      round_up(divide_up(call.count, ranks), StagingRing::line_bytes / size_of(call.type));
  Call scatter{.collective = Collective::reduce_scatter_v, .type = call.type};
  for (int rank = 0; rank < ranks; ++rank)
    scatter.counts.push_back(kernels::overlap(rank * share, share, call.count));
  return scatter;
}

std::size_t block_start(const Call& call, int ranks, int rank, Side side, int block) {
  std::size_t elements = 0;
  for (int earlier = 0; earlier < block; ++earlier)
    elements += block_elements(call, ranks, rank, side, earlier);
  return elements * size_of(call.type);
}

std::optional<ShmSchedule::Piece> piece_between(const Call& call, int ranks, int from, int to, int peer) {
  if (call.collective == Collective::barrier) return ShmSchedule::Piece{peer};
  const int inputs = block_count(call, ranks, from, Side::input);
  const int outputs = block_count(call, ranks, to, Side::output);
  if (inputs == 0 || outputs == 0) return std::nullopt;
  if (call.collective == Collective::send_recv && to != send_recv_target(call, ranks, from))
    return std::nullopt;
  const int block = inputs > 1 ? to : 0;
  return ShmSchedule::Piece{peer, inputs > 1 ? std::size_t{1} * (to - from - 1 + ranks) % ranks : 0,
                            block_start(call, ranks, from, Side::input, block),
                            block_start(call, ranks, to, Side::output, outputs > 1 ? from : 0),
                            block_elements(call, ranks, from, Side::input, block) * size_of(call.type)};
}

}  // namespace

ShmSchedule::ShmSchedule(const Call& call, int ranks, int rank, const ShmParameters& parameters)
    : form(!reduces(call.collective)                   ? Form::move
           : is_worth_sharing(call, ranks, parameters) ? Form::in_shares
                                                       : Form::reduce),
      input_bytes(buffer_elements(call, ranks, rank, Side::input) * size_of(call.type)),
      output_bytes(buffer_elements(call, ranks, rank, Side::output) * size_of(call.type)),
      arithmetic(call.type, kernels::reduction_of(call.type, call.op, ranks, call.wraps_average)) {
  const Call first = form == Form::in_shares ? scattering_shares(call, ranks) : call;
  const bool has_block_for_each = block_count(first, ranks, first.root, Side::input) > 1;
  for (int turn = 0; turn < ranks; ++turn) {
    const int target = (rank + turn) % ranks;
    const int source = form == Form::move ? (rank - turn + ranks) % ranks : turn;
    const std::optional<Piece> send = piece_between(first, ranks, rank, target, target);
    if (send && target != rank && (sends.empty() || has_block_for_each)) sends.push_back(*send);
    if (const std::optional<Piece> receive = piece_between(first, ranks, source, rank, source))
      receives.push_back(*receive);
  }
  if (form == Form::in_shares && output_bytes > 0) {
    for (const Piece& send : sends) shares.push_back({send.peer, 0, 0, send.from, send.bytes});
  }

  largest_bytes = largest_block(first) * size_of(call.type);
  reads_buffers = parameters.can_read_buffers &&
                  is_worth_reading(call.collective == Collective::all_reduce ? call : first, ranks,
                                   largest_bytes, parameters);
  is_pairwise = ranks == 2 || has_block_for_each;
  if (has_block_for_each) places = ranks - 1;
  const std::size_t sharers = reads_buffers ? ranks - 1 : places;
  part_bytes =
      std::min(round_up(largest_bytes, largest_bytes < StagingRing::line_bytes ? 8 : StagingRing::line_bytes),
               parameters.tile_bytes / sharers / StagingRing::line_bytes * StagingRing::line_bytes);
  if (reads_buffers && form == Form::move) part_bytes = largest_bytes;
  tiles = part_bytes == 0 ? 1 : divide_up(largest_bytes, part_bytes);
  step_bytes = reads_buffers ? 0 : places * part_bytes;
  // With a page to each step, one rank's prefetcher leaves alone what the other is about to write.
  if (ranks == 2 && !has_root(call.collective) && step_bytes > StagingRing::cell_data_bytes)
    step_bytes = std::min(round_up(step_bytes, 4096), parameters.tile_bytes);
}

}  // namespace lockstep
