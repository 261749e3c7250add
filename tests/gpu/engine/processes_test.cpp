#include "support/processes.h"

namespace lockstep::test {
namespace {

std::vector<Call> calls_of_every_kind(int ranks, std::size_t count) {
  std::vector<Call> calls;
  for (const Collective collective : all_collectives()) {
    Call& call = calls.emplace_back(Call{collective, Type::bf16, Op::sum, count, ranks - 1});
    call.reproducible = true;
    const int blocks = collective == Collective::all_to_all_v ? ranks * ranks : ranks;
    for (int i = 0; has_counts(collective) && i < blocks; ++i) call.counts.push_back(count * (i % 3) / 2);
  }
  return calls;
}

Buffer<int> numbers_from(const Device& device, int first, std::size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return {device, values};
}

}  // namespace

TEST_P(AnyWiring, EveryCollectiveGivesTheReferenceWithTinyScratchAndWrappingCounters) {
  run_processes(3, GetParam(), [](Process& self) {
    self.settings.scratch_bytes = 4096;
    self.settings.first_epoch = UINT32_MAX - 20;
    Communicator rank = self.join();
    EXPECT_EQ(rank.processes(), 3);
    EXPECT_EQ(rank.transports(), std::vector{self.settings.transport});
    for (const std::size_t count : {0, 1, 1031}) {
      for (const Call& call : calls_of_every_kind(3, count)) run_checked(rank, call);
    }
  });
}

TEST_P(AnyWiring, BufferedSendsRunAheadAcrossAWrapAndSynchronousOnesDoNot) {
  run_processes(2, GetParam(), [](Process& self) {
    self.settings.first_epoch = UINT32_MAX - 3;
    self.settings.sends = SendMode::buffered;
    Communicator rank = self.join();
    const Stream stream(rank.device());
    const Buffer<int> sent = numbers_from(rank.device(), 8 * self.index, 8), received(rank.device(), 8);
    for (int i = 0; i < 8; ++i) rank.send(sent.span().subspan(i, 1), 1 - self.index, stream);
    for (int i = 0; i < 8; ++i) rank.receive(received.span().subspan(i, 1), 1 - self.index, stream);
    EXPECT_EQ(received.read(stream), numbers_from(rank.device(), 8 - 8 * self.index, 8).read());
  });
  run_processes(2, GetParam(), [](Process& self) {
    self.settings.sends = SendMode::synchronous;
    Communicator rank = self.join();
    const Stream stream(rank.device());
    const Buffer<int> sent = numbers_from(rank.device(), self.index, 1), received(rank.device(), 1);
    const auto send_first = [&] {
      rank.send(sent.span(), 1 - self.index, stream);
      rank.receive(received.span(), 1 - self.index, stream);
    };
    group(send_first);
    EXPECT_EQ(received.read(stream), std::vector{1 - self.index});
    rank.set_timeout(100ms);
    error_of([&] { send_first(), rank.synchronize(stream); }, ErrorCode::timeout);
  });
}

TEST_P(AnyWiring, EveryAlgorithmRunsBackToBackWithALateRank) {
  run_processes(4, GetParam(), [](Process& self) {
    self.settings.scratch_bytes = 8192;
    Communicator rank = self.join();
    const Stream stream(rank.device());
    std::list<CheckedCall> calls;
    for (const Candidate& candidate : rank.decide(sum_of(700)).candidates) {
      Call call = sum_of(700);
      call.algorithm = candidate.algorithm->name;
      if (candidate.obstacle.empty()) calls.emplace_back(rank, call, calls.size());
    }
    EXPECT_GE(calls.size(), 8);
    for (int number = 0; const CheckedCall& call : calls) {
      if (number++ % 4 == self.index) std::this_thread::sleep_for(2ms);
      call.submit(rank, stream);
    }
    rank.synchronize(stream);
    for (const CheckedCall& call : calls) call.expect_right(stream);
  });
}

TEST_P(AnyWiring, ProcessesHoldUnequalNumbersOfRanksInAnyOrder) {
  run_processes(3, GetParam(), [](Process& self) {
    const std::vector<int> held[] = {{4, 0, 2}, {5}, {1, 3}};
    std::vector<Device> devices;
    for (const int rank : held[self.index]) devices.push_back(self.device(rank == 2 ? 0 : rank));
    std::vector<Communicator> ranks =
        Communicator::join(Job::from_id(self.id, 6, held[self.index]), devices, self.settings);
    for (const Call& call : calls_of_every_kind(6, 77)) {
      std::list<CheckedCall> parts;
      for (const Communicator& rank : ranks) parts.emplace_back(rank, call);
      group([&] {
        for (int i = 0; const CheckedCall& part : parts) part.submit(ranks[i++], nullptr);
      });
      for (const CheckedCall& part : parts) part.expect_right(nullptr);
    }
    for (std::size_t i = 0; i < ranks.size(); ++i) EXPECT_EQ(ranks[i].rank(), held[self.index][i]);
  });
}

TEST_P(AnyWiring, ThreadsThatJoinApartAreOneProcess) {
  run_processes(2, GetParam(), [](Process& self) {
    on_threads(2, [&](int thread) {
      const int number = 2 * self.index + thread;
      Communicator rank =
          Communicator::join(Job::from_id(self.id, 4, {number}), self.device(self.index), self.settings);
      EXPECT_EQ(rank.processes(), 2);
      // Allocating can wait for the other thread's kernel, so that is done before the ranks meet.
      const Stream stream(rank.device());
      const CheckedCall sum(rank, sum_of(333));
      const Buffer<int> out = numbers_from(rank.device(), number, 9000);
      const Buffer<int> in(rank.device(), 9000);
      sum.submit(rank, stream);
      group([&] {
        rank.send(out.span(), (number + 1) % 4, stream);
        rank.receive(in.span(), (number + 3) % 4, stream);
      });
      rank.synchronize(stream);
      sum.expect_right(stream);
      EXPECT_EQ(in.read(stream).back(), (number + 3) % 4 + 8999);
    });
  });
}

TEST_P(AnyWiring, TheTwoEndsMayGroupTheirMessagesDifferently) {
  run_processes(2, GetParam(), [](Process& self) {
    self.settings.scratch_bytes = 2048;
    self.settings.first_epoch = INT32_MAX - 3;
    Communicator rank = self.join();
    std::vector<Buffer<int>> buffers;
    buffers.reserve(150);
    for (int i = 0; i < 150; ++i)
      buffers.push_back(numbers_from(rank.device(), self.index == 0 ? i : -1, i % 50 == 0 ? 999 : i % 7));
    if (self.index == 0) {
      group([&] {
        for (const Buffer<int>& buffer : buffers) rank.send(buffer.span(), 1, nullptr);
      });
    } else {
      for (const Buffer<int>& buffer : buffers) rank.receive(buffer.span(), 0, nullptr);
    }
    rank.synchronize(nullptr);
    for (int i = 0; i < 150; ++i)
      EXPECT_EQ(buffers[i].read(), numbers_from(rank.device(), i, buffers[i].size()).read());
  });
}

TEST_P(AnyWiring, RanksMayGroupTheirCollectivesDifferently) {
  run_processes(2, GetParam(), [](Process& self) {
    Communicator rank = self.join();
    std::list<CheckedCall> calls;
    for (const Call& call : calls_of_every_kind(2, 45)) calls.emplace_back(rank, call);
    const auto submit_all = [&] {
      for (const CheckedCall& call : calls) call.submit(rank, nullptr);
    };
    self.index == 0 ? group(submit_all) : submit_all();
    rank.synchronize(nullptr);
    for (const CheckedCall& call : calls) call.expect_right(nullptr);
  });
}

TEST_P(AnyWiring, SendsAndReceivesCrosswiseOnTwoFreshCommunicatorsSwapValues) {
  run_processes(2, GetParam(), [](Process& self) {
    self.settings.scratch_bytes = 2048;
    Communicator first = self.join();
    Communicator second = first.split(0).value();
    const Stream sending(first.device());
    const Stream receiving(first.device());
    const Buffer<int> out = numbers_from(first.device(), 100 * self.index, 2000);
    const Buffer<int> in(first.device(), 2000);
    group([&] {
      (self.index == 0 ? first : second).send(out.span(), 1 - self.index, sending);
      (self.index == 0 ? second : first).receive(in.span(), 1 - self.index, receiving);
    });
    EXPECT_EQ(in.read(receiving), numbers_from(first.device(), 100 * (1 - self.index), 2000).read());
    first.synchronize(sending);
    second.check();
  });
}

// Between them, these take CUDA IPC, the `exchange` kernel and the proxy to a GPU.
INSTANTIATE_TEST_SUITE_P(Gpus, AnyWiring,
                         testing::Values(Wiring{Backend::cuda, "peer"}, Wiring{Backend::cuda, "shm"},
                                         Wiring{Backend::cuda, "tcp"}),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Processes, AnyWiring,
                         testing::Values(Wiring{Backend::host, "shm"}, Wiring{Backend::host, "tcp"},
                                         Wiring{Backend::emu, "peer"}, Wiring{Backend::emu, "shm"},
                                         Wiring{Backend::emu, "tcp"}),
                         testing::PrintToStringParamName());

TEST(Processes, AGraphReplaysCollectivesAndMessages) {
  for (const char* transport : {"peer", "tcp"}) {
    run_processes(2, {Backend::emu, transport}, [](Process& self) {
      Communicator rank = self.join();
      const Stream stream(rank.device());
      Buffer<int> input(rank.device(), 1);
      const Buffer<int> sum(rank.device(), 1);
      const Buffer<int> swapped(rank.device(), 1);
      stream.begin_capture();
      rank.all_reduce(input.span(), sum.span(), Op::sum, stream);
      group([&] {
        rank.send(input.span(), 1 - self.index, stream);
        rank.receive(swapped.span(), 1 - self.index, stream);
      });
      const Graph graph = stream.end_capture();
      for (int k = 1; k <= 4; ++k) {
        input.write(std::vector{k * (self.index + 1)}, stream);
        graph.launch(stream);
        EXPECT_EQ(sum.read(stream)[0], 3 * k);
        EXPECT_EQ(swapped.read(stream)[0], k * (2 - self.index));
      }
      run_checked(rank, sum_of(5));
    });
  }
}

TEST(Processes, ProcessesThatShareAGpuMakeProgress) {
  run_processes(4, {Backend::emu, "peer"}, [](Process& self) {
    Communicator rank =
        Communicator::join(Job::from_id(self.id, 4, {self.index}), self.device(0), self.settings);
    for (const std::size_t count : {3, 5000}) run_checked(rank, sum_of(count));
  });
}

}  // namespace lockstep::test
