// f32 and f64, against the host's arithmetic under fesetround. Which NaN a result is counts only in the bits
// that a run records.
#include <cfenv>
#include <limits>

#include "sim/ptx/forms.h"

namespace lockstep::test {
namespace {

constexpr std::pair<const char*, int> roundings[] = {
    {"rn", FE_TONEAREST}, {"rz", FE_TOWARDZERO}, {"rm", FE_DOWNWARD}, {"rp", FE_UPWARD}};

template <class F>
F as(std::uint64_t bits) {
  return sizeof(F) == 4 ? f32(bits) : f64(bits);
}

template <class F>
const Samples& float_samples() {
  using Limits = std::numeric_limits<F>;
  static const Samples samples = [] {
    std::vector<std::uint64_t> edges{bits_of(Limits::quiet_NaN())};
    for (const F edge : {F{0}, Limits::denorm_min(), Limits::min(), F{0.5}, F{1}, 1 + Limits::epsilon(),
                         F{2.5}, F{3}, F{0x1p31}, F{0x1p63}, Limits::max(), Limits::infinity()})
      edges.insert(edges.end(), {bits_of(edge), bits_of(-edge)});
    return samples_of(edges, [](std::mt19937_64& random) {
      const int reach = random() % 8 == 0 ? 300 : 40;
      return bits_of(std::ldexp(static_cast<F>(static_cast<std::int64_t>(random())),
                                static_cast<int>(random() % reach) - reach / 2 - 58));
    });
  }();
  return samples;
}

template <class F>
bool same_number(std::uint64_t got, std::uint64_t wanted) {
  return got == wanted || (std::isnan(as<F>(got)) && std::isnan(as<F>(wanted)));
}

class FloatForms : public Forms {
 protected:
  // In the text, {0} is the width of F, and {1} each rounding.
  template <class F, class Result = F>
  void check_rounded(const std::string& pattern,
                     const std::type_identity_t<std::function<Result(F, F, F)>>& oracle) {
    for (const auto& rounding : roundings) {
      check(
          fmt::format(fmt::runtime(pattern), 8 * sizeof(F), rounding.first), float_samples<F>(),
          [&](const Operands& x) {
            std::fesetround(rounding.second);
            const Result result = oracle(as<F>(x.a), as<F>(x.b), as<F>(x.c));
            std::fesetround(FE_TONEAREST);
            return bits_of(result);
          },
          same_number<Result>);
      if (pattern.find("{1}") == std::string::npos) return;
    }
  }

  template <class F>
  void check_arithmetic() {
    check_rounded<F>("add.{1}.f{0} d{0}, a{0}, b{0}", [](F a, F b, F) { return a + b; });
    check_rounded<F>("sub.{1}.f{0} d{0}, a{0}, b{0}", [](F a, F b, F) { return a - b; });
    check_rounded<F>("mul.{1}.f{0} d{0}, a{0}, b{0}", [](F a, F b, F) { return a * b; });
    check_rounded<F>("div.{1}.f{0} d{0}, a{0}, b{0}", [](F a, F b, F) { return a / b; });
    check_rounded<F>("fma.{1}.f{0} d{0}, a{0}, b{0}, c{0}", [](F a, F b, F c) { return std::fma(a, b, c); });
    check_rounded<F>("rcp.{1}.f{0} d{0}, a{0}", [](F a, F, F) { return 1 / a; });
    check_rounded<F>("sqrt.{1}.f{0} d{0}, a{0}", [](F a, F, F) { return std::sqrt(a); });
    check_rounded<F>("mul.f{0} d{0}, a{0}, -1.5e-1", [](F a, F, F) { return a * static_cast<F>(-0.15); });
    check_rounded<F>("abs.f{0} d{0}, a{0}", [](F a, F, F) { return std::fabs(a); });
    check_rounded<F>("neg.f{0} d{0}, a{0}", [](F a, F, F) { return -a; });
    check_rounded<F>("copysign.f{0} d{0}, a{0}, b{0}", [](F a, F b, F) { return std::copysign(b, a); });
    check_rounded<F>("min.f{0} d{0}, a{0}, b{0}",
                     [](F a, F b, F) { return a == 0 && b == 0 ? -(-a - b) : std::fmin(a, b); });
    check_rounded<F>("max.f{0} d{0}, a{0}, b{0}",
                     [](F a, F b, F) { return a == 0 && b == 0 ? a + b : std::fmax(a, b); });
  }

  template <class F>
  void check_comparisons() {
    const std::pair<std::string, std::function<bool(F, F)>> relations[] = {
        {"eq", std::equal_to()}, {"ne", [](F a, F b) { return a < b || a > b; }},
        {"lt", std::less()},     {"le", std::less_equal()},
        {"gt", std::greater()},  {"ge", std::greater_equal()}};
    const auto compare = [&](const std::string& name, const std::function<bool(F, F)>& holds) {
      check(fmt::format("setp.{0}.f{1} dp, a{1}, b{1}", name, 8 * sizeof(F)), float_samples<F>(),
            [&](auto x) { return holds(as<F>(x.a), as<F>(x.b)); });
    };
    for (const auto& relation : relations) {
      compare(relation.first, relation.second);
      compare(relation.first + "u",
              [&](F a, F b) { return std::isnan(a) || std::isnan(b) || relation.second(a, b); });
    }
    compare("nan", [](F a, F b) { return std::isnan(a) || std::isnan(b); });
    compare("num", [](F a, F b) { return !std::isnan(a) && !std::isnan(b); });
  }

  template <class F>
  void check_classes() {
    const auto is_subnormal = [](F a) { return a != 0 && std::fabs(a) < std::numeric_limits<F>::min(); };
    const std::pair<std::string, std::function<bool(F)>> classes[] = {
        {"finite", [](F a) { return std::isfinite(a); }},
        {"infinite", [](F a) { return std::isinf(a); }},
        {"number", [](F a) { return !std::isnan(a); }},
        {"notanumber", [](F a) { return std::isnan(a); }},
        {"normal", [&](F a) { return std::isfinite(a) && !is_subnormal(a); }},
        {"subnormal", is_subnormal}};
    for (const auto& it : classes)
      check(fmt::format("testp.{0}.f{1} dp, a{1}", it.first, 8 * sizeof(F)), float_samples<F>(),
            [&](auto x) { return it.second(as<F>(x.a)); });
  }

  template <class F, class Integer>
  void check_conversions() {
    using Limits = std::numeric_limits<Integer>;
    const int bits = 8 * sizeof(F), width = 8 * sizeof(Integer);
    const std::string type = fmt::format("{}{}", Limits::is_signed ? 's' : 'u', width);
    Samples numbers = float_samples<F>();
    std::erase_if(numbers, [](const Operands& x) { return std::isnan(as<F>(x.a)); });
    const Samples wholes = samples_of(
        {0, 1, 0x1000001, 0x7fffffff, 0xffffffff, 0x20000000000001, INT64_MAX, 0x8000008000000001, ~0ULL},
        [](std::mt19937_64& random) { return random() >> random() % 64; });
    for (const auto& rounding : roundings) {
      const auto rounded = [&](auto compute) {
        std::fesetround(rounding.second);
        const auto result = compute();
        std::fesetround(FE_TONEAREST);
        return result;
      };
      check(fmt::format("cvt.{0}i.{1}.f{2} d{3}, a{2}", rounding.first, type, bits, width), numbers,
            [&](auto x) {
              const long double whole = rounded([&] { return std::nearbyint(as<F>(x.a)); });
              return static_cast<Integer>(std::clamp<long double>(whole, Limits::min(), Limits::max()));
            });
      check(fmt::format("cvt.{0}.f{2}.{1} d{2}, a{3}", rounding.first, type, bits, width), wholes,
            [&](auto x) {
              const long double exact = static_cast<Integer>(x.a);
              return bits_of(rounded([&] { return static_cast<F>(exact); }));
            });
    }
  }

  // An approximate instruction may be off by the error that PTX allows it.
  void check_near(const std::string& text, double (*exact)(double), float least, float most, double error) {
    Samples samples;
    for (int i = 0; i <= 500; ++i)
      samples.push_back({bits_of(least + (most - least) * static_cast<float>(i) / 500)});
    check(
        text, samples, [&](auto x) { return bits_of(static_cast<float>(exact(f32(x.a)))); },
        [&](std::uint64_t got, std::uint64_t wanted) {
          return std::fabs(f32(got) - f32(wanted)) <= error * std::max(1.0F, std::fabs(f32(wanted)));
        });
  }
};

TEST_P(FloatForms, Arithmetic) {
  check_arithmetic<float>();
  check_arithmetic<double>();
  check_rounded<double>("atom.add.f64 t64, [at], b64; ld.b64 d64, [at]",
                        [](double a, double b, double) { return a + b; });
}

TEST_P(FloatForms, Modifiers) {
  const auto flush = [](float a) { return std::fpclassify(a) == FP_SUBNORMAL ? a * 0 : a; };
  const auto clamp = [](float a) { return std::isnan(a) || a <= 0 ? 0 : std::min(a, 1.0F); };
  check_rounded<float>("add.{1}.ftz.f32 d32, a32, b32",
                       [&](float a, float b, float) { return flush(flush(a) + flush(b)); });
  check_rounded<float>("mul.{1}.sat.f32 d32, a32, b32",
                       [&](float a, float b, float) { return clamp(a * b); });
  check_rounded<float>("cvt.ftz.sat.f32.f32 d32, a32",
                       [&](float a, float, float) { return clamp(flush(a)); });
  check_rounded<float>("max.NaN.f32 d32, a32, 0f3F800000",
                       [](float a, float, float) { return std::isnan(a) ? a : std::max(a, 1.0F); });
  check_rounded<float>("atom.global.add.f32 t32, [at], b32; ld.b32 d32, [at]",
                       [&](float a, float b, float) { return flush(flush(a) + flush(b)); });
  check("setp.eq.ftz.f32 dp, a32, b32", float_samples<float>(),
        [&](auto x) { return flush(f32(x.a)) == flush(f32(x.b)); });
}

TEST_P(FloatForms, ExtremesOfMagnitudes) {
  const auto sign = [](float a, float b) { return std::copysign(1.0F, a) * std::copysign(1.0F, b); };
  check_rounded<float>("min.xorsign.abs.f32 d32, a32, b32", [&](float a, float b, float) {
    return sign(a, b) * std::fmin(std::fabs(a), std::fabs(b));
  });
  check_rounded<float>("max.NaN.xorsign.abs.f32 d32, a32, b32", [&](float a, float b, float) {
    return std::isnan(a) || std::isnan(b) ? NAN : sign(a, b) * std::max(std::fabs(a), std::fabs(b));
  });
}

TEST_P(FloatForms, Comparisons) {
  check_comparisons<float>();
  check_comparisons<double>();
  check_classes<float>();
  check_classes<double>();
  check("slct.b32.f32 d32, b32, c32, a32", float_samples<float>(),
        [](auto x) { return f32(x.a) >= 0 ? x.b : x.c; });
  check("slct.ftz.f32.f32 d32, 1.5, c32, a32", float_samples<float>(),
        [](auto x) { return f32(x.a) > -std::numeric_limits<float>::min() ? bits_of(1.5F) : x.c; });
}

TEST_P(FloatForms, ConversionsToTf32) {
  Samples samples = float_samples<float>();
  std::erase_if(samples, [](const Operands& x) { return std::isnan(f32(x.a)); });
  for (const std::uint64_t tie : {0x3f801000U, 0x3f803000U, 0xbf801000U, 0x1000U, 0x7f7ff000U})
    samples.push_back({tie});
  const auto rounded = [](const Operands& x, double (*to_whole)(double)) {
    const double unit = std::ldexp(1.0, std::clamp(std::ilogb(f32(x.a)), -126, 127) - 10);
    return static_cast<float>(to_whole(f32(x.a) / unit) * unit);
  };
  check("cvt.rna.tf32.f32 d32, a32", samples, [&](auto x) { return bits_of(rounded(x, std::round)); });
  check("cvt.rn.tf32.f32 d32, a32", samples, [&](auto x) { return bits_of(rounded(x, std::nearbyint)); });
  check("cvt.rz.relu.tf32.f32 d32, a32", samples,
        [&](auto x) { return bits_of(std::max(0.0F, rounded(x, std::trunc))); });
  check("cvt.rna.satfinite.tf32.f32 d32, a32", samples,
        [&](auto x) { return bits_of(std::clamp(rounded(x, std::round), -0x1.ffcp127F, 0x1.ffcp127F)); });
}

// They have 20 bits of fraction, of which the last few may be wrong.
TEST_P(FloatForms, CoarseReciprocals) {
  const auto flush = [](double a) { return std::fpclassify(a) == FP_SUBNORMAL ? a * 0 : a; };
  const auto is_near = [](std::uint64_t got, std::uint64_t wanted) {
    if (std::isnan(f64(wanted))) return std::isnan(f64(got));
    return got << 32 == 0 && (got == wanted || std::fabs(f64(got) / f64(wanted) - 1) < 0x1p-18);
  };
  check(
      "rcp.approx.ftz.f64 d64, a64", float_samples<double>(),
      [&](auto x) { return bits_of(flush(1 / flush(f64(x.a)))); }, is_near);
  check(
      "rsqrt.approx.ftz.f64 d64, a64", float_samples<double>(),
      [&](auto x) { return bits_of(1 / std::sqrt(flush(f64(x.a)))); }, is_near);
}

TEST_P(FloatForms, Conversions) {
  check_conversions<float, std::int16_t>();
  check_conversions<float, std::int32_t>();
  check_conversions<float, std::uint32_t>();
  check_conversions<float, std::int64_t>();
  check_conversions<float, std::uint64_t>();
  check_conversions<double, std::int32_t>();
  check_conversions<double, std::uint32_t>();
  check_conversions<double, std::int64_t>();
  check_conversions<double, std::uint64_t>();
  check_rounded<double, float>("cvt.{1}.f32.f64 d32, a64",
                               [](double a, double, double) { return static_cast<float>(a); });
  check_rounded<float, double>("cvt.f64.f32 d64, a32", [](float a, float, float) { return a; });
  check_rounded<float>("cvt.{1}i.f32.f32 d32, a32", [](float a, float, float) { return std::nearbyint(a); });
  check_rounded<double>("cvt.{1}i.f64.f64 d64, a64",
                        [](double a, double, double) { return std::nearbyint(a); });
}

TEST_P(FloatForms, Approximations) {
  check("div.approx.f32 d32, a32, b32", {{bits_of(0x1p127F), bits_of(0x1.8p126F)}}, [](auto) { return 0; });
  check_near("sin.approx.f32 d32, a32", std::sin, -3, 3, 0x1p-20);
  check_near("cos.approx.ftz.f32 d32, a32", std::cos, -3, 3, 0x1p-20);
  check_near("ex2.approx.f32 d32, a32", std::exp2, -20, 20, 0x1p-21);
  check_near("lg2.approx.f32 d32, a32", std::log2, 0.01F, 100, 0x1p-21);
  check_near("tanh.approx.f32 d32, a32", std::tanh, -5, 5, 0x1p-10);
  check_near("sqrt.approx.f32 d32, a32", std::sqrt, 0, 100, 0x1p-21);
  check_near(
      "rsqrt.approx.f32 d32, a32", [](double a) { return 1 / std::sqrt(a); }, 0.01F, 100, 0x1p-21);
  check_near(
      "rcp.approx.f32 d32, a32", [](double a) { return 1 / a; }, 0.01F, 100, 0x1p-21);
  check_near(
      "div.full.f32 d32, 0f40400000, a32", [](double a) { return 3 / a; }, 0.01F, 100, 0x1p-21);
}

LOCKSTEP_ON_BACKENDS(FloatForms, Backend::ptx, Backend::cuda);

}  // namespace
}  // namespace lockstep::test
