// Runs the programs of the folder `programs` under `lockstep emulate`.
#pragma once

#include <gmock/gmock.h>

#include "support/command.h"

namespace lockstep::test {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;

inline Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

inline Outcome emulate(const Words& flags, const Words& program) {
  return run_lockstep(Words{"emulate"} + flags + Words{"--"} + program);
}

inline void expect_outcome(const Outcome& outcome, int status, const testing::Matcher<std::string>& errors) {
  EXPECT_EQ(outcome.status, status) << outcome;
  EXPECT_THAT(outcome.err, errors);
}

class EmulatedProgram : public testing::Test {
 protected:
  void SetUp() override {
#ifndef LOCKSTEP_WITH_PROGRAMS
    GTEST_SKIP() << "building NCCL programs needs the CUDA Toolkit and NCCL 2.28.7 or later";
#endif
  }
};

}  // namespace lockstep::test
