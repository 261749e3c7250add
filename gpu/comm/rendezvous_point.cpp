#include "comm/rendezvous_point.h"

#include <algorithm>
#include <cstdio>

#include "vocabulary/fail.h"
#include "vocabulary/text.h"

namespace lockstep {
namespace {

constexpr std::chrono::seconds time_to_answer(2);
constexpr std::chrono::minutes time_to_notice(1);

// One call to a rendezvous.
class JoinAttempt {
 public:
  JoinAttempt(ProgressEngine& engine, const net::Endpoint& server, const JoinRequest& request)
      : engine_(engine) {
    const auto lock = engine.lock_control();
    client_.emplace(engine.poller, server, request, [this] { has_ended_ = true; });
    engine.wake();
  }
  ~JoinAttempt() {
    const auto lock = engine_.lock_control();
    client_.reset();
  }

  bool ends_within(const net::Wait& wait) {
    return wait.until([&] { return has_ended_.load(); }) != net::WaitResult::timed_out;
  }

  // What the rendezvous says of who is missing, without leaving it. Nothing if the attempt ends meanwhile.
  std::optional<std::string> ask_for_missing(const net::Wait& wait) {
    auto lock = engine_.lock_control();
    client_->ask_for_missing();
    lock.unlock();
    std::optional<std::string> missing;
    const net::WaitResult result = wait.until([&] {
      const auto poll_lock = engine_.lock_control();
      return (missing = client_->missing()) || has_ended_;
    });
    return result == net::WaitResult::timed_out ? "it does not answer" : missing;
  }

  std::variant<std::vector<std::string>, net::Disconnect> await(net::Wait wait) {
    const auto has_ended = [&] { return has_ended_.load(); };
    if (wait.until(has_ended) == net::WaitResult::timed_out) {
      {
        const auto lock = engine_.lock_control();
        client_->give_up();
      }
      wait.timeout = time_to_answer;
      wait.until(has_ended);
    }
    const auto lock = engine_.lock_control();
    if (client_->has_answer()) return client_->texts();
    return client_->disconnect().value_or(
        net::Disconnect{net::Disconnect::Cause::unreachable, "it does not answer"});
  }

 private:
  ProgressEngine& engine_;
  std::atomic<bool> has_ended_ = false;
  std::optional<RendezvousClient> client_;
};

}  // namespace

std::vector<std::string> meet_at(ProgressEngine& engine, const RendezvousPoint& point,
                                 const JoinRequest& request, std::chrono::milliseconds timeout,
                                 const std::stop_token& stop) {
  using namespace std::chrono_literals;
  using Cause = net::Disconnect::Cause;
  engine.start();
  net::StopWhen is_stopped([&](bool /*thorough*/) { return stop.stop_requested(); });
  const net::Time deadline = engine.platform.now() + net::bounded(timeout);
  const auto wait_for = [&](net::Duration longest) {
    return net::Wait{engine.platform, std::min(longest, deadline - engine.platform.now()), &is_stopped,
                     &engine.bell};
  };
  const net::Time notice_due = engine.platform.now() + time_to_notice;
  bool owes_notice = notice_due < deadline;
  const auto give_notice = [&](const std::string& why) {
    std::vector<int> own = request.ranks;
    std::ranges::sort(own);
    std::fputs(
        fmt::format("lockstep: {} has waited a minute to join at {}: {}. See that all have started; {}.\n",
                    describe_ranks(own), point.name, why, point.advice)
            .c_str(),
        stderr);
    owes_notice = false;
  };
  for (net::Duration pause = 1ms;; pause = std::min<net::Duration>(pause * 3 / 2, 1s)) {
    std::string why = "its host's name is unknown";
    if (const std::optional<net::Address> address = point.locate()) {
      JoinAttempt attempt(engine, {*address, point.token}, request);
      if (owes_notice && !attempt.ends_within(wait_for(notice_due - engine.platform.now()))) {
        if (const auto missing = attempt.ask_for_missing(wait_for(time_to_answer))) give_notice(*missing);
      }
      auto outcome = attempt.await(wait_for(net::forever));
      if (outcome.index() == 0) return std::move(std::get<0>(outcome));
      const Cause cause = std::get<1>(outcome).cause;
      why = std::get<1>(outcome).why;
      if (cause == Cause::rejected) fail(ErrorCode::network, "cannot join at {}: {}", point.name, why);
      if (cause == Cause::absent && !point.opens_later)
        fail(ErrorCode::network,
             "{} is over: its id has been used, or the process that made it has ended ({})", point.name, why);
    }
    if (stop.stop_requested()) fail(ErrorCode::aborted, "the join was aborted");
    if (engine.platform.now() >= deadline)
      fail(ErrorCode::timeout, "could not reach {} by the time-out: {}", point.name, why);
    if (owes_notice && engine.platform.now() >= notice_due)
      give_notice(fmt::format("it can't be reached ({})", why));
    wait_for(pause).until([] { return false; });
  }
}

HostedRendezvous::HostedRendezvous(std::shared_ptr<ProgressEngine> engine, const net::Address& address,
                                   std::string token, RendezvousServer::Options options)
    : engine_(std::move(engine)) {
  engine_->start();
  const auto lock = engine_->lock_control();
  server_.emplace(engine_->poller, address, std::move(token), std::move(options));
}

HostedRendezvous::~HostedRendezvous() {
  auto lock = engine_->lock_control();
  server_->end(closing_code);
  lock.unlock();
  net::Wait{.platform = engine_->platform, .timeout = 5 * time_to_answer, .bell = &engine_->bell}.until([&] {
    const auto poll_lock = engine_->lock_control();
    return server_->unsent_bytes() == 0;
  });
  lock.lock();
  server_.reset();
}

bool HostedRendezvous::is_over() const {
  const auto lock = engine_->lock_control();
  return server_->is_over();
}

}  // namespace lockstep
