#include "lockstep/plan_file.h"

#include <fmt/core.h>
#include <unistd.h>

#include "files/text_file.h"
#include "gpu/plan/sample_plans.h"
#include "plan/unroll.h"
#include "support/errors.h"

namespace lockstep::test {
namespace {

std::string sample(const std::string& name) { return read_text_file("tests/gpu/plan/samples/" + name); }
std::string own_sample() { return sample("exchange.json"); }
std::string xml_sample() { return sample("msccl_every_step.xml"); }
std::string mscclpp_sample() { return sample("mscclpp_every_wait.json"); }

std::string replaced(std::string text, const std::string& from, const std::string& to) {
  EXPECT_THAT(text, HasSubstr(from));
  return text.replace(text.find(from), from.size(), to);
}

std::string replaced_everywhere(std::string text, const std::string& from, const std::string& to) {
  for (std::size_t at = text.find(from); at != std::string::npos; at = text.find(from, at + to.size()))
    text.replace(at, from.size(), to);
  return text;
}

std::string problems_in(const std::string& text) { return problems_of(verify(parse_plan_text(text, "f"))); }
std::string error_in(const std::string& text) {
  return error_of([&] { parse_plan_text(text, "f"); });
}

// Each of two GPUs has the switch add a chunk, and multicasts the sum.
std::string switch_sample(int second_chunk) {
  const auto gpu = [](int id, int chunk) {
    return fmt::format(
        R"({{"id": {0}, "input_chunks": 2, "output_chunks": 2, "scratch_chunks": 0,
            "channels": [{{"channel_type": "switch", "buffer_type": "i", "rank_groups": [{{"ranks": [0, 1]}}]}},
                         {{"channel_type": "switch", "buffer_type": "o", "rank_groups": [{{"ranks": [0, 1]}}]}}],
            "threadblocks": [{{"id": 0, "channels": [{{"channel_type": "switch", "channel_ids": [0, 1]}}], "ops": [
              {{"name": "glres", "src_buff": [{{"switch_channel_id": 0, "index": {1}, "size": 1}}],
                "dst_buff": [{{"switch_channel_id": 1, "index": {0}, "size": 1}}]}}]}}]}})",
        id, chunk);
  };
  return fmt::format(
      R"({{"name": "switched", "collective": "allreduce", "inplace": false, "gpus": [{}, {}]}})", gpu(0, 0),
      gpu(1, second_chunk));
}

TEST(PlanFile, SwitchOperationsStaySoThroughImportAndOurOwnFormat) {
  const PlanSet set = parse_plan_text(plan_text(parse_plan_text(switch_sample(1), "f")), "g");
  const Step& step = set.plans[1].lanes[0].loops[0].steps[0];
  EXPECT_TRUE(step.reduces_in_switch && step.multicasts);
  const Verdict verdict = verify(set);
  EXPECT_TRUE(verdict.ok && verdict.reduces_in_switch && verdict.same_tree) << problems_of(verdict);
  EXPECT_THAT(parse_plan_text(switch_sample(0), "f").notes,
              testing::Contains(HasSubstr("each adds it itself")));
}

struct Change {
  std::string from;
  std::string to;
  std::string expected;
};

std::vector<std::int64_t> unrolled(const Plans& plans) {
  std::vector<std::int64_t> all;
  for (const Plan& plan : plans) {
    all.insert(all.end(),
               {plan.rank, plan.pieces, plan.depth, plan.scratch_chunks, plan.wide_scratch_chunks});
    for (const Lane& lane : plan.lanes) {
      for (LaneCursor cursor(lane, plan.rank); !cursor.done(); cursor.advance()) {
        const UnrolledStep& step = cursor.step();
        all.insert(all.end(), {cursor.number(), int(step.action), step.width, step.peer, step.channel,
                               std::ssize(step.sources)});
        for (const auto* side : {&step.sources, &step.destinations}) {
          for (const Place& place : *side)
            all.insert(all.end(), {int(place.space), int(place.precision), place.rank, place.index});
        }
      }
    }
  }
  return all;
}

TEST(PlanFile, RoundTripKeepsEveryStep) {
  Plans scaled = ring_all_gather(5);
  Index& index = scaled[1].lanes[0].loops[1].steps[0].sources[0].index;
  index = index * 3 + 2;
  for (const Plans& plans : {ring_all_reduce(5), direct_all_reduce(5), staged_reduce_scatter(5),
                             dissemination_barrier(5), scaled}) {
    const PlanSet set{"a \"name\"", Collective::gather,  3,     1,         5,
                      plans,        Placement::in_place, false, {"a note"}};
    const PlanSet read = parse_plan_text(plan_text(set), "f");
    EXPECT_EQ(unrolled(read.plans), unrolled(plans));
    EXPECT_EQ(std::tie(read.name, read.collective, read.root, read.ranks, read.placement,
                       read.require_same_bits, read.notes),
              std::tie(set.name, set.collective, set.root, set.ranks, set.placement, set.require_same_bits,
                       set.notes));
  }
}

TEST(PlanFile, KeepsLoopsAndSharesTables) {
  const std::string path = testing::TempDir() + fmt::format("lockstep_plan_{}.json", getpid());
  write_plan_file(
      path,
      {.name = "ring", .collective = Collective::all_gather, .ranks = 100, .plans = ring_all_gather(100)});
  const PlanSet set = read_plan_file(path);
  unlink(path.c_str());
  const auto loop = [&](int rank) { return set.plans[rank].lanes[0].loops[1]; };
  EXPECT_EQ(loop(0).count, 99);
  EXPECT_EQ(loop(0).steps[0].sources[0].index.table, loop(7).steps[1].destinations[0].index.table);
  EXPECT_TRUE(verify(set).ok);
}

TEST(PlanFile, SamplesAreRightHoweverTheyWereSaved) {
  for (const std::string& text : {own_sample(), xml_sample(), mscclpp_sample()}) {
    const PlanSet set = parse_plan_text(text, "f");
    EXPECT_EQ(set.placement, Placement::any);
    EXPECT_EQ(problems_of(verify(set)), "");
    EXPECT_EQ(problems_in(plan_text(set)), "");
    for (const std::string& saved : {"\xef\xbb\xbf" + replaced_everywhere(text, "\n", "\r\n"),
                                     "\x1b[1;32m[me@box ~]$\x1b[0m cat plan\n" + text + "PS C:\\> ",
                                     replaced_everywhere(text, "name", "\x1b[34mname\x1b[0m")}) {
      EXPECT_EQ(plan_text(parse_plan_text(saved, "f")), plan_text(set));
    }
  }
}

TEST(PlanFile, RefusesWhatIsNoPlan) {
  EXPECT_EQ(error_in(" \n"), "f:1: the file is empty");
  EXPECT_THAT(error_in("hello\n"), HasSubstr("f:1: not a plan"));
  EXPECT_THAT(error_in("$ cat\n{\"ranks\": 2}"), AllOf(HasSubstr("f:2"), HasSubstr("not a plan")));
  EXPECT_THAT(error_in("[\n" + own_sample() + "]"), HasSubstr("object"));
  EXPECT_THAT(error_in("{\"a\":" + std::string(100, '[')), HasSubstr("limit of 64"));
  EXPECT_THAT(error_in("\n<system/>"), HasSubstr("f:2: <system>: expected <algo>"));
  EXPECT_THAT(error_in(xml_sample() + xml_sample()), HasSubstr("only one"));
  for (const std::string& text : {own_sample(), xml_sample(), mscclpp_sample()}) {
    for (std::size_t size = 0; size + 1 < text.size(); size += 7)
      EXPECT_THAT(error_in(text.substr(0, size)), testing::StartsWith("f:"));
  }
}

TEST(PlanFile, NamesTheLineAndCauseInOurOwnFormat) {
  const Change changes[] = {
      {"\"version\": 1", "\"version\": 2", "version"},
      {"lockstep-plan", "other", "lockstep-plan"},
      {"\"ranks\": 2", "\"ranks\": 3", "2 plans for 3 ranks"},
      {"\"ranks\": 2", "\"ranks\": 1048577", "to 1048576"},
      {"\"all_reduce\"", R"("barrier", "placement": "in_place")", "cannot run in place"},
      {"\"finish\"", "\"end\"", "f:5"},
      {"\"wide\"", "\"wid\"", "wid"},
      {"{\"input\": 0}", R"({"input": 0, "output": 0})", "exactly one of"},
      {"{\"input\": 0}", R"({"input": {"table": 0}})", "no tables"},
      {"\"peer\": 1, ", "", "peer"},
      {"[[", R"([[{"repeat": 2, "steps": [{"repeat": 2}]},)", "do not nest"}};
  for (const auto& [from, to, expected] : changes)
    EXPECT_THAT(error_in(replaced(own_sample(), from, to)), HasSubstr(expected));
  const std::string long_loop =
      replaced(own_sample(), "[[", R"([[{"repeat": 8388608, "steps": [{"action": "wait", "peer": 0}]},)");
  EXPECT_THAT(error_of([&] { problems_in(long_loop); }), HasSubstr("the limit is 8388608"));
}

TEST(MscclXml, NamesTheLineAndCause) {
  const Change changes[] = {{"\"rcs\"", "\"rcx\"", "f:6: <step>: type is \"rcx\""},
                            {"cnt=\"2\"", "cnt=\"two\"", "f:5: <step>: cnt is \"two\""},
                            {"cnt=\"2\"", "cnt=\"2\" cnt=\"1\"", "cnt appears twice"},
                            {"cnt=\"2\"", "cnt=\"1000000\"", "more than 1048576"},
                            {" srcoff=\"0\"", "", "srcoff is missing"},
                            {"srcbuf=\"i\"", "srcbuf=\"x\"", "i, o or s"},
                            {"send=\"1\"", "send=\"-1\"", "needs a peer"},
                            {"send=\"1\"", "send=\"3\"", "f:4: <tb>: send is"},
                            {"<tb id=\"1\"", "<tb id=\"0\"", "id 0 appears twice"},
                            {"<step", "<stop", "expected <step>"},
                            {"<step", "oops <step", "f:5: text \"oops\""},
                            {"Simple", "Fast", "LL128"},
                            {"ngpus=\"3\"", "ngpus=\"4\"", "there are 3 <gpu>"},
                            {"allreduce", "custom", "f:2: <algo>:"},
                            {"allreduce", "barrier", "cannot be imported"},
                            {"inplace=\"1\"", "inplace=\"0\"", "neither"},
                            {"</tb>", "</td>", "f:7: not valid XML"}};
  for (const auto& [from, to, expected] : changes)
    EXPECT_THAT(error_in(replaced(xml_sample(), from, to)), HasSubstr(expected));
}

TEST(MscclXml, ProblemsUseTheFilesNumbers) {
  const Change changes[] = {
      {"depid=\"1\" deps=\"0\"", "depid=\"-1\" deps=\"-1\"", "rank 0, lane 2, step 2, scratch chunk 0: "},
      {"hasdep=\"1\"", "hasdep=\"0\"", "rank 0, lane 2, step 1, semaphore"},
      {"\"cpy\" srcbuf=\"s\" srcoff=\"1\"", "\"cpy\" srcbuf=\"s\" srcoff=\"2\"",
       "rank 0, lane 2, step 3, scratch chunk 2: is outside"},
      {"inplace=\"1\" outofplace=\"0\"", "inplace=\"0\" outofplace=\"1\"",
       "rank 0, output chunk 0: is never written"}};
  for (const auto& [from, to, expected] : changes)
    EXPECT_THAT(problems_in(replaced(xml_sample(), from, to)), HasSubstr(expected));
}

TEST(MscclXml, DepthFollowsTheProtocolAndTheWidestMessage) {
  EXPECT_EQ(parse_plan_text(xml_sample(), "f").plans[0].depth, 4);
  EXPECT_EQ(parse_plan_text(replaced(xml_sample(), "Simple", "LL128"), "f").plans[0].depth, 16);
}

// One GPU that copies its input out in block 0 and, out of place, overwrites it in block 1.
std::string overwriting_xml(int dependency, int scratch_offset) {
  constexpr auto step =
      R"(<step s="{}" type="cpy" srcbuf="{}" srcoff="0" dstbuf="{}" dstoff="{}" cnt="1" depid="{}" deps="0" hasdep="1"/>)";
  constexpr auto block = R"(<tb id="{}" send="-1" recv="-1" chan="0">{}</tb>)";
  return R"(<algo name="a" proto="LL" nchunksperloop="1" ngpus="1" coll="allgather" inplace="0"><gpu id="0" i_chunks="1" o_chunks="1" s_chunks="1">)" +
         fmt::format(block, 0, fmt::format(step, 0, "i", "o", 0, -1)) +
         fmt::format(block, 1,
                     fmt::format(step, 0, "i", "s", 0, -1) + fmt::format(step, 1, "s", "i", 0, dependency) +
                         fmt::format(step, 2, "i", "s", scratch_offset, -1)) +
         "</gpu></algo>";
}

TEST(MscclXml, MovingWritesOutOfTheInputHidesNoFault) {
  const PlanSet set = parse_plan_text(overwriting_xml(0, 0), "f");
  EXPECT_EQ(problems_of(verify(set)), "");
  EXPECT_EQ(set.placement, Placement::out_of_place);
  EXPECT_EQ(set.plans[0].scratch_chunks, 2);
  EXPECT_THAT(problems_in(overwriting_xml(-1, 0)),
              HasSubstr("rank 0, lane 0, step 0, scratch chunk 1: reads a chunk"));
  EXPECT_THAT(problems_in(overwriting_xml(0, 1)), HasSubstr("is outside its buffer"));
}

TEST(MscclppJson, RefusesByName) {
  const Change changes[] = {
      {"\"upkt\"", "\"glre\"", "cannot execute the MSCCL++ operation \"glre\""},
      {"\"sem_acquire\"", "\"sem_release\"", "cannot execute \"sem_release\""},
      {"\"semaphore_ids\": [0]", "\"semaphore_ids\": [1]", "f:8"},
      {"\"tbg_size\": 2", "\"tbg_size\": 1048575", "slices"},
      {"\"size\": 1", "\"size\": 2", "dst_buff[0].size"},
      {"\"port\"}", "\"wire\"}", "memory, port or switch"},
      {"\"connected_to\": [1]", "\"connected_to\": []", "not declared"},
      {R"("dst_buff": [{"buffer_id": 0, "index": 0, "size": 1}])", R"("dst_buff": [])", "0 destinations"}};
  for (const auto& [from, to, expected] : changes)
    EXPECT_THAT(error_in(replaced(mscclpp_sample(), from, to)), HasSubstr(expected));
}

TEST(MscclppJson, TakesAnyLetterCaseAndAFewUnknownKeys) {
  std::string operation = "\"Barrier\"";
  for (int key = 0; key < 61; ++key) operation += fmt::format(", \"key{}\": 0", key);
  EXPECT_EQ(problems_in(replaced(mscclpp_sample(), "\"barrier\"", operation)), "");
  EXPECT_THAT(error_in(replaced(mscclpp_sample(), "\"barrier\"", operation + ", \"more\": 0")),
              HasSubstr("more than 64 keys"));
}

TEST(MscclppJson, EveryWayOfWaitingIsNeeded) {
  const Change changes[] = {{"\"barrier\"", "\"nop\"", "deadlock"},
                            {"\"pws\"", "\"put\"", "deadlock"},
                            {"\"sem_release\"", "\"nop\"", "deadlock"},
                            {"\"ppkt\"", "\"put\"", "deadlock"},
                            {"\"upkt\"", "\"copy\"", "scratch chunk 2"},
                            {"\"init_value\": 0", "\"init_value\": 1", "output chunk 0: races with"},
                            {"\"tb_id\": 1", "\"tb_id\": 0", "rank 0, lane 1"}};
  for (const auto& [from, to, expected] : changes)
    EXPECT_THAT(problems_in(replaced(mscclpp_sample(), from, to)), HasSubstr(expected)) << from;
  EXPECT_NE(problems_in(replaced_everywhere(mscclpp_sample(), "\"barrier\"", "\"nop\"")), "");
}

struct Published {
  const char* file;
  Collective collective;
  int ranks;
  int pieces;
};

class PublishedPlan : public testing::TestWithParam<Published> {
 protected:
  void SetUp() override {
    const std::string path = std::string("../shared/data/plans/") + GetParam().file;
    if (access(path.c_str(), R_OK) != 0) GTEST_SKIP() << path << " is absent";
    text_ = read_text_file(path);
  }

  // Up to 40 of the places where `marker` ends, spread evenly.
  std::vector<std::size_t> after(const std::string& marker) const {
    std::vector<std::size_t> all;
    for (std::size_t at = text_.find(marker); at != std::string::npos; at = text_.find(marker, at + 1))
      all.push_back(at + marker.size());
    std::vector<std::size_t> some;
    for (std::size_t i = 0; i < all.size(); i += all.size() / 40 + 1) some.push_back(all[i]);
    EXPECT_FALSE(some.empty()) << marker;
    return some;
  }

  bool is_xml() const { return text_[0] == '<'; }
  std::string text_;
};

TEST_P(PublishedPlan, IsReadAndProved) {
  const PlanSet set = parse_plan_text(text_, "f");
  EXPECT_EQ(std::tuple(set.collective, set.ranks, set.plans[0].pieces),
            std::tuple(GetParam().collective, GetParam().ranks, GetParam().pieces));
  const Verdict verdict = verify(set);
  EXPECT_EQ(problems_of(verdict), "");
  EXPECT_TRUE(verdict.gives_same_bits(Type::f16, Op::premul_sum) && !verdict.needs_even_pieces);
  EXPECT_EQ(unrolled(parse_plan_text(plan_text(set), "f").plans), unrolled(set.plans));
}

TEST_P(PublishedPlan, IsRefusedWithAStepRemoved) {
  for (const std::size_t at : after(is_xml() ? "type=\"" : "\"name\": \"")) {
    const std::string name = text_.substr(at, text_.find('"', at) - at);
    if (name == "nop" || name == "pipeline" || name == parse_plan_text(text_, "f").name) continue;
    EXPECT_NE(problems_in(std::string(text_).replace(at, name.size(), "nop")), "")
        << "line " << line_at(text_, at);
  }
}

TEST_P(PublishedPlan, IsRefusedWithAnOffsetChanged) {
  for (std::size_t at : after(is_xml() ? "type=\"" : "\"index\": ")) {
    if (is_xml()) {  // A step ignores the offset of a buffer that it does not use.
      const bool reads = text_[at] == 's' || text_.compare(at, 2, "rr") == 0;
      at = text_.find(reads ? "srcoff=\"" : "dstoff=\"", at) + 8;
    }
    std::size_t digits = 0;
    const int changed = std::stoi(text_.substr(at, 9), &digits) ^ 1;
    EXPECT_NE(problems_in(std::string(text_).replace(at, digits, std::to_string(changed))), "")
        << "line " << line_at(text_, at);
  }
}

INSTANTIATE_TEST_SUITE_P(
    Shared, PublishedPlan,
    testing::Values(Published{"msccl_ncv4_ar_tree_12_LL.xml", Collective::all_reduce, 4, 24},
                    Published{"msccl_ncv4_ag_hier_4_Simple.xml", Collective::all_gather, 4, 4},
                    Published{"rccl_alltoall-8n-0-9kb.xml", Collective::all_to_all, 8, 1},
                    Published{"mscclpp_allreduce.json", Collective::all_reduce, 2, 16},
                    Published{"mscclpp_allreduce_packet.json", Collective::all_reduce, 2, 4},
                    Published{"mscclpp_allreduce_pipeline.json", Collective::all_reduce, 4, 4},
                    Published{"mscclpp_transfer_pack.json", Collective::all_gather, 2, 1}));

}  // namespace
}  // namespace lockstep::test
