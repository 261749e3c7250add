#include "executor/buffer_puts.h"

#include <algorithm>

namespace lockstep {
namespace {

std::optional<Place> output_among(const std::vector<Place>& places) {
  const auto found = std::ranges::find(places, Space::output, &Place::space);
  return found != places.end() ? std::optional(*found) : std::nullopt;
}

}  // namespace

BufferPuts::BufferPuts(std::span<const Plan> plans, bool reduces, int wide_ratio)
    : reduces_(reduces), wide_ratio_(wide_ratio) {
  for (const Plan& plan : plans) {
    for (const Lane& lane : plan.lanes) {
      for (LaneCursor cursor(lane, plan.rank); !cursor.done(); cursor.advance())
        survey(plan.rank, cursor.step());
    }
  }
}

bool BufferPuts::is_plain_copy(const UnrolledStep& step) const {
  return step.action == Action::move && step.sources.size() == 1 && is_narrow(step.sources[0]);
}

void BufferPuts::survey(int rank, const UnrolledStep& step) {
  if (!is_move(step.action)) return;
  for (const Place& source : step.sources) {
    for (std::int64_t i = 0; source.space == Space::input && i < step.width; ++i) {
      if (++reads_[{source.rank, source.index + i}] > 1) rereads_[source.rank] = true;
    }
    if (source.space == Space::connection)
      receipts_[{source.rank, rank, source.index}].push_back(
          {is_plain_copy(step) ? output_among(step.destinations) : std::nullopt, step.width});
  }
  for (const Place& destination : step.destinations) {
    for (std::int64_t i = 0; destination.space == Space::output && i < step.width; ++i)
      ++writes_[{destination.rank, destination.index + i}];
  }
}

bool BufferPuts::is_settled(const Place& place, std::int64_t width) const {
  if (place.space > Space::output || (reduces_ && rereads_.contains(place.rank))) return false;
  for (std::int64_t i = 0; place.space == Space::output && i < width; ++i) {
    const auto writes = writes_.find({place.rank, place.index + i});
    if (writes == writes_.end() || writes->second != 1) return false;
  }
  return true;
}

std::optional<Place> BufferPuts::origin(int rank, const UnrolledStep& step) const {
  const auto suits = [&](const Place& place) { return place.rank == rank && is_settled(place, step.width); };
  const bool is_only_reader =
      !reduces_ || step.destinations.size() == 1 || step.sources[0].space != Space::input;
  if (is_plain_copy(step) && is_only_reader && suits(step.sources[0])) return step.sources[0];
  const std::optional<Place> output = output_among(step.destinations);
  return output && suits(*output) ? output : std::nullopt;
}

std::optional<Place> BufferPuts::landing(std::int64_t from, std::int64_t to, std::int64_t channel,
                                         std::uint32_t message) const {
  const Receipt& receipt = receipts_.at({from, to, channel}).at(message);
  return receipt.output && receipt.output->rank == to && is_settled(*receipt.output, receipt.width)
             ? receipt.output
             : std::nullopt;
}

}  // namespace lockstep
