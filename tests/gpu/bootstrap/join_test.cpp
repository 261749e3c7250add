#include <sys/socket.h>

#include <atomic>
#include <list>

#include "bootstrap/launcher.h"
#include "lockstep/job.h"
#include "net/descriptor.h"
#include "served_rendezvous.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

using Texts = std::vector<std::string>;
using Variables = std::map<std::string, std::string>;

std::string frame_of(std::string_view message) {
  net::BufferPool pool;
  return std::string(net::text_of(net::make_frame({message}, pool)->bytes));
}

class Orchestrator : public ServedRendezvous {
 public:
  Orchestrator() : ServedRendezvous(net::stretch_token("secret")) {}

  Texts meet(const JoinRequest& request, const std::string& token = "secret") const {
    return join_at({address(), net::stretch_token(token)}, request);
  }

  // Returns all that comes back before the connection is closed.
  std::string answer_to(const std::string& bytes) const {
    const net::Descriptor socket = call();
    send(socket.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    std::string answer;
    for (char letter = 0; recv(socket.number(), &letter, 1, 0) == 1;) answer += letter;
    return answer;
  }

  net::Descriptor call() const {
    auto socket = net::Descriptor::require("open", [] { return ::socket(AF_INET, SOCK_STREAM, 0); });
    EXPECT_EQ(connect(socket.number(), address().get(), address().size()), 0);
    return socket;
  }
};

// Joins twice, in a process for each set of variables, the last first.
void expect_to_meet(const std::vector<Variables>& processes, const std::string& job = "") {
  Texts expected;
  for (std::size_t process = 0; process < processes.size(); ++process)
    expected.push_back(job + std::to_string(process));
  std::list<Child> children;
  for (auto process = std::ssize(processes) - 1; process >= 0; --process) {
    children.emplace_back([&](const Pipe&) {
      const ScopedEnvironment environment(processes[process]);
      for (int join = 0; join < 2; ++join) {
        EXPECT_EQ(Job::from_environment().exchange(expected[process], long_enough), expected);
      }
    });
  }
}

std::vector<Variables> three_processes(const std::string& rank_variable, const Variables& shared) {
  std::vector<Variables> processes(3, shared);
  for (int rank = 0; rank < 3; ++rank) processes[rank][rank_variable] = std::to_string(rank);
  return processes;
}

std::string error_with(const Variables& variables) {
  const ScopedEnvironment environment(variables);
  return error_of([] { Job::from_environment(); });
}

TEST(UniqueId, OrdersUnequalParticipantsByTheirRanks) {
  const auto descriptors = open_descriptor_count();
  const UniqueId id = make_unique_id();
  const std::vector<int> ranks[] = {{4, 1}, {3}, {0, 2, 5}};
  on_threads(3, [&](int index) {
    EXPECT_EQ(Job::from_id(id, 6, ranks[index]).exchange(std::string(index * 50000, 'x'), long_enough),
              (Texts{std::string(100000, 'x'), "", std::string(50000, 'x')}));
  });
  EXPECT_EQ(open_descriptor_count(), descriptors);
}

TEST(UniqueId, NamesTheRanksThatAreMissing) {
  EXPECT_EQ(error_of(
                [] {
                  Job::from_id(make_unique_id(), 5, {1, 2}).exchange("", 30ms);
                },
                ErrorCode::timeout),
            "ranks 0, 3-4 of 5 had not come to join by the time-out");
}

TEST(UniqueId, ThoseOfFailedJoinsDoNotPileUp) {
  const auto fail_to_join = [](int times) {
    for (int time = 0; time < times; ++time)
      error_of([] { Job::from_id(make_unique_id(), 2, {0}).exchange("", 1ms); }, ErrorCode::timeout);
    return open_descriptor_count();
  };
  const auto descriptors = fail_to_join(20);
  EXPECT_LT(fail_to_join(40), descriptors + 10);
}

TEST(UniqueId, IsGoodForOneJoin) {
  const Job job = Job::from_id(make_unique_id(), 1, {0});
  job.exchange("", long_enough);
  EXPECT_THAT(error_of([&] { job.exchange("", long_enough); }, ErrorCode::network),
              HasSubstr("has been used"));
}

TEST(UniqueId, BadArgumentsAreNamed) {
  UniqueId id = make_unique_id();
  EXPECT_THAT(error_of([&] { Job::from_id(id, 2, {2}); }), HasSubstr("rank 2"));
  EXPECT_THAT(error_of([&] { Job::from_id(id, 2, {1, 1}); }), HasSubstr("twice"));
  EXPECT_THAT(error_of([&] { Job::from_id(id, 2, {}); }), HasSubstr("at least one"));
  EXPECT_THAT(error_of([&] { Job::from_id(id, (1 << 20) + 1, {0}); }), HasSubstr("1048576"));
  EXPECT_THAT(error_of([&] { Job::from_id({}, 2, {0}); }), HasSubstr("make_unique_id"));
  id.bytes[60] ^= std::byte{1};
  EXPECT_THAT(error_of([&] { Job::from_id(id, 2, {0}); }), HasSubstr("damaged"));
}

TEST(Rendezvous, TurnsBadCallersAwayWithoutDisturbingTheJob) {
  const Orchestrator orchestrator;
  // Of two that bring rank 0, the later is turned away, which shows that the earlier is waiting.
  std::atomic<int> refused = 0;
  const std::jthread twins([&] {
    on_threads(2, [&](int) {
      try {
        EXPECT_EQ(orchestrator.meet({0, 2, {0}, "a"}), (Texts{"a", "b"}));
      } catch (const Error& error) {
        EXPECT_THAT(error.what(), HasSubstr("rank 0 has joined already"));
        ++refused;
      }
    });
  });
  ASSERT_TRUE(eventually([&] { return refused == 1; }));

  EXPECT_THAT(orchestrator.answer_to("GET / HTTP/1.1\r\n\r\n"), HasSubstr("not Lockstep"));
  EXPECT_THAT(orchestrator.answer_to(frame_of("a frame, but no greeting")), HasSubstr("not Lockstep"));
  EXPECT_THAT(orchestrator.answer_to(frame_of(std::string(2000, 'x'))), HasSubstr("not Lockstep"));
  EXPECT_THAT(orchestrator.answer_to(frame_of(net::make_greeting("a challenge", 99))),
              HasSubstr("version 99"));
  for (const char* token : {"", "secre", "secret2", "Secret"}) {
    EXPECT_THAT(error_of(
                    [&] {
                      orchestrator.meet({0, 2, {1}, "x"}, token);
                    },
                    ErrorCode::network),
                HasSubstr("the token is wrong"));
  }
  EXPECT_THAT(error_of(
                  [&] {
                    orchestrator.meet({0, 3, {1}, "x"});
                  },
                  ErrorCode::mismatch),
              HasSubstr("size as 3, and the others as 2"));
  EXPECT_THAT(error_of([&] { orchestrator.meet({0, 2, {7}, "x"}); }), HasSubstr("rank 7"));

  std::vector<net::Descriptor> silent(70);  // More than it holds at once.
  for (net::Descriptor& socket : silent) socket = orchestrator.call();
  EXPECT_EQ(orchestrator.meet({0, 2, {1}, "b"}), (Texts{"a", "b"}));
  char answer[100] = {};
  recv(silent[0].number(), answer, sizeof answer, MSG_WAITALL);
  EXPECT_THAT(std::string(answer, sizeof answer), HasSubstr("said nothing"));
}

TEST(Launchers, JobsOnOneMachineStayApart) {
  const std::string id = std::to_string(getpid());
  const std::vector<Variables> jobs[] = {
      three_processes("LOCKSTEP_RANK", {{"LOCKSTEP_SIZE", "3"}, {"LOCKSTEP_TOKEN", id + "a"}}),
      three_processes("LOCKSTEP_RANK", {{"LOCKSTEP_SIZE", "3"}, {"LOCKSTEP_TOKEN", id + "b"}}),
      three_processes("PMI_RANK", {{"PMI_SIZE", "3"}, {"MPI_LOCALNRANKS", "3"}}),
      three_processes("OMPI_COMM_WORLD_RANK", {{"OMPI_COMM_WORLD_SIZE", "3"}, {"PMIX_NAMESPACE", id + "a"}}),
      three_processes("OMPI_COMM_WORLD_RANK", {{"OMPI_COMM_WORLD_SIZE", "3"}, {"PMIX_NAMESPACE", id + "b"}}),
      three_processes("SLURM_PROCID",
                      {{"SLURM_STEP_NUM_TASKS", "3"}, {"SLURM_STEP_NUM_NODES", "1"}, {"SLURM_JOB_ID", id}}),
      three_processes("RANK", {{"WORLD_SIZE", "3"},
                               {"LOCAL_WORLD_SIZE", "3"},
                               {"MASTER_ADDR", "localhost"},
                               {"MASTER_PORT", "29500"},
                               {"TORCHELASTIC_RUN_ID", id}})};
  std::list<Child> launchers;
  for (const auto& job : jobs)
    launchers.emplace_back([&](const Pipe&) { expect_to_meet(job, std::to_string(launchers.size())); });
}

TEST(Launchers, ProcessesMeetAtAnOrchestrator) {
  const Orchestrator orchestrator;
  const auto job =
      three_processes("LOCKSTEP_RANK", {{"LOCKSTEP_SIZE", "3"},
                                        {"LOCKSTEP_TOKEN", "secret"},
                                        {"LOCKSTEP_ORCHESTRATOR", orchestrator.address().text()}});
  for (int time = 0; time < 2; ++time) expect_to_meet(job);
  Variables stranger = job[1];
  stranger["LOCKSTEP_TOKEN"] = "guess";
  const ScopedEnvironment environment(stranger);
  EXPECT_THAT(error_of([] { Job::from_environment().exchange("", long_enough); }, ErrorCode::network),
              HasSubstr("the token is wrong"));
}

TEST(Launchers, AJobStartedByHandNeedsAToken) {
  const Variables jobs[] = {
      {{"LOCKSTEP_RANK", "0"}, {"LOCKSTEP_SIZE", "2"}},
      {{"RANK", "0"}, {"WORLD_SIZE", "2"}},
      {{"RANK", "0"}, {"WORLD_SIZE", "2"}, {"MASTER_ADDR", "localhost"}, {"MASTER_PORT", "29500"}}};
  for (const Variables& job : jobs) EXPECT_THAT(error_with(job), HasSubstr("by hand need LOCKSTEP_TOKEN"));
  const ScopedEnvironment alone(Variables{{"LOCKSTEP_RANK", "0"}, {"LOCKSTEP_SIZE", "1"}});
  EXPECT_EQ(Job::from_environment().exchange("me", long_enough), Texts{"me"});
}

TEST(Launchers, ARankThatIsLeftAtAnOrchestratorDoesNotJoinTheNextJob) {
  struct Kind {
    std::string rank_variable, id_variable;
    Variables shared;
  };
  const Kind kinds[] = {
      {"OMPI_COMM_WORLD_RANK", "PMIX_NAMESPACE", {{"OMPI_COMM_WORLD_SIZE", "3"}}},
      {"SLURM_PROCID", "SLURM_STEP_ID", {{"SLURM_STEP_NUM_TASKS", "3"}, {"SLURM_STEP_NUM_NODES", "1"}}},
      {"RANK",
       "TORCHELASTIC_RUN_ID",
       {{"WORLD_SIZE", "3"}, {"MASTER_ADDR", "localhost"}, {"MASTER_PORT", "29500"}}},
      {"RANK",
       "TORCHELASTIC_RESTART_COUNT",
       {{"WORLD_SIZE", "3"},
        {"MASTER_ADDR", "localhost"},
        {"MASTER_PORT", "29500"},
        {"TORCHELASTIC_RUN_ID", "none"}}},
      {"RANK",
       "MASTER_ADDR",
       {{"WORLD_SIZE", "3"},
        {"LOCAL_WORLD_SIZE", "3"},
        {"MASTER_PORT", "29500"},
        {"TORCHELASTIC_RUN_ID", "none"}}},
      {"LOCKSTEP_RANK", "LOCKSTEP_JOB_ID", {{"LOCKSTEP_SIZE", "3"}}}};
  for (const Kind& kind : kinds) {
    const Orchestrator orchestrator;
    const auto job = [&](const std::string& id) {
      Variables shared = kind.shared;
      shared.insert({{kind.id_variable, id},
                     {"LOCKSTEP_TOKEN", "secret"},
                     {"LOCKSTEP_ORCHESTRATOR", orchestrator.address().text()}});
      return three_processes(kind.rank_variable, shared);
    };
    Child leftover([&](const Pipe& parent) {
      const ScopedEnvironment environment(job("1")[1]);
      const Job old = Job::from_environment();
      parent.tell();
      old.exchange("stale", long_enough);
    });
    leftover.hear();
    expect_to_meet(job("2"));
    const Child late([&](const Pipe&) {
      const ScopedEnvironment environment(job("3")[0]);
      EXPECT_THAT(error_of([] { Job::from_environment().exchange("", 20ms); }, ErrorCode::timeout),
                  AllOf(HasSubstr("ranks 1-2 of 3"), HasSubstr("are waiting too")));
    });
    late.hear();
    leftover.kill();
  }
}

TEST(Launchers, ProcessesWaitForRankZeroToListen) {
  // Bound but not listening, this keeps the port from other programs, and lets rank 0 have it.
  const auto holder = net::Descriptor::require("open", [] { return socket(AF_INET, SOCK_STREAM, 0); });
  const int on = 1;
  setsockopt(holder.number(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  ASSERT_EQ(bind(holder.number(), net::Address::loopback().get(), net::Address::loopback().size()), 0);
  const std::string place = net::Address::of_socket(holder.number()).text();
  const auto job =
      three_processes("LOCKSTEP_RANK",
                      {{"LOCKSTEP_SIZE", "3"}, {"LOCKSTEP_TOKEN", "secret"}, {"LOCKSTEP_RENDEZVOUS", place}});
  expect_to_meet(job);
  const ScopedEnvironment environment(job[1]);
  EXPECT_THAT(error_of([] { Job::from_environment().exchange("", 20ms); }, ErrorCode::timeout),
              AllOf(HasSubstr("rank 0, " + place), HasSubstr("refused")));
}

TEST(Launchers, SayWhereRankZeroIs) {
  const auto first_host = [](const Variables& variables) {
    const ScopedEnvironment environment(variables);
    EXPECT_FALSE(find_launcher()->one_machine);
    return *find_launcher()->first_host;
  };
  EXPECT_EQ(first_host({{"RANK", "5"},
                        {"WORLD_SIZE", "8"},
                        {"LOCAL_WORLD_SIZE", "4"},
                        {"MASTER_ADDR", "node1"},
                        {"MASTER_PORT", "29500"}})
                .text(),
            "node1:29501");
  for (const auto& [list, host] :
       Variables{{"a,b", "a"}, {"gpu[07-09,12]-ib,x", "gpu07-ib"}, {"r[1,3]n[5]", "r1n5"}}) {
    EXPECT_EQ(first_host({{"SLURM_PROCID", "1"},
                          {"SLURM_STEP_NUM_TASKS", "2"},
                          {"SLURM_STEP_NUM_NODES", "2"},
                          {"SLURM_STEP_NODELIST", list}})
                  .host,
              host);
  }
}

TEST(NetworkSettings, AMalformedOneIsNamed) {
  const std::pair<std::string, std::string> wrong[] = {
      {"LOCKSTEP_RANK", "2"},           {"LOCKSTEP_RANK", "-1"},
      {"LOCKSTEP_RANK", "0x"},          {"LOCKSTEP_RANK", ""},
      {"LOCKSTEP_SIZE", "99999999999"}, {"LOCKSTEP_TRANSPORT", "pigeon"},
      {"LOCKSTEP_INTERFACE", "none0"},  {"LOCKSTEP_INTERFACE", "127.0.0.0/33"},
      {"LOCKSTEP_RENDEZVOUS", "host"},  {"LOCKSTEP_RENDEZVOUS", "host:65536"},
      {"LOCKSTEP_ORCHESTRATOR", "::1"}, {"LOCKSTEP_TOKEN", std::string(257, 'x')}};
  for (const auto& [name, value] : wrong) {
    Variables variables{{"LOCKSTEP_RANK", "0"}, {"LOCKSTEP_SIZE", "2"}};
    variables[name] = value;
    EXPECT_THAT(error_with(variables), testing::StartsWith(name)) << value;
  }
  EXPECT_THAT(error_with({}), HasSubstr("no launcher"));
  EXPECT_THAT(
      error_with({{"OMPI_COMM_WORLD_RANK", "0"},
                  {"OMPI_COMM_WORLD_SIZE", "4"},
                  {"OMPI_COMM_WORLD_LOCAL_SIZE", "2"}}),
      AllOf(HasSubstr("LOCKSTEP_RENDEZVOUS"), HasSubstr("LOCKSTEP_TOKEN"), HasSubstr("LOCKSTEP_INTERFACE")));
}

TEST(NetworkSettings, AnInterfaceIsANameAnAddressOrASubnet) {
  for (const char* value : {"", "lo", "127.0.0.1", " 127.0.0.0/8\r"}) {
    const ScopedEnvironment environment(Variables{{"LOCKSTEP_INTERFACE", value}});
    EXPECT_EQ(NetworkSettings::read(net::operating_system()).interface.text(), "127.0.0.1:0");
  }
}

}  // namespace
}  // namespace lockstep::test
