// Views of the same memory as bytes and as characters.
#pragma once

#include <algorithm>
#include <span>
#include <string_view>

namespace lockstep::net {

using Bytes = std::span<const std::byte>;

inline Bytes bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view text_of(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// Returns the end of the copy. libstdc++ 12's std::ranges::copy would take a byte at a time.
inline std::byte* copy(Bytes from, std::byte* to) { return std::copy_n(from.data(), from.size(), to); }

template <class Plain>
std::string_view image_of(const Plain& value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

}  // namespace lockstep::net
