#include "transport/transport.h"
#include "lockstep/crc32.h"

#include <algorithm>
#include <cstring>

#include "support/errors.h"
#include "support/network_faults.h"
#include "transport_cluster.h"

namespace lockstep::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST_P(EachTransport, DeliversEverySizeInOrder) {
  constexpr std::size_t sizes[] = {0, 1, 17, 4000, 70001, Channel::max_message_bytes, 3, 900001, 8, 300000};
  constexpr std::uint64_t count = 40;  // More than a ring or a socket holds.
  const Cluster cluster(GetParam(), 3);
  std::uint64_t received[3][3] = {};
  std::uint64_t total = 0;
  for (int self = 0; self < 3; ++self) {
    cluster.ends[self]->on_message = [&, self](int from, const MessageHeader& header, net::Bytes got) {
      const std::uint64_t number = received[self][from]++;
      ++total;
      EXPECT_EQ(header.tag, 7);
      EXPECT_EQ(header.kind, from);
      EXPECT_EQ(header.words[3], number);
      EXPECT_TRUE(same_bytes(got, payload(number + from, sizes[number % 10])));
    };
  }
  for (std::uint64_t number = 0; number < count; ++number) {
    for (int from = 0; from < 3; ++from) {
      for (const int step : {1, 2}) {
        cluster[from].send((from + step) % 3, {7, static_cast<std::uint32_t>(from), {0, 0, 0, number}},
                           payload(number + from, sizes[number % 10]));
      }
    }
    if (number > 25) cluster.progress();
  }
  EXPECT_TRUE(cluster.comes_to([&] { return total == 6 * count && cluster.progress(); }));
}

TEST_P(EachTransport, AReceiverMayAnswer) {
  const Cluster cluster(GetParam(), 2);
  std::uint64_t last = 0;
  for (int self = 0; self < 2; ++self) {
    cluster.ends[self]->on_message = [&, self](int from, const MessageHeader& header, net::Bytes got) {
      last = header.words[0];
      EXPECT_TRUE(same_bytes(got, payload(0, 500)));
      if (last < 1000) cluster[self].send(from, {.words = {last + 1}}, got);
    };
  }
  cluster[0].send(1, {}, payload(0, 500));
  EXPECT_TRUE(cluster.comes_to([&] { return last == 1000; }));
}

TEST_P(EachTransport, ChannelsShareConnectionsAndNoMessages) {
  const Cluster cluster(GetParam(), 2);
  cluster[0].send(1, {.tag = 1}, {});
  ASSERT_TRUE(cluster.comes_to([&] { return cluster.ends[1]->headers.size() == 1; }));
  ASSERT_EQ(cluster.flush(0, 1), Completion::done);
  const auto descriptors = open_descriptor_count();
  const auto second = cluster.open(2);
  second[0]->channel->send(1, {.tag = 2}, {});
  ASSERT_TRUE(cluster.comes_to([&] { return second[1]->headers.size() == 1; }));
  EXPECT_EQ(second[1]->headers[0].tag, 2);
  EXPECT_EQ(cluster.ends[1]->headers.size(), 1);
  EXPECT_LE(open_descriptor_count(), descriptors);
}

TEST_P(EachTransport, WhatWasFlushedArrivesThoughItsSenderEnds) {
  Cluster cluster(GetParam(), 2);
  EXPECT_EQ(cluster.flush(0, 1), Completion::done);  // Of nothing.
  for (int i = 0; i < 12; ++i) cluster[0].send(1, {}, payload(i, Channel::max_message_bytes));
  EXPECT_EQ(cluster.flush(0, 1), Completion::done);
  cluster.remove(0);
  EXPECT_TRUE(cluster.comes_to([&] { return cluster.ends[1]->headers.size() == 12; }));
}

TEST_P(EachTransport, AFlushCompletesThoughItsTargetHasClosedTheChannel) {
  Cluster cluster(GetParam(), 2);
  cluster.ends[1].reset();
  cluster[0].send(1, {}, payload(0, 100));
  EXPECT_EQ(cluster.flush(0, 1), Completion::done);
}

TEST_P(EachTransport, OperationsToAProcessThatHasGoneFailAndAreDropped) {
  Cluster cluster(GetParam(), 2);
  cluster.remove(1);
  for (int i = 0; i < 12; ++i) cluster[0].send(1, {}, payload(0, Channel::max_message_bytes));
  EXPECT_EQ(cluster.flush(0, 1), Completion::failed);
  cluster[0].send(1, {}, payload(0, 8));
  EXPECT_TRUE(cluster.comes_to([&] { return cluster.progress(); }));
  EXPECT_THAT(cluster.ends[0]->disconnects, ElementsAre(1));
  EXPECT_FALSE(cluster.transports[0]->takes_new_channels());
}

TEST_P(EachTransport, RefusesAPayloadPastTheLimit) {
  const Cluster cluster(GetParam(), 2);
  EXPECT_THAT(error_of([&] { cluster[0].send(1, {}, payload(0, Channel::max_message_bytes + 1)); }),
              HasSubstr("limit"));
}

TEST_P(EachTransport, LeavesNoDescriptorsOpen) {
  Cluster(GetParam(), 1).progress();
  const auto before = open_descriptor_count();
  Cluster(GetParam(), 3)[0].send(1, {}, {});
  EXPECT_EQ(open_descriptor_count(), before);
}

class EachNetwork : public EachTransport {
 protected:
  // Of three packets, the second has the fault.
  static void expect_failure(std::uint64_t seed, ErrorCode code, const char* text) {
    const Cluster cluster(GetParam(), 2);
    const ChannelEnd& receiver = *cluster.ends[0];
    for (int i = 0; i < 3; ++i) cluster[1].send(0, {}, payload(seed, 300));
    ASSERT_TRUE(cluster.comes_to([&] { return !receiver.failures.empty() || receiver.headers.size() == 3; }));
    ASSERT_EQ(receiver.failures.size(), 1);
    EXPECT_EQ(receiver.failures[0].code(), code);
    EXPECT_THAT(receiver.failures[0].what(), HasSubstr(text));
    EXPECT_EQ(receiver.headers.size(), 1);
  }
};

TEST_P(EachNetwork, AFlippedBitIsCaughtAndItsSenderNamed) {
  for (std::uint64_t seed = 0; seed < (GetParam() == TransportKind::tcp ? 200 : 6); ++seed) {
    flip_bit_in_transit(1, seed);
    expect_failure(seed, ErrorCode::corrupt, "from process 1");
  }
}

TEST_P(EachNetwork, ALostPacketIsMissedAtTheNext) {
  drop_packet_in_transit(1);
  expect_failure(0, ErrorCode::network, "from process 1 was lost");
}

TEST_P(EachNetwork, ALentPayloadLandsWhereItsListenerSaysAfterItsNote) {
  const Cluster cluster(GetParam(), 2);
  ChannelEnd& receiver = *cluster.ends[1];
  for (const std::size_t size : {std::size_t{1}, std::size_t{5000}, 2 * Channel::max_message_bytes + 5}) {
    const auto room = std::make_shared<std::vector<std::byte>>(size);
    receiver.room = net::lend(*room, room);
    receiver.headers.clear();
    receiver.on_message = [&](int, const MessageHeader&, net::Bytes got) {
      EXPECT_EQ(got.data(), room->data());
      EXPECT_EQ(receiver.notes.back(), std::to_string(size));
    };
    const net::Loan lent = net::lend(payload(size, size));
    cluster[0].lend(1, {}, lent, net::bytes_of(std::to_string(size)));
    ASSERT_TRUE(cluster.comes_to([&] { return !receiver.headers.empty() && lent.use_count() == 1; }));
    EXPECT_TRUE(same_bytes(*room, payload(size, size)));
  }
}

TEST_P(EachNetwork, APayloadThatIsRecalledArrivesAsItWasLent) {
  const Cluster cluster(GetParam(), 2);
  const net::Bytes sent = payload(0, 2 * Channel::max_message_bytes);
  cluster.ends[1]->on_message = [&](int, const MessageHeader&, net::Bytes got) {
    EXPECT_TRUE(same_bytes(got, sent));
  };
  for (int i = 0; i < 8; ++i) {
    std::vector<std::byte> own(sent.begin(), sent.end());
    const net::Loan lent = net::lend(own);
    cluster[0].lend(1, {}, lent);
    lent->recall();
    std::ranges::fill(own, std::byte{0});
  }
  EXPECT_TRUE(cluster.comes_to([&] { return cluster.ends[1]->headers.size() == 8; }));
}

TEST_P(EachNetwork, ALentPayloadWithAnotherCrcIsNeverDelivered) {
  const Cluster cluster(GetParam(), 2);
  const net::Loan lent = net::lend(payload(0, 9000), std::make_shared<bool>());
  lent->crc = crc32(payload(1, 9000));
  cluster[1].lend(0, {}, lent);
  ASSERT_TRUE(cluster.comes_to([&] { return !cluster.ends[0]->failures.empty(); }));
  EXPECT_THAT(cluster.ends[0]->failures[0].what(), HasSubstr("from process 1 failed its CRC-32"));
  EXPECT_THAT(cluster.ends[0]->headers, IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(, EachTransport,
                         testing::Values(TransportKind::shm, TransportKind::tcp, TransportKind::ucx),
                         transport_label);
INSTANTIATE_TEST_SUITE_P(, EachNetwork, testing::Values(TransportKind::tcp, TransportKind::ucx),
                         transport_label);

}  // namespace
}  // namespace lockstep::test
