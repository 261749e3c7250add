// Cases with a job. The seeded runs of tests/fuzz draw thousands more.
#include "harness/jobs/job_run.h"
#include "support/errors.h"

namespace lockstep::harness {
namespace {

using testing::HasSubstr;

Case job_case(const std::string& text) { return case_from_json(JsonField::parse(text, "job.json")); }

TEST(JobCase, KeepsEveryKeyThroughWritingAndReading) {
  const std::string text =
      R"({"version": 1, "ranks": 3, "seed": 1, "job": {"join": "slurm", "transport": "tcp", "rdma": true, "linked": false, )"
      R"("independent_launches": true, "compare_results": true, )"
      R"("processes": [{"machine": 0, "ranks": 2}, {"machine": 1, "joins_at": 1}], "faults": [)"
      R"({"kind": "one_way_partition", "process": 1, "during": "calls", "call": 1, "steps": 5, "us": 9, "from": [0], "to": [1]}, )"
      R"({"kind": "exit", "process": 0, "during": "end"}]}, "calls": [)"
      R"({"before": {"do": "split", "colors": [0, -1, 0], "reversed": true}, "collective": "barrier"}, )"
      R"({"before": {"do": "grow"}, "collective": "barrier"}, )"
      R"({"before": {"do": "shrink", "left_out": [1]}, "collective": "barrier"}]})";
  EXPECT_EQ(case_to_json(job_case(text)).line(), text);
}

TEST(JobCase, ABadJobNamesTheField) {
  for (const auto& [job, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"("processes": [{}])", "they hold 1 ranks, and the case has 2"},
           {R"("processes": [{}, {"joins_at": 1}])", "joins_at"},
           {R"("processes": [{}, {}], "api": "mpi")", "use one of lockstep, nccl"},
           {R"("processes": [{}, {"machine": 1}], "transport": "shm")", "within a machine"},
           {R"("processes": [{}, {}], "faults": [{"kind": "flood", "process": 0}])", "use one of kill"},
           {R"("processes": [{}, {}], "faults": [{"kind": "kill", "process": 2}])", "0 to 1"},
           {R"("processes": [{}, {}], "faults": [{"kind": "pause", "process": 0}])", "us"}}) {
    const std::string text = R"({"ranks": 2, "calls": [{"collective": "barrier"}], "job": {)" + job + "}}";
    EXPECT_THAT(test::error_of([&] { job_case(text); }), HasSubstr(cause));
  }
}

TEST(JobCase, SurvivorsRecoverAndMakeTheLaterCalls) {
  const Outcome outcome = run_job(job_case(R"({"ranks": 3,
      "job": {"processes": [{}, {}, {"machine": 1}], "faults": [{"kind": "kill", "process": 1}]},
      "calls": [{"collective": "barrier"},
                {"collective": "all_reduce", "type": "u8", "count": 1, "inputs": [[1], [2], [4]], "before": {"do": "synchronize"}}]})"),
                                  Subject::host, {});
  EXPECT_EQ(outcome.failure, "");
  EXPECT_THAT(outcome.story, HasSubstr("a new communicator has ranks 0, 2"));
  constexpr std::uint32_t crc_of_five = 0xa2681b02;
  EXPECT_THAT(outcome.calls[1].judgement.crc32, testing::ElementsAre(crc_of_five, std::nullopt, crc_of_five));
}

TEST(JobCase, AMessageOfOneRankKeepsTheOrderOfAGroupsCommunicators) {
  const Case grouped = job_case(R"({"ranks": 2, "job": {"api": "nccl", "processes": [{}, {}]},
      "calls": [{"collective": "scatter_v", "counts": [1, 0], "communicator": 1, "group": 0},
                {"collective": "all_reduce", "count": 1, "group": 0},
                {"collective": "all_reduce", "count": 1, "communicator": 1, "group": 0}]})");
  EXPECT_EQ(run_job(grouped, Subject::emu, {}).failure, "");
}

TEST(JobCase, MessagesOfRanksThatShareAGpuRejoinTheirCapture) {
  const Case captured =
      job_case(R"({"ranks": 3, "settings": {"gpus": 2}, "job": {"api": "nccl", "processes": [{"ranks": 3}]},
      "calls": [{"collective": "scatter", "count": 0, "group": 0, "graph_replays": 2},
                {"collective": "gather_v", "counts": [0, 0, 1], "group": 0, "graph_replays": 2}]})");
  EXPECT_EQ(run_job(captured, Subject::emu, {}).failure, "");
}

}  // namespace
}  // namespace lockstep::harness
