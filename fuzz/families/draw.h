// The choices that make up one program. They follow from the seed and the program's number alone,
// unless the first ones are given.
#pragma once

#include <rapidcheck/Random.h>

#include <cstdint>
#include <initializer_list>
#include <span>
#include <vector>

namespace lockstep::fuzz {

class Draw {
 public:
  explicit Draw(const rc::Random& random) : random_(random) {}
  Draw(std::uint64_t seed, std::uint64_t number) : random_(rc::Random::Key{seed, number, 0, 0}) {}

  using Choices = std::vector<std::uint64_t>;
  const Choices& choices() const { return choices_; }
  void start_with(Choices choices) {
    choices_ = std::move(choices);
    made_ = 0;
  }

  std::uint64_t below(std::uint64_t bound) {
    if (made_ == choices_.size()) choices_.push_back(random_.next());
    return choices_[made_++] % bound;
  }
  int between(int least, int most) { return least + static_cast<int>(below(most - least + 1)); }
  bool one_in(std::uint64_t odds) { return odds != 0 && below(odds) == 0; }  // Never, for 0.

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  template <class List>
  auto among(const List& choices) {
    return choices[below(choices.size())];
  }
  // From what the user listed, or from `all` if that is nothing.
  template <class T>
  T among(const std::vector<T>& listed, std::span<const T> all) {
    return listed.empty() ? among(all) : among(listed);
  }

 private:
  rc::Random random_;
  Choices choices_;
  std::size_t made_ = 0;
};

}  // namespace lockstep::fuzz
