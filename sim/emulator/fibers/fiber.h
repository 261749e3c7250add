// A stack, and switches to it and back.
#pragma once

#include <cstddef>
#include <span>

namespace lockstep::emulator {

class Fiber {
 public:
  static constexpr std::size_t kernel_stack_bytes = 256 << 10;

  explicit Fiber(std::size_t stack_bytes =
                     kernel_stack_bytes);  // Reuses the stack of a destroyed fiber if there is one.
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // `body` must never return. Whatever was on the stack is abandoned, without destructors.
  void restart(void (*body)());
  void resume();
  void suspend();                                 // From inside.
  std::span<const std::byte> used_stack() const;  // While it is suspended.

 private:
  struct Entry;

  std::byte* stack_ = nullptr;
  std::size_t stack_bytes_;
  void (*body_)() = nullptr;
  void* context_ = nullptr;
  void* caller_ = nullptr;
  const void* caller_stack_ = nullptr;  // For AddressSanitizer.
  std::size_t caller_stack_bytes_ = 0;
};

}  // namespace lockstep::emulator
