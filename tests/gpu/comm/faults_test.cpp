// Kinds of fault that other libraries have shipped, and that no case file can state. tests/cases has the
// rest.
#include <malloc.h>

#include <filesystem>

#include "lockstep/gpu.h"
#include "support/backends.h"
#include "support/errors.h"
#include "support/ranks.h"

namespace lockstep::test {
namespace {

class Faults : public BackendTest {
 protected:
  struct Usage {
    std::size_t heap_bytes, device_bytes, descriptors;
  };

  Usage usage() const {
    const std::filesystem::directory_iterator files("/proc/self/fd");
    const struct mallinfo2 heap = mallinfo2();
    return {heap.uordblks + heap.hblkhd, machine_ ? machine_->counters().allocated_bytes : 0,
            static_cast<std::size_t>(std::distance(begin(files), end(files)))};
  }

  // The first half of the rounds may fill caches.
  void expect_to_level_off(int rounds, const std::function<void(int)>& round) const {
    for (int i = 0; i < rounds / 2; ++i) round(i);
    const Usage before = usage();
    for (int i = rounds / 2; i < rounds; ++i) round(i);
    const Usage after = usage();
    EXPECT_LE(after.heap_bytes, before.heap_bytes + (backend() == Backend::cuda ? 4 << 20 : 32 << 10));
    EXPECT_EQ(after.device_bytes, before.device_bytes);
    EXPECT_EQ(after.descriptors, before.descriptors);
  }
};

TEST_P(Faults, RanksThatDisagreeAllLearnTheField) {
  Ranks ranks(backend(), 3, 3);
  const auto inputs = ranks.filled(4, 1), outputs = ranks.filled(4);
  const Call usual{.collective = Collective::reduce, .type = Type::i32, .count = 4};
  const std::pair<std::function<void(Call&)>, const char*> changes[] = {
      {[](Call& call) { call.count = 2; }, "count: ranks 0, 2 gave 4; rank 1 gave 2"},
      {[](Call& call) { call.type = Type::f32; }, "type: ranks 0, 2 gave i32; rank 1 gave f32"},
      {[](Call& call) { call.op = Op::max; }, "op: ranks 0, 2 gave sum; rank 1 gave max"},
      {[](Call& call) { call.root = 2; }, "root: ranks 0, 2 gave 0; rank 1 gave 2"},
      {[](Call& call) { call.collective = Collective::all_reduce; },
       "collective: ranks 0, 2 gave reduce; rank 1 gave all_reduce"},
  };
  for (const auto& change : changes) {
    ranks.on_threads([&](int r) {
      Call call = usual;
      if (r == 1) change.first(call);
      const Buffers buffers{inputs[r].span().data(), outputs[r].span().data()};
      EXPECT_THAT(error_of([&] { ranks[r].submit(call, buffers, ranks.streams[r]); }, ErrorCode::mismatch),
                  HasSubstr(change.second));
    });
  }
  EXPECT_EQ(ranks.read(outputs), std::vector(3, Ints(4, -1)));
  EXPECT_TRUE(ranks.work());
}

TEST_P(Faults, MessagesThatDoNotMatchAreErrors) {
  Ranks ranks(backend(), 2, 2);
  const auto values = ranks.filled(4, 1);
  const auto shorter = [&](int r) {
    r == 0 ? ranks[0].send(values[0].span(), 1, nullptr)
           : ranks[1].receive(values[1].span().first(2), 0, nullptr);
  };
  EXPECT_THAT(error_of([&] { ranks.in_group(shorter); }, ErrorCode::mismatch),
              HasSubstr("count: rank 0 gave 4; rank 1 gave 2"));
  const auto both_receive = [&](int r) { ranks[r].receive(values[r].span(), 1 - r, nullptr); };
  EXPECT_THAT(error_of([&] { ranks.in_group(both_receive); }, ErrorCode::mismatch),
              AllOf(HasSubstr("rank 0 waits for rank 1"), HasSubstr("rank 1 waits for rank 0")));
  EXPECT_TRUE(ranks.work());
}

TEST_P(Faults, AMissingRankIsNamedAtTheTimeOut) {
  Ranks ranks(backend(), 3, 1, {.timeout = std::chrono::milliseconds(20)});
  EXPECT_THAT(error_of([&] { ranks[1].barrier(nullptr); }, ErrorCode::timeout),
              AllOf(HasSubstr("rank 1 waits for ranks 0, 2"), HasSubstr("one group")));
  ranks[0].set_timeout(std::chrono::minutes(1));
  EXPECT_TRUE(ranks.work());
}

TEST_P(Faults, AbortFreesRanksInEitherOrder) {
  for (const int first : {0, 1}) {
    Ranks both[] = {Ranks(backend(), 2, 2), Ranks(backend(), 2, 2)};
    std::thread waiting[2];
    for (const int i : {0, 1}) {
      waiting[i] =
          std::thread([&, i] { error_of([&] { both[i][i].barrier(nullptr); }, ErrorCode::aborted); });
    }
    for (const int i : {first, 1 - first}) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
      both[i][1 - i].abort();
      waiting[i].join();
      error_of([&] { both[i][0].check(); }, ErrorCode::aborted);
      EXPECT_TRUE(both[i].streams[i].is_idle());
    }
  }
}

TEST_P(Faults, FreshCommunicatorsConnectCrosswise) {
  Ranks one(backend(), 2, 2), other(backend(), 2, 2);
  const auto inputs = one.holding({{10}, {20}}), outputs = one.filled(1);
  const auto send = [&](int r) { (r == 0 ? one : other)[r].send(inputs[r].span(), 1 - r, one.streams[r]); };
  one.on_threads([&](int r) {
    group([&] {
      send(r);
      (r == 0 ? other : one)[r].receive(outputs[r].span(), 1 - r, one.streams[r]);
    });
  });
  EXPECT_EQ(one.read(outputs), (std::vector<Ints>{{20}, {10}}));

  for (Ranks* ranks : {&one, &other}) (*ranks)[0].set_timeout(std::chrono::milliseconds(20));
  one.on_threads([&](int r) {
    EXPECT_THAT(error_of([&] { send(r); }, ErrorCode::timeout),
                HasSubstr("waits for rank " + std::to_string(1 - r)));
  });
}

// Otherwise two communicators' kernels can come in opposite orders on two GPUs.
TEST_P(Faults, DevicesOfOneGpuShareTheLockThatOrdersLaunches) {
  if (backend() == Backend::host) GTEST_SKIP() << "the host has no launches";
  const Device one(0, backend()), other(0, backend());
  EXPECT_EQ(one.gpu()->launch_mutex, other.gpu()->launch_mutex);
}

TEST_P(Faults, ManyCallsLeakNothing) {
  configure_emulator({.detect_races = false});  // The detector remembers every block that has run.
  Ranks ranks(backend(), 2, 2);
  const auto values = ranks.filled(8, 1);
  expect_to_level_off(5000, [&](int i) {
    ranks.in_group([&](int r) {
      const std::span<int> part = values[r].span().first(1 + i % 8);
      ranks[r].all_reduce(part, part, Op::max, ranks.streams[r], {.algorithm = i % 3 == 0 ? "ring" : ""});
    });
    if (i % 50 == 49) ranks.synchronize();
  });
  EXPECT_EQ(ranks.read(values), std::vector(2, Ints(8, 1)));
}

TEST_P(Faults, ManyCommunicatorsLeakNothing) {
  configure_emulator({.detect_races = false});
  const Device keeps_the_context(0, backend());
  expect_to_level_off(100, [](int) { EXPECT_TRUE(Ranks(backend(), 2, 2).work()); });
}

TEST_P(Faults, CommunicatorsAreDestroyedOnAnyThread) {
  Ranks ranks(backend(), 2, 2);
  const auto values = ranks.filled(1000, 1);
  ranks.in_group([&](int r) {
    ranks[r].all_reduce(values[r].span(), values[r].span(), Op::sum, ranks.streams[r], {.algorithm = "ring"});
  });
  std::thread([&] { ranks.communicators.clear(); }).join();
  EXPECT_EQ(values[1].read(ranks.streams[1]), Ints(1000, 2));
}

LOCKSTEP_ON_ALL_BACKENDS(Faults);

class Graphs : public BackendTest {};

TEST_P(Graphs, ReplayWithNewInputs) {
  for (const int gpus : {1, std::min(2, Device::count(backend()))}) {
    for (const char* algorithm : {"one_shot", "two_shot", "ring"}) {
      Ranks ranks(backend(), 2, gpus);
      auto inputs = ranks.filled(1), outputs = ranks.filled(1);
      const auto call = [&](int r) {
        ranks[r].all_reduce(inputs[r].span(), outputs[r].span(), Op::sum, ranks.streams[r % gpus],
                            {.algorithm = algorithm});
      };
      std::vector<Graph> graphs;
      graphs.reserve(gpus);
      for (int gpu = 0; gpu < gpus; ++gpu) ranks.streams[gpu].begin_capture();
      ranks.in_group(call);
      for (int gpu = 0; gpu < gpus; ++gpu) graphs.push_back(ranks.streams[gpu].end_capture());
      EXPECT_EQ(ranks.read(outputs), std::vector(2, Ints{-1})) << "capturing runs nothing";
      for (int k = 1; k <= 4; ++k) {
        for (int r = 0; r < 2; ++r) inputs[r].write(Ints{k * (r + 1)});
        for (int gpu = 0; gpu < gpus && k < 4; ++gpu) graphs[gpu].launch(ranks.streams[gpu]);
        if (k == 4) ranks.in_group(call);
        EXPECT_EQ(ranks.read(outputs), std::vector(2, Ints{3 * k})) << algorithm;
      }
    }
  }
}

TEST_P(Graphs, RanksOnOneGpuCannotBeCapturedApart) {
  Ranks ranks(backend(), 2, 1);
  for (const Stream& stream : ranks.streams) stream.begin_capture();
  EXPECT_THAT(error_of([&] { ranks.in_group([&](int r) { ranks[r].barrier(ranks.streams[r]); }); }),
              HasSubstr("not in the same graph capture"));
  for (const Stream& stream : ranks.streams) stream.end_capture();
  EXPECT_TRUE(ranks.work());
}

TEST_P(Graphs, AKernelWhosePeerNeverStartsTimesOut) {
  if (Device::count(backend()) < 2) GTEST_SKIP() << "it needs two GPUs";
  Ranks ranks(backend(), 2, 2, {.timeout = std::chrono::milliseconds(20)});
  for (const Stream& stream : ranks.streams) stream.begin_capture();
  ranks.in_group([&](int r) { ranks[r].barrier(ranks.streams[r]); });
  const Graph graphs[] = {ranks.streams[0].end_capture(), ranks.streams[1].end_capture()};
  graphs[0].launch(ranks.streams[0]);
  // Polled, since the emulator calls it a deadlock at once when the only thread blocks.
  while (!ranks.streams[0].is_idle()) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_THAT(error_of([&] { ranks[1].check(); }, ErrorCode::timeout), HasSubstr("rank 0 waited for rank 1"));
}

LOCKSTEP_ON_BACKENDS(Graphs, Backend::emu, Backend::ptx, Backend::cuda);

}  // namespace
}  // namespace lockstep::test
