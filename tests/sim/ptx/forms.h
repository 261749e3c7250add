// Runs one PTX instruction on many operands. On cuda the driver compiles the same text.
#pragma once

#include <fmt/core.h>

#include <bit>
#include <cmath>
#include <list>
#include <random>

#include "lockstep/crc32.h"
#include "sim/ptx/kernel_test.h"

namespace lockstep::test {

struct Operands {
  std::uint64_t a, b, c;
};
using Samples = std::vector<Operands>;

inline float f32(std::uint64_t bits) { return std::bit_cast<float>(static_cast<std::uint32_t>(bits)); }
inline double f64(std::uint64_t bits) { return std::bit_cast<double>(bits); }
inline std::uint64_t bits_of(float value) { return std::bit_cast<std::uint32_t>(value); }
inline std::uint64_t bits_of(double value) { return std::bit_cast<std::uint64_t>(value); }

// Each pair of the edges, and then what `draw` gives.
inline Samples samples_of(const std::vector<std::uint64_t>& edges,
                          const std::function<std::uint64_t(std::mt19937_64&)>& draw) {
  std::mt19937_64 random(1);
  Samples samples;
  for (const std::uint64_t a : edges) {
    for (const std::uint64_t b : edges) samples.push_back({a, b, edges[random() % edges.size()]});
  }
  for (int i = 0; i < 600; ++i) samples.push_back({draw(random), draw(random), draw(random)});
  return samples;
}

using Whole = __int128;

struct IntegerType {
  Whole of(std::uint64_t raw) const {
    const Whole value = raw & ((Whole{1} << bits) - 1);
    return is_signed && value >> (bits - 1) != 0 ? value - (Whole{1} << bits) : value;
  }
  Whole least() const { return is_signed ? -(Whole{1} << (bits - 1)) : 0; }
  Whole most() const { return least() + (Whole{1} << bits) - 1; }
  Whole clamp(Whole value) const { return std::clamp(value, least(), most()); }
  std::string name() const { return fmt::format("{}{}", is_signed ? 's' : 'u', bits); }

  // "add" becomes "add.s32 d32, a32, b32".
  std::string form(const std::string& opcode, std::string_view sources = "ab") const {
    std::string text = fmt::format("{}.{} d{}", opcode, name(), bits);
    for (const char source : sources) text += fmt::format(", {}{}", source, bits);
    return text;
  }

  int bits;
  bool is_signed;
};

inline const Samples& integer_samples() {
  static const Samples samples =
      samples_of({0,          1,          2,          7,         15,         16,    31,     32,     33,
                  63,         64,         65,         0x7f,      0x80,       0xff,  0x7fff, 0x8000, 0xffff,
                  0x7fffffff, 0x80000000, 0xffffffff, INT64_MAX, 1ULL << 63, ~1ULL, ~0ULL},
                 [](std::mt19937_64& random) { return random() >> random() % 64; });
  return samples;
}

class Forms : public KernelTest {
 protected:
  using Oracle = std::function<std::uint64_t(const Operands&)>;
  using Same = std::function<bool(std::uint64_t got, std::uint64_t wanted)>;

  // The text reads a16, a32, a64 or ap, and likewise b and c. It sets one of d16, d32, d64 and dp. A
  // predicate is its operand's lowest bit. The preamble may use `i`, the sample's number, and `lines`, a
  // global array.
  void check(const std::string& text, const Samples& samples, const Oracle& oracle,
             const Same& same = std::equal_to(), const std::string& preamble = "") {
    const int bits = text.find("d64") != std::string::npos   ? 64
                     : text.find("d16") != std::string::npos ? 16
                                                             : 32;
    const Buffer<Operands> inputs(device(), samples);
    const Buffer<std::uint64_t> outputs(device(), samples.size());
    // A warp and a half, so that instructions run with all lanes and with some.
    launch("form", texts_.emplace_back(kernel_round(preamble, text, bits)).c_str(),
           {static_cast<unsigned>(samples.size() + 47) / 48}, {48}, inputs.span().data(),
           outputs.span().data(), static_cast<std::uint32_t>(samples.size()));
    const std::vector<std::uint64_t> results = outputs.read();
    RecordProperty(text, format_crc32(crc32(std::as_bytes(std::span(results)))));
    for (std::size_t i = 0; i < samples.size(); ++i) {
      const std::uint64_t wanted = oracle(samples[i]) << (64 - bits) >> (64 - bits);
      if (same(results[i], wanted)) continue;
      ADD_FAILURE() << fmt::format("{} of {:#x}, {:#x}, {:#x} gave {:#x}, and not {:#x}", text, samples[i].a,
                                   samples[i].b, samples[i].c, results[i], wanted);
      return;
    }
  }

 private:
  static std::string kernel_round(const std::string& preamble, const std::string& text, int bits) {
    std::string loads;
    for (int offset = 0; const char name : {'a', 'b', 'c'}) {
      loads += fmt::format(
          "ld.u64 {0}64, [at+{1}]; cvt.u32.u64 {0}32, {0}64; cvt.u16.u64 {0}16, {0}64;\n"
          "and.b32 t32, {0}32, 1; setp.ne.u32 {0}p, t32, 0;\n",
          name, std::exchange(offset, offset + 8));
    }
    return module_of(
        fmt::format(R"(
.global .align 128 .b8 lines[16384];
.visible .entry form(.param .u64 inputs, .param .u64 outputs, .param .u32 count) {{
  .reg .b16 a16, b16, c16, d16, t16;
  .reg .b32 a32, b32, c32, d32, t32, i, n;
  .reg .b64 a64, b64, c64, d64, t64, at;
  .reg .pred ap, bp, cp, dp, tp;
  mov.u32 i, %ctaid.x; mov.u32 t32, %tid.x; mad.lo.u32 i, i, 48, t32;
  ld.param.u32 n, [count]; setp.ge.u32 tp, i, n;
  @tp ret;
  ld.param.u64 at, [inputs]; mad.wide.u32 at, i, 24, at;
  {}
  {};
  {}
  ld.param.u64 at, [outputs]; mad.wide.u32 at, i, 8, at;
  st.u64 [at], d64;
}})",
                    loads + preamble, text,
                    text.find(" dp") != std::string::npos || text.find("|dp") != std::string::npos
                        ? "selp.u64 d64, 1, 0, dp;"
                    : bits == 64 ? ""
                                 : fmt::format("cvt.u64.u{0} d64, d{0};", bits)));
  }

  std::list<std::string> texts_;  // A device knows its modules by their addresses.
};

}  // namespace lockstep::test
