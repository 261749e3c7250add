#include "engine/gpu/p2p_launcher.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <utility>

#include "engine/p2p_work.h"
#include "executor/tiling.h"

namespace lockstep {
namespace {

constexpr std::size_t most_exchange_shared_bytes = 32 << 10;
constexpr std::size_t first_table_bytes = 128 << 10;  // For some thousands of messages.

}  // namespace

P2pLauncher::P2pLauncher(const Device& device, std::span<const int> ranks, const Windows& windows,
                         FifoServer* fifo_server, int shares, int max_blocks)
    : device_(device),
      windows_(windows),
      fifo_server_(fifo_server),
      memory_table_(device, std::span(windows.view(device).channels).size_bytes()) {
  for (const int rank : ranks) {
    PerRank& own = ranks_.emplace(rank, PerRank{StreamOrder(device)}).first->second;
    own.tables.emplace_back(device, first_table_bytes);
    own.side_streams.emplace_back(device);
  }
  memory_table_.write(std::as_bytes(std::span(windows.view(device).channels)),
                      ranks_.begin()->second.side_streams[0]);
  Gpu& gpu = *device.gpu();
  const Kernel& kernel = gpu.kernel("exchange");
  plain_blocks_ = gpu.resident_blocks(kernel, kernel.best_threads, most_exchange_shared_bytes) / shares;
  most_blocks_ = std::clamp(plain_blocks_, 1, std::min(32, max_blocks));
}

std::byte* P2pLauncher::table_room(PerRank& rank, std::size_t bytes) const {
  if (rank.tables.back().size() >= bytes) return rank.tables.back().data();
  const RelaxedCapture relaxed(*device_.gpu());
  return rank.tables.emplace_back(device_, 2 * bytes).data();
}

StreamHandle P2pLauncher::side_stream(PerRank& rank, std::uint64_t capture) const {
  for (const std::uint64_t wanted : {capture, std::uint64_t{0}}) {
    for (const Stream& stream : rank.side_streams) {
      if (device_.gpu()->capture_id(stream) == wanted) return stream;
    }
  }
  return rank.side_streams.emplace_back(device_);
}

P2pLauncher::Launch P2pLauncher::launch(std::span<Operation* const> messages, LaunchStreams on,
                                        kernels::Arguments arguments, bool beside) {
  const P2pTable sorted(messages, windows_);
  const auto work_bytes = std::as_bytes(std::span(sorted.work));
  const auto message_bytes = std::as_bytes(std::span(sorted.messages));
  std::vector<std::byte> table(work_bytes.begin(), work_bytes.end());
  table.insert(table.end(), message_bytes.begin(), message_bytes.end());

  arguments.memory = reinterpret_cast<const kernels::RankMemory*>(memory_table_.data());
  arguments.semaphores = channel_semaphores;
  arguments.slices = windows_.channel_sizes().slices;
  const kernels::SlotRing& ring = windows_.channel_sizes().ring;
  arguments.element_bytes = 1;
  arguments.tiling.tile_length = ring.packet_bytes;
  const std::uint64_t longest = std::ranges::max(sorted.messages, {}, &kernels::P2pMessage::bytes).bytes;
  const auto used_slices = static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>(divide_up(longest, ring.piece_bytes), 1, arguments.slices));
  kernels::ExchangeParameters parameters{arguments, static_cast<std::uint32_t>(sorted.work.size()),
                                         used_slices, ring, windows_.has_synchronous_sends()};

  Gpu& gpu = *device_.gpu();
  const Gpu::Current current(gpu);
  std::set<int> ranks;
  for (const Operation* message : messages) ranks.insert(message->rank);
  PerRank& first = ranks_.at(*ranks.begin());
  if (beside) on.streams.insert(on.streams.begin(), side_stream(first, on.capture));
  first.order.join_streams(on);
  for (const int rank : ranks) ranks_.at(rank).order.take_turn(on);
  if (table.size() <= sizeof parameters.inline_table) {
    std::memcpy(parameters.inline_table, table.data(), table.size());
  } else {
    std::byte* room = table_room(first, round_up(table.size(), 16));
    stage(gpu, room, table, on.lead());
    parameters.staged_table = room;
  }
  const std::size_t channels = sorted.work.size() * used_slices;
  const std::size_t most_cursors =
      (most_exchange_shared_bytes - sizeof(kernels::ExchangeTurn)) / sizeof(kernels::Cursor);
  const std::size_t blocks =
      std::max(std::min<std::size_t>(channels, most_blocks_), divide_up(channels, most_cursors));
  const std::size_t shared =
      sizeof(kernels::ExchangeTurn) + divide_up(channels, blocks) * sizeof(kernels::Cursor);
  if (fifo_server_ != nullptr)
    fifo_server_->expect(
        gpu, on,
        used_slices * std::ranges::count(sorted.work, kernels::Path::forwarded, &kernels::P2pWork::path));
  const Kernel& kernel = gpu.kernel("exchange");
  gpu.launch(kernel,
             {static_cast<unsigned>(blocks), static_cast<unsigned>(kernel.best_threads),
              static_cast<unsigned>(shared), std::cmp_greater(blocks, plain_blocks_), true},
             &parameters, on.lead());
  // The first rank's turn ends last: the streams wait for that, and a capture may leave no node unjoined.
  for (auto rank = ranks.rbegin(); rank != ranks.rend(); ++rank) ranks_.at(*rank).order.end_turn(on);
  return {*ranks.begin(), std::move(on)};
}

void P2pLauncher::rejoin(const Launch& launched) {
  const Gpu::Current current(*device_.gpu());
  ranks_.at(launched.rank).order.release_streams(launched.on);
}

}  // namespace lockstep
