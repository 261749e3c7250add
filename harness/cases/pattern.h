// Input values as a function of their position, the same on the host and on a GPU.
#pragma once

#include <cstdint>

#include "lockstep/kernels/convert.h"
#include "lockstep/types.h"

namespace lockstep::harness {

enum class Pattern : std::uint8_t {
  random,
  ramp,      // Element i of rank r is (i + 3r) mod 251.
  whole,     // Small whole numbers, which floats combine exactly in any order.
  hostile,   // NaN, zeros, subnormals, extremes and values that look like flags, among random ones.
  listed,    // Given in the case.
  constant,  // Every byte is the seed's lowest.
  large,     // Mostly of one sign, and so large that their sum is near overflow, on either side.
};

struct Generator {
  // An element's bits, in the low `size` bytes.
  LOCKSTEP_DEVICE std::uint64_t operator()(std::uint64_t index) const {
    if (pattern == Pattern::constant) return seed * 0x0101010101010101;
    index += first_index;
    if (pattern == Pattern::ramp)
      return number(static_cast<int>((index + 3 * static_cast<std::uint64_t>(rank)) % 251));
    const std::uint64_t bits = mix(mix(seed + 0x632be59bd9b4e019U * rank) + index);
    if (type == Type::boolean) return thinned(bits) & 1;
    if (pattern == Pattern::whole) return number(whole(bits));
    if (pattern == Pattern::large) return large(bits);
    if (pattern == Pattern::hostile && bits % 4 != 0) return hostile(bits >> 2);
    if (!reduces) return bits;
    return fraction_bits() == 0 ? thinned(bits) : ordinary_float(bits);
  }

  LOCKSTEP_DEVICE static std::uint64_t mix(std::uint64_t bits) {
    bits = (bits + 0x9e3779b97f4a7c15) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 29) * 0x94d049bb133111eb;
    return bits ^ bits >> 32;
  }

  Pattern pattern;
  Type type;
  int size;
  std::uint64_t seed;
  bool reduces = false;
  Op op = Op::sum;
  int rank = 0;
  int ranks = 1;
  std::uint64_t first_index = 0;
  std::uint32_t first_epoch = 0;

 private:
  LOCKSTEP_DEVICE int fraction_bits() const {
    if (type == Type::f16 || type == Type::bf16) return type == Type::f16 ? 10 : 7;
    if (type == Type::f32 || type == Type::f64) return type == Type::f32 ? 23 : 52;
    return type == Type::f8e4m3 ? 3 : type == Type::f8e5m2 ? 2 : 0;
  }
  LOCKSTEP_DEVICE std::uint64_t sign_bit() const { return std::uint64_t{1} << (8 * size - 1); }
  LOCKSTEP_DEVICE std::uint64_t lowest_exponent_bit() const { return std::uint64_t{1} << fraction_bits(); }

  LOCKSTEP_DEVICE std::uint64_t number(int value) const {
    const auto wide = static_cast<float>(value);
    if (type == Type::f64) return kernels::bit_cast<std::uint64_t>(static_cast<double>(value));
    if (type == Type::f32) return kernels::bit_cast<std::uint32_t>(wide);
    if (type == Type::f16) return kernels::F16Format::narrow(wide);
    if (type == Type::bf16) return kernels::BF16Format::narrow(wide);
    if (type == Type::f8e4m3) return kernels::E4M3Format::narrow(wide);
    if (type == Type::f8e5m2) return kernels::E5M2Format::narrow(wide);
    return type == Type::boolean ? value % 2 : static_cast<std::uint64_t>(value);
  }

  // Uniform bits would make the "and", "or" or product of many ranks the same everywhere.
  LOCKSTEP_DEVICE std::uint64_t thinned(std::uint64_t bits) const {
    const bool is_bool = type == Type::boolean;
    if (!reduces) return bits;
    if (op == Op::prod && !is_bool) return bits | 1;
    const bool all = op == Op::bit_and || (is_bool && (op == Op::prod || op == Op::min));
    if (!all && op != Op::bit_or && !(is_bool && op != Op::bit_xor)) return bits;
    std::uint64_t rare = bits;
    for (int reach = 2; reach < ranks; reach *= 2) rare &= bits = mix(bits);
    return all ? ~rare : rare;
  }

  // Any sign and fraction, with a magnitude whose sums and products seldom overflow.
  LOCKSTEP_DEVICE std::uint64_t ordinary_float(std::uint64_t bits) const {
    const int spread = op == Op::prod ? 2 : 6;
    const std::uint64_t exponent =
        static_cast<std::uint64_t>(static_cast<int>(mix(bits) % spread) - spread / 2) * lowest_exponent_bit();
    return (number(1) + exponent) | (bits & (sign_bit() | (lowest_exponent_bit() - 1)));
  }

  LOCKSTEP_DEVICE int whole(std::uint64_t bits) const {
    const int sign = (bits & 1) != 0 ? -1 : 1;
    bits >>= 1;
    if (op == Op::prod) return bits % ranks == 0 ? 2 * sign : sign;
    const int exact_up_to = fraction_bits() == 0 || fraction_bits() > 10 ? 2048 : 2 << fraction_bits();
    if (exact_up_to >= ranks) return sign * static_cast<int>(bits % (exact_up_to / ranks + 1));
    return static_cast<int>(bits % (2 * static_cast<std::uint64_t>(ranks))) < exact_up_to ? sign : 0;
  }

  LOCKSTEP_DEVICE std::uint64_t large(std::uint64_t bits) const {
    int most_halvings = 1;
    while (1 << most_halvings < 2 * ranks && most_halvings < 6) ++most_halvings;
    const std::uint64_t choice = mix(bits), halvings = choice % (most_halvings + 1);
    const bool is_negative = ((choice >> 8) % 8 == 0) != (seed % 4 == 0);
    if (fraction_bits() == 0) {
      const std::uint64_t magnitude = (sign_bit() - 1 - bits % (sign_bit() / 4)) >> halvings;
      return is_negative ? ~magnitude : magnitude;
    }
    const std::uint64_t exponent = sign_bit() - (2 + halvings) * lowest_exponent_bit();
    return (is_negative ? sign_bit() : 0) | exponent | (bits & (lowest_exponent_bit() - 1));
  }

  LOCKSTEP_DEVICE std::uint64_t hostile(std::uint64_t bits) const {
    const std::uint64_t sign = (bits & 1) != 0 ? sign_bit() : 0;
    const std::uint64_t all_ones = sign_bit() - 1;
    const std::uint64_t infinity = all_ones - (lowest_exponent_bit() - 1);
    const std::uint32_t epoch = first_epoch + (bits >> 8) % 4;
    switch ((bits >> 1) % 8) {
      case 0:
        return sign;
      case 1:
        return sign | (1 + (bits >> 8) % 3);
      case 2:
        return sign | all_ones;
      case 3:
        return sign | infinity;
      case 4:
        return sign | (infinity - 1);
      case 5:
        return sign | infinity | (bits >> 8 & (lowest_exponent_bit() - 1));
      case 6:
        return std::uint64_t{epoch} << 32 | epoch;
      default:
        return sign | number(1);
    }
  }
};

inline Generator constant_bytes(std::uint8_t value) { return {Pattern::constant, Type::u8, 1, value}; }

}  // namespace lockstep::harness
