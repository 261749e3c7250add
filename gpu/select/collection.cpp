#include "lockstep/collection.h"

#include <algorithm>
#include <cmath>

#include "algorithms/parts/built_in.h"
#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

constexpr std::pair<std::string_view, Protocol> protocol_suffixes[] = {{"/packets", Protocol::packets},
                                                                       {"/simple", Protocol::simple}};

std::string obstacles_of(std::span<const Candidate> candidates, Collective collective) {
  std::vector<std::string> lines;
  for (const Candidate& it : candidates) {
    if (!algorithms::does(*it.algorithm, collective)) continue;
    lines.push_back(it.algorithm->name + ": " + (it.obstacle.empty() ? "no selector chose it" : it.obstacle));
  }
  return lines.empty() ? "the collection has none for it" : join(lines, "; ");
}

SharedAlgorithm named(std::span<const SharedAlgorithm> algorithms, std::string_view name) {
  const auto found = std::ranges::find_if(algorithms, [&](auto& it) { return same_name(it->name, name); });
  return found == algorithms.end() ? nullptr : *found;
}

Candidate* listed(std::span<Candidate> candidates, const Algorithm& algorithm) {
  for (Candidate& candidate : candidates) {
    if (candidate.algorithm->name == algorithm.name) return &candidate;
  }
  return nullptr;
}

Candidate weigh(const SharedAlgorithm& algorithm, const Request& request) {
  Candidate candidate{algorithm, obstacle(*algorithm, request)};
  if (candidate.obstacle.empty()) candidate.estimate_us = estimate_us(*algorithm, request);
  return candidate;
}

void check_complete(const Algorithm& algorithm) {
  if (algorithm.name.empty() || !algorithm.plan || algorithm.collectives.empty())
    refuse("algorithm {} needs a name, a plan and one or more collectives", quote(algorithm.name));
}

}  // namespace

std::optional<Choice> select_by_cost(const Request& /*request*/, std::span<const Candidate> candidates) {
  const Candidate* best = nullptr;
  for (const Candidate& candidate : candidates) {
    if (candidate.estimate_us && (best == nullptr || *candidate.estimate_us < *best->estimate_us))
      best = &candidate;
  }
  if (best == nullptr) return std::nullopt;
  return Choice{best->algorithm->name,
                fmt::format("it has the lowest estimate, {:.1f} us", *best->estimate_us)};
}

AlgorithmCollection::AlgorithmCollection()
    : AlgorithmCollection(CollectionBuilder().add_defaults().build()) {}

AlgorithmCollection::AlgorithmCollection(Contents contents)
    : contents_(std::make_shared<Contents>(std::move(contents))) {}

std::span<const SharedAlgorithm> AlgorithmCollection::algorithms() const { return contents_->algorithms; }

bool AlgorithmCollection::selects_by_cost() const {
  const auto* fallback = contents_->fallback.target<decltype(&select_by_cost)>();
  return !contents_->selector && fallback != nullptr && *fallback == select_by_cost;
}

SharedAlgorithm AlgorithmCollection::find(std::string_view name) const {
  if (SharedAlgorithm algorithm = named(algorithms(), name)) return algorithm;
  if (SharedAlgorithm variant = named(contents_->variants, name)) return variant;
  for (const auto& [suffix, protocol] : protocol_suffixes) {
    if (name.size() <= suffix.size() || !same_name(name.substr(name.size() - suffix.size()), suffix))
      continue;
    Algorithm variant = *find(name.substr(0, name.size() - suffix.size()));
    if (variant.name.ends_with(protocol_suffixes[0].first) ||
        variant.name.ends_with(protocol_suffixes[1].first))
      refuse("algorithm {} names two protocols", quote(name));
    variant.name += suffix;
    variant.protocol = protocol;
    variant.native = nullptr;
    return std::make_shared<const Algorithm>(std::move(variant));
  }
  const std::size_t colon = name.find(':');
  const SharedAlgorithm family = named(algorithms(), name.substr(0, colon));
  if (!family) {
    std::vector<std::string> names;
    for (const SharedAlgorithm& algorithm : algorithms()) names.push_back(algorithm->name);
    refuse("unknown algorithm {}; use one of {}, which may end in /packets or /simple", quote(name),
           join(names));
  }
  if (!family->with_parameters) refuse("algorithm {}: {} takes no parameters", quote(name), family->name);
  const std::string_view parameters = trim(name.substr(colon + 1));
  try {
    Algorithm variant = family->with_parameters(parameters, *this);
    variant.name = fmt::format("{}:{}", family->name, parameters);
    check_complete(variant);
    return std::make_shared<const Algorithm>(std::move(variant));
  } catch (const Error& error) {
    throw error.within("algorithm " + quote(name));
  }
}

std::vector<Candidate> AlgorithmCollection::candidates(const Request& request) const {
  std::vector<Candidate> all;
  for (const auto* list : {&contents_->algorithms, &contents_->variants}) {
    for (const SharedAlgorithm& algorithm : *list) all.push_back(weigh(algorithm, request));
  }
  return all;
}

// The limits are dear to work out, so only a chosen algorithm is held to them. The selectors are asked again
// whenever their choice turns out to have an obstacle that they could not see.
Decision AlgorithmCollection::select(const Request& request, const Limits& limits) const {
  const Call& call = request.call;
  std::vector<Candidate> all = candidates(request);
  for (;;) {
    std::optional<Choice> choice = contents_->selector ? contents_->selector(request, all) : std::nullopt;
    if (!choice && contents_->fallback) choice = contents_->fallback(request, all);
    if (!choice)
      refuse_algorithm("no algorithm runs {} on {} ranks: {}", describe(call), request.ranks(),
                       obstacles_of(all, call.collective));
    const SharedAlgorithm algorithm = find(choice->algorithm);
    Candidate* chosen = listed(all, *algorithm);
    if (chosen != nullptr && !chosen->obstacle.empty())
      refuse("the selector chose {} for {}, but {}", algorithm->name, describe(call), chosen->obstacle);
    if (chosen == nullptr) chosen = &all.emplace_back(weigh(algorithm, request));
    if (chosen->obstacle.empty() && limits) chosen->obstacle = limits(*chosen->algorithm);
    if (chosen->obstacle.empty()) return {chosen->algorithm, choice->shape, choice->reason, std::move(all)};
    chosen->estimate_us.reset();
  }
}

Decision AlgorithmCollection::decide(const Request& request, const Limits& limits) const {
  const Call& call = request.call;
  if (call.algorithm.empty()) return select(request, limits);
  const SharedAlgorithm algorithm = find(call.algorithm);
  std::string why = obstacle(*algorithm, request);
  if (why.empty() && limits) why = limits(*algorithm);
  if (!why.empty())
    refuse_algorithm("algorithm {} does not apply to {} on {} ranks: {}", algorithm->name, describe(call),
                     request.ranks(), why);
  return {algorithm, {}, "the call names it"};
}

Decision AlgorithmCollection::compare(const Request& request, const Limits& limits) const {
  Decision decision = decide(request, limits);
  if (decision.candidates.empty()) decision.candidates = candidates(request);
  if (listed(decision.candidates, *decision.algorithm) == nullptr)
    decision.candidates.push_back(weigh(decision.algorithm, request));
  return decision;
}

std::string explain(const Decision& decision) {
  std::vector<Candidate> sorted = decision.candidates;
  std::ranges::stable_sort(sorted, {}, [](const Candidate& it) { return it.estimate_us.value_or(HUGE_VAL); });
  std::size_t width = 0;
  for (const Candidate& candidate : sorted) width = std::max(width, candidate.algorithm->name.size());
  std::string text = fmt::format("chose {}: {}\n", decision.algorithm->name, decision.reason);
  for (const auto& [algorithm, why_not, time_us] : sorted) {
    const std::string remark = time_us ? fmt::format("{:.1f} us", *time_us) : why_not;
    text += fmt::format("  {:{}}  {}\n", algorithm->name, width, remark);
  }
  return text;
}

CollectionBuilder& CollectionBuilder::add(Algorithm algorithm) {
  check_complete(algorithm);
  if (const SharedAlgorithm other = named(contents_.algorithms, algorithm.name))
    refuse("the collection already has an algorithm named {}", quote(other->name));
  contents_.algorithms.push_back(std::make_shared<const Algorithm>(std::move(algorithm)));
  return *this;
}

CollectionBuilder& CollectionBuilder::selector(Selector first) {
  contents_.selector = std::move(first);
  return *this;
}

CollectionBuilder& CollectionBuilder::fallback_selector(Selector second) {
  contents_.fallback = std::move(second);
  return *this;
}

AlgorithmCollection CollectionBuilder::build() const {
  const AlgorithmCollection plain(contents_);
  AlgorithmCollection::Contents contents = contents_;
  for (const SharedAlgorithm& algorithm : contents_.algorithms) {
    for (const std::string& parameters : algorithm->variants)
      contents.variants.push_back(
          plain.find(algorithm->name + (parameters.starts_with('/') ? "" : ":") + parameters));
  }
  return AlgorithmCollection(std::move(contents));
}

}  // namespace lockstep
