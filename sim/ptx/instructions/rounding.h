// Rounding modes, and the float formats that the host lacks.
#pragma once

#include "instructions/lanewise.h"

namespace lockstep::ptx {

enum class Rounding : u8 { nearest, zero, down, up };

inline std::optional<Rounding> take_rounding(Statement& statement) {
  const int given = statement.take_one_of({"rn", "rz", "rm", "rp"});
  return given < 0 ? std::nullopt : std::optional(static_cast<Rounding>(given));
}

// Has the host round an instruction that was just emitted that way.
void round_as(DraftInstruction& instruction, Rounding rounding);

// How a number becomes an f16, a bf16, an e4m3 or an e5m2. It fits an instruction's mode.
struct Narrowing {
  Type::Kind kind;
  Rounding rounding = Rounding::nearest;
  bool stays_finite = false;
  bool is_rectified = false;  // What is negative becomes 0.
};

int narrow_bits(Type::Kind kind);
u32 narrow(double value, Narrowing how);
u32 narrow(bool is_negative, u64 significand, int exponent, Narrowing how);  // Of significand * 2^exponent.
double widen(u32 code, Type::Kind kind);

// As min and max order them: -0 is less than +0, and a NaN is passed over.
template <class Float>
Float extreme(Float a, Float b, bool greatest) {
  if (std::isnan(a) || std::isnan(b)) return std::isnan(a) ? b : a;
  return (a == b ? std::signbit(a) : a < b) == greatest ? b : a;
}

// What min and max may do besides.
struct ExtremeForm {
  bool greatest : 1;
  bool keeps_nan : 1;
  bool xors_signs : 1;  // It compares magnitudes, and its result has the sign of the sources' product.
};

inline ExtremeForm take_extreme_form(Statement& statement) {
  return {statement.opcode == "max", statement.take("NaN"),
          statement.take("xorsign") && statement.take("abs")};
}

inline double extreme(double a, double b, ExtremeForm form) {
  if (form.keeps_nan && std::isunordered(a, b)) return NAN;
  if (!form.xors_signs) return extreme<double>(a, b, form.greatest);
  const auto magnitude = extreme<double>(std::abs(a), std::abs(b), form.greatest);
  return std::signbit(a) != std::signbit(b) ? -magnitude : magnitude;
}

}  // namespace lockstep::ptx
