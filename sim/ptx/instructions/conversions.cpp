// cvt. A float first becomes an f64, which holds any of them exactly.
#include "instructions/rounding.h"

namespace lockstep::ptx {
namespace {

Operand extend(Statement& statement, Operand result, Operand source, Type type) {
  const auto extending = []<class T>(T) { return handler_for<T>([](T a) { return a; }); };
  const Handler handler = type.bits > 8      ? with_integer(statement, type, extending)
                          : type.is_signed() ? extending(s8{})
                                             : extending(u8{});
  statement.emit(handler, {result, source});
  return result.read();
}

struct IntegerRange {
  __int128 least() const { return is_signed ? -(__int128{1} << (bits - 1)) : 0; }
  __int128 most() const { return (__int128{1} << (is_signed ? bits - 1 : bits)) - 1; }

  u8 bits;
  bool is_signed;
  bool source_is_signed = false;
  bool nan_is_zero = false;  // Or else its top bit is set.
};

// A register that is wider than the result's type gets it extended.
void integer_to_integer(Statement& statement, Operand result, Type to, Operand source, Type from) {
  if (statement.take("sat")) {
    statement.emit(
        handler_for<u64>([](u64 a, u32 mode) {
          const auto range = std::bit_cast<IntegerRange>(mode);
          return static_cast<u64>(
              std::clamp(range.source_is_signed ? __int128{static_cast<s64>(a)} : __int128{a}, range.least(),
                         range.most()));
        }),
        {result, extend(statement, statement.temporary(), source, from)},
        std::bit_cast<u32>(IntegerRange{static_cast<u8>(to.bits), to.is_signed(), from.is_signed()}));
  } else if (to.bits <= from.bits) {
    extend(statement, result, source, to);
  } else if (statement.bits_of(result) <= to.bits) {
    extend(statement, result, source, from);
  } else {
    extend(statement, result, extend(statement, statement.temporary(), source, from), to);
  }
}

void integer_to_float(Statement& statement, Operand result, Type to, Operand source, Type from) {
  const std::optional<Rounding> rounding = take_rounding(statement);
  statement.require(rounding.has_value() && !to.is_pair && to.kind != Type::Kind::predicate);
  statement.take("ftz");  // No integer is that small.
  if (from.bits == 32 && !to.is_half()) {
    const Handler handler = with_float(to, [&]<class F>(F) {
      return from.is_signed() ? handler_for<s32>([](s32 a) { return static_cast<F>(a); })
                              : handler_for<u32>([](u32 a) { return static_cast<F>(a); });
    });
    return round_as(statement.emit(handler, {result, source}), *rounding);
  }
  const Operand whole = extend(statement, statement.temporary(), source, from);
  if (to.is_half()) {
    const Handler handler = from.is_signed() ? handler_for<s64>([](s64 a, u32 mode) {
      return narrow(a < 0, a < 0 ? -static_cast<u64>(a) : a, 0, std::bit_cast<Narrowing>(mode));
    })
                                             : handler_for<u64>([](u64 a, u32 mode) {
                                                 return narrow(false, a, 0, std::bit_cast<Narrowing>(mode));
                                               });
    statement.emit(handler, {result, whole}, std::bit_cast<u32>(Narrowing{to.kind, *rounding}));
    return;
  }
  // A long double holds any integer, so there is one rounding.
  const Handler handler = with_float(to, [&]<class F>(F) {
    return from.is_signed() ? handler_for<s64>([](s64 a) { return static_cast<F>(a); })
                            : handler_for<u64>([](u64 a) {
                                return a <= INT64_MAX ? static_cast<F>(static_cast<s64>(a))
                                                      : static_cast<F>(static_cast<long double>(a));
                              });
  });
  round_as(statement.emit(handler, {result, whole}), *rounding);
}

Operand round_to_whole(Statement& statement, Operand source, int rounding) {
  const Operand whole = statement.temporary();
  statement.emit(handler_for<double>([](double a, u32 mode) {
                   return mode == 0   ? std::nearbyint(a)
                          : mode == 1 ? std::trunc(a)
                          : mode == 2 ? std::floor(a)
                                      : std::ceil(a);
                 }),
                 {whole, source}, rounding);
  return whole.read();
}

void whole_to_integer(Statement& statement, Operand result, Type to, Operand whole, Type from) {
  statement.take("sat");  // It always does.
  statement.emit(handler_for<double>([](double a, u32 mode) {
                   const auto range = std::bit_cast<IntegerRange>(mode);
                   if (std::isnan(a))
                     return static_cast<u64>(range.nan_is_zero ? 0
                                             : range.is_signed ? range.least()
                                                               : range.most() / 2 + 1);
                   return static_cast<u64>(std::clamp(static_cast<__int128>(std::clamp(a, -0x1p65, 0x1p65)),
                                                      range.least(), range.most()));
                 }),
                 {result, whole},
                 std::bit_cast<u32>(IntegerRange{.bits = static_cast<u8>(to.bits),
                                                 .is_signed = to.is_signed(),
                                                 .nan_is_zero = from.bits < 64 && to.bits < 64}));
}

Narrowing take_narrowing(Statement& statement, Type to, std::optional<Rounding> rounding) {
  const Narrowing how{to.kind, rounding.value_or(Rounding::nearest), statement.take("satfinite"),
                      statement.take("relu")};
  statement.require(to.is_half() || how.stays_finite);
  return how;
}

// The first of two sources goes to the upper half.
void to_pair(Statement& statement, Type to, Type from) {
  const std::vector<Argument>& arguments = statement.arguments;
  const u32 how = std::bit_cast<u32>(take_narrowing(statement, to, take_rounding(statement)));
  if (from.kind == Type::Kind::f32) {
    statement.require_arguments(3);
    statement.emit(handler_for<float, float>([](float high, float low, u32 mode) {
                     const auto narrowing = std::bit_cast<Narrowing>(mode);
                     return narrow(high, narrowing) << narrow_bits(narrowing.kind) | narrow(low, narrowing);
                   }),
                   {statement.target(arguments[0]), statement.value(arguments[1], from.kind),
                    statement.value(arguments[2], from.kind)},
                   how);
    return;
  }
  statement.require(from.is_pair && (to.is_half() ? to.kind == Type::Kind::f16 && !from.is_half()
                                                  : from.kind == Type::Kind::f16));
  statement.require_arguments(2);
  statement.emit(handler_for<u32, Type::Kind>([](u32 codes, Type::Kind kind, u32 mode) {
                   const auto narrowing = std::bit_cast<Narrowing>(mode);
                   return narrow(widen(codes >> narrow_bits(kind), kind), narrowing)
                              << narrow_bits(narrowing.kind) |
                          narrow(widen(codes, kind), narrowing);
                 }),
                 {statement.target(arguments[0]), statement.value(arguments[1]),
                  statement.constant(static_cast<u64>(from.kind))},
                 how);
}

void float_to_any(Statement& statement, Operand result, Type to, Operand source, Type from) {
  const bool flushes = statement.take("ftz");
  if (flushes && from.kind == Type::Kind::f32)
    source = flush_subnormal(statement, statement.temporary(), source);
  Operand value = widen_to_f64(statement, source, from);
  const int to_whole = statement.take_one_of({"rni", "rzi", "rmi", "rpi"});
  if (to_whole >= 0) value = round_to_whole(statement, value, to_whole);
  if (to.is_integer()) {
    statement.require(to_whole >= 0);
    return whole_to_integer(statement, result, to, value, from);
  }
  if (statement.take("sat")) value = saturate(statement, statement.temporary(), value, {Type::Kind::f64, 64});
  const std::optional<Rounding> rounding = take_rounding(statement);
  if (to.kind == Type::Kind::f64) {
    copy_value(statement, result, value);
  } else if (to.kind == Type::Kind::f32) {
    const Operand narrowed = flushes ? statement.temporary() : result;
    round_as(statement.emit(handler_for<double>([](double a) { return static_cast<float>(a); }),
                            {narrowed, value}),
             rounding.value_or(Rounding::nearest));
    if (flushes) flush_subnormal(statement, result, narrowed.read());
  } else {
    statement.require(to.is_half());
    statement.emit(
        handler_for<double>([](double a, u32 mode) { return narrow(a, std::bit_cast<Narrowing>(mode)); }),
        {result, value}, std::bit_cast<u32>(take_narrowing(statement, to, rounding)));
  }
}

// tf32 is an f32 whose 13 lowest bits are zero.
struct Tf32Form {
  enum class Rounding : u8 { nearest_even, zero, nearest_away } rounding;
  bool stays_finite, is_rectified;
};

u32 round_to_tf32(u32 bits, Tf32Form form) {
  constexpr u32 sign = 0x80000000, infinity = 0x7f800000, unit = 1 << 13;
  if ((bits & ~sign) > infinity) return f32_nan & -unit;
  if ((bits & sign) != 0 && form.is_rectified) return 0;
  const u32 nudges[] = {unit / 2 - 1 + bits / unit % 2, 0, unit / 2};
  const u32 magnitude = ((bits & ~sign) + nudges[static_cast<int>(form.rounding)]) & -unit;
  return (bits & sign) | std::min(magnitude, form.stays_finite ? infinity - unit : infinity);
}

void to_tf32(Statement& statement) {
  const int rounding = statement.take_one_of({"rn", "rz", "rna"});
  statement.require(rounding >= 0 && statement.take("f32"));
  statement.require_arguments(2);
  const Tf32Form form{static_cast<Tf32Form::Rounding>(rounding), statement.take("satfinite"),
                      statement.take("relu")};
  statement.emit(
      handler_for<u32>([](u32 a, u32 mode) { return round_to_tf32(a, from_mode<Tf32Form>(mode)); }),
      {statement.target(statement.arguments[0]), statement.value(statement.arguments[1], Type::Kind::f32)},
      to_mode(form));
}

// cvt.pack shifts two clamped integers into its third source from below. Those of 16 bits need no third.
void pack_integers(Statement& statement) {
  const int type = statement.take_one_of({"u2", "s2", "u4", "s4", "u8", "s8", "u16", "s16"});
  statement.require(type >= 0 && statement.take("sat") && statement.take("s32"));
  if (!statement.take("b32")) statement.arguments.push_back({.kind = Argument::Kind::literal});
  compute<s32, s32, u32>(
      statement,
      [](s32 high, s32 low, u64 word, u32 mode) {
        const auto range = from_mode<IntegerRange>(mode);
        for (const __int128 value : {high, low})
          word = word << range.bits | (static_cast<u64>(std::clamp(value, range.least(), range.most())) &
                                       ((1U << range.bits) - 1));
        return word;
      },
      to_mode(IntegerRange{static_cast<u8>(2 << type / 2), type % 2 == 1}));
}

// An integer that is brought into [0, 1] is one of the two, which any float holds exactly.
Operand limit_to_one(Statement& statement, Operand source, Type type) {
  const Operand limited = statement.temporary();
  statement.emit(handler_for<s64>([](s64 a, u32 is_signed) { return is_signed != 0 ? a > 0 : a != 0; }),
                 {limited, extend(statement, statement.temporary(), source, type)}, type.is_signed() ? 1 : 0);
  return limited.read();
}

void decode_conversion(Statement& statement) {
  if (statement.take("pack")) return pack_integers(statement);
  if (statement.take("tf32")) return to_tf32(statement);
  const Type to = statement.take_type(), from = statement.take_type();
  if (to.is_pair && !to.is_integer() && !from.is_integer()) return to_pair(statement, to, from);
  statement.require_arguments(2);
  statement.require(!to.is_pair && !from.is_pair && to.bits <= 64 && from.bits <= 64 &&
                    from.kind != Type::Kind::predicate);
  const Operand result = statement.target(statement.arguments[0]),
                source = statement.value(statement.arguments[1], from.kind);
  if (!from.is_integer()) return float_to_any(statement, result, to, source, from);
  if (to.is_integer()) return integer_to_integer(statement, result, to, source, from);
  integer_to_float(statement, result, to,
                   statement.take("sat") ? limit_to_one(statement, source, from) : source, from);
}

}  // namespace

Operand widen_to_f64(Statement& statement, Operand source, Type type) {
  if (type.kind == Type::Kind::f64) return source;
  const Operand wide = statement.temporary();
  statement.emit(type.kind == Type::Kind::f32 ? handler_for<float>([](float a) { return double{a}; })
                                              : handler_for<u16>([](u16 a, u32 kind) {
                                                  return widen(a, static_cast<Type::Kind>(kind));
                                                }),
                 {wide, source}, static_cast<u32>(type.kind));
  return wide.read();
}

void add_conversions(Families& families) { families["cvt"] = decode_conversion; }

}  // namespace lockstep::ptx
