#include "lockstep/local_registration.h"
#include "support/processes.h"

namespace lockstep::test {

TEST_P(AnyWiring, RegisteredBuffersGiveTheReferenceAndSkipScratchWhereMapped) {
  run_processes(3, GetParam(), [](Process& self) {
    PeerAccess access{};
    self.settings.on_launch = [&](const LaunchRecord& it) { access = it.request.access; };
    Communicator rank = self.join();
    const Stream stream(rank.device());
    const RegisteredMemory memory(rank, 8192);
    for (const Collective collective :
         {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter, Collective::all_to_all,
          Collective::send_recv}) {
      for (const bool in_place : {false, true}) {
        if (in_place && !allows_in_place(collective)) continue;
        const Call call{.collective = collective, .type = Type::i32, .count = 301, .algorithm = "direct"};
        const reference::Bytes input = input_of(call, 3, self.index, 0);
        const reference::Bytes expected = result_of(call, 3, self.index, 0);
        reference::Bytes output(expected.size());
        std::byte* input_at = memory.data() + 4;
        std::byte* output_at = in_place ? input_at : input_at + 4096;
        if (in_place)
          (input.size() < output.size() ? input_at : output_at) += 4 * in_place_offset(call, 3, self.index);
        rank.device().fill(memory.data(), std::byte{0xff}, memory.size(), stream);
        rank.device().copy(input_at, input.data(), input.size(), stream);
        rank.submit(call, {input_at, output_at}, stream);
        rank.device().copy(output.data(), output_at, output.size(), stream);
        rank.synchronize(stream);
        EXPECT_TRUE(output == expected) << describe(call) << (in_place ? " in place" : "");
        EXPECT_EQ(access == PeerAccess::buffers, self.settings.transport == "peer");
      }
    }
    run_checked(rank, sum_of(50));
    EXPECT_NE(access, PeerAccess::buffers);
  });
}

TEST(Processes, RegisteredMemoryServesSeveralRanksInEachProcess) {
  for (const Wiring& wiring : {Wiring{Backend::host, "shm"}, Wiring{Backend::emu, "peer"}}) {
    run_processes(2, wiring, [](Process& self) {
      self.settings.on_launch = [](const LaunchRecord& it) {
        EXPECT_EQ(it.request.access, PeerAccess::buffers);
      };
      on_threads(2, [&](int thread) {
        const int number = 2 * self.index + thread;
        Communicator rank =
            Communicator::join(Job::from_id(self.id, 4, {number}), self.device(number), self.settings);
        const Stream stream(rank.device());
        const RegisteredMemory memory(rank, 4000);
        std::vector<int> values(1000, number);
        rank.device().copy(memory.data(), values.data(), memory.size(), stream);
        rank.all_reduce(memory.span<int>(), memory.span<int>(), Op::sum, stream, {.algorithm = "two_shot"});
        rank.device().copy(values.data(), memory.data(), memory.size(), stream);
        rank.synchronize(stream);
        EXPECT_EQ(values, std::vector(1000, 6));
      });
    });
  }
}

TEST_P(AnyWiring, ACallersOwnMemoryCanBeRegistered) {
  run_processes(2, GetParam(), [](Process& self) {
    PeerAccess access{};
    self.settings.on_launch = [&](const LaunchRecord& it) { access = it.request.access; };
    Communicator rank = self.join();
    const Buffer<int> whole(rank.device(), std::vector(9, self.index + 1));
    const std::span<int> part = whole.span().subspan(1 + self.index, 6);
    {
      const RegisteredMemory memory(rank, std::as_writable_bytes(part));
      EXPECT_EQ(memory.span<int>().data(), part.data());
      rank.all_reduce(part, part, Op::sum, nullptr);
      rank.synchronize(nullptr);
      EXPECT_EQ(access == PeerAccess::buffers, self.settings.transport == "peer");
    }
    rank.all_reduce(part, part, Op::sum, nullptr);
    rank.synchronize(nullptr);
    EXPECT_NE(access, PeerAccess::buffers);
    std::vector expected(9, self.index + 1);
    std::fill_n(expected.begin() + 1 + self.index, 6, 6);
    EXPECT_EQ(whole.read(), expected);
  });
}

TEST(Processes, MemoryThatOneRankCannotRegisterIsAnErrorOnAll) {
  run_processes(2, {Backend::emu, "peer"}, [](Process& self) {
    Communicator rank = self.join();
    const Memory on_device(rank.device(), 64);
    std::byte on_stack[64];
    const std::span own(self.index == 0 ? on_device.data() : on_stack, 64);
    EXPECT_THAT(error_of([&] { RegisteredMemory(rank, own); }),
                HasSubstr("rank 1: the memory to register is not memory that GPU 1 can reach"));
    run_checked(rank, sum_of(5));
  });
}

TEST(Processes, RegisteredSizesAndOffsetsMustAgree) {
  run_processes(2, {Backend::emu, "peer"}, [](Process& self) {
    Communicator rank = self.join();
    EXPECT_THAT(error_of([&] { RegisteredMemory(rank, 64 << self.index); }, ErrorCode::mismatch),
                HasSubstr("rank 0 gave 64; rank 1 gave 128"));
    const RegisteredMemory memory(rank, 64);
    rank.device().fill(memory.data(), std::byte{0}, memory.size());
    const std::span<int> part = memory.span<int>().subspan(8 * self.index, 8);
    const auto reduce = [&] {
      rank.all_reduce(part, part, Op::sum, nullptr);
      rank.synchronize(nullptr);
    };
    EXPECT_THAT(error_of(reduce, ErrorCode::mismatch), HasSubstr("registered memory 2 at byte 32"));
  });
}

namespace {

// A rank's buffers for one call, in an allocation that it registers by itself, at an offset of its own.
class OfferedCall {
 public:
  OfferedCall(const Communicator& rank, const Call& call, bool registers = true, bool in_place = false)
      : call_(call),
        input_(input_of(call, rank.size(), rank.rank(), 0)),
        expected_(result_of(call, rank.size(), rank.rank(), 0)),
        memory_(rank.device(), 8192),
        input_at_(memory_.data() + 12 * rank.rank()),
        output_at_(in_place ? input_at_ : input_at_ + 4096) {
    memory_.write(reference::Bytes(memory_.size()), nullptr);
    if (registers) registration_.emplace(rank, std::span(memory_.data(), memory_.size()), 100);
  }

  void submit(Communicator& rank, StreamHandle stream) const {
    rank.device().copy(input_at_, input_.data(), input_.size(), stream);
    submit_again(rank, stream);
  }
  void submit_again(Communicator& rank, StreamHandle stream) const {
    rank.submit(call_, {input_at_, output_at_}, stream);
  }
  void expect_right(const Communicator& rank, StreamHandle stream) const {
    reference::Bytes output(expected_.size());
    rank.device().copy(output.data(), output_at_, output.size(), stream);
    rank.synchronize(stream);
    EXPECT_TRUE(output == expected_) << describe(call_);
  }
  void run(Communicator& rank) const {
    submit(rank, nullptr);
    expect_right(rank, nullptr);
  }

 private:
  Call call_;
  reference::Bytes input_, expected_;
  Memory memory_;
  std::byte *input_at_, *output_at_;
  std::optional<LocalRegistration> registration_;
};

class Offers : public testing::Test {
 protected:
  // Two ranks of this process that launch by themselves.
  std::vector<Communicator> pair() {
    const Device devices[] = {Device(0, Backend::emu), Device(1, Backend::emu)};
    return Communicator::create(devices, noting({.independent_launches = true}));
  }
  Settings noting(Settings settings) {
    settings.on_launch = [this](const LaunchRecord& it) {
      in_buffers_ += it.request.access == PeerAccess::buffers;
    };
    return settings;
  }
  int launches_in_buffers() { return in_buffers_.exchange(0); }  // Since it was last asked.

 private:
  std::atomic<int> in_buffers_ = 0;
};

TEST_F(Offers, SkipScratchAtAnyOffsetsIfAllRanksHaveRegistered) {
  run_processes(3, {Backend::emu, "peer"}, [&](Process& self) {
    self.settings = noting(self.settings);
    Communicator rank = self.join();
    for (const Collective collective :
         {Collective::all_reduce, Collective::all_gather, Collective::reduce_scatter, Collective::all_to_all,
          Collective::reduce, Collective::broadcast}) {
      OfferedCall(rank, {.collective = collective, .type = Type::i32, .count = 301, .algorithm = "direct"})
          .run(rank);
      EXPECT_EQ(launches_in_buffers(), 1) << name(collective);
    }
    OfferedCall(rank, {.type = Type::i32, .count = 301, .algorithm = "two_shot"}, true, self.index == 1)
        .run(rank);
    EXPECT_EQ(launches_in_buffers(), 1);
    for (int absent = 0; absent < 3; ++absent) OfferedCall(rank, sum_of(301), self.index != absent).run(rank);
    OfferedCall(rank, sum_of(24)).run(rank);
    EXPECT_EQ(launches_in_buffers(), 0);

    const OfferedCall captured(rank, {.type = Type::i32, .count = 301, .algorithm = "direct"});
    const Stream stream(rank.device());
    captured.run(rank);
    stream.begin_capture();
    captured.submit_again(rank, stream);
    stream.end_capture().launch(stream);
    captured.expect_right(rank, stream);
    EXPECT_EQ(launches_in_buffers(), 2);
  });
}

TEST_F(Offers, MemoryThatOneRankKeepsReplacingIsUnmapped) {
  run_processes(2, {Backend::emu, "peer"}, [&](Process& self) {
    self.settings = noting(self.settings);
    Communicator rank = self.join();
    const OfferedCall kept(rank, sum_of(301));
    std::vector<std::size_t> allocations;
    for (int call = 0; call < 8; ++call) {
      self.index == 0 ? kept.run(rank) : OfferedCall(rank, sum_of(301)).run(rank);
      allocations.push_back(self.machine->counters().allocations);
    }
    EXPECT_EQ(launches_in_buffers(), 8);
    EXPECT_LE(allocations[7], allocations[0] + 2);
  });
}

TEST_F(Offers, RanksThatDisagreeAreToldSo) {
  run_processes(2, {Backend::emu, "peer"}, [&](Process& self) {
    self.settings = noting(self.settings);
    Communicator rank = self.join();
    const OfferedCall call(rank, sum_of(100 + self.index));
    const auto run = [&] {
      call.submit(rank, nullptr);
      rank.synchronize(nullptr);
    };
    EXPECT_THAT(error_of(run, ErrorCode::mismatch), HasSubstr("rank 0 gave 100; rank 1 gave 101"));
    EXPECT_EQ(launches_in_buffers(), 0);
  });
}

TEST_F(Offers, AnAbortEndsTheWait) {
  const emulator::Machine machine;
  std::vector<Communicator> ranks = pair();
  const OfferedCall call(ranks[0], sum_of(301));
  const std::jthread other([&] {
    std::this_thread::sleep_for(20ms);
    ranks[1].abort();
  });
  EXPECT_THAT(error_of([&] { call.run(ranks[0]); }, ErrorCode::aborted), HasSubstr("aborted by rank 1"));
}

TEST_F(Offers, OneThreadOffersForAllItsRanksInAGroup) {
  const emulator::Machine machine;
  std::vector<Communicator> ranks = pair();
  std::list<OfferedCall> calls;
  for (const std::size_t count : {301, 3, 4, 302, 303}) {
    for (const Communicator& rank : ranks)
      calls.emplace_back(rank, sum_of(count), count + rank.rank() != 304);
  }
  group([&] {
    for (int number = 0; const OfferedCall& call : calls) call.submit(ranks[number++ % 2], nullptr);
  });
  for (int number = 0; const OfferedCall& call : calls) call.expect_right(ranks[number++ % 2], nullptr);
  EXPECT_EQ(launches_in_buffers(), 4);
}

// Rank 1 can't come until rank 0's call has returned.
TEST_F(Offers, ARankThatWaitsInVainTakesScratchAndThenStopsWaiting) {
  const emulator::Machine machine;
  std::vector<Communicator> ranks = pair();
  const OfferedCall first(ranks[0], sum_of(301)), second(ranks[1], sum_of(301));
  setenv("LOCKSTEP_LOG", "warn", 1);
  pair();  // The log's level is read when a communicator is made.
  unsetenv("LOCKSTEP_LOG");
  testing::internal::CaptureStderr();
  ranks[0].set_timeout(1s);
  for (int call = 0; call < 2; ++call) {
    first.submit(ranks[0], nullptr);
    second.submit(ranks[1], nullptr);
  }
  first.expect_right(ranks[0], nullptr);
  second.expect_right(ranks[1], nullptr);
  EXPECT_EQ(launches_in_buffers(), 0);
  EXPECT_THAT(testing::internal::GetCapturedStderr(),
              AllOf(HasSubstr("call 1 goes through scratch"), testing::Not(HasSubstr("call 2 goes"))));
}

}  // namespace
}  // namespace lockstep::test
