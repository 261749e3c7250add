// Reductions whose partial results do not fit the element type, with every algorithm.
#include <cstring>

#include "harness/run/runner.h"
#include "harness/run/sweep.h"
#include "support/backends.h"
#include "support/errors.h"

namespace lockstep::harness {
namespace {

// Rank r's elements all have the bits `terms[r % terms.size()]`.
struct Known {
  Call call;
  std::vector<std::uint64_t> terms;
  std::uint64_t result;
};

Bytes repeated(Type type, std::uint64_t bits, std::size_t count) {
  Bytes bytes(count * size_of(type));
  for (std::size_t at = 0; at < bytes.size(); at += size_of(type))
    std::memcpy(&bytes[at], &bits, size_of(type));
  return bytes;
}

Known of_floats(const Call& call, const std::vector<double>& terms, double result) {
  const auto bits_of = [&](double value) {
    std::uint64_t bits = 0;
    reference::encode(call.type, value, reinterpret_cast<std::byte*>(&bits));
    return bits;
  };
  Known known{call, {}, bits_of(result)};
  for (const double term : terms) known.terms.push_back(bits_of(term));
  return known;
}

class WidePartials : public testing::TestWithParam<Backend> {
 protected:
  void SetUp() override { test::require_backend(GetParam()); }

  // Makes each reduction as each collective that the algorithm can do there. Returns how many calls that was.
  int expect_results(Case test_case, const std::string& algorithm,
                     const std::vector<Known>& reductions) const {
    if (GetParam() == Backend::cuda && !test_case.topology) test_case.settings.gpus = 1;
    std::vector<Bytes> wanted;
    for (const Known& known : reductions) {
      for (const Collective collective :
           {Collective::all_reduce, Collective::reduce, Collective::reduce_scatter}) {
        CaseCall step{known.call, Pattern::listed};
        step.call.collective = collective;
        step.call.count = collective == Collective::reduce_scatter ? 3 : 36;
        step.call.algorithm = algorithm;
        if (!obstacle_in_case(test_case, step, options_).empty()) continue;
        for (int rank = 0; rank < test_case.ranks; ++rank) {
          step.inputs.push_back(repeated(step.call.type, known.terms[rank % known.terms.size()],
                                         buffer_elements(step.call, test_case.ranks, rank, Side::input)));
        }
        wanted.push_back(repeated(step.call.type, known.result, step.call.count));
        test_case.calls.push_back(step);
      }
    }
    if (wanted.empty()) return 0;
    Expectations expectations(test_case);
    const Outcome outcome = run_case(test_case, parse_subject(name(GetParam())), expectations, options_);
    EXPECT_EQ(outcome.failure, "") << algorithm;
    for (std::size_t i = 0; outcome.failure.empty() && i < wanted.size(); ++i)
      EXPECT_EQ(outcome.calls[i].judgement.values[0], wanted[i])
          << algorithm << ": " << describe(test_case.calls[i].call);
    return static_cast<int>(wanted.size());
  }

  void expect_on_16_ranks(const std::vector<Known>& reductions) const {
    for (const SharedAlgorithm& algorithm : options_.algorithms().algorithms()) {
      if (std::ranges::none_of(algorithm->collectives, reduces)) continue;
      EXPECT_GE(expect_results({.ranks = 16}, algorithm->name, reductions), reductions.size())
          << algorithm->name;
    }
    for (const int nodes : {2, 3}) {
      const Case cluster{.ranks = 16, .topology = Topology::preset("dgx-h100", {.nodes = nodes})};
      for (const char* algorithm : {"hierarchical", "hierarchical:tree+bruck"})
        EXPECT_GE(expect_results(cluster, algorithm, reductions), reductions.size()) << algorithm;
    }
  }

  RunOptions options_;
};

TEST_P(WidePartials, KeepFloatAveragesInRange) {
  expect_on_16_ranks({of_floats({.type = Type::f16, .op = Op::avg}, {32768}, 32768),
                      of_floats({.type = Type::f16, .op = Op::avg}, {-65504}, -65504),
                      of_floats({.type = Type::f8e4m3, .op = Op::avg}, {64}, 64),
                      of_floats({.type = Type::f8e5m2, .op = Op::avg}, {57344, 40960}, 49152)});
}

TEST_P(WidePartials, MakeIntegerAveragesExact) {
  std::vector<Known> averages = {{{.type = Type::u8, .op = Op::avg}, {200}, 200}};
  for (const Type type :
       {Type::i8, Type::u8, Type::i16, Type::u16, Type::i32, Type::u32, Type::i64, Type::u64}) {
    // Halfway between the two values at the far end of the range, and so the one that is nearer to zero.
    const std::uint64_t top = std::uint64_t{1} << (8 * size_of(type) - 1);
    const std::uint64_t far = is_signed_integer(type) ? top : top - 1 + top;
    const std::uint64_t near = is_signed_integer(type) ? far + 1 : far - 1;
    averages.push_back({{.type = type, .op = Op::avg}, {far, near}, near});
  }
  expect_on_16_ranks(averages);
}

TEST_P(WidePartials, KeepFp8FromSaturatingOrStalling) {
  expect_on_16_ranks({of_floats({.type = Type::f8e4m3}, {448, 448, 448, 0.25, -448, -448, -448, 0.25}, 1),
                      of_floats({.type = Type::f8e5m2}, {1}, 16),
                      of_floats({.type = Type::f8e4m3, .op = Op::prod}, {256, 256, 0x1p-8, 0x1p-8}, 1)});
}

TEST_P(WidePartials, CanBeAskedForInF16AndBf16) {
  expect_on_16_ranks(
      {of_floats({.type = Type::f16, .wide_partials = true}, {65504, 65504, 1, 1, -65504, -65504, 1, 1}, 8),
       of_floats({.type = Type::bf16, .wide_partials = true}, {4096, 1, -4096, 1}, 8)});
}

TEST_P(WidePartials, AreGivenToPlanFiles) {
  const std::string algorithm = options_.add_algorithm("tests/gpu/plan/samples/msccl_every_step.xml");
  const int ranks = read_plan_file("tests/gpu/plan/samples/msccl_every_step.xml").ranks;
  EXPECT_EQ(expect_results({.ranks = ranks}, algorithm,
                           {{{.type = Type::u8, .op = Op::avg}, {200}, 200},
                            of_floats({.type = Type::f16, .op = Op::avg}, {65504}, 65504)}),
            2);
}

LOCKSTEP_ON_ALL_BACKENDS(WidePartials);

}  // namespace
}  // namespace lockstep::harness
