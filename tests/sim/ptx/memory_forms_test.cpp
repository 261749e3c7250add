// Wide and vector accesses, the stack, asynchronous copies and mbarriers, each thread on its own.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "sim/ptx/forms.h"

namespace lockstep::test {
namespace {

class MemoryForms : public Forms {
 protected:
  static constexpr int threads = 96;

  // The text also has `own`, the address of 128 bytes of global memory that begin with a and b, and `slot`,
  // that of 16 bytes of shared memory. `w` and `x` have 128 bits.
  void check(const std::string& text, const Oracle& oracle,
             const Samples& samples = last_of(integer_samples())) {
    Forms::check(text, samples, oracle, std::equal_to(), preamble);
  }

  static Samples last_of(const Samples& samples) { return {samples.end() - threads, samples.end()}; }

  template <class Half, class Raw>
  void check_vectors_of_halves(const std::string& type) {
    const auto of = [](std::uint64_t bits) { return Half(Raw{static_cast<unsigned short>(bits)}); };
    const Samples samples =
        last_of(samples_of({}, [](std::mt19937_64& random) { return random() & 0xbfffbfffbfffbfff; }));
    const std::pair<std::string, std::function<Half(Half, Half)>> operations[] = {
        {"add", [](Half a, Half b) { return __hadd(a, b); }},
        {"min", [](Half a, Half b) { return __hmin(a, b); }},
        {"max", [](Half a, Half b) { return __hmax(a, b); }}};
    const std::string parts =
        ".reg .b16 h<4>; .reg .b32 p<2>; mov.b64 {h0, h1, h2, h3}, c64; mov.b64 {p0, p1}, c64; ";
    for (const auto& operation : operations) {
      const auto with_c = [&](std::uint64_t old, const Operands& x) {
        std::uint64_t word = 0;
        for (const int shift : {0, 16, 32, 48})
          word |= std::uint64_t{Raw(operation.second(of(old >> shift), of(x.c >> shift))).x} << shift;
        return word;
      };
      const auto form = [&](const char* pattern) {
        return parts + fmt::format(fmt::runtime(pattern), operation.first, type);
      };
      check(
          form("red.{}.noftz.v8.{} [own], {{h3, h3, h3, h3, h0, h1, h2, h3}}; ld.b64 d64, [own+8]"),
          [&](auto x) { return with_c(x.b, x); }, samples);
      check(
          form("atom.global.{}.noftz.v2.{}x2 {{p1, p0}}, [own], {{p0, p1}}; ld.b64 d64, [own]"),
          [&](auto x) { return with_c(x.a, x); }, samples);
    }
    check(
        parts + "atom.add.noftz.v4." + type +
            " {h0, h1, h2, h3}, [own+8], {h3, h2, h1, h0}; mov.b64 d64, {h0, h1, h2, h3}",
        [](auto x) { return x.b; }, samples);
  }

 private:
  static constexpr const char* preamble = R"(
  .reg .b64 own; .reg .b32 slot; .reg .b128 w, x;
  .shared .align 16 .b8 slots[768];
  mov.u32 slot, slots; mov.u32 t32, %tid.x; mad.lo.u32 slot, t32, 16, slot;
  mov.u64 own, lines; cvta.global.u64 own, own; mad.wide.u32 own, i, 128, own;
  st.v2.b64 [own], {a64, b64};
)";
};

TEST_P(MemoryForms, VectorAtomics) {
  const Samples floats = last_of(samples_of(
      {}, [](std::mt19937_64& random) { return (random() & 0x87ffffff87ffffff) | 0x3800000038000000; }));
  const auto sums = [](std::uint64_t pair, float low, float high) {
    return bits_of(f32(pair) + low) | bits_of(f32(pair >> 32) + high) << 32;
  };
  check(
      "red.global.add.v4.f32 [own], {a32, a32, c32, b32}; ld.b64 d64, [own+8]",
      [&](auto x) { return sums(x.b, f32(x.c), f32(x.b)); }, floats);
  check(
      "@cp atom.acq_rel.sys.add.v2.f32 {a32, b32}, [own], {b32, c32}; ld.b64 d64, [own]",
      [&](auto x) { return x.c % 2 == 0 ? x.a : sums(x.a, f32(x.b), f32(x.c)); }, floats);
  check_vectors_of_halves<__half, __half_raw>("f16");
  check_vectors_of_halves<__nv_bfloat16, __nv_bfloat16_raw>("bf16");
}

TEST_P(MemoryForms, WideAccesses) {
  const std::string difference = "; mov.b128 {t64, d64}, w; sub.u64 d64, d64, t64",
                    reloaded = "; ld.b128 w, [own]" + difference, fresh = "mov.b128 x, {c64, 5}; ";
  const auto of_old = [](const Operands& x) { return x.b - x.a; };
  const auto of_fresh = [](const Operands& x) { return 5 - x.c; };
  check("ld.global.b128 w, [own]" + difference, of_old);
  check("ld.acquire.gpu.b128 w, [own]" + difference, of_old);
  check(fresh + "st.b128 [own], x" + reloaded, of_fresh);
  check(fresh + "st.release.gpu.b128 [own], x" + reloaded, of_fresh);
  check(fresh + "atom.exch.b128 w, [own], x" + difference, of_old);
  check(fresh + "atom.exch.b128 x, [own], x" + reloaded, of_fresh);
  const std::string compare =
      fresh + "@cp not.b64 b64, b64; mov.b128 w, {a64, b64}; atom.cas.b128 w, [own], w, x";
  check(compare + difference, of_old);
  check(compare + reloaded, [&](auto x) { return x.c % 2 == 0 ? of_fresh(x) : of_old(x); });
}

TEST_P(MemoryForms, HintsChangeNothing) {
  for (const std::string policy :
       {"fractional.L2::evict_last.L2::evict_first.b64 t64, 0.5",
        "range.L2::evict_normal.b64 t64, [own], 64, 128", "cvt.L2.b64 t64, 0x10f0000000000000"})
    check("createpolicy." + policy + "; ld.global.L2::cache_hint.b64 d64, [own], t64",
          [](auto x) { return x.a; });
  check(
      "applypriority.global.L2::evict_normal [own], 128; pmevent 1; pmevent.mask 6; "
      "fence.mbarrier_init.release.cluster; ld.b64 d64, [own]",
      [](auto x) { return x.a; });
  check("discard.global.L2 [own], 128; st.b64 [own], c64; ld.b64 d64, [own]", [](auto x) { return x.c; });
}

TEST_P(MemoryForms, TheStackGrowsByEachThreadsOwnAmount) {
  const std::string two_blocks =
      ".reg .b64 first, second, mark; and.b64 t64, c64, 56; add.u64 t64, t64, 8; alloca.u64 first, t64; "
      "add.u64 first, first, t64; st.local.b64 [first+-8], a64; stacksave.u64 mark; alloca.u64 second, 16, "
      "64; "
      "st.local.v2.b64 [second], {b64, b64}; ";
  check(two_blocks +
            "cvta.local.u64 second, second; ld.b64 t64, [second+8]; ld.local.b64 d64, [first+-8]; sub.u64 "
            "d64, d64, t64",
        [](auto x) { return x.a - x.b; });
  check(two_blocks + "and.b64 d64, second, 63", [](auto) { return 0; });
  check(two_blocks +
            "stackrestore.u64 mark; stacksave.u64 t64; sub.u64 t64, t64, mark; ld.local.b64 d64, [first+-8]; "
            "add.u64 d64, d64, t64",
        [](auto x) { return x.a; });
}

TEST_P(MemoryForms, AsynchronousCopies) {
  const std::string upper = "; cp.async.wait_all; ld.shared.b64 d64, [slot+8]";
  check("cp.async.cg.shared.global [slot], [own], 16" + upper, [](auto x) { return x.b; });
  check("cp.async.ca.shared::cta.global.L2::128B [slot+8], [own], 8, cp" + upper,
        [](auto x) { return x.c % 2 == 0 ? x.a : 0; });
  check("and.b32 t32, c32, 15; cp.async.cg.shared.global [slot], [own], 16, t32" + upper,
        [](auto x) { return x.c % 16 <= 8 ? 0 : x.b & ~(~0ULL << 8 * (x.c % 8)); });
  check(
      "cp.async.ca.shared.global [slot], [own+8], 4; cp.async.commit_group; cp.async.commit_group; "
      "cp.async.ca.shared.global [slot+4], [own], 4; cp.async.commit_group; cp.async.wait_group 2; "
      "ld.shared.b32 d32, [slot]; cp.async.wait_group 0",
      [](auto x) { return x.b & 0xffffffff; });
}

TEST_P(MemoryForms, MbarriersCountArrivalsAndTransactions) {
  // Whether that phase is complete, after those steps on an mbarrier for 3.
  const auto expect_phase = [&](int phase, bool is_complete, std::initializer_list<std::string> steps) {
    std::string text = "mbarrier.init.shared.b64 [slot], 3; ";
    for (const std::string& step : steps) text += "mbarrier." + step + "; ";
    check(text + fmt::format(
                     "mbarrier.test_wait.parity.shared.b64 dp, [slot], {}; mbarrier.inval.shared.b64 [slot]",
                     phase % 2),
          [&](auto) { return is_complete; });
  };
  const std::string one = "arrive.shared.b64 _, [slot]", two = one + ", 2",
                    wait = "try_wait.parity.shared.b64 tp, [slot], 0";
  expect_phase(0, false, {one, one});
  expect_phase(0, true, {one, two});
  expect_phase(1, false, {one, two, wait, two});
  expect_phase(1, true, {"arrive_drop.shared.b64 _, [slot]", two, wait, two});
  expect_phase(0, false, {"arrive.expect_tx.shared.b64 _, [slot], 16", two});
  const std::string expect = "expect_tx.relaxed.cta.shared.b64 [slot], 16",
                    complete = "complete_tx.relaxed.cta.shared.b64 [slot], 8";
  expect_phase(0, false, {expect, one, two, complete});
  expect_phase(0, true, {complete, expect, one, two, complete});
}

TEST_P(MemoryForms, MbarriersGiveTokens) {
  const std::string generic = "cvt.u64.u32 a64, slot; cvta.shared.u64 a64, a64; mbarrier.init.b64 [a64], 3; ",
                    first = generic + "mbarrier.arrive.noComplete.b64 t64, [a64], 2; ";
  check(first + "mbarrier.pending_count.b64 d32, t64", [](auto) { return 3; });
  check(first +
            "@cp mbarrier.arrive.release.cta.b64 _, [a64]; mbarrier.try_wait.acquire.cta.b64 dp, [a64], t64, "
            "10",
        [](auto x) { return x.c % 2; });
  check(first +
            "cp.async.ca.shared.global [slot+8], [own], 8; cp.async.mbarrier.arrive.noinc.b64 [a64]; "
            "again: mbarrier.test_wait.b64 tp, [a64], t64; @!tp bra again; ld.shared.b64 d64, [slot+8]",
        [](auto x) { return x.a; });
}

// Together the calls take more than a thread's local memory.
TEST_P(MemoryForms, AFunctionsAllocationsEndWithIt) {
  const std::string text = module_of(R"(
.func (.param .u32 result) through_stack(.param .u32 value) {
  .reg .b64 at; .reg .b32 r;
  ld.param.u32 r, [value]; alloca.u64 at, 256; st.local.u32 [at+252], r;
  ld.local.u32 r, [at+252]; add.u32 r, r, 1; st.param.u32 [result], r;
}
.visible .entry count(.param .u64 out) {
  .reg .b64 own, at; .reg .b32 r; .reg .pred p; .param .u32 given, taken;
  alloca.u64 own, 8; st.local.u32 [own], 0;
again:
  ld.local.u32 r, [own]; st.param.u32 [given], r; call (taken), through_stack, (given);
  ld.param.u32 r, [taken]; st.local.u32 [own], r; setp.lt.u32 p, r, 3000; @p bra again;
  ld.param.u64 at, [out]; st.u32 [at], r;
})");
  const Buffer<int> result(device(), 1);
  launch("count", text.c_str(), {1}, {1}, result.span().data());
  EXPECT_EQ(result.read()[0], 3000);
}

TEST_P(MemoryForms, ContendedAtomicsLoseNothing) {
  const std::string text = module_of(R"(
.visible .entry count(.param .u64 out) {
  .reg .b64 at, a, b, c, d; .reg .b128 old, fresh; .reg .pred p;
  ld.param.u64 at, [out];
  red.add.v4.f32 [at+16], {1.0, 2.0, 3.0, 4.0};
  mov.b128 old, {0, 0};
again:
  mov.b128 {a, b}, old; add.u64 c, a, 1; add.u64 d, b, 2; mov.b128 fresh, {c, d};
  atom.cas.b128 old, [at], old, fresh;
  mov.b128 {c, _}, old; setp.ne.u64 p, a, c; @p bra again;
})");
  const Buffer<std::uint64_t> words(device(), std::vector<std::uint64_t>(4));
  launch("count", text.c_str(), {3}, {40}, words.span().data());
  EXPECT_THAT(words.read(), testing::ElementsAre(120, 240, bits_of(240.0F) << 32 | bits_of(120.0F),
                                                 bits_of(480.0F) << 32 | bits_of(360.0F)));
}

LOCKSTEP_ON_BACKENDS(MemoryForms, Backend::ptx, Backend::cuda);

// Under how many of some schedules two blocks of one thread, or two warps of one block, are reported.
int seeds_that_report(const std::string& body, Extent3 grid, Extent3 block) {
  const std::string text = module_of(R"(
.visible .entry k(.param .u64 out) {
  .reg .b64 at, a, b; .reg .b32 r, s; .reg .b128 w; .reg .pred p, is_first; .shared .b64 barrier, data;
  ld.param.u64 at, [out]; mov.u32 r, %tid.x; mov.u32 s, %ctaid.x; add.u32 s, s, r; setp.eq.u32 is_first, s, 0;
)" + body + "\n}");
  int reported = 0;
  for (std::uint64_t seed = 1; seed <= 12; ++seed) {
    const emulator::Machine machine({.seed = seed, .devices = 1, .gpu = "h100"});
    try {
      const Device device(0, Backend::ptx);
      const Buffer<std::uint64_t> words(device, std::vector<std::uint64_t>(4));
      launch_on(device, "k", text.c_str(), grid, block, words.span().data());
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::ContainsRegex("race on|never written|arriving whole"));
      ++reported;
    }
  }
  return reported;
}

TEST(MemoryReports, AWideStoreIsNeverTornAsAVectorMayBe) {
  const auto with_store = [](const std::string& store) {
    return seeds_that_report(
        "mov.u64 a, 0; again: add.u64 a, a, 1; mov.b128 w, {a, a}; @is_first " + store +
            "; @!is_first ld.relaxed.sys.v2.b64 {b, _}, [at]; @!is_first st.b64 [at+16], b;"
            "setp.lt.u64 p, a, 50; @p bra again;",
        {2}, {1});
  };
  EXPECT_GT(with_store("st.relaxed.sys.v2.b64 [at], {a, a}"), 0);
  EXPECT_EQ(with_store("st.relaxed.sys.b128 [at], w"), 0);
}

TEST(MemoryReports, AnMbarrierOrdersOnlyByAReleaseAndAnAcquire) {
  const auto with_orders = [](const std::string& arrival, const std::string& wait) {
    return seeds_that_report(
        "@is_first mbarrier.init.shared.b64 [barrier], 1; bar.sync 0; @is_first st.shared.b64 [data], 1;"
        "@is_first mbarrier.arrive." +
            arrival +
            ".cta.shared.b64 _, [barrier];"
            "again: mbarrier.try_wait.parity." +
            wait +
            ".cta.shared.b64 p, [barrier], 0; @!p bra again;"
            "ld.shared.b64 a, [data];",
        {1}, {64});
  };
  EXPECT_EQ(with_orders("release", "acquire"), 0);
  EXPECT_EQ(with_orders("relaxed", "acquire"), 12);
  EXPECT_EQ(with_orders("release", "relaxed"), 12);
}

// ptxas takes it only for sm_90a.
TEST(MemoryReports, ALimitOnRegistersIsOnlyAHint) {
  EXPECT_EQ(seeds_that_report("setmaxnreg.dec.sync.aligned.u32 40;", {1}, {128}), 0);
}

}  // namespace
}  // namespace lockstep::test
