// Comparing and selecting.
#include "instructions/lanewise.h"

namespace lockstep::ptx {
namespace {

constexpr auto lane_bits = [] {
  std::array<Lanes, warp_lanes> bits{};
  for (int lane = 0; lane < warp_lanes; ++lane) bits[lane] = Lanes{1} << lane;
  return bits;
}();

// The mode flips the result.
template <class T, class Test>
LOCKSTEP_VECTORISED void compare(Group& group, const Instruction& it, Lanes lanes) {
  const u64 *a = group.in(it, 1), *b = group.in(it, 2);
  Lanes holds = 0;
  if (lanes == all_lanes) {
    const Unpacked<T> left(a), right(b);
    for (int lane = 0; lane < warp_lanes; ++lane)
      holds |= lane_bits[lane] & -Lanes{Test()(left.lane[lane], right.lane[lane])};
  } else {
    for_each_lane(lanes, [&](int lane) {
      holds |= Lanes{Test()(from_bits<T>(a[lane]), from_bits<T>(b[lane]))} << lane;
    });
  }
  group.set_predicate(it, 0, lanes, holds ^ it.mode);
}

LOCKSTEP_VECTORISED void select(Group& group, const Instruction& it, Lanes lanes) {
  const u64 *a = group.in(it, 1), *b = group.in(it, 2);
  u64* const out = group.out(it, 0);
  const Lanes chosen = group.predicate(it, 3);
  each(
      lanes, [&](int lane) __attribute__((always_inline)) {
        const s64 takes_first = -s32{(chosen & lane_bits[lane]) != 0};
        out[lane] = b[lane] ^ ((a[lane] ^ b[lane]) & takes_first);
      });
}

enum class Test { equal, less, at_most, apart, unordered };

// All comparisons are one of a few, perhaps with the values swapped or the result flipped.
struct Relation {
  std::string_view name;
  Test test;
  bool swaps, flips;
};

constexpr Relation integer_relations[] = {{"eq", Test::equal, false, false}, {"ne", Test::equal, false, true},
                                          {"lt", Test::less, false, false},  {"ge", Test::less, false, true},
                                          {"gt", Test::less, true, false},   {"le", Test::less, true, true},
                                          {"lo", Test::less, false, false},  {"hs", Test::less, false, true},
                                          {"hi", Test::less, true, false},   {"ls", Test::less, true, true}};
constexpr Relation float_relations[] = {
    {"eq", Test::equal, false, false},      {"neu", Test::equal, false, true},
    {"lt", Test::less, false, false},       {"geu", Test::less, false, true},
    {"gt", Test::less, true, false},        {"leu", Test::less, true, true},
    {"le", Test::at_most, false, false},    {"gtu", Test::at_most, false, true},
    {"ge", Test::at_most, true, false},     {"ltu", Test::at_most, true, true},
    {"ne", Test::apart, false, false},      {"equ", Test::apart, false, true},
    {"nan", Test::unordered, false, false}, {"num", Test::unordered, false, true}};

template <class T>
Handler comparing(Test test) {
  if constexpr (std::is_floating_point_v<T>) {
    if (test == Test::at_most) return compare<T, std::less_equal<T>>;
    if (test == Test::apart) return compare<T, decltype([](T a, T b) { return std::islessgreater(a, b); })>;
    if (test == Test::unordered) return compare<T, decltype([](T a, T b) { return std::isunordered(a, b); })>;
  }
  return test == Test::equal ? compare<T, std::equal_to<T>> : compare<T, std::less<T>>;
}

struct Comparison {
  Relation relation;
  Type type;
  bool flushes;
};

Comparison take_comparison(Statement& statement, Type type) {
  statement.require(type.kind != Type::Kind::predicate);
  const auto relations = type.is_integer() ? std::span<const Relation>(integer_relations) : float_relations;
  const auto relation = std::find_if(relations.begin(), relations.end(),
                                     [&](const Relation& it) { return statement.take(it.name); });
  statement.require(relation != relations.end());
  return {*relation, type, statement.take("ftz")};
}

Operand emit_comparison(Statement& statement, Operand result, const Comparison& how, bool of_upper_halves) {
  const auto source = [&](bool is_second) {
    Operand value =
        statement.value(statement.arguments[is_second != how.relation.swaps ? 2 : 1], how.type.kind);
    if (of_upper_halves) {
      const Operand upper = statement.temporary();
      statement.emit(handler_for<u32>([](u32 pair) { return pair >> 16; }), {upper, value});
      value = upper.read();
    }
    if (how.flushes && how.type.kind == Type::Kind::f32)
      return flush_subnormal(statement, statement.temporary(), value);
    if (how.flushes && how.type.kind == Type::Kind::f16) value = flush_half(statement, value);
    return how.type.is_half() ? widen_to_f64(statement, value, {how.type.kind, 16}) : value;
  };
  const auto choose = [&]<class T>(T) { return comparing<T>(how.relation.test); };
  statement.emit(
      how.type.is_integer() ? with_integer(statement, how.type, choose) : with_float(how.type, choose),
      {result, source(false), source(true)}, how.relation.flips ? all_lanes : 0);
  return result.read();
}

// What "set" gives for true.
u64 truth_in(Type type) {
  using enum Type::Kind;
  return type.kind == f32 ? to_bits(1.0F) : type.kind == f16 ? 0x3c00 : type.kind == bf16 ? 0x3f80 : ~u64{0};
}

// "setp p|q" gives a second result: the opposite, or for pairs that of the upper halves. Either may be
// combined with a third predicate. "set" gives a number instead, or for pairs two.
void decode_comparison(Statement& statement) {
  const std::vector<Argument>& arguments = statement.arguments;
  const bool gives_number = statement.opcode == "set";
  const Type result_type = statement.take_type();
  const Comparison how = take_comparison(statement, gives_number ? statement.take_type() : result_type);
  const int combination = statement.take_one_of({"and", "or", "xor"});
  statement.require_arguments(combination < 0 ? 3 : 4);
  const bool has_two = how.type.is_pair || arguments[0].items.size() == 2;
  if (!gives_number && combination < 0 && !has_two) {
    emit_comparison(statement, statement.predicate_target(arguments[0]), how, false);
    return;
  }
  const Operand third = combination < 0 ? Operand{always} : statement.predicate(arguments[3]);
  const Logic logic = combination == 1 ? Logic::either : combination == 2 ? Logic::one : Logic::both;
  const auto result_of = [&](const Comparison& comparison, bool of_upper_halves) {
    const Operand holds =
        emit_comparison(statement, statement.temporary_predicate(), comparison, of_upper_halves);
    return combine_predicates(statement, statement.temporary_predicate(), holds, third, logic);
  };
  Comparison other = how;
  other.relation.flips = how.relation.flips == how.type.is_pair;
  const Operand first = result_of(how, false), second = has_two ? result_of(other, how.type.is_pair) : first;
  if (gives_number) {
    const auto number = [&](Operand result, u64 truth, Operand holds) {
      statement.emit(select, {result, statement.constant(truth), statement.constant(0), holds});
      return result.read();
    };
    statement.require(result_type.bits <= 32);
    const u64 truth = truth_in(result_type);
    if (!how.type.is_pair) return static_cast<void>(number(statement.target(arguments[0]), truth, first));
    statement.emit(handler_for<u16, u16>([](u32 lower, u32 upper) { return upper << 16 | lower; }),
                   {statement.target(arguments[0]), number(statement.temporary(), truth, first),
                    number(statement.temporary(), truth, second)});
    return;
  }
  statement.require(!has_two || arguments[0].items.size() == 2);
  if (has_two)
    combine_predicates(statement, statement.predicate_target(arguments[0].items[1]), second, second,
                       Logic::first);
  combine_predicates(statement, statement.predicate_target(has_two ? arguments[0].items[0] : arguments[0]),
                     first, first, Logic::first);
}

void decode_selection(Statement& statement) {
  const std::vector<Argument>& arguments = statement.arguments;
  const Type type = statement.take_type();
  statement.require_arguments(4);
  statement.emit(select, {statement.target(arguments[0]), statement.value(arguments[1], type.kind),
                          statement.value(arguments[2], type.kind), statement.predicate(arguments[3])});
}

// slct gives its first source if the third is at least zero.
void decode_selection_by_sign(Statement& statement) {
  const std::vector<Argument>& arguments = statement.arguments;
  const Type type = statement.take_type(), tested = statement.take_type();
  statement.require_arguments(4);
  Operand number = statement.value(arguments[3], tested.kind);
  if (statement.take("ftz")) number = flush_subnormal(statement, statement.temporary(), number);
  const Operand takes_first = statement.temporary_predicate();
  const auto is_not_negative = [](auto a, u32) { return a >= 0; };
  statement.emit(tested.is_integer() ? test_for<s32>(is_not_negative) : test_for<float>(is_not_negative),
                 {takes_first, number});
  statement.emit(select, {statement.target(arguments[0]), statement.value(arguments[1], type.kind),
                          statement.value(arguments[2], type.kind), takes_first.read()});
}

// The mode has a bit for each class that passes. To PTX, zero is a normal number.
void decode_class_test(Statement& statement) {
  constexpr u32 normal = 1 << FP_NORMAL | 1 << FP_ZERO, subnormal = 1 << FP_SUBNORMAL,
                infinite = 1 << FP_INFINITE, nan = 1 << FP_NAN;
  constexpr u32 classes_of[] = {normal | subnormal, infinite, ~nan, nan, normal, subnormal};
  const int property =
      statement.take_one_of({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  const Type type = statement.take_type();
  statement.require(property >= 0);
  statement.require_arguments(2);
  const Handler handler = with_float(type, []<class F>(F) {
    return test_for<F>([](F a, u32 classes) { return (classes >> std::fpclassify(a) & 1) != 0; });
  });
  statement.emit(handler,
                 {statement.predicate_target(statement.arguments[0]),
                  statement.value(statement.arguments[1], type.kind)},
                 classes_of[property]);
}

}  // namespace

void add_comparisons(Families& families) {
  families.insert({{"setp", decode_comparison},
                   {"set", decode_comparison},
                   {"selp", decode_selection},
                   {"slct", decode_selection_by_sign},
                   {"testp", decode_class_test}});
}

}  // namespace lockstep::ptx
