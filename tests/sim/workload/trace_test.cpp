#include <zlib.h>

#include "calibration/calibrate.h"
#include "sim/workload/clusters.h"
#include "support/temporary_folder.h"
#include "workload/traces/replay.h"

namespace lockstep::workload {
namespace {

using namespace test;

// Writes one rank's trace, whose clock is `clock_us` ahead.
struct TraceText {
  TraceText& event(std::string_view category, std::string_view name, double start_us, double length_us,
                   const std::string& args = "", int thread = 1) {
    events += fmt::format(
        R"({}{{"ph": "X", "cat": "{}", "name": "{}", "pid": 1, "tid": {}, "ts": {}, "dur": {}, "args": {{{}}}}})",
        events.empty() ? "" : ",\n", category, name, thread, clock_us + start_us, length_us, args);
    return *this;
  }
  TraceText& step(double start_us, double length_us) {
    return event("user_annotation", "ProfilerStep#1", start_us, length_us);
  }
  TraceText& host(std::string_view name, double start_us, double length_us = 1) {
    return event("cuda_runtime", name, start_us, length_us,
                 fmt::format(R"("correlation": {})", ++correlation));
  }
  TraceText& kernel(double launch_us, double start_us, double length_us, int stream = 7,
                    std::string_view name = "gemm", const std::string& args = "") {
    host("cudaLaunchKernel", launch_us);
    return event("kernel", name, start_us, length_us,
                 fmt::format(R"("stream": {}, "correlation": {}{})", stream, correlation, args));
  }
  TraceText& call(double launch_us, double start_us, double length_us, std::string_view name,
                  std::string_view ranks, const std::string& more = "") {
    return kernel(
        launch_us, start_us, length_us, 20, "ncclDevKernel",
        fmt::format(
            R"(, "Collective name": "{}", "In msg nelems": {}, "dtype": "BFloat16", "Process Group Ranks": "{}"{})",
            name, call_bytes / 2, ranks, more));
  }

  std::string text() const {
    return fmt::format(R"({{"distributedInfo": {{"rank": {}, "world_size": {}}}, "traceEvents": [{}]}})",
                       rank, world_size, events);
  }

  static constexpr std::uint64_t call_bytes = 1 << 28;
  int rank = 0;
  int world_size = 2;
  double clock_us = 0;
  int correlation = 0;
  std::string events;
};

JobTrace job_of(const std::vector<std::string>& texts, bool assumes_world = false) {
  JobTrace job(assumes_world);
  for (std::string_view text : texts) job.add([&] { return std::exchange(text, {}); }, "trace");
  job.finish();
  return job;
}

std::string changed(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

Step replayed(const JobTrace& job, const Cluster& cluster) {
  EXPECT_NEAR(replay(job).step_us, job.recorded_step_us(), 1e-3);
  Step step = replay(job, cluster);
  expect_parts_add_up(step);
  return step;
}

// The sample's all-reduce has 400 us of computation to hide behind.
TEST(Trace, AHiddenCallIsExposedOnASlowerMachine) {
  const JobTrace job = job_of({workload_sample("trace.json")});
  EXPECT_EQ(job.recorded_step_us(), 930);
  EXPECT_EQ(replayed(job, cluster_of(1, 2)).step_us, 930);
  const Cluster slow = cluster_of(2, 1, "dgx-1");
  const double call_us = alone_us(slow, {2, 1}, Collective::all_reduce, 16 << 20);
  ASSERT_GT(call_us, 1000);
  const Step step = replayed(job, slow);
  EXPECT_NEAR(step.step_us, 930 + call_us - 400, 0.01);
  EXPECT_NEAR(exposed_us(step, Activity::dp), call_us - 400, 2);
  EXPECT_EQ(step.compute_us, 900);
}

TEST(Trace, AWaitThatTheProfilerRecordedIsKept) {
  // Inference alone would take the wait to be for the older call.
  TraceText trace;
  trace.call(0, 5, 10, "allreduce", "[0, 1]")
      .call(1, 16, 10, "broadcast", "[0, 1]")
      .host("cudaStreamWaitEvent", 3);
  trace.event(
      "cuda_sync", "Stream Wait Event", 3, 1,
      R"("correlation": 3, "stream": 7, "wait_on_stream": 20, "wait_on_cuda_event_record_corr_id": 3)");
  const Cluster cluster = cluster_of(1, 2);
  EXPECT_NEAR(replayed(job_of({trace.kernel(4, 27, 5000).text()}), cluster).step_us,
              5007 + alone_us(cluster, {1, 2}, Collective::all_reduce, TraceText::call_bytes) +
                  alone_us(cluster, {1, 2}, Collective::broadcast, TraceText::call_bytes),
              0.01);
}

TEST(Trace, RanksMeetWhateverTheirClocks) {
  std::vector<std::string> texts;
  for (const int rank : {1, 0}) {
    const double work_us = rank == 0 ? 1000 : 4000;
    TraceText trace{.rank = rank, .clock_us = 1e12 + rank * 7e6};
    texts.push_back(trace.step(0, 9110)
                        .kernel(0, 5, work_us)
                        .call(2, 5 + work_us, 9000 - work_us, "allreduce", "[0, 1]")
                        .kernel(4, 9005, 100)
                        .host("cudaDeviceSynchronize", 6, 9104)
                        .text());
  }
  const JobTrace job = job_of(texts);
  Cluster cluster = cluster_of(1, 2);
  const double step_us = 4110 + alone_us(cluster, {1, 2}, Collective::all_reduce, TraceText::call_bytes);
  EXPECT_NEAR(replayed(job, cluster).step_us, step_us, 0.01);
  // Rank 0 has 3,000 us to spare.
  cluster.stragglers = {{0, 3500}};
  EXPECT_NEAR(replay(job, cluster).step_us, step_us + 500, 0.01);
  cluster.stragglers = {};
  cluster.slow_gpus = {{1, 0.5}};
  EXPECT_NEAR(replay(job, cluster).step_us, step_us + 4100, 0.01);
  EXPECT_EQ(job.as_log(2).tables.at(0).rows.at(0).time_us, 5000);
  EXPECT_THAT(error_of([&] { job_of({texts[0], texts[0]}); }), HasSubstr("both of rank 1"));
  EXPECT_THAT(error_of([&] {
                job_of({texts[0], changed(texts[1], "Step#1", "Step#2")});
              }),
              HasSubstr("different steps"));
}

TEST(Trace, AMessageJoinsTwoStages) {
  TraceText first{.rank = 0}, second{.rank = 1};
  first.step(0, 20'000).kernel(0, 5, 1000).call(2, 1005, 10'000, "send", "[0, 1]", R"(, "Dst Rank": 1)");
  second.step(0, 20'010)
      .call(0, 5, 11'000, "recv", "[0, 1]", R"(, "Src Rank": 0)")
      .kernel(2, 11'005, 9000)
      .host("cudaStreamSynchronize", 4, 20'006);
  const Cluster cluster = cluster_of(2, 1, "dgx-1");
  const Step step = replayed(job_of({first.text(), second.text()}), cluster);
  EXPECT_NEAR(step.step_us, 10'010 + alone_us(cluster, {2, 1}, Collective::send_recv, TraceText::call_bytes),
              0.01);
  EXPECT_NEAR(exposed_us(step, Activity::pp), step.step_us - 9010, 6);
}

TEST(Trace, MessagesThatNameNoPeerAreChainedAndChargedToThePipeline) {
  std::vector<std::string> texts;
  for (int rank = 0; rank < 4; ++rank) {
    TraceText trace{.rank = rank, .world_size = 4};
    const double start_us = 5 + 1100 * rank;
    if (rank > 0) trace.call(0, 5, start_us - 5, "recv", "[0, 1, 2, 3]");
    trace.kernel(rank > 0 ? 1 : 0, start_us, rank < 3 ? 1000 : 2000);
    if (rank < 3) trace.call(2, start_us + 1000, 100, "send", "[0, 1, 2, 3]");
    texts.push_back(trace.text());
  }
  const Cluster cluster = cluster_of(4, 1);
  const Step step = replayed(job_of(texts), cluster);
  EXPECT_NEAR(step.step_us,
              5005 + 3 * alone_us(cluster, {2, 1}, Collective::send_recv, TraceText::call_bytes), 0.01);
  EXPECT_NEAR(exposed_us(step, Activity::pp), step.step_us - 2000, 0.01);
}

TEST(Trace, AWaitGoesToTheCallThatWaitedAndNotToThePeersCalls) {
  TraceText first{.rank = 0, .world_size = 4}, second{.rank = 2, .world_size = 4};
  first.call(0, 5, 3000, "allreduce", "[0, 1]").call(1, 3005, 100, "send", "[0, 2]");
  second.call(0, 5, 3100, "recv", "[0, 2]").kernel(1, 3105, 500);
  const Step step = replay(job_of({first.text(), second.text()}));
  EXPECT_EQ(exposed_us(step, Activity::tp), 0);
  EXPECT_NEAR(exposed_us(step, Activity::pp), 3100, 5);
  EXPECT_THAT(error_of([&] { replay(job_of({first.text()}), cluster_of(2)); }),
              HasSubstr("no data-parallel collective"));
}

TEST(Trace, SaysWhereRanksDisagree) {
  TraceText first, second{.rank = 1};
  first.call(0, 5, 100, "allreduce", "[0, 1]");
  second.call(0, 5, 100, "allreduce", "[0, 1]").call(1, 105, 100, "broadcast", "[0, 1]");
  EXPECT_THAT(job_of({first.text(), second.text()}).assumptions(),
              testing::Contains(HasSubstr("broadcast of 268435456 bytes on rank 1")));
}

TEST(Trace, OnlyDataParallelismIsScaled) {
  TraceText trace{.rank = 3, .world_size = 32};
  trace.call(0, 5, 100, "allreduce", "[0, 1, ..., 7]")
      .call(2, 105, 100, "_reduce_scatter_base", "[3, 11, 19, 27]");
  const JobTrace job = job_of({trace.text()});
  const Cluster cluster = cluster_of(64);
  const Step step = replayed(job, cluster);
  EXPECT_EQ(step.ranks, 512);
  EXPECT_NEAR(exposed_us(step, Activity::tp),
              alone_us(cluster, {1, 8}, Collective::all_reduce, TraceText::call_bytes), 0.01);
  EXPECT_NEAR(exposed_us(step, Activity::dp),
              alone_us(cluster, {64, 1}, Collective::reduce_scatter, TraceText::call_bytes), 0.01);
  EXPECT_EQ(exposed_us(replay(job, cluster_of(1)), Activity::dp), 0);
  EXPECT_THAT(error_of([&] { replay(job, cluster_of(3, 4)); }), HasSubstr("a multiple of 8"));
}

TEST(Trace, OneRankKeepsItsWaitsForTheOthers) {
  TraceText trace;
  trace.call(0, 5, 100, "allreduce", "[0, 1]").call(2, 105, 2100, "allreduce", "[0, 1]");
  const Cluster cluster = cluster_of(1, 2);
  EXPECT_NEAR(replayed(job_of({trace.text()}), cluster).step_us,
              2005 + 2 * alone_us(cluster, {1, 2}, Collective::all_reduce, TraceText::call_bytes), 0.01);
}

TEST(Trace, AStepEndsWhenTheGpuHasCaughtUp) {
  TraceText trace{.correlation = 10};
  trace.event("kernel", "earlier", 0, 5000, R"("stream": 7, "correlation": 2)");
  trace.step(0, 100).kernel(1, 5000, 3000).step(100, 100).kernel(101, 8000, 3000).step(200, 5);
  const JobTrace job = job_of({trace.text()});
  EXPECT_EQ(job.steps(), 2);
  EXPECT_EQ(replay(job).step_us, 3000);
}

TEST(Trace, OlderOnesHaveShapesAndStreams) {
  TraceText trace{.world_size = 4};
  trace
      .event("user_annotation", "nccl:_all_gather_base", 0, 4,
             R"("Input Dims": [[64, 1000]], "Input type": ["c10::Half"])")
      .kernel(1, 5, 50, 20, "ncclKernel");
  const JobTrace job = job_of({trace.text()});
  EXPECT_EQ(job.meetings().at(0).call.bytes, 4 * 128'000);
  EXPECT_THAT(job.assumptions(), testing::Contains(HasSubstr("all 4 ranks")));
  trace.event("user_annotation", "nccl:all_reduce", 10, 4, R"("Input Dims": [[3]], "Input type": ["long"])")
      .kernel(11, 15, 50, 24, "ncclKernel");
  EXPECT_THAT(error_of([&] { job_of({trace.text()}); }),
              AllOf(HasSubstr("no group"), HasSubstr("--assume-world")));
  EXPECT_EQ(job_of({trace.text()}, true).meetings().at(1).call.bytes, 24);
}

TEST(Trace, WithoutAGpuThreadsAreTheStreams) {
  TraceText trace;
  trace.step(0, 90'300)
      .event("cpu_op", "aten::linear", 0, 200)
      .event("cpu_op", "aten::mm", 10, 100)
      .event("cpu_op", "aten::add_", 90'200, 100);
  trace.event("user_annotation", "gloo:all_reduce", 200, 90'000,
              R"("Input Dims": [[1048576]], "Input type": ["float"])", 2);
  const Cluster cluster = cluster_of(1, 2);
  const Step step = replayed(job_of({trace.text()}), cluster);
  EXPECT_NEAR(step.step_us, 300 + alone_us(cluster, {1, 2}, Collective::all_reduce, 4 << 20), 0.01);
  EXPECT_EQ(step.compute_us, 300);
}

TEST(Trace, AFitGivesItsTimesBack) {
  const JobTrace job = job_of({workload_sample("trace.json")});
  const timing::Log log = job.as_log(8);
  const timing::Model model = timing::calibrate(timing::Measurements::of({&log, 1})).model;
  EXPECT_EQ(model.topology.gpu().name, "h100");
  EXPECT_EQ(model.topology.gpus_per_node(), 8);
  EXPECT_NEAR(replay(job, {.model = model, .gpus_per_node = 2}).calls.at(0).call.time_us, 100, 5);
}

TEST(Trace, NamesWhatIsMissingOrWrong) {
  const std::string good = TraceText().call(0, 5, 100, "allreduce", "[0, 1]").text();
  const auto refusal = [](const std::string& text) { return error_of([&] { job_of({text}); }); };
  EXPECT_THAT(refusal(changed(good, "In msg nelems", "x")),
              AllOf(HasSubstr("no size"), HasSubstr("In msg nelems")));
  EXPECT_THAT(refusal(TraceText().kernel(0, 5, 9, 20, "ncclKernel").text()), HasSubstr("no size"));
  EXPECT_THAT(refusal(changed(good, "Process Group Ranks", "x")),
              AllOf(HasSubstr("no group"), HasSubstr("Process Group Ranks")));
  EXPECT_THAT(refusal(changed(good, "[0, 1]", "[0, 2]")), HasSubstr("world size is 2"));
  EXPECT_THAT(refusal(changed(good, "allreduce", "shuffle")), HasSubstr("not modelled"));
  EXPECT_THAT(refusal(changed(good, "\"dur\": 100", "\"dur\": -1")),
              AllOf(HasSubstr("trace:2"), HasSubstr("`dur`")));
  EXPECT_THAT(refusal(good.substr(0, good.size() - 9)), HasSubstr("cut short"));
  EXPECT_THAT(refusal(changed(good, "BFloat16", "Trit")), HasSubstr("unknown dtype"));
  EXPECT_THAT(refusal(TraceText().text()), HasSubstr("no kernel"));
  EXPECT_THAT(refusal(std::string(100, '[')), HasSubstr("64 deep"));
  std::string_view text = good;
  EXPECT_THAT(error_of([&] { Profile::read([&] { return std::exchange(text, {}); }, "trace", 1); }),
              HasSubstr("the limit"));
}

TEST(Trace, ReadsTheSameHoweverItWasSaved) {
  const std::string text = workload_sample("trace.json");
  const TemporaryFolder folder;
  gzFile packed = gzopen(folder.path_of("a.json.gz").c_str(), "wb");
  gzputs(packed, text.c_str());
  gzclose(packed);
  std::string wide = "\xff\xfe";
  for (const char letter : text) wide += {letter, '\0'};
  folder.write("b.json", wide);
  folder.write("c.json", "\xef\xbb\xbf" + changed(text, "gemm", "ge\xff\tmm"));
  folder.write("notes.txt", "");
  const std::vector<std::string> paths = files_among({&folder.path(), 1});
  ASSERT_EQ(paths.size(), 3);
  for (const std::string& path : paths) {
    InputFile file(path);
    EXPECT_TRUE(looks_like_a_trace(file.first_block())) << path;
    JobTrace job;
    job.add(file);
    job.finish();
    EXPECT_EQ(replay(job).step_us, 930) << path;
  }
  EXPECT_FALSE(looks_like_a_trace(workload_sample("dense.json")));
  EXPECT_THAT(
      error_of([&] { InputFile(folder.write("cut.gz", read_file(paths[0]).substr(0, 200))).read_all(); }),
      HasSubstr("cut short"));
}

}  // namespace
}  // namespace lockstep::workload
