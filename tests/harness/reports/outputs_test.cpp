#include "files/json_reader.h"
#include "harness/bench/bench_page.h"
#include "harness/reports/page.h"
#include "harness/reports/timing_reports.h"
#include "harness/reports/trace.h"
#include "harness/run/data_run.h"
#include "support/errors.h"

namespace lockstep::harness {
namespace {

using namespace test;
using testing::Not;

const std::string markup = "<script>alert(\"x\")</script>&";
const std::string escaped = "&#60;script&#62;alert(&#34;x&#34;)&#60;/script&#62;&#38;";

timing::Model h100() { return timing::Model::uncalibrated(Topology::preset("dgx-h100")); }

TEST(DataRun, EveryCollectiveGivesTheReferencesCrcs) {
  for (const Collective collective : all_collectives()) {
    if (has_counts(collective)) continue;
    for (const Type type : {Type::f32, Type::bf16, Type::boolean}) {
      const timing::Predictor predictor(
          h100(), {timing::Library::lockstep, {3, 8}, {.collective = collective, .type = type, .root = 9}});
      const Call call = predictor.call_of(50'000);
      const DataResult result = run_with_data(*predictor.choose(call), predictor.request_of(call), 7);
      EXPECT_EQ(result.problem, "") << describe(call);
    }
  }
}

TEST(DataRun, CatchesAWrongPlanAndAStuckOne) {
  const Call call{.count = 100};
  const Layout layout = Layout::flat(2);
  const auto problem_of = [&](const std::function<void(LaneBuilder, int peer)>& steps) {
    const auto plan = [&](const Request&, PlanBuilder& rank) { steps(rank.add_lane(), rank.rank() ^ 1); };
    return run_with_data({.name = "planted", .plan = plan}, {call, layout}, 1).problem;
  };
  EXPECT_THAT(problem_of([](LaneBuilder lane, int) {
                lane.finish({input(0), input(0)}, {output(0)});
              }),
              HasSubstr("rank 0 has the CRC"));
  EXPECT_THAT(problem_of([](LaneBuilder lane, int peer) {
                lane.finish({input(0), from(peer)}, {output(0)});
                lane.copy(input(0), {to(peer)});
              }),
              HasSubstr("rank 0 waits for rank 1"));
}

TEST(DataRun, RefusesWhatWouldNotFit) {
  const auto refusal = [](int nodes, std::uint64_t bytes) {
    const timing::Predictor predictor(h100(), {timing::Library::lockstep, {nodes, 8}, {.algorithm = "ring"}});
    const Call call = predictor.call_of(bytes);
    return error_of([&] { run_with_data(*predictor.choose(call), predictor.request_of(call), 1); });
  };
  EXPECT_THAT(refusal(2, std::uint64_t{1} << 45), HasSubstr("GiB is available"));
  EXPECT_THAT(refusal(512, 4), HasSubstr("the limit for moving data"));
}

TEST(Page, NamesFromUsersFilesStayText) {
  Blueprint blueprint = Topology::preset("dgx-h100").blueprint();
  blueprint.name = blueprint.gpu.name = markup;
  blueprint.assumptions = {markup};
  for (Component& device : blueprint.devices) device.name += markup;
  const timing::Model model = timing::Model::uncalibrated(Topology(blueprint));
  const timing::Scenario scenario{timing::Library::lockstep, {2, 8}};
  const std::vector<timing::Prediction> points = {timing::Predictor(model, scenario).predict(1 << 26)};
  const timing::Comparison point{
      {{1, 8}, Collective::all_reduce, 1024, 10, markup}, 20, "ring/ll", {15, 25}, true};
  Page page(markup);
  page.chart(LineChart{markup, {markup}, {markup}, {{markup, {{1, 1}}}}});
  for (const std::string& html :
       {simulation_page(model, scenario, {{points}}, markup), page.html(),
        calibration_page({.model = model, .points = {point}}, {},
                         {.failed = {{markup, 1, {markup}, markup}}, .warnings = {markup}}, markup)}) {
    EXPECT_THAT(html, AllOf(HasSubstr(escaped), Not(HasSubstr("<script")), Not(HasSubstr("\"x\""))));
  }
}

TEST(Page, BenchHasACurveForEachBackendAndASectionForEachKindOfCall) {
  const std::vector<BenchTiming> timings = {{"host", false, {}, 1000, 2, markup},
                                            {"host", false, {.type = Type::f16}, 1000, 4},
                                            {"emu", true, {}, 1000, 5}};
  const std::string html = bench_page(timings, 4, {});
  const std::size_t halves = html.find("<h2>all_reduce f16 sum");
  EXPECT_THAT(html.substr(0, halves),
              AllOf(HasSubstr("</i>host<"), HasSubstr("</i>emu (emulated, in virtual time)<"),
                    HasSubstr("<td>2.00</td><td>0.75</td><td>" + escaped)));
  EXPECT_THAT(html.substr(halves), AllOf(HasSubstr("</i>host<"), Not(HasSubstr("emu"))));
}

TEST(Chart, PlacesPointsOnItsAxesAndLeavesOutTheRest) {
  const std::string figure = draw(LineChart{"",
                                            {"", Scale::bytes},
                                            {"", Scale::logarithmic},
                                            {{"", {{4096, 100}, {0, 5}, {1024, 1}, {2048, 10}, {8, 0}}}}});
  EXPECT_THAT(figure, HasSubstr("points=\"68.0,296.0 301.0,154.0 534.0,12.0 \""));
  EXPECT_THAT(draw(LineChart{}), AllOf(Not(HasSubstr("nan")), Not(HasSubstr("inf"))));
}

TEST(Trace, ShowsTheStragglerAndEndsAtThePredictedTime) {
  const timing::Scenario scenario{
      timing::Library::lockstep, {2, 8}, {.algorithm = "double_tree"}, {{11, 500}}};
  const JsonField trace = JsonField::parse(trace_call(h100(), scenario, 4096).json, "trace");
  double last_us = 0;
  double straggler_starts_us = 1e9;
  for (const JsonField& event : trace["traceEvents"].list()) {
    if (event["ph"].string() != "X") continue;
    last_us = std::max(last_us, event["ts"].number() + event["dur"].number());
    if (event["pid"].number() == 12)
      straggler_starts_us = std::min(straggler_starts_us, event["ts"].number());
  }
  EXPECT_EQ(straggler_starts_us, 500 + timing::Costs().launch_us);
  EXPECT_NEAR(last_us, timing::Predictor(h100(), scenario).predict(4096).time_us, 1e-3);
}

}  // namespace
}  // namespace lockstep::harness
