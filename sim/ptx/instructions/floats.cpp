// Arithmetic in f32 and f64, by the host's. A product and a sum are never fused, though ptxas may fuse those
// that name no rounding. The approximate instructions are as exact as the host's library.
#include "instructions/rounding.h"

namespace lockstep::ptx {
namespace {

struct FloatForm {
  std::size_t sources;
  Handler handler;
  bool rounds = false;
  u32 mode = 0;
};

template <class Float>
FloatForm approximate_form(Statement& statement) {
  const std::string_view opcode = statement.opcode;
  if (opcode == "rsqrt")
    return {1, handler_for<Float>([](double a) { return static_cast<Float>(1 / std::sqrt(a)); })};
  statement.require(std::is_same_v<Float, float>);
  if (opcode == "sin") return {1, handler_for<float>([](float a, u32) { return std::sin(a); })};
  if (opcode == "cos") return {1, handler_for<float>([](float a, u32) { return std::cos(a); })};
  if (opcode == "lg2") return {1, handler_for<float>([](float a, u32) { return std::log2(a); })};
  if (opcode == "ex2") return {1, handler_for<float>([](float a, u32) { return std::exp2(a); })};
  statement.require(opcode == "tanh");
  return {1, handler_for<float>([](float a, u32) { return std::tanh(a); })};
}

// rcp and rsqrt with .approx.ftz.f64 read and write only the upper 32 bits, as a seed for Newton's method.
double coarse_reciprocal(double value, bool of_root) {
  const auto upper_word = [](double a) {
    const u64 kept = std::fpclassify(a) == FP_SUBNORMAL ? 0x80000000 : 0xffffffff;
    return from_bits<double>(to_bits(a) & kept << 32);
  };
  const double result = 1 / (of_root ? std::sqrt(upper_word(value)) : upper_word(value));
  return std::isnan(result) ? from_bits<double>(u64{f32_nan} << 32) : upper_word(result);
}

template <class F>
FloatForm extreme_form(Statement& statement) {
  const ExtremeForm form = take_extreme_form(statement);
  if (form.keeps_nan || form.xors_signs) {
    return {.sources = 2,
            .handler = handler_for<F, F>([](F a, F b, u32 mode) {
              return static_cast<F>(extreme(a, b, from_mode<ExtremeForm>(mode)));
            }),
            .mode = to_mode(form)};
  }
  return {2, form.greatest ? handler_for<F, F>([](F a, F b) { return extreme(a, b, true); })
                           : handler_for<F, F>([](F a, F b) { return extreme(a, b, false); })};
}

template <class F>
FloatForm float_form(Statement& statement) {
  constexpr u64 sign = u64{1} << (bits_in<F> - 1);
  const std::string_view opcode = statement.opcode;
  if (opcode == "add") return {2, handler_for<F, F>([](F a, F b) { return a + b; }), true};
  if (opcode == "sub") return {2, handler_for<F, F>([](F a, F b) { return a - b; }), true};
  if (opcode == "mul") return {2, handler_for<F, F>([](F a, F b) { return a * b; }), true};
  if (opcode == "fma" || opcode == "mad")
    return {3, handler_for<F, F, F>([](F a, F b, F c) { return std::fma(a, b, c); }), true};
  if (opcode == "abs") return {1, handler_for<u64>([](u64 a) { return a & ~sign; })};
  if (opcode == "neg") return {1, handler_for<u64>([](u64 a) { return a ^ sign; })};
  if (opcode == "copysign")
    return {2, handler_for<u64, u64>([](u64 a, u64 b) { return (a & sign) | (b & ~sign); })};
  if (opcode == "min" || opcode == "max") return extreme_form<F>(statement);
  const bool is_approximate = statement.take("approx");
  if (std::is_same_v<F, double> && is_approximate && statement.take("ftz")) {
    return {.sources = 1,
            .handler =
                handler_for<double>([](double a, u32 of_root) { return coarse_reciprocal(a, of_root != 0); }),
            .mode = opcode == "rsqrt" ? 1U : 0U};
  }
  if (opcode == "div" && is_approximate) {  // By the reciprocal, which is 0 for a divisor above 2^126.
    return {2, handler_for<F, F>([](F a, F b, u32) {
              return std::abs(b) > F{0x1p126} ? a * std::copysign(F{0}, b) : a / b;
            })};
  }
  const bool is_exact = !is_approximate && !(opcode == "div" && statement.take("full"));
  if (opcode == "div") return {2, handler_for<F, F>([](F a, F b) { return a / b; }), is_exact};
  if (opcode == "rcp") return {1, handler_for<F>([](F a) { return 1 / a; }), is_exact};
  if (opcode == "sqrt") return {1, handler_for<F>([](F a, u32) { return std::sqrt(a); }), is_exact};
  statement.require(!is_exact);
  return approximate_form<F>(statement);
}

}  // namespace

Operand flush_subnormal(Statement& statement, Operand result, Operand source) {
  statement.emit(handler_for<u32>([](u32 a) { return (a & 0x7f800000) == 0 ? a & 0x80000000 : a; }),
                 {result, source});
  return result.read();
}

Operand saturate(Statement& statement, Operand result, Operand source, Type type) {
  statement.emit(with_float(type,
                            []<class F>(F) {
                              return handler_for<F>([](F a) { return a > 0 ? std::min(a, F{1}) : F{0}; });
                            }),
                 {result, source});
  return result.read();
}

void decode_float(Statement& statement, Type type) {
  const FloatForm form = with_float(type, [&]<class F>(F) { return float_form<F>(statement); });
  const Rounding rounding =
      form.rounds ? take_rounding(statement).value_or(Rounding::nearest) : Rounding::nearest;
  const bool is_f32 = type.kind == Type::Kind::f32;
  const bool flushes = statement.take("ftz") && is_f32;
  const bool saturates = is_f32 && statement.take("sat");
  statement.require_arguments(form.sources + 1);
  const Operand result = statement.target(statement.arguments[0]);
  std::vector<Operand> operands{flushes || saturates ? statement.temporary() : result};
  for (std::size_t i = 1; i <= form.sources; ++i) {
    const Operand source = statement.value(statement.arguments[i], type.kind);
    operands.push_back(flushes ? flush_subnormal(statement, statement.temporary(), source) : source);
  }
  round_as(statement.emit(form.handler, operands, form.mode), rounding);
  Operand value = operands[0].read();
  if (flushes) value = flush_subnormal(statement, saturates ? statement.temporary() : result, value);
  if (saturates) saturate(statement, result, value, type);
}

}  // namespace lockstep::ptx
