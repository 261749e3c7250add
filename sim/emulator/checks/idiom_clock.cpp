#include "emulator/checks/idiom_clock.h"

#include <algorithm>
#include <utility>

#include "emulator/checks/ordering.h"

namespace lockstep::emulator {

IdiomClock::Shared IdiomClock::of(Basis basis, std::shared_ptr<const Clock> clock) {
  auto made = std::make_shared<IdiomClock>();
  made->basis_ = basis;
  made->clock_ = std::move(clock);
  return made;
}

IdiomClock::Shared IdiomClock::of(Basis basis, std::shared_ptr<const Release> release) {
  auto made = std::make_shared<IdiomClock>();
  made->basis_ = basis;
  made->release_ = std::move(release);
  return made;
}

IdiomClock::Shared IdiomClock::both(const Shared& first, const Shared& second) {
  const auto covers = [](const Shared& whole, const Shared& part) {
    return !part || (whole && (whole == part || whole->parts_[0] == part || whole->parts_[1] == part));
  };
  if (covers(first, second)) return first;
  if (covers(second, first)) return second;
  auto made = std::make_shared<IdiomClock>();
  made->parts_[0] = first;
  made->parts_[1] = second;
  return made;
}

IdiomClock::~IdiomClock() { drop_sources(); }

// A deep graph must not be freed by recursion.
void IdiomClock::drop_sources() const {
  using Pending = std::vector<std::shared_ptr<const void>>;
  thread_local Pending* outermost = nullptr;
  Pending own;
  const bool is_outermost = outermost == nullptr;
  if (is_outermost) outermost = &own;
  const auto put_off = [](auto& source) {
    if (source.use_count() == 1) outermost->push_back(std::move(source));
    source = nullptr;
  };
  put_off(clock_);
  put_off(release_);
  for (Shared& part : parts_) put_off(part);
  if (!is_outermost) return;
  while (!own.empty()) {
    const std::shared_ptr<const void> last = std::move(own.back());
    own.pop_back();
  }
  outermost = nullptr;
}

const IdiomClock::Layers& IdiomClock::layers() const {
  if (layers_) return *layers_;
  std::array<std::vector<Clock>, bases> found;
  for (std::vector<std::pair<const IdiomClock*, Basis>> pending{{this, Basis::fenced_flag}};
       !pending.empty();) {
    const IdiomClock* const node = pending.back().first;
    const Basis weakest = std::max(pending.back().second, node->basis_);
    pending.pop_back();
    if (node->visited_by_ == serial && node->visited_as_ <= weakest) continue;
    node->visited_by_ = serial;
    node->visited_as_ = weakest;
    for (int layer = 0; node->layers_ && layer < bases; ++layer) {
      if (const Clock& clock = (*node->layers_)[layer]; !clock.empty())
        found[std::max(layer, static_cast<int>(weakest))].push_back(clock);
    }
    if (const Clock* source = node->release_ ? &node->release_->clock() : node->clock_.get()) {
      found[static_cast<int>(weakest)].emplace_back(*source).by_idiom = nullptr;
      if (source->by_idiom) pending.emplace_back(source->by_idiom.get(), weakest);
    }
    for (const Shared& part : node->parts_) {
      if (part) pending.emplace_back(part.get(), weakest);
    }
  }
  layers_ = std::make_unique<Layers>();
  for (int layer = 0; layer < bases; ++layer) (*layers_)[layer] = Clock::join_all(std::move(found[layer]));
  drop_sources();
  return *layers_;
}

std::optional<Basis> IdiomClock::knows(const Agent& agent, std::uint32_t thread, std::uint32_t tick,
                                       Basis first) const {
  for (int layer = static_cast<int>(first); layer < bases; ++layer) {
    if (layers()[layer].knows(agent, thread, tick)) return static_cast<Basis>(layer);
  }
  return std::nullopt;
}

IdiomClock::Shared IdiomClock::beyond(const Clock& known) const {
  auto rest = std::make_shared<IdiomClock>();
  rest->layers_ = std::make_unique<Layers>();
  Clock stronger = known;
  stronger.by_idiom = nullptr;
  bool is_empty = true;
  for (int layer = 0; layer <= static_cast<int>(Basis::finished_reads); ++layer) {
    Clock& clock = (*rest->layers_)[layer] = layers()[layer];
    clock.forget_known_to(stronger);
    stronger.join(clock);
    is_empty = is_empty && clock.empty();
  }
  return is_empty ? nullptr : rest;
}

std::size_t IdiomClock::join_now() const {
  std::size_t size = 0;
  for (const Clock& layer : layers()) size += layer.size();
  return size;
}

}  // namespace lockstep::emulator
