// The video instructions, against their definitions in 128-bit arithmetic. Where a value on the way needs
// more than 32 bits, ptxas's code does not always follow those, so such forms take halves and bytes here.
#include "sim/ptx/forms.h"

namespace lockstep::test {
namespace {

using Operation = std::pair<std::string, std::function<Whole(Whole, Whole)>>;

const Operation arithmetic[] = {{"vadd", std::plus()},
                                {"vsub", std::minus()},
                                {"vabsdiff", [](Whole a, Whole b) { return a < b ? b - a : a - b; }},
                                {"vmin", [](Whole a, Whole b) { return a < b ? a : b; }},
                                {"vmax", [](Whole a, Whole b) { return a < b ? b : a; }}};
const Operation average{"vavrg", [](Whole a, Whole b) { return (a + b) / 2 + (a + b) % 2; }};
const Operation relations[] = {{"eq", std::equal_to()}, {"ne", std::not_equal_to()},
                               {"lt", std::less()},     {"le", std::less_equal()},
                               {"gt", std::greater()},  {"ge", std::greater_equal()}};

constexpr IntegerType u8{8, false}, s8{8, true}, u16{16, false}, s16{16, true}, u32{32, false}, s32{32, true};

// A word of parts of that many bits, each from its place in the word.
std::uint64_t from_each_part(int bits, const std::function<Whole(int shift)>& part) {
  std::uint64_t word = 0;
  for (int shift = 0; shift < 32; shift += bits) word += IntegerType{bits, false}.of(part(shift)) << shift;
  return word;
}

class VideoForms : public Forms {
 protected:
  void check(const std::string& text, const Oracle& oracle) { Forms::check(text, integer_samples(), oracle); }

  void check_simd(const Operation& operation, const IntegerType& t) {
    const std::string opcode = fmt::format("{0}{1}.{2}.{2}.{2}", operation.first, 32 / t.bits,
                                           t.is_signed ? "s32" : "u32"),
                      operands = " d32, a32, b32, c32";
    const auto at = [&](const Operands& x, int shift) {
      return operation.second(t.of(x.a >> shift), t.of(x.b >> shift));
    };
    check(opcode + operands,
          [&](auto x) { return from_each_part(t.bits, [&](int shift) { return at(x, shift); }); });
    check(opcode + ".sat" + operands,
          [&](auto x) { return from_each_part(t.bits, [&](int shift) { return t.clamp(at(x, shift)); }); });
    check(opcode + ".add" + operands, [&](auto x) {
      Whole sum = x.c;
      for (int shift = 0; shift < 32; shift += t.bits) sum += at(x, shift);
      return sum;
    });
  }
};

TEST_P(VideoForms, ScalarArithmetic) {
  for (const Operation& operation : arithmetic) {
    const std::string& opcode = operation.first;
    const auto& of = operation.second;
    check(opcode + ".s32.u32.s32 d32, a32, b32", [&](auto x) { return of(u32.of(x.a), s32.of(x.b)); });
    check(opcode + ".s32.s32.s32.sat d32, a32, b32",
          [&](auto x) { return s32.clamp(of(s32.of(x.a), s32.of(x.b))); });
    check(opcode + ".u32.u32.s32.sat d32, a32.h0, b32.h1",
          [&](auto x) { return u32.clamp(of(u16.of(x.a), s16.of(x.b >> 16))); });
    check(opcode + ".u32.u32.u32.add d32, a32.b2, b32.h0, c32",
          [&](auto x) { return of(u8.of(x.a >> 16), u16.of(x.b)) + x.c; });
    check(opcode + ".s32.s32.u32.min d32, a32.b3, b32.b0, c32",
          [&](auto x) { return std::min(of(s8.of(x.a >> 24), u8.of(x.b)), s32.of(x.c)); });
    check(opcode + ".s32.s32.s32 d32.b1, a32, b32, c32", [&](auto x) {
      return from_each_part(
          8, [&](int shift) { return shift == 8 ? of(s32.of(x.a), s32.of(x.b)) : x.c >> shift; });
    });
  }
  check("vadd.u32.u32.u32.max d32, a32.h0, 9, c32",
        [](auto x) { return std::max(u16.of(x.a) + 9, u32.of(x.c)); });
  check("vadd.u32.u32.u32.sat d32.h1, a32.h0, b32.h0, c32",
        [](auto x) { return u16.clamp(u16.of(x.a) + u16.of(x.b)) << 16 | u16.of(x.c); });
}

TEST_P(VideoForms, ScalarShiftsAndComparisons) {
  const auto limited = [](const Operands& x) { return std::min<std::uint32_t>(x.b, 32); };
  check("vshl.u32.u32.u32.clamp d32, a32, b32", [&](auto x) { return u32.of(x.a) << limited(x); });
  check("vshl.u32.u32.u32.wrap.add d32, a32.h1, b32.b0, c32",
        [](auto x) { return (u16.of(x.a >> 16) << x.b % 32) + x.c; });
  check("vshl.s32.s32.u32.sat.clamp d32, a32, 2", [](auto x) { return s32.clamp(4 * s32.of(x.a)); });
  check("vshr.s32.s32.u32.clamp d32, a32, b32", [&](auto x) { return s32.of(x.a) >> limited(x); });
  check("vshr.u32.u32.u32.wrap d32, a32, b32", [](auto x) { return u32.of(x.a) >> x.b % 32; });
  for (const Operation& relation : relations) {
    check("vset.s32.u32." + relation.first + " d32, a32, b32",
          [&](auto x) { return relation.second(s32.of(x.a), u32.of(x.b)); });
    check("vset.u32.s32." + relation.first + ".add d32, a32.b0, b32.h0, c32",
          [&](auto x) { return relation.second(u8.of(x.a), s16.of(x.b)) + x.c; });
  }
}

TEST_P(VideoForms, MultiplyAdd) {
  const auto product = [](const Operands& x) { return s32.of(x.a) * s32.of(x.b); };
  check("vmad.u32.u32.u32 d32, a32, b32, c32", [](auto x) { return x.a * x.b + x.c; });
  check("vmad.s32.s32.s32.sat d32, a32, b32, c32",
        [&](auto x) { return s32.clamp(product(x) + s32.of(x.c)); });
  check("vmad.s32.s32.s32.sat.shr7 d32, a32, b32, -c32",
        [&](auto x) { return s32.clamp((product(x) - s32.of(x.c)) >> 7); });
  check("vmad.s32.s32.s32.shr15 d32, -a32, b32, c32",
        [&](auto x) { return (s32.of(x.c) - product(x)) >> 15; });
  check("vmad.s32.u32.s32 d32, -a32.h1, -b32.b1, c32",
        [](auto x) { return u16.of(x.a >> 16) * s8.of(x.b >> 8) + x.c; });
  check("vmad.u32.u32.u32.po.shr7 d32, a32.h0, b32.h0, 126",
        [](auto x) { return (u16.of(x.a) * u16.of(x.b) + 127) / 128; });
}

TEST_P(VideoForms, Simd) {
  for (const IntegerType& t : {u8, s8, u16, s16}) {
    for (const Operation& operation : arithmetic) check_simd(operation, t);
    check_simd(average, t);
    for (const Operation& relation : relations) {
      check(fmt::format("vset{0}.{1}.{1}.{2} d32, a32, b32, c32", 32 / t.bits, t.is_signed ? "s32" : "u32",
                        relation.first),
            [&](auto x) {
              return from_each_part(
                  t.bits, [&](int shift) { return relation.second(t.of(x.a >> shift), t.of(x.b >> shift)); });
            });
    }
  }
}

TEST_P(VideoForms, SimdSelectorsAndMasks) {
  check("vsub2.s32.u32.s32.sat d32.h1, a32.h20, b32.h13, c32",
        [](auto x) { return s16.clamp(u16.of(x.b) - s16.of(x.a >> 16)) << 16 | u16.of(x.c); });
  check("vsub4.u32.u32.u32 d32.b20, a32.b0617, b32.b4152, c32", [](auto x) {
    return u8.of((x.b >> 16) - (x.a >> 8)) << 16 | u8.of((x.b >> 24) - (x.a >> 16)) | (x.c & 0xff00ff00);
  });
  check("vset4.u32.u32.lt.add d32.b31, a32.b0000, b32, c32",
        [](auto x) { return x.c + (u8.of(x.a) < u8.of(x.b >> 8)) + (u8.of(x.a) < u8.of(x.b >> 24)); });
}

LOCKSTEP_ON_BACKENDS(VideoForms, Backend::ptx, Backend::cuda);

}  // namespace
}  // namespace lockstep::test
