#include "diagnosis/causes.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>

namespace lockstep::diagnosis {
namespace {

constexpr double least_bad_share = 0.6;
constexpr double most_chance = 0.05;  // Of naming a host when bad runs fall at random.

using Hosts = std::vector<std::string>;

// Of `bad` or more among `runs`.
double binomial_tail(double bad, double runs, double rate) {
  if (rate <= 0 || rate >= 1) return rate;
  double sum = 0;
  for (int more = 0; bad + more <= runs; ++more) {
    const double count = bad + more;
    sum += std::exp(std::lgamma(runs + 1) - std::lgamma(count + 1) - std::lgamma(runs - count + 1) +
                    count * std::log(rate) + (runs - count) * std::log1p(-rate));
  }
  return sum;
}

class Explainer {
 public:
  explicit Explainer(const std::vector<Observation>& observations)
      : all_(observations), is_open_(observations.size(), true) {
    for (int i = 0; i < std::ssize(all_); ++i) {
      for (const std::string& host : all_[i].hosts) runs_of_[host].push_back(i);
    }
  }

  std::vector<Cause> run() {
    find_split();
    find_hosts();
    name_the_rest();
    return std::move(causes_);
  }

 private:
  // The sets of two or more hosts that good runs join.
  std::vector<Hosts> islands() const {
    std::vector<Hosts> found;
    std::set<std::string> seen;
    for (const auto& entry : runs_of_) {
      if (!seen.insert(entry.first).second) continue;
      Hosts island = {entry.first};
      for (std::size_t next = 0; next < island.size(); ++next) {
        for (const int run : runs_of_.at(island[next])) {
          for (const std::string& host : all_[run].hosts) {
            if (!all_[run].is_bad && seen.insert(host).second) island.push_back(host);
          }
        }
      }
      std::ranges::sort(island);
      if (island.size() > 1) found.push_back(std::move(island));
    }
    return found;
  }

  // Tests of separate pairs make islands too, so it takes more runs across than hosts, and most hosts in
  // them.
  void find_split() {
    Cause split{Cause::Kind::split, islands()};
    std::map<std::string, std::size_t> side_of;
    for (std::size_t side = 0; side < split.sides.size(); ++side) {
      for (const std::string& host : split.sides[side]) side_of[host] = side;
    }
    std::set<std::string> crossing;
    for (int run = 0; run < std::ssize(all_); ++run) {
      const Hosts& hosts = all_[run].hosts;
      if (!std::ranges::all_of(hosts, [&](const std::string& it) { return side_of.contains(it); })) continue;
      if (std::ranges::all_of(hosts, [&](const std::string& it) { return side_of[it] == side_of[hosts[0]]; }))
        continue;
      split.bad.push_back(run);
      crossing.insert(hosts.begin(), hosts.end());
    }
    if (split.bad.size() < std::max<std::size_t>(side_of.size(), 4) ||
        4 * crossing.size() < 3 * side_of.size())
      return;
    split.observed = static_cast<int>(split.bad.size());
    for (const int run : split.bad) is_open_[run] = false;
    causes_.push_back(std::move(split));
  }

  Cause case_against(const std::string& host) const {
    Cause cause{Cause::Kind::host, {{host}}};
    for (const int run : runs_of_.at(host)) {
      cause.observed += is_open_[run] ? 1 : 0;
      if (is_open_[run] && all_[run].is_bad) cause.bad.push_back(run);
    }
    return cause;
  }

  std::optional<Cause> likeliest_host() const {
    const auto weight = [](const Cause& it) {
      return std::pair(1.0 * std::ssize(it.bad) / it.observed, it.bad.size());
    };
    std::optional<Cause> best;
    for (const auto& entry : runs_of_) {
      Cause cause = case_against(entry.first);
      const auto has_other_partners = [&](int run) { return all_[run].hosts != all_[cause.bad[0]].hosts; };
      if (std::ranges::none_of(cause.bad, has_other_partners) || weight(cause).first < least_bad_share)
        continue;
      if (!best || weight(cause) > weight(*best)) best = std::move(cause);
    }
    return best;
  }

  // A host is named if the rate of bad runs that no host explains would hardly give it so many.
  void find_hosts() {
    const std::vector<bool> was_open = is_open_;
    std::vector<Cause> hosts;
    while (std::optional<Cause> cause = likeliest_host()) {
      for (const int run : runs_of_.at(cause->sides[0][0])) is_open_[run] = false;
      hosts.push_back(std::move(*cause));
    }
    double open = 0, bad = 0;
    for (std::size_t run = 0; run < all_.size(); ++run) {
      open += is_open_[run] ? 1 : 0;
      bad += is_open_[run] && all_[run].is_bad ? 1 : 0;
    }
    is_open_ = was_open;
    std::erase_if(hosts, [&](const Cause& it) {
      return open == 0 ||
             std::ssize(runs_of_) * binomial_tail(std::ssize(it.bad), it.observed, bad / open) > most_chance;
    });
    for (const Cause& cause : hosts) causes_.push_back(case_against(cause.sides[0][0]));
    for (const Cause& cause : hosts) {
      for (const int run : runs_of_.at(cause.sides[0][0])) is_open_[run] = false;
    }
  }

  void name_the_rest() {
    std::map<Hosts, Cause> by_hosts;
    for (int run = 0; run < std::ssize(all_); ++run) {
      if (!is_open_[run]) continue;
      Cause& cause =
          by_hosts.try_emplace(all_[run].hosts, Cause{Cause::Kind::link, {all_[run].hosts}}).first->second;
      ++cause.observed;
      if (all_[run].is_bad) cause.bad.push_back(run);
    }
    for (auto& [hosts, cause] : by_hosts) {
      if (cause.bad.empty()) continue;
      Hosts uncleared;
      std::ranges::copy_if(hosts, std::back_inserter(uncleared), [&](const std::string& host) {
        return std::ranges::all_of(runs_of_.at(host), [&](int run) { return all_[run].is_bad; });
      });
      if (hosts.size() == 1 && 2 * std::ssize(cause.bad) >= cause.observed) {
        cause.kind = Cause::Kind::host;
      } else if (!uncleared.empty() && uncleared.size() <= 2) {
        cause.kind = Cause::Kind::unclear;
        cause.sides = {uncleared};
      }
      causes_.push_back(std::move(cause));
    }
  }

  const std::vector<Observation>& all_;
  std::vector<bool> is_open_;  // No cause accounts for it yet.
  std::map<std::string, std::vector<int>> runs_of_;
  std::vector<Cause> causes_;
};

}  // namespace

std::vector<Cause> explain(const std::vector<Observation>& observations) {
  return Explainer(observations).run();
}

}  // namespace lockstep::diagnosis
