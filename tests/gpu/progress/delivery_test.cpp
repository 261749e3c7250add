// What a process has sent arrives, or there is an error.
#include <linux/tcp.h>
#include <sys/eventfd.h>

#include "support/network_faults.h"
#include "support/processes.h"
#include "support/reset_connections.h"
#include "transport/transport.h"

namespace lockstep::test {
namespace {

class EachNetwork : public testing::TestWithParam<std::string> {
 protected:
  // UCX does not survive a fork, so this process must not start it.
  void SetUp() override {
    const Child asked([](const Pipe& parent) {
      parent.tell(why_unavailable(parse_transport(GetParam()), net::operating_system(), nullptr) + ".");
    });
    if (const std::string why = asked.hear(); why != ".") GTEST_SKIP() << why;
  }
  static Wiring wiring() { return {Backend::host, GetParam()}; }
};

std::string error_of_endless_sums(Communicator& rank) {
  const auto go_on = [&] {
    for (unsigned step = 0;; ++step) run_checked(rank, sum_of(5000), step);
  };
  return error_of(go_on, ErrorCode::network);
}

// The sender ends in good order, with `timeout` for that, while its receiver is stopped for `pause`.
// The send itself gives a stopped receiver up to a second.
void send_to_a_stopped_rank(const Wiring& wiring, std::chrono::milliseconds pause,
                            std::chrono::milliseconds timeout,
                            const std::function<void(Communicator&)>& then) {
  run_processes(2, wiring, [&](Process& self) {
    std::optional<Communicator> rank = self.join();
    int receiver = getpid();
    rank->broadcast<int>(std::span(&receiver, 1), std::span(&receiver, 1), 1, nullptr);
    if (self.index == 1) return then(*rank);
    ASSERT_EQ(kill(receiver, SIGSTOP), 0);
    const std::jthread waker([&] {
      std::this_thread::sleep_for(pause);
      kill(receiver, SIGCONT);
    });
    std::this_thread::sleep_for(50ms);
    const std::vector<int> data(20'000, 7);
    rank->send(std::span(data), 1, nullptr);
    rank->set_timeout(timeout);
    rank.reset();
  });
}

TEST_P(EachNetwork, AMessageThatIsLostIsAnErrorAndNeverAWrongSum) {
  for (const int messages : {3, 4, 5}) {
    run_processes(2, wiring(), [&](Process& self) {
      Communicator rank = self.join();
      if (self.index == 1) drop_packet_in_transit(messages);
      EXPECT_THAT(error_of_endless_sums(rank), HasSubstr("a message from process 1 was lost"));
    });
  }
}

TEST_P(EachNetwork, ClosingWaitsForAStoppedReceiver) {
  send_to_a_stopped_rank(wiring(), 1300ms, 60s, [](Communicator& rank) {
    std::vector<int> data(20'000);
    rank.receive(std::span(data), 0, nullptr);
    EXPECT_EQ(data, std::vector(20'000, 7));
  });
}

TEST_P(EachNetwork, ClosingGivesUpAtTheCommunicatorsTimeOutAndSaysSo) {
  send_to_a_stopped_rank(wiring(), 1600ms, 100ms, [](Communicator& rank) {
    const auto wait = [&] {
      for (;; std::this_thread::sleep_for(1ms)) rank.check();
    };
    EXPECT_THAT(error_of(wait, ErrorCode::timeout), HasSubstr("rank 1 had not taken what it sent"));
  });
}

// Control messages are few, so the connections that have carried much are the transport's.
TEST_P(EachNetwork, ABrokenDataConnectionIsAnErrorAndLosesNoRank) {
  const auto carries_data = [](int socket) {
    tcp_info info{};
    socklen_t size = sizeof info;
    getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size);
    return info.tcpi_bytes_acked > 200'000;
  };
  // Not a call: all communicators share the connection, so the reset could cut that short.
  const int first_is_done = eventfd(0, 0);
  run_processes(2, wiring(), [&](Process& self) {
    setenv("UCX_TLS", "tcp", 1);
    setenv("UCX_LOG_LEVEL", "fatal", 1);
    Communicator rank = self.join();
    run_checked(rank, sum_of(200'000));
    eventfd_t one = 1;
    ASSERT_EQ(self.index == 0 ? eventfd_write(first_is_done, one) : eventfd_read(first_is_done, &one), 0);
    if (self.index == 1) {
      ASSERT_GT(reset_connections(carries_data), 0);
    }
    EXPECT_THAT(error_of_endless_sums(rank), HasSubstr("the connection of rank"));
    EXPECT_THAT(rank.lost_ranks(), testing::IsEmpty());
    Communicator renewed = rank.shrink();
    EXPECT_EQ(renewed.size(), 2);
    run_checked(renewed, sum_of(9));
  });
  close(first_is_done);
}

INSTANTIATE_TEST_SUITE_P(Delivery, EachNetwork, testing::Values("tcp", "ucx"),
                         [](const auto& it) { return it.param; });

}  // namespace
}  // namespace lockstep::test
