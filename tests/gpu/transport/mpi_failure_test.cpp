// The mpi transport over an MPI whose requests fail.
#include "channel_end.h"
#include "lockstep/mpi_calls.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

// A send is under way at its first test, and has failed at its second. MPI has then freed the request.
class FailingMpi final : public detail::MpiCalls {
 public:
  FailingMpi() {
    size = 1;
    takes_threads = true;
  }

  bool is_done(Request /*request*/) override {
    EXPECT_LE(++tests_, 2) << "a request was used after it had been freed";
    if (tests_ == 2) throw Error(ErrorCode::network, "MPI: the link is down");
    return tests_ > 2;
  }
  Request send(std::span<const char> /*bytes*/, int /*to*/, int /*tag*/) override { return 1; }
  Request receive(std::span<char> /*room*/, int /*from*/, int /*tag*/) override { return 2; }
  Request all_gather(std::span<const char> /*mine*/, void* /*all*/) override { return 3; }
  Request all_to_all(const std::int64_t* /*to_each*/, std::int64_t* /*from_each*/) override { return 4; }
  std::optional<Status> received(Request /*request*/) override { return std::nullopt; }
  bool cancel(Request /*request*/) override { return true; }
  void free() override {}

 private:
  int tests_ = 0;
};

TEST(MpiTransport, AFailedSendIsAnErrorForEveryChannel) {
  const Job job = detail::job_over(std::make_unique<FailingMpi>());
  const auto transport = make_transport(TransportKind::mpi, net::operating_system(), job.mpi);
  ChannelEnd sender(*transport, 1), other(*transport, 2);
  for (const ChannelEnd* end : {&sender, &other}) end->channel->connect(0, transport->address());
  sender.channel->send(0, {}, {});
  for (int turn = 0; turn < 2; ++turn) transport->progress();
  for (const ChannelEnd* end : {&sender, &other}) {
    ASSERT_EQ(end->failures.size(), 1);
    EXPECT_EQ(end->failures[0].code(), ErrorCode::network);
    EXPECT_THAT(end->failures[0].what(), HasSubstr("the link is down"));
  }
  EXPECT_FALSE(detail::close_job(job));
}

}  // namespace
}  // namespace lockstep::test
