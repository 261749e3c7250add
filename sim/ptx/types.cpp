#include "ptx/types.h"

#include <unordered_map>

namespace lockstep::ptx {

std::optional<Type> Type::named(std::string_view name) {
  using enum Kind;
  static const auto& types =
      *new std::unordered_map<std::string_view, Type>{{"b8", {Kind::bits, 8}},
                                                      {"b16", {Kind::bits, 16}},
                                                      {"b32", {Kind::bits, 32}},
                                                      {"b64", {Kind::bits, 64}},
                                                      {"b128", {Kind::bits, 128}},
                                                      {"u8", {unsigned_integer, 8}},
                                                      {"u16", {unsigned_integer, 16}},
                                                      {"u32", {unsigned_integer, 32}},
                                                      {"u64", {unsigned_integer, 64}},
                                                      {"s8", {signed_integer, 8}},
                                                      {"s16", {signed_integer, 16}},
                                                      {"s32", {signed_integer, 32}},
                                                      {"s64", {signed_integer, 64}},
                                                      {"u16x2", {unsigned_integer, 32, true}},
                                                      {"s16x2", {signed_integer, 32, true}},
                                                      {"f64", {f64, 64}},
                                                      {"f32", {f32, 32}},
                                                      {"f16", {f16, 16}},
                                                      {"bf16", {bf16, 16}},
                                                      {"f16x2", {f16, 32, true}},
                                                      {"bf16x2", {bf16, 32, true}},
                                                      {"e4m3x2", {e4m3, 16, true}},
                                                      {"e5m2x2", {e5m2, 16, true}},
                                                      {"pred", {predicate, 1}}};
  const auto type = types.find(name);
  return type == types.end() ? std::nullopt : std::optional(type->second);
}

}  // namespace lockstep::ptx
