// Integer arithmetic. What only makes low bits from low bits is done in 64, for all types alike.
#include "instructions/lanewise.h"

namespace lockstep::ptx {
namespace {

template <class T>
using Widest =
    std::conditional_t<sizeof(T) == 8, std::conditional_t<std::is_signed_v<T>, __int128, unsigned __int128>,
                       std::conditional_t<std::is_signed_v<T>, s64, u64>>;

constexpr auto sum_of = [](u64 a, u64 b) { return a + b; };

constexpr auto saturated_sum = [](s64 a, s64 b, u32 subtracts) {
  return std::clamp<s64>(subtracts != 0 ? a - b : a + b, INT32_MIN, INT32_MAX);
};

bool take_saturation(Statement& statement, Type type) {
  return type.is_signed() && type.bits == 32 && statement.take("sat");
}

// Operands: the result, two values, and the carry in and out. A subtraction adds the complement, so its carry
// means "no borrow". nvcc's 128-bit division leans on that, by following a `sub.cc` with an `addc`.
template <class T, bool subtracts>
void with_carry(Group& group, const Instruction& it, Lanes lanes) {
  const Lanes carry_in = group.predicate(it, 3);
  Lanes carry_out = 0;
  for_each_lane(lanes, [&](int lane) {
    const unsigned __int128 a = static_cast<T>(group.in(it, 1)[lane]);
    const u64 b = group.in(it, 2)[lane];
    const unsigned __int128 whole = a + static_cast<T>(subtracts ? ~b : b) + (carry_in >> lane & 1);
    carry_out |= static_cast<Lanes>(whole >> bits_in<T> & 1) << lane;
    group.out(it, 0)[lane] = static_cast<T>(whole);
  });
  group.set_predicate(it, 4, lanes, carry_out);
}

void emit_with_carry(Statement& statement, Type type, Operand first, Operand second, bool sets_carry) {
  statement.require(type.bits >= 32);
  std::optional<Operand>& carry = statement.builder.carry;
  if (!carry) carry = {statement.temporary_predicate().index, true};
  const bool subtracts = statement.opcode.starts_with("sub");
  const Handler handler = type.bits == 32 ? (subtracts ? with_carry<u32, true> : with_carry<u32, false>)
                                          : (subtracts ? with_carry<u64, true> : with_carry<u64, false>);
  statement.emit(handler,
                 {statement.target(statement.arguments[0]), first, second,
                  statement.opcode.ends_with('c') ? carry->read() : Operand{subtracts ? always : never},
                  sets_carry ? *carry : statement.temporary_predicate()});
}

void decode_sum(Statement& statement, Type type) {
  const bool subtracts = statement.opcode.starts_with("sub"), sets_carry = statement.take("cc");
  if (sets_carry || statement.opcode.ends_with('c')) {
    statement.require_arguments(3);
    return emit_with_carry(statement, type, statement.value(statement.arguments[1]),
                           statement.value(statement.arguments[2]), sets_carry);
  }
  if (take_saturation(statement, type)) return compute<s32, s32>(statement, saturated_sum, subtracts ? 1 : 0);
  subtracts ? compute<u64, u64>(statement, [](u64 a, u64 b) { return a - b; })
            : compute<u64, u64>(statement, sum_of);
}

Handler product_handler(Statement& statement, Type type, int half) {
  constexpr int low = 0, high = 1;
  if (statement.opcode.ends_with("24")) {
    statement.require(type.bits == 32 && half <= high);
    return type.is_signed() ? handler_for<u64, u64>([](u64 a, u64 b, u32 part) {
      return (static_cast<s64>(a << 40) >> 40) * (static_cast<s64>(b << 40) >> 40) >> (part == high ? 16 : 0);
    })
                            : handler_for<u64, u64>([](u64 a, u64 b, u32 part) {
                                return (a & 0xffffff) * (b & 0xffffff) >> (part == high ? 16 : 0);
                              });
  }
  if (half == low) return handler_for<u64, u64>([](u64 a, u64 b) { return a * b; });
  return with_integer(statement, type, [&]<class T>(T) {
    statement.require(half == high || sizeof(T) < 8);
    return half == high
               ? handler_for<T, T>([](Widest<T> a, T b) { return static_cast<T>(a * b >> bits_in<T>); })
               : handler_for<T, T>([](Widest<T> a, T b) { return static_cast<u64>(a * b); });
  });
}

void decode_product(Statement& statement, Type type) {
  const int half = statement.take_one_of({"lo", "hi", "wide"});
  statement.require(half >= 0);
  const Handler multiply = product_handler(statement, type, half);
  if (statement.opcode.starts_with("mul")) return compute(statement, 2, multiply, half);
  const bool sets_carry = statement.take("cc");
  if (statement.opcode == "mad" && half == 0 && !sets_carry)
    return compute<u64, u64, u64>(statement, [](u64 a, u64 b, u64 c) { return a * b + c; });
  statement.require_arguments(4);
  const std::vector<Argument>& arguments = statement.arguments;
  const Operand product = statement.temporary(), addend = statement.value(arguments[3]);
  statement.emit(multiply, {product, statement.value(arguments[1]), statement.value(arguments[2])}, half);
  if (sets_carry || statement.opcode == "madc")
    return emit_with_carry(statement, type, product.read(), addend, sets_carry);
  statement.emit(
      take_saturation(statement, type) ? handler_for<s32, s32>(saturated_sum) : handler_for<u64, u64>(sum_of),
      {statement.target(arguments[0]), product.read(), addend});
}

// dp4a takes four bytes of each source. dp2a takes two halves of the first, and two bytes of the second.
void decode_dot_product(Statement& statement, Type first) {
  enum : u32 { first_is_signed = 1, second_is_signed = 2, has_halves = 4, takes_high_bytes = 8 };
  const Type second = statement.take_type();
  const int part = statement.opcode == "dp2a" ? statement.take_one_of({"lo", "hi"}) : 0;
  statement.require(first.bits == 32 && second.is_integer() && second.bits == 32 && part >= 0);
  compute<u32, u32, u32>(
      statement,
      [](u32 a, u32 b, u32 sum, u32 mode) {
        const auto lowest = [](u32 word, int bits, bool is_signed) {
          const u32 top = word << (32 - bits);
          return is_signed ? static_cast<u32>(static_cast<s32>(top) >> (32 - bits)) : top >> (32 - bits);
        };
        const int bits = (mode & has_halves) != 0 ? 16 : 8;
        if ((mode & takes_high_bytes) != 0) b >>= 16;
        for (int done = 0; done < 32; done += bits, a >>= bits, b >>= 8)
          sum +=
              lowest(a, bits, (mode & first_is_signed) != 0) * lowest(b, 8, (mode & second_is_signed) != 0);
        return sum;
      },
      (first.is_signed() ? first_is_signed : 0U) | (second.is_signed() ? second_is_signed : 0U) |
          (statement.opcode == "dp2a" ? has_halves : 0U) | (part == 1 ? takes_high_bytes : 0U));
}

// add, min and max of two halves of a word at once; and min and max with .relu, which gives 0 for less.
struct PackedForm {
  bool adds, greatest, is_rectified;
};

template <class Part>
u32 compute_parts(u32 first, u32 second, PackedForm form) {
  u32 word = 0;
  for (u32 shift = 0; shift < 32; shift += bits_in<Part>) {
    const s64 a = static_cast<Part>(first >> shift), b = static_cast<Part>(second >> shift);
    const s64 result = form.adds ? a + b : form.greatest ? std::max(a, b) : std::min(a, b);
    if (result > 0 || !form.is_rectified)
      word |= u32{static_cast<std::make_unsigned_t<Part>>(result)} << shift;
  }
  return word;
}

void decode_packed(Statement& statement, Type type, bool is_rectified) {
  const PackedForm form{statement.opcode == "add", statement.opcode == "max", is_rectified};
  statement.require(type.bits == 32 && (form.adds || form.greatest || statement.opcode == "min"));
  const auto of_parts = [&]<class Part>(Part) {
    compute<u32, u32>(
        statement,
        [](u32 a, u32 b, u32 mode) { return compute_parts<Part>(a, b, from_mode<PackedForm>(mode)); },
        to_mode(form));
  };
  !type.is_pair ? of_parts(s32{}) : type.is_signed() ? of_parts(s16{}) : of_parts(u16{});
}

// PTX leaves a division by zero unspecified. Here it gives all ones.
template <class T>
void decode_typed(Statement& statement) {
  const std::string_view opcode = statement.opcode;
  if (opcode == "div") {
    return compute<T, T>(statement, [](T a, T b, u32) {
      return b == 0                              ? ~u64{0}
             : std::is_signed_v<T> && b == T(-1) ? -static_cast<u64>(a)
                                                 : static_cast<u64>(a / b);
    });
  }
  if (opcode == "rem") {
    return compute<T, T>(statement, [](T a, T b, u32) {
      return b == 0 ? ~u64{0} : std::is_signed_v<T> && b == T(-1) ? 0 : static_cast<u64>(a % b);
    });
  }
  if (opcode == "min") return compute<T, T>(statement, [](T a, T b) { return std::min(a, b); });
  if (opcode == "max") return compute<T, T>(statement, [](T a, T b) { return std::max(a, b); });
  if (opcode == "sad")
    return compute<T, T, u64>(statement, [](T a, T b, u64 c, u32) {
      return c + static_cast<u64>(std::max(a, b)) - static_cast<u64>(std::min(a, b));
    });
  statement.require(opcode == "abs" && std::is_signed_v<T>);
  compute<T>(statement,
             [](T a) { return std::max<T>(a, 0) == a ? static_cast<u64>(a) : -static_cast<u64>(a); });
}

}  // namespace

void decode_integer(Statement& statement, Type type) {
  const std::string_view opcode = statement.opcode;
  statement.require(type.bits >= 16 && type.bits <= 64);
  const bool is_rectified = type.is_signed() && statement.take("relu");
  if (type.is_pair || is_rectified) return decode_packed(statement, type, is_rectified);
  if (opcode.starts_with("add") || opcode.starts_with("sub")) return decode_sum(statement, type);
  if (opcode.starts_with("mul") || opcode.starts_with("mad")) return decode_product(statement, type);
  if (opcode.starts_with("dp")) return decode_dot_product(statement, type);
  if (opcode == "neg") return compute<u64>(statement, [](u64 a) { return -a; });
  with_integer(statement, type, [&]<class T>(T) { decode_typed<T>(statement); });
}

}  // namespace lockstep::ptx
