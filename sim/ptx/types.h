// PTX's fundamental types and state spaces.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace lockstep::ptx {

struct Type {
  enum class Kind : std::uint8_t {
    bits,
    unsigned_integer,
    signed_integer,
    f64,
    f32,
    f16,
    bf16,
    e4m3,
    e5m2,
    predicate
  };

  static std::optional<Type> named(std::string_view name);  // Without the dot.

  bool is_integer() const { return kind <= Kind::signed_integer; }
  bool is_signed() const { return kind == Kind::signed_integer; }
  bool is_half() const { return kind == Kind::f16 || kind == Kind::bf16; }
  int bytes() const { return bits / 8; }

  Kind kind;
  int bits;  // Of both, in a pair.
  bool is_pair = false;
};

enum class Space : std::uint8_t { generic, global, constant, shared, local, parameter };

// Memory that is not the emulator's has addresses that no host pointer can be. They are the same in its own
// state space and in the generic one, and for all threads.
inline constexpr std::uint64_t local_window = std::uint64_t{0x7001} << 48;
inline constexpr std::uint64_t parameter_window = std::uint64_t{0x7002} << 48;
inline constexpr std::uint64_t function_window = std::uint64_t{0x7003} << 48;
inline constexpr std::uint64_t window_of(std::uint64_t address) { return address >> 32 << 32; }

inline constexpr std::uint32_t first_shared_address = 1024;  // So that null is out of bounds.
inline constexpr std::string_view reserved_shared_register = "%reserved_smem_offset_1";

}  // namespace lockstep::ptx
