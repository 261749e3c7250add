// Instructions that do the same to each lane's own values.
#pragma once

#include <cmath>
#include <cstring>
#include <type_traits>
#include <utility>

#include "ptx/families.h"
#include "ptx/warp.h"

// Also builds a handler for AVX2 and FMA, which the loader picks where the CPU has them.
#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_ADDRESS__)
#define LOCKSTEP_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default")))
#else
#define LOCKSTEP_VECTORISED
#endif

namespace lockstep::ptx {

using u8 = std::uint8_t;
using u16 = std::uint16_t;
using u32 = std::uint32_t;
using u64 = std::uint64_t;
using s8 = std::int8_t;
using s16 = std::int16_t;
using s32 = std::int32_t;
using s64 = std::int64_t;

template <class T>
inline constexpr u32 bits_in = 8 * sizeof(T);

template <class T>
T from_bits(u64 bits) {
  if constexpr (std::is_same_v<T, float>)
    return std::bit_cast<float>(static_cast<u32>(bits));
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<double>(bits);
  else
    return static_cast<T>(bits);
}

inline constexpr u32 f32_nan = 0x7fffffff;  // A GPU has this one for all results.

// Integers are extended by their own sign.
template <class T>
u64 to_bits(T value) {
  if constexpr (std::is_same_v<T, float>)
    return std::isnan(value) ? f32_nan : std::bit_cast<u32>(value);
  else if constexpr (std::is_same_v<T, double>)
    return std::bit_cast<u64>(value);
  else
    return static_cast<u64>(value);  // NOLINT(bugprone-signed-char-misuse)
}

// A small struct as an instruction's mode.
template <class Form>
u32 to_mode(Form form) {
  static_assert(sizeof form <= sizeof(u32));
  u32 mode = 0;
  std::memcpy(&mode, &form, sizeof form);
  return mode;
}

template <class Form>
Form from_mode(u32 mode) {
  Form form;
  std::memcpy(static_cast<void*>(&form), &mode, sizeof form);
  return form;
}

template <class Action>
[[gnu::always_inline]] inline void each(Lanes lanes, Action action) {
  if (lanes != all_lanes) return for_each_lane(lanes, action);
#pragma GCC ivdep
  for (int lane = 0; lane < warp_lanes; ++lane) action(lane);
}

// A whole register as an array of T. Compilers vectorise a loop over these, and not one that casts bits.
template <class T>
struct Unpacked {
  [[gnu::always_inline]] explicit Unpacked(const u64* row) {
    std::conditional_t<std::is_same_v<T, float>, u32, std::conditional_t<std::is_same_v<T, double>, u64, T>>
        raw[warp_lanes];
    for (int i = 0; i < warp_lanes; ++i) raw[i] = row[i];
    std::memcpy(lane, raw, sizeof lane);
  }

  T lane[warp_lanes];
};

template <class Operation, class... Sources>
[[gnu::always_inline]] inline void apply_to_all(u64* out, const Unpacked<Sources>&... in) {
  using Result = std::invoke_result_t<Operation, Sources...>;
  Result results[warp_lanes];
  for (int i = 0; i < warp_lanes; ++i) results[i] = Operation()(in.lane[i]...);
  if constexpr (std::is_same_v<Result, float>) {
    u32 raw[warp_lanes];
    std::memcpy(raw, results, sizeof raw);
    for (int i = 0; i < warp_lanes; ++i)
      out[i] = static_cast<s32>(raw[i] & f32_nan) > 0x7f800000 ? f32_nan : raw[i];
  } else {
    std::memcpy(out, results, sizeof results);
  }
}

template <class Operation, class... Sources>
LOCKSTEP_VECTORISED void lanewise(Group& group, const Instruction& it, Lanes lanes) {
  u64* const out = group.out(it, 0);
  const u64* in[sizeof...(Sources)];
  for (std::size_t i = 0; i < sizeof...(Sources); ++i) in[i] = group.in(it, i + 1);
  [&]<std::size_t... i>(std::index_sequence<i...>) __attribute__((always_inline)) {
    const auto one = [&](int lane) __attribute__((always_inline)) {
      out[lane] = to_bits(Operation()(from_bits<Sources>(in[i][lane])...));
    };
    if constexpr (std::is_floating_point_v<std::invoke_result_t<Operation, Sources...>>) {
      lanes == all_lanes ? apply_to_all<Operation>(out, Unpacked<Sources>(in[i])...)
                         : for_each_lane(lanes, one);
    } else {
      each(lanes, one);
    }
  }
  (std::index_sequence_for<Sources...>());
}

template <class Operation, class... Sources>
void lanewise_with_mode(Group& group, const Instruction& it, Lanes lanes) {
  [&]<std::size_t... i>(std::index_sequence<i...>) {
    for_each_lane(lanes, [&](int lane) {
      group.out(it, 0)[lane] =
          to_bits(Operation()(from_bits<Sources>(group.in(it, i + 1)[lane])..., it.mode));
    });
  }
  (std::index_sequence_for<Sources...>());
}

// The handler for a lambda without captures. One that takes the instruction's mode after its sources, as
// those for rare instructions do, is not vectorised.
template <class... Sources, class Operation>
Handler handler_for(Operation /*operation*/) {
  if constexpr (std::is_invocable_v<Operation, Sources...>)
    return lanewise<Operation, Sources...>;
  else
    return lanewise_with_mode<Operation, Sources...>;
}

template <class Test, class Source>
void test_lanes(Group& group, const Instruction& it, Lanes lanes) {
  Lanes holds = 0;
  for_each_lane(lanes, [&](int lane) {
    holds |= Lanes{Test()(from_bits<Source>(group.in(it, 1)[lane]), it.mode)} << lane;
  });
  group.set_predicate(it, 0, lanes, holds);
}

// The handler that sets a predicate to what a lambda says of one source and the mode.
template <class Source, class Test>
Handler test_for(Test /*test*/) {
  return test_lanes<Test, Source>;
}

// Emits a statement whose arguments are a register and then `sources` values.
inline void compute(Statement& statement, std::size_t sources, Handler handler, u32 mode = 0) {
  statement.require_arguments(sources + 1);
  std::vector<Operand> operands{statement.target(statement.arguments[0])};
  for (std::size_t i = 1; i <= sources; ++i) operands.push_back(statement.value(statement.arguments[i]));
  statement.emit(handler, operands, mode);
}

template <class... Sources, class Operation>
void compute(Statement& statement, Operation operation, u32 mode = 0) {
  compute(statement, sizeof...(Sources), handler_for<Sources...>(operation), mode);
}

// Calls `choose` with a value of the C++ type that stands for an integer type of 16 bits or more.
template <class Choose>
auto with_integer(const Statement& statement, Type type, Choose choose) {
  statement.require(type.is_integer() && !type.is_pair && type.bits >= 16 && type.bits <= 64);
  if (type.is_signed())
    return type.bits == 16 ? choose(s16{}) : type.bits == 32 ? choose(s32{}) : choose(s64{});
  return type.bits == 16 ? choose(u16{}) : type.bits == 32 ? choose(u32{}) : choose(u64{});
}

template <class Choose>
auto with_float(Type type, Choose choose) {
  return type.kind == Type::Kind::f32 ? choose(float{}) : choose(double{});
}

}  // namespace lockstep::ptx
