// What staging.cu and its tests agree on.
#pragma once

namespace lockstep::test::staging {

inline constexpr int threads = 80, rounds = 5;

enum class Omit {
  nothing,
  commit,
  wait,
  barrier_before_reading,
  barrier_before_writing,
  barrier_after_initialising,
  one_arrival
};

}  // namespace lockstep::test::staging
