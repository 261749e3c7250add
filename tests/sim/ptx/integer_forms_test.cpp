// Integer instructions, against the host's 128-bit arithmetic and against bit-by-bit definitions.
#include "sim/ptx/forms.h"

namespace lockstep::test {
namespace {

constexpr IntegerType integer_types[] = {{16, false}, {16, true},  {32, false},
                                         {32, true},  {64, false}, {64, true}};

bool bit_at(std::uint64_t word, int place) { return (word >> place & 1) != 0; }

std::uint64_t from_each_bit(int count, const std::function<bool(int)>& bit) {
  std::uint64_t word = 0;
  for (int i = 0; i < count; ++i) word |= std::uint64_t{bit(i)} << i;
  return word;
}

class IntegerForms : public Forms {
 protected:
  void check(const std::string& text, const Oracle& oracle) { Forms::check(text, integer_samples(), oracle); }
};

TEST_P(IntegerForms, Arithmetic) {
  for (const IntegerType& t : integer_types) {
    const auto product = [&](const Operands& x) {
      return static_cast<unsigned __int128>(t.of(x.a)) * t.of(x.b);
    };
    check(t.form("add"), [&](auto x) { return t.of(x.a) + t.of(x.b); });
    check(t.form("sub"), [&](auto x) { return t.of(x.a) - t.of(x.b); });
    check(t.form("mul.lo"), product);
    check(t.form("mul.hi"), [&](auto x) { return product(x) >> t.bits; });
    check(t.form("mad.lo", "abc"), [&](auto x) { return product(x) + x.c; });
    check(t.form("mad.hi", "abc"), [&](auto x) { return (product(x) >> t.bits) + x.c; });
    check(t.form("min"), [&](auto x) { return std::min(t.of(x.a), t.of(x.b)); });
    check(t.form("max"), [&](auto x) { return std::max(t.of(x.a), t.of(x.b)); });
    check(t.form("sad", "abc"),
          [&](auto x) { return x.c + std::max(t.of(x.a) - t.of(x.b), t.of(x.b) - t.of(x.a)); });
    Samples divisible = integer_samples();
    std::erase_if(divisible, [&](const Operands& x) { return t.of(x.b) == 0; });  // PTX does not say.
    Forms::check(t.form("div"), divisible, [&](auto x) { return t.of(x.a) / t.of(x.b); });
    Forms::check(t.form("rem"), divisible, [&](auto x) { return t.of(x.a) % t.of(x.b); });
    if (t.is_signed) check(t.form("neg", "a"), [&](auto x) { return -t.of(x.a); });
    if (t.is_signed) check(t.form("abs", "a"), [&](auto x) { return std::max(t.of(x.a), -t.of(x.a)); });
    if (t.bits == 64) continue;
    check(fmt::format("mul.wide.{0} d{1}, a{2}, b{2}", t.name(), 2 * t.bits, t.bits), product);
    check(fmt::format("mad.wide.{0} d{1}, a{2}, b{2}, c{1}", t.name(), 2 * t.bits, t.bits),
          [&](auto x) { return product(x) + x.c; });
  }
}

TEST_P(IntegerForms, SpecialArithmetic) {
  const IntegerType s32{32, true};
  check(s32.form("add.sat"),
        [&](auto x) { return std::clamp(s32.of(x.a) + s32.of(x.b), s32.least(), s32.most()); });
  check(s32.form("sub.sat"),
        [&](auto x) { return std::clamp(s32.of(x.a) - s32.of(x.b), s32.least(), s32.most()); });
  for (const bool is_signed : {false, true}) {
    const IntegerType word{32, is_signed}, short_word{24, is_signed}, byte{8, is_signed};
    check(word.form("mul24.lo"), [&](auto x) { return short_word.of(x.a) * short_word.of(x.b); });
    check(word.form("mad24.hi", "abc"),
          [&](auto x) { return (short_word.of(x.a) * short_word.of(x.b) >> 16) + x.c; });
    check(word.form("dp4a." + word.name(), "abc"), [&](auto x) {
      Whole sum = x.c;
      for (const int shift : {0, 8, 16, 24}) sum += byte.of(x.a >> shift) * byte.of(x.b >> shift);
      return sum;
    });
    for (const int skipped : {0, 16}) {
      const IntegerType half{16, is_signed};
      check(word.form((skipped == 0 ? "dp2a.lo." : "dp2a.hi.") + word.name(), "abc"), [&](auto x) {
        return x.c + half.of(x.a) * byte.of(x.b >> skipped) +
               half.of(x.a >> 16) * byte.of(x.b >> (skipped + 8));
      });
    }
  }
  const std::string halves =
                        "{ .reg .b32 al, ah, bl, bh, l, h; mov.b64 {al, ah}, a64; mov.b64 {bl, bh}, b64; ",
                    joined = "; mov.b64 d64, {l, h}; } mov.b32 t32, 0";
  check(halves + "add.cc.u32 l, al, bl; addc.u32 h, ah, bh" + joined, [](auto x) { return x.a + x.b; });
  check(halves + "sub.cc.u32 l, al, bl; subc.u32 h, ah, bh" + joined, [](auto x) { return x.a - x.b; });
  check("sub.cc.u64 t64, a64, b64; addc.u64 d64, 0, 0", [](auto x) { return x.a >= x.b; });
  check("add.cc.u64 t64, a64, b64; subc.u64 d64, 0, 0", [](auto x) { return x.a + x.b < x.a ? 0 : -1; });
  check("mad.lo.cc.u64 t64, a64, b64, c64; madc.hi.u64 d64, a64, b64, 0",
        [](auto x) { return (static_cast<unsigned __int128>(x.a) * x.b + x.c) >> 64; });
}

TEST_P(IntegerForms, SaturatedProducts) {
  const IntegerType s32{32, true}, s24{24, true};
  check(s32.form("mad.hi.sat", "abc"),
        [&](auto x) { return s32.clamp((s32.of(x.a) * s32.of(x.b) >> 32) + s32.of(x.c)); });
  check(s32.form("mad24.hi.sat", "abc"),
        [&](auto x) { return s32.clamp((s24.of(x.a) * s24.of(x.b) >> 16) + s32.of(x.c)); });
}

TEST_P(IntegerForms, PackedHalvesAndRectifiers) {
  for (const IntegerType& t : {IntegerType{16, false}, {16, true}}) {
    const auto each_half = [&](const std::string& opcode, const std::function<Whole(Whole, Whole)>& oracle) {
      check(opcode + "." + t.name() + "x2 d32, a32, b32", [&](auto x) {
        return (oracle(t.of(x.a), t.of(x.b)) & 0xffff) + oracle(t.of(x.a >> 16), t.of(x.b >> 16)) * 0x10000;
      });
    };
    each_half("add", std::plus());
    each_half("min", [](Whole a, Whole b) { return std::min(a, b); });
    each_half("max", [](Whole a, Whole b) { return std::max(a, b); });
    if (!t.is_signed) continue;
    each_half("min.relu", [](Whole a, Whole b) { return a < 0 || b < 0 ? 0 : std::min(a, b); });
    each_half("max.relu", [](Whole a, Whole b) { return std::max({a, b, Whole{0}}); });
  }
  const IntegerType s32{32, true};
  check(s32.form("min.relu"), [&](auto x) { return std::max<Whole>(std::min(s32.of(x.a), s32.of(x.b)), 0); });
  check(s32.form("max.relu"), [&](auto x) { return std::max({s32.of(x.a), s32.of(x.b), Whole{0}}); });
}

TEST_P(IntegerForms, NamedPermutations) {
  // Which of the eight bytes goes to each place, for each choice.
  const std::pair<std::string, int (*)(int, int)> modes[] = {
      {"f4e", [](int place, int choice) { return choice + place; }},
      {"b4e", [](int place, int choice) { return (choice - place + 8) % 8; }},
      {"rc8", [](int, int choice) { return choice; }},
      {"ecl", [](int place, int choice) { return std::max(place, choice); }},
      {"ecr", [](int place, int choice) { return std::min(place, choice); }},
      {"rc16", [](int place, int choice) { return choice % 2 * 2 + place % 2; }}};
  for (const auto& mode : modes) {
    check("prmt.b32." + mode.first + " d32, a32, b32, c32", [&](auto x) {
      return from_each_bit(32, [&](int i) {
        const int byte = mode.second(i / 8, x.c % 4);
        return bit_at(byte < 4 ? x.a : x.b, byte % 4 * 8 + i % 8);
      });
    });
  }
}

TEST_P(IntegerForms, SearchesAndTestsOfBits) {
  check("and.b32 b32, b32, 31; and.b32 c32, c32, 15; sub.s32 c32, c32, 8; fns.b32 d32, a32, b32, c32",
        [](auto x) {
          const int base = x.b % 32, offset = static_cast<int>(x.c % 16) - 8;
          std::vector<int> found;
          for (int i = offset < 0 ? 0 : base; i <= (offset > 0 ? 31 : base); ++i) {
            if (bit_at(x.a, i)) found.insert(offset < 0 ? found.begin() : found.end(), i);
          }
          const int wanted = std::max(std::abs(offset), 1);
          return std::ssize(found) < wanted ? -1 : found[wanted - 1];
        });
  const auto common = [](const Operands& x) { return static_cast<std::uint32_t>(x.a & x.b); };
  check("lop3.or.b32 d32|tp, a32, b32, c32, 0xc0, cp", common);
  check("lop3.or.b32 _|dp, a32, b32, c32, 0xc0, cp",
        [&](auto x) { return common(x) != 0 || bit_at(x.c, 0); });
  check("lop3.and.b32 a32|dp, a32, b32, c32, 0xc0, !cp",
        [&](auto x) { return common(x) != 0 && !bit_at(x.c, 0); });
  check("slct.b64.s32 d64, a64, b64, c32", [](auto x) { return bit_at(x.c, 31) ? x.b : x.a; });
}

TEST_P(IntegerForms, PackingConversions) {
  const IntegerType s32{32, true};
  for (const int bits : {2, 4, 8, 16}) {
    for (const IntegerType& t : {IntegerType{bits, false}, {bits, true}}) {
      check("cvt.pack.sat." + t.name() + (bits == 16 ? ".s32 d32, a32, b32" : ".s32.b32 d32, a32, b32, c32"),
            [&](auto x) {
              return from_each_bit(32, [&](int i) {
                return i >= 2 * bits ? bit_at(x.c, i - 2 * bits)
                                     : bit_at(t.clamp(s32.of(i < bits ? x.b : x.a)), i % bits);
              });
            });
    }
  }
  check("cvt.rn.sat.f32.s32 d32, a32", [&](auto x) { return bits_of(s32.of(x.a) > 0 ? 1.0F : 0.0F); });
  check("cvt.rn.sat.f64.u64 d64, a64", [](auto x) { return bits_of(x.a > 0 ? 1.0 : 0.0); });
}

TEST_P(IntegerForms, VectorAndWideRegisters) {
  const auto low = [](std::uint64_t word) { return word & 0xffffffff; };
  const std::string vectors = ".reg .v4 .b32 v<2>; .reg .v2 .b32 pair; .reg .b128 w, wide; ";
  check(vectors + "mov.v4.b32 v0, {a32, b32, c32, 7}; mov.v4.b32 v1, v0; mad.lo.u32 d32, v1.y, v1.a, v1.b",
        [](auto x) { return 7 * x.b + x.c; });
  check(vectors + "mov.b64 pair, a64; @cp mov.v2.b32 pair, {pair.y, pair.x}; mov.b64 d64, pair",
        [](auto x) { return std::rotl(x.a, bit_at(x.c, 0) ? 32 : 0); });
  check(vectors + "ld.v2.b32 pair, [at]; mov.b32 pair.g, b32; st.v2.b32 [at], pair; ld.b64 d64, [at]",
        [&](auto x) { return x.b << 32 | low(x.a); });
  check(
      vectors + "mov.b128 w, {a64, b64}; mov.b128 wide, w; mov.b128 {t64, d64}, wide; sub.u64 d64, d64, t64",
      [](auto x) { return x.b - x.a; });
  check(vectors + "mov.b128 w, {c32, c32, a32, b32}; mov.b128 {_, d64}, w",
        [&](auto x) { return x.b << 32 | low(x.a); });
  check(vectors + "mov.b128 w, {a64, b64}; mov.b128 v0, w; mov.b64 d64, {v0.y, v0.z}",
        [](auto x) { return x.b << 32 | x.a >> 32; });
}

TEST_P(IntegerForms, ConstantExpressions) {
  check("add.s64 d64, a64, 10 - 3 - 2 * -(1 << 2 + 1) + -7 / 2", [](auto x) { return x.a + 20; });
  check("lop3.b32 d32, a32, b32, c32, (0xf0 | 0xcc & ~0xaa ^ 0x110 >> 4 & 0)",
        [](auto x) { return x.a | (x.b & ~x.c); });
  check("ld.u64 d64, [at + 3 * 8 - 8]", [](auto x) { return x.c; });
}

TEST_P(IntegerForms, LogicAndShifts) {
  for (const IntegerType& t : integer_types) {
    const auto amount = [&](const Operands& x) { return std::min<std::uint32_t>(x.b, t.bits); };
    check(fmt::format("shr.{0} d{1}, a{1}, b32", t.name(), t.bits),
          [&](auto x) { return t.of(x.a) >> amount(x); });
    if (t.is_signed) continue;
    const auto form = [&](const char* pattern) { return fmt::format(fmt::runtime(pattern), t.bits); };
    check(form("shl.b{0} d{0}, a{0}, b32"),
          [&](auto x) { return static_cast<unsigned __int128>(x.a) << amount(x); });
    check(form("and.b{0} d{0}, a{0}, b{0}"), [](auto x) { return x.a & x.b; });
    check(form("or.b{0} d{0}, a{0}, b{0}"), [](auto x) { return x.a | x.b; });
    check(form("xor.b{0} d{0}, a{0}, -2"), [](auto x) { return x.a ^ ~1ULL; });
    check(form("not.b{0} d{0}, a{0}"), [](auto x) { return ~x.a; });
    check(form("cnot.b{0} d{0}, a{0}"), [&](auto x) { return t.of(x.a) == 0; });
    check(form("selp.b{0} d{0}, a{0}, b{0}, cp"), [](auto x) { return bit_at(x.c, 0) ? x.a : x.b; });
    check(form("mov.b{0} d{0}, a{0}; @!cp mov.b{0} d{0}, b{0}"),
          [](auto x) { return bit_at(x.c, 0) ? x.a : x.b; });
  }
  check("and.pred dp, ap, !bp", [](auto x) { return x.a & ~x.b & 1; });
  check("or.pred dp, ap, bp", [](auto x) { return (x.a | x.b) & 1; });
  check("xor.pred dp, ap, bp", [](auto x) { return (x.a ^ x.b) & 1; });
  check("not.pred dp, ap", [](auto x) { return ~x.a & 1; });
  check("lop3.b32 d32, a32, b32, c32, 0x1a", [](auto x) { return ((x.a & x.b) | x.c) ^ x.a; });
  check("shf.l.wrap.b32 d32, a32, a32, b32",
        [](auto x) { return std::rotl(static_cast<std::uint32_t>(x.a), x.b % 32); });
  check("shf.r.wrap.b32 d32, a32, a32, b32",
        [](auto x) { return std::rotr(static_cast<std::uint32_t>(x.a), x.b % 32); });
  const auto both = [](const Operands& x) { return x.c << 32 | static_cast<std::uint32_t>(x.a); };
  check("shf.l.clamp.b32 d32, a32, c32, b32",
        [&](auto x) { return both(x) << std::min<std::uint32_t>(x.b, 32) >> 32; });
  check("shf.r.clamp.b32 d32, a32, c32, b32",
        [&](auto x) { return both(x) >> std::min<std::uint32_t>(x.b, 32); });
  check("prmt.b32 d32, a32, c32, b32", [&](auto x) {
    return from_each_bit(32, [&](int i) {
      const int selector = static_cast<int>(x.b >> i / 8 * 4 & 15);
      return bit_at(both(x), selector % 8 * 8 + (selector < 8 ? i % 8 : 7));
    });
  });
  check("mov.b64 d64, {a16, b16, c16, a16}",
        [](auto x) { return (x.a & 0xffff) | (x.b & 0xffff) << 16 | (x.c & 0xffff) << 32 | x.a << 48; });
  check("mov.b32 {_, d16}, a32", [](auto x) { return x.a >> 16; });
}

TEST_P(IntegerForms, BitFields) {
  for (const IntegerType& t : std::span(integer_types).subspan(2)) {
    const auto form = [&](const char* pattern) {
      return fmt::format(fmt::runtime(pattern), t.bits, t.name());
    };
    const auto highest = [&](const Operands& x) {
      int place = t.bits - 1;
      while (place >= 0 && bit_at(x.a, place) == (t.of(x.a) < 0)) --place;
      return place;
    };
    check(form("bfind.{1} d32, a{0}"), highest);
    check(form("bfind.shiftamt.{1} d32, a{0}"),
          [&](auto x) { return highest(x) < 0 ? -1 : t.bits - 1 - highest(x); });
    const std::string small = "and.b32 b32, b32, 255; and.b32 c32, c32, 255; ";
    check(small + form("bfe.{1} d{0}, a{0}, b32, c32"), [&](auto x) {
      const int position = x.b & 255, length = x.c & 255;
      const bool sign = t.is_signed && length > 0 && bit_at(x.a, std::min(position + length - 1, t.bits - 1));
      return from_each_bit(t.bits, [&](int i) {
        return i < length && position + i < t.bits ? bit_at(x.a, position + i) : sign;
      });
    });
    if (t.is_signed) continue;
    check(small + form("not.b{0} t{0}, a{0}; bfi.b{0} d{0}, t{0}, a{0}, b32, c32"), [&](auto x) {
      const int position = x.b & 255, length = x.c & 255;
      return from_each_bit(t.bits, [&](int i) {
        return i >= position && i < position + length ? !bit_at(x.a, i - position) : bit_at(x.a, i);
      });
    });
    check(form("clz.b{0} d32, a{0}"), [&](auto x) { return t.bits - 1 - highest(x); });
    check(form("popc.b{0} d32, a{0}"), [&](auto x) { return __builtin_popcountll(t.of(x.a)); });
    check(form("brev.b{0} d{0}, a{0}"),
          [&](auto x) { return from_each_bit(t.bits, [&](int i) { return bit_at(x.a, t.bits - 1 - i); }); });
  }
}

TEST_P(IntegerForms, MasksAndExtensions) {
  for (const std::string mode : {"clamp", "wrap"}) {
    const auto limited = [&](std::uint32_t amount) {
      return static_cast<int>(mode == "wrap" ? amount % 32 : std::min(amount, 32U));
    };
    check("bmsk." + mode + ".b32 d32, a32, b32", [&](auto x) {
      return from_each_bit(32, [&](int i) { return i >= limited(x.a) && i < limited(x.a) + limited(x.b); });
    });
    for (const bool is_signed : {false, true}) {
      check(IntegerType{32, is_signed}.form("szext." + mode), [&](auto x) {
        return limited(x.b) == 0 ? 0 : IntegerType{limited(x.b), is_signed}.of(x.a);
      });
    }
  }
}

TEST_P(IntegerForms, Comparisons) {
  const std::pair<const char*, std::function<bool(Whole, Whole)>> relations[] = {
      {"eq", std::equal_to()},   {"ne", std::not_equal_to()}, {"lt", std::less()},
      {"le", std::less_equal()}, {"gt", std::greater()},      {"ge", std::greater_equal()}};
  for (const IntegerType& t : integer_types) {
    for (const auto& relation : relations)
      check(fmt::format("setp.{0}.{1} dp, a{2}, b{2}", relation.first, t.name(), t.bits),
            [&](auto x) { return relation.second(t.of(x.a), t.of(x.b)); });
  }
  check("setp.lo.u64 dp, a64, b64", [](auto x) { return x.a < x.b; });
  check("setp.ls.or.u64 dp, a64, b64, !cp", [](auto x) { return x.a <= x.b || !bit_at(x.c, 0); });
  check("setp.hi.and.u64 tp|dp, a64, b64, cp", [](auto x) { return x.a <= x.b && bit_at(x.c, 0); });
  check("set.hs.xor.u32.u64 d32, a64, b64, cp",
        [](auto x) { return (x.a >= x.b) != bit_at(x.c, 0) ? ~0U : 0; });
  check("set.eq.f32.u64 d32, a64, b64", [](auto x) { return bits_of(x.a == x.b ? 1.0F : 0.0F); });
}

TEST_P(IntegerForms, Conversions) {
  std::vector<IntegerType> types(std::begin(integer_types), std::end(integer_types));
  types.insert(types.end(), {{8, false}, {8, true}});
  for (const IntegerType& to : types) {
    for (const IntegerType& from : types) {
      // The result's register is wider than its type, where it can be.
      const std::string rest = fmt::format(".{}.{} d{}, a{}", to.name(), from.name(), std::max(to.bits, 32),
                                           std::max(from.bits, 16));
      check("cvt" + rest, [&](auto x) { return to.of(from.of(x.a)); });
      if (from.least() < to.least() || from.most() > to.most())
        check("cvt.sat" + rest, [&](auto x) { return std::clamp(from.of(x.a), to.least(), to.most()); });
    }
  }
}

TEST_P(IntegerForms, LoadsExtendAndAtomicsCombine) {
  for (const IntegerType& t :
       {IntegerType{8, false}, {8, true}, {16, false}, {16, true}, {32, false}, {32, true}}) {
    for (const char* strength : {"", ".volatile"})
      check(fmt::format("ld{}.{} d64, [at]", strength, t.name()), [&](auto x) { return t.of(x.a); });
    check(fmt::format("st.relaxed.gpu.{} [at], b64; ld.u64 d64, [at]", t.name()),
          [&](auto x) { return x.a >> t.bits << t.bits | (x.b & ~(~0ULL << t.bits)); });
  }
  const auto after = [&](const std::string& atomic, const Oracle& oracle) {
    const int bits = atomic.find("64") != std::string::npos ? 64 : 32;
    check(fmt::format("atom.{0} t{1}, [at], b{1}{2}; ld.b{1} d{1}, [at]", atomic, bits,
                      atomic.starts_with("cas") ? fmt::format(", c{}", bits) : ""),
          oracle);
  };
  const IntegerType u32{32, false};
  for (const IntegerType& t : std::span(integer_types).subspan(2)) {
    after("min." + t.name(), [&](auto x) { return std::min(t.of(x.a), t.of(x.b)); });
    after("max." + t.name(), [&](auto x) { return std::max(t.of(x.a), t.of(x.b)); });
    if (t.is_signed) continue;
    const std::string bits = std::to_string(t.bits);
    after("add.u" + bits, [](auto x) { return x.a + x.b; });
    after("and.b" + bits, [](auto x) { return x.a & x.b; });
    after("or.b" + bits, [](auto x) { return x.a | x.b; });
    after("xor.b" + bits, [](auto x) { return x.a ^ x.b; });
    after("exch.b" + bits, [](auto x) { return x.b; });
    after("cas.b" + bits, [&](auto x) { return t.of(x.a) == t.of(x.b) ? x.c : x.a; });
  }
  after("inc.u32", [&](auto x) { return u32.of(x.a) >= u32.of(x.b) ? 0 : x.a + 1; });
  after("dec.u32", [&](auto x) { return u32.of(x.a) == 0 || u32.of(x.a) > u32.of(x.b) ? x.b : x.a - 1; });
  check("atom.add.u64 d64, [at], b64", [](auto x) { return x.a; });
  check("red.release.sys.add.u64 [at], b64; ld.u64 d64, [at]", [](auto x) { return x.a + x.b; });
}

LOCKSTEP_ON_BACKENDS(IntegerForms, Backend::ptx, Backend::cuda);

}  // namespace
}  // namespace lockstep::test
