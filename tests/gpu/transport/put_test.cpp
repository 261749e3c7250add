#include "support/errors.h"
#include "transport_cluster.h"

namespace lockstep::test {
namespace {

class CountedGpu final : public GpuAccess {
 public:
  void make_current() const override {}
  void flush_writes() const override { on_flush(); }

  std::function<void()> on_flush = [] {};
};

// Over tcp and ucx in messages, and by UCX's own puts: from a NIC's host memory, and from a GPU's.
struct Way {
  TransportKind kind;
  const char* nic;
  bool is_on_gpu;
  const char* label;
};

class Puts : public testing::TestWithParam<Way> {
 protected:
  void SetUp() override {
    const std::string why = why_unavailable(GetParam().kind, net::operating_system(), nullptr);
    if (!why.empty()) GTEST_SKIP() << why;
    cluster.emplace(GetParam().kind, 2);
    source().register_memory(region(std::span(const_cast<std::byte*>(noise.data()), noise.size())));
    flags_key = target().register_memory({std::as_writable_bytes(std::span(flags))});
  }

  Region region(std::span<std::byte> bytes, std::shared_ptr<const void> keeper = nullptr) const {
    return {bytes, std::move(keeper), GetParam().is_on_gpu ? &gpu : nullptr, true, GetParam().nic};
  }
  Channel& source() const { return (*cluster)[0]; }
  Channel& target() const { return (*cluster)[1]; }

  const net::Bytes noise = payload(0, 3 * Channel::max_message_bytes);
  std::vector<std::byte> memory = std::vector<std::byte>(3 * Channel::max_message_bytes);
  std::uint32_t flags[4] = {};
  CountedGpu gpu;
  MemoryKey flags_key = 0;
  std::optional<Cluster> cluster;
};

TEST_P(Puts, ASignalComesAfterAllTheBytesAndTheGpusFlush) {
  const MemoryKey key = target().register_memory(region(memory));
  std::uint32_t round = 0;
  int flushes = 0;
  for (const std::size_t size : {std::size_t{0}, std::size_t{13}, 2 * Channel::max_message_bytes + 5}) {
    const net::Bytes data = payload(++round, size);
    const auto landed = [&] { return same_bytes(std::span(memory).subspan(9, size), data); };
    gpu.on_flush = [&] {
      ++flushes;
      EXPECT_TRUE(landed());
      EXPECT_EQ(flags[1], round - 1);
    };
    const PendingPut pending = source().put(1, {key, 9, data, Put::Signal{flags_key, 4, round}});
    ASSERT_TRUE(cluster->comes_to([&] { return flags[1] == round; }));
    EXPECT_TRUE(landed());
    EXPECT_EQ(memory[8] | memory[9 + size], std::byte{0});
    EXPECT_TRUE(cluster->comes_to([&] { return pending.expired(); }));
  }
  EXPECT_EQ(flushes, GetParam().is_on_gpu ? 2 : 0);
  EXPECT_THAT(cluster->ends[1]->headers, testing::IsEmpty());
}

TEST_P(Puts, ComeBeforeLaterMessagesAndMissDeregisteredMemory) {
  const MemoryKey key = target().register_memory(region(memory));
  cluster->ends[1]->on_message = [&](int, const MessageHeader&, net::Bytes) {
    EXPECT_TRUE(same_bytes(std::span(memory).first(8), payload(0, 8)));
    target().deregister_memory(key);
  };
  for (const std::size_t round : {0, 1}) {
    source().put(1, {.key = key, .bytes = payload(round, 8)});
    source().send(1, {}, {});
    ASSERT_TRUE(cluster->comes_to([&] { return cluster->ends[1]->headers.size() > round; }));
    ASSERT_EQ(cluster->flush(0, 1), Completion::done);
  }
  EXPECT_THAT(cluster->ends[1]->failures, testing::IsEmpty());
}

TEST_P(Puts, DeregisteredMemoryIsKeptWhileAPeerMayWriteItAndNoLonger) {
  auto keeper = std::make_shared<bool>();
  const std::weak_ptr<bool> kept = keeper;
  const MemoryKey key = target().register_memory(region(memory, std::exchange(keeper, nullptr)));
  source().put(1, {key, 0, payload(0, 8), Put::Signal{flags_key, 0, 1}});
  ASSERT_TRUE(cluster->comes_to([&] { return flags[0] == 1; }));
  target().deregister_memory(key);
  EXPECT_EQ(kept.expired(), !GetParam().is_on_gpu && *GetParam().nic == 0);
  EXPECT_TRUE(cluster->comes_to([&] { return kept.expired(); }));
}

TEST_P(Puts, OneOutsideTheRegisteredMemoryFailsTheChannelAndWritesNothing) {
  for (std::uint64_t id = 2; id < 6; ++id) {
    const auto ends = cluster->open(id);
    std::vector<std::byte> small(32);
    ends[0]->channel->register_memory(region(std::span(const_cast<std::byte*>(noise.data()), 8)));
    const MemoryKey key = ends[1]->channel->register_memory(region(std::span(small).first(16)));
    const net::Bytes data = payload(0, 8);
    const Put wrong[] = {
        {key, 9, data}, {key, UINT64_MAX, data}, {key + 1, 0, data}, {.signal = Put::Signal{key, 16, 1}}};
    ends[0]->channel->put(1, wrong[id - 2]);
    ASSERT_TRUE(cluster->comes_to([&] { return !ends[1]->failures.empty(); }));
    EXPECT_EQ(ends[1]->failures[0].code(), ErrorCode::corrupt);
    EXPECT_THAT(ends[1]->failures[0].what(), HasSubstr("process 0 wrote outside"));
    EXPECT_EQ(small, std::vector<std::byte>(32));
  }
  EXPECT_THAT(cluster->ends[1]->failures, testing::IsEmpty());
}

TEST_P(Puts, OneToAProcessThatHasGoneLetsGoOfItsBytes) {
  cluster->remove(1);
  const PendingPut pending = source().put(1, {.bytes = payload(0, Channel::max_message_bytes)});
  EXPECT_TRUE(cluster->comes_to([&] { return pending.expired() && !cluster->ends[0]->disconnects.empty(); }));
}

INSTANTIATE_TEST_SUITE_P(, Puts,
                         testing::Values(Way{TransportKind::tcp, "", false, "tcp"},
                                         Way{TransportKind::ucx, "", false, "ucx"},
                                         Way{TransportKind::ucx, "mlx5_0:1", false, "ucx_rail"},
                                         Way{TransportKind::ucx, "", true, "ucx_direct"}),
                         [](const testing::TestParamInfo<Way>& way) { return std::string(way.param.label); });

}  // namespace
}  // namespace lockstep::test
