// f16, bf16 and fp8, against the host functions of the CUDA Toolkit.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>

#include <cfenv>

#include "sim/ptx/forms.h"

namespace lockstep::test {
namespace {

__half half_of(std::uint64_t bits) { return __half_raw{static_cast<unsigned short>(bits)}; }
__nv_bfloat16 bfloat_of(std::uint64_t bits) { return __nv_bfloat16_raw{static_cast<unsigned short>(bits)}; }
std::uint64_t bits_of(__half value) { return __half_raw(value).x; }
std::uint64_t bits_of(__nv_bfloat16 value) { return __nv_bfloat16_raw(value).x; }
using test::bits_of;

Samples every_code() {
  Samples samples;
  for (std::uint64_t code = 0; code <= 0xffff; ++code) samples.push_back({code});
  return samples;
}

// Near the numbers of each format and the halfway points between them, through its whole range.
const Samples& f32_to_narrow() {
  static const Samples samples = [] {
    std::mt19937_64 random(2);
    Samples all;
    for (std::uint64_t exponent = 0; exponent < 512; ++exponent) {
      for (const int fraction_bits : {2, 3, 7, 10}) {
        for (const std::uint64_t fraction : {random(), random(), ~std::uint64_t{0}, std::uint64_t{0}}) {
          const std::uint64_t near = exponent << 23 | (fraction & 0x7fffff) >> (22 - fraction_bits)
                                                                                   << (22 - fraction_bits);
          all.push_back({near + random() % 3 - 1, random()});
        }
      }
    }
    return all;
  }();
  return samples;
}

const Samples& half_samples() {
  static const Samples samples =
      samples_of({0, 0x8000, 1, 0x3ff, 0x400, 0x3c00, 0xbc00, 0x3c01, 0x3f80, 0x7bff, 0x7c00, 0xfc00, 0x7f7f,
                  0x7f80, 0xff80, 0x7fff},
                 [](std::mt19937_64& random) {
                   return random() % 2 == 0 ? random() : (random() & 0x87ff87ff) | 0x38003800;
                 });
  return samples;
}

bool same_f32(std::uint64_t got, std::uint64_t wanted) {
  return got == wanted || (std::isnan(f32(got)) && std::isnan(f32(wanted)));
}

class NarrowForms : public Forms {
 protected:
  // Either half may be off by the error that PTX allows, which is less than two units in the last place of 1.
  template <class Half>
  void check_near(const std::string& opcode, Half (*of)(std::uint64_t), float (*exact)(float), float error) {
    Samples samples;
    for (float a = -12; a <= 12; a += 0.0625F)
      samples.push_back({bits_of(Half(a)) | bits_of(Half(a / -3)) << 16});
    const auto at = [&](const Operands& x, int shift) {
      return bits_of(Half(exact(of(x.a >> shift)))) << shift;
    };
    const auto is_near = [&](std::uint64_t got, std::uint64_t wanted) {
      return std::ranges::all_of(std::array{0, 16}, [&](int shift) {
        const float right = of(wanted >> shift);
        return std::fabs(static_cast<float>(of(got >> shift)) - right) <=
               error * std::max(1.0F, std::fabs(right));
      });
    };
    check(
        opcode + " d16, a16", samples, [&](auto x) { return at(x, 0); }, is_near);
    check(
        opcode + "x2 d32, a32", samples, [&](auto x) { return at(x, 16) | at(x, 0); }, is_near);
  }

  template <class Half>
  void check_halves(const std::string& type, Half (*of)(std::uint64_t)) {
    const auto is_nan = [&](std::uint64_t bits) { return std::isnan(static_cast<float>(of(bits))); };
    const auto same = [&](std::uint64_t got, std::uint64_t wanted) {
      const auto same_half = [&](int shift) {
        return (got >> shift & 0xffff) == (wanted >> shift & 0xffff) ||
               (is_nan(got >> shift) && is_nan(wanted >> shift));
      };
      return same_half(0) && same_half(16);
    };
    const auto both = [&](const std::string& opcode, std::string_view sources,
                          const std::function<Half(Half, Half, Half)>& oracle) {
      std::string single = fmt::format("{}.{} d16", opcode, type),
                  pair = fmt::format("{}.{}x2 d32", opcode, type);
      for (const char source : sources) {
        single += fmt::format(", {}16", source);
        pair += fmt::format(", {}32", source);
      }
      const auto at = [&](const Operands& x, int shift) {
        return bits_of(oracle(of(x.a >> shift), of(x.b >> shift), of(x.c >> shift))) << shift;
      };
      check(
          single, half_samples(), [&](auto x) { return at(x, 0); }, same);
      check(
          pair, half_samples(), [&](auto x) { return at(x, 0) | at(x, 16); }, same);
    };
    both("add.rn", "ab", [](Half a, Half b, Half) { return __hadd(a, b); });
    both("sub", "ab", [](Half a, Half b, Half) { return __hsub(a, b); });
    both("mul", "ab", [](Half a, Half b, Half) { return __hmul(a, b); });
    both("min", "ab", [](Half a, Half b, Half) { return __hmin(a, b); });
    both("max", "ab", [](Half a, Half b, Half) { return __hmax(a, b); });
    both("max.NaN", "ab", [](Half a, Half b, Half) {
      return __hisnan(a) ? a : __hisnan(b) ? b : __hmax(a, b);
    });
    both("min.xorsign.abs", "ab", [&](Half a, Half b, Half) {
      return of(bits_of(__hmin(__habs(a), __habs(b))) | ((bits_of(a) ^ bits_of(b)) & 0x8000));
    });
    both("neg", "a", [](Half a, Half, Half) { return __hneg(a); });
    both("abs", "a", [](Half a, Half, Half) { return __habs(a); });
    // The Toolkit has no fma for the host. An inexact double is made odd, so that it rounds as the exact
    // value would.
    const auto fused = [](Half a, Half b, Half c) {
      const double product = double{static_cast<float>(a)} * static_cast<float>(b),
                   addend = static_cast<float>(c);
      std::feclearexcept(FE_INEXACT);
      std::fesetround(FE_TOWARDZERO);
      const double sum = product + addend;
      std::fesetround(FE_TONEAREST);
      return Half(f64(bits_of(sum) | (std::fetestexcept(FE_INEXACT) != 0 ? 1 : 0)));
    };
    both("fma.rn", "abc", fused);
    both("fma.rn.oob", "abc", fused);
    check("mov.b16 t16, 0x7ff7; fma.rn.oob." + type + " d16, t16, a16, b16", half_samples(),
          [](auto) { return 0; });
    check("setp.lt." + type + " dp, a16, b16", half_samples(),
          [&](auto x) { return __hlt(of(x.a), of(x.b)); });
    const auto less = [&](const Operands& x, int shift) { return __hlt(of(x.a >> shift), of(x.b >> shift)); };
    const std::uint64_t one = bits_of(Half(1.0F));
    check("setp.lt." + type + "x2 tp|dp, a32, b32", half_samples(), [&](auto x) { return less(x, 16); });
    check(fmt::format("set.lt.{0}x2.{0}x2 d32, a32, b32", type), half_samples(),
          [&](auto x) { return (less(x, 0) ? one : 0) | (less(x, 16) ? one << 16 : 0); });
    check("set.geu.u32." + type + "x2 d32, a32, b32", half_samples(),
          [&](auto x) { return (less(x, 0) ? 0 : 0xffffU) | (less(x, 16) ? 0 : 0xffff0000); });
    check("set.lt." + type + ".f16 d16, a16, b16", half_samples(),
          [&](auto x) { return __hlt(half_of(x.a), half_of(x.b)) ? one : 0; });
    check(
        "atom.add.noftz." + type + " t16, [at], b16; ld.b16 d16, [at]", half_samples(),
        [&](auto x) { return bits_of(__hadd(of(x.a), of(x.b))); }, same);
  }
};

TEST_P(NarrowForms, Widening) {
  const Samples codes = every_code();
  check(
      "cvt.f32.f16 d32, a16", codes, [](auto x) { return bits_of(__half2float(half_of(x.a))); }, same_f32);
  check(
      "cvt.f32.bf16 d32, a16", codes, [](auto x) { return bits_of(__bfloat162float(bfloat_of(x.a))); },
      same_f32);
  check("cvt.rzi.s32.f16 d32, a16", half_samples(), [](auto x) { return __half2int_rz(half_of(x.a)); });
  for (const auto& format : {std::pair("e4m3", __NV_E4M3), std::pair("e5m2", __NV_E5M2)}) {
    const Samples some(codes.begin() + 0x7700, codes.begin() + 0x8100);
    check(fmt::format("cvt.rn.f16x2.{}x2 d32, a16", format.first), some, [&](auto x) {
      const __half2_raw pair = __nv_cvt_fp8x2_to_halfraw2(x.a, format.second);
      return std::uint64_t{pair.y} << 16 | pair.x;
    });
  }
}

TEST_P(NarrowForms, Narrowing) {
  const Samples& samples = f32_to_narrow();
  check("cvt.rn.f16.f32 d16, a32", samples, [](auto x) { return bits_of(__float2half_rn(f32(x.a))); });
  check("cvt.rz.f16.f32 d16, a32", samples, [](auto x) { return bits_of(__float2half_rz(f32(x.a))); });
  check("cvt.rm.f16.f32 d16, a32", samples, [](auto x) { return bits_of(__float2half_rd(f32(x.a))); });
  check("cvt.rp.f16.f32 d16, a32", samples, [](auto x) { return bits_of(__float2half_ru(f32(x.a))); });
  check("cvt.rn.bf16.f32 d16, a32", samples, [](auto x) { return bits_of(__float2bfloat16_rn(f32(x.a))); });
  check("cvt.rz.bf16.f32 d16, a32", samples, [](auto x) { return bits_of(__float2bfloat16_rz(f32(x.a))); });
  check("cvt.rm.bf16.f32 d16, a32", samples, [](auto x) { return bits_of(__float2bfloat16_rd(f32(x.a))); });
  check("cvt.rp.bf16.f32 d16, a32", samples, [](auto x) { return bits_of(__float2bfloat16_ru(f32(x.a))); });
  check("cvt.rn.f16.s32 d16, b32", samples,
        [](auto x) { return bits_of(__int2half_rn(static_cast<int>(x.b))); });
  check("cvt.rm.f16.s16 d16, b16", samples,
        [](auto x) { return bits_of(__short2half_rd(static_cast<short>(x.b))); });
  check("cvt.rn.bf16.u64 d16, b64", samples, [](auto x) { return bits_of(__ull2bfloat16_rn(x.b)); });
  Samples doubles = samples;
  std::erase_if(doubles, [](const Operands& x) { return std::isnan(f32(x.a)); });
  for (Operands& x : doubles) x.a = bits_of(double{f32(x.a)}) | (std::isinf(f32(x.a)) ? 0 : x.b % 2);
  check("cvt.rn.f16.f64 d16, a64", doubles, [](auto x) { return bits_of(__double2half(f64(x.a))); });
  check("cvt.rn.bf16.f64 d16, a64", doubles, [](auto x) { return bits_of(__double2bfloat16(f64(x.a))); });
}

// The Toolkit's functions take the lower half first, and PTX the upper.
TEST_P(NarrowForms, NarrowingPairs) {
  const Samples& samples = f32_to_narrow();
  check("cvt.rn.f16x2.f32 d32, b32, a32", samples, [](auto x) {
    const __half2_raw pair = __floats2half2_rn(f32(x.a), f32(x.b));
    return std::uint64_t{pair.y} << 16 | pair.x;
  });
  check("cvt.rn.bf16x2.f32 d32, b32, a32", samples, [](auto x) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(f32(x.a), f32(x.b));
    return std::uint64_t{pair.y} << 16 | pair.x;
  });
  for (const auto& format : {std::pair("e4m3", __NV_E4M3), std::pair("e5m2", __NV_E5M2)}) {
    check(fmt::format("cvt.rn.satfinite.{}x2.f32 d16, b32, a32", format.first), samples, [&](auto x) {
      return __nv_cvt_float2_to_fp8x2({f32(x.a), f32(x.b)}, __NV_SATFINITE, format.second);
    });
    check(fmt::format("cvt.rn.satfinite.{}x2.f16x2 d16, b32", format.first), samples, [&](auto x) {
      return __nv_cvt_halfraw2_to_fp8x2(
          {static_cast<unsigned short>(x.b), static_cast<unsigned short>(x.b >> 16)}, __NV_SATFINITE,
          format.second);
    });
  }
}

TEST_P(NarrowForms, Arithmetic) {
  check_halves<__half>("f16", half_of);
  check_halves<__nv_bfloat16>("bf16", bfloat_of);
}

TEST_P(NarrowForms, Approximations) {
  check_near("ex2.approx.f16", half_of, std::exp2, 0x1p-9);
  check_near("tanh.approx.f16", half_of, std::tanh, 0x1p-9);
  check_near("ex2.approx.ftz.bf16", bfloat_of, std::exp2, 0x1p-6);
  check_near("tanh.approx.bf16", bfloat_of, std::tanh, 0x1p-6);
  check("ex2.approx.ftz.bf16 d16, a16", {{bits_of(__nv_bfloat16(-130.0F))}}, [](auto) { return 0; });
}

TEST_P(NarrowForms, ComparisonsThatFlush) {
  const auto flushed = [](std::uint64_t bits) {
    const float value = half_of(bits);
    return std::fabs(value) < 0x1p-14F ? 0 : value;
  };
  const auto less = [&](const Operands& x, int shift) {
    return flushed(x.a >> shift) < flushed(x.b >> shift);
  };
  check("setp.lt.ftz.f16 dp, a16, b16", half_samples(), [&](auto x) { return less(x, 0); });
  check("set.lt.ftz.s16.f16 d16, a16, b16", half_samples(), [&](auto x) { return less(x, 0) ? -1 : 0; });
  check("set.lt.ftz.u32.f16x2 d32, a32, b32", half_samples(),
        [&](auto x) { return (less(x, 0) ? 0xffffU : 0) + (less(x, 16) ? 0xffff0000 : 0); });
}

LOCKSTEP_ON_BACKENDS(NarrowForms, Backend::ptx, Backend::cuda);

}  // namespace
}  // namespace lockstep::test
