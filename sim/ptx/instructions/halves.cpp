// Arithmetic in f16 and bf16, singly and in pairs.
#include "instructions/rounding.h"

namespace lockstep::ptx {
namespace {

enum class HalfOperation : u8 { fma, add, sub, mul, min, max, neg, abs, ex2, tanh };

struct HalfForm {
  HalfOperation operation;
  Type::Kind kind;
  ExtremeForm extreme;
  bool is_pair : 1, flushes : 1, saturates : 1, is_rectified : 1, zeroes_out_of_bounds : 1;
};

// What a TMA load gives for elements outside its tensor. PTX's manual names it, but does not give its bits.
constexpr u16 out_of_bounds_nan = 0x7ff7;

u32 without_subnormal(u16 code, Type::Kind kind) {
  return (code & (kind == Type::Kind::f16 ? 0x7c00 : 0x7f80)) == 0 ? code & 0x8000 : code;
}

// An inexact sum is made odd, so that rounding it again, to fewer bits, is as good as rounding once.
double odd_sum(double a, double b) {
  const double sum = a + b, b_in_sum = sum - a, error = (a - (sum - b_in_sum)) + (b - b_in_sum);
  if (!std::isfinite(sum) || error == 0 || (std::bit_cast<u64>(sum) & 1) != 0) return sum;
  return std::nextafter(sum, error > 0 ? INFINITY : -INFINITY);
}

u32 compute_half(u16 first, u16 second, u16 third, HalfForm form) {
  using enum HalfOperation;
  const auto flushed = [&](u32 code) { return form.flushes ? without_subnormal(code, form.kind) : code; };
  if (form.operation == neg) return flushed(first) ^ 0x8000;
  if (form.operation == abs) return flushed(first) & 0x7fff;
  if (form.zeroes_out_of_bounds && (first == out_of_bounds_nan || second == out_of_bounds_nan)) return 0;
  const double a = widen(flushed(first), form.kind), b = widen(flushed(second), form.kind);
  double value = a * b;  // Exact.
  if (form.operation == fma) value = odd_sum(value, widen(flushed(third), form.kind));
  if (form.operation == add || form.operation == sub) value = odd_sum(a, form.operation == add ? b : -b);
  if (form.operation == min || form.operation == max) value = extreme(a, b, form.extreme);
  if (form.operation == ex2) value = std::exp2(a);
  if (form.operation == tanh) value = std::tanh(a);
  if (form.saturates) value = value > 0 ? std::min(value, 1.0) : 0;
  return flushed(narrow(value, {.kind = form.kind, .is_rectified = form.is_rectified}));
}

}  // namespace

Operand flush_half(Statement& statement, Operand source) {
  const Operand result = statement.temporary();
  statement.emit(handler_for<u16>([](u16 a, u32) { return without_subnormal(a, Type::Kind::f16); }),
                 {result, source});
  return result.read();
}

void decode_half(Statement& statement, Type type) {
  constexpr std::string_view opcodes[] = {"fma", "add", "sub", "mul", "min",
                                          "max", "neg", "abs", "ex2", "tanh"};
  const auto* opcode = std::find(std::begin(opcodes), std::end(opcodes), statement.opcode);
  statement.require(opcode != std::end(opcodes));
  const auto operation = static_cast<HalfOperation>(opcode - opcodes);
  statement.take(operation >= HalfOperation::ex2 ? "approx" : "rn");
  const HalfForm form{.operation = operation,
                      .kind = type.kind,
                      .extreme = take_extreme_form(statement),
                      .is_pair = type.is_pair,
                      .flushes = statement.take("ftz"),
                      .saturates = statement.take("sat"),
                      .is_rectified = statement.take("relu"),
                      .zeroes_out_of_bounds = statement.take("oob")};
  const std::size_t sources = operation == HalfOperation::fma ? 3 : operation >= HalfOperation::neg ? 1 : 2;
  statement.require_arguments(sources + 1);
  const auto source = [&](std::size_t i) {
    return statement.value(statement.arguments[std::min(i, sources)]);
  };
  const Handler handler = handler_for<u32, u32, u32>([](u32 a, u32 b, u32 c, u32 mode) {
    const auto how = from_mode<HalfForm>(mode);
    return compute_half(a, b, c, how) |
           (how.is_pair ? compute_half(a >> 16, b >> 16, c >> 16, how) << 16 : 0);
  });
  statement.emit(handler, {statement.target(statement.arguments[0]), source(1), source(2), source(3)},
                 to_mode(form));
}

}  // namespace lockstep::ptx
