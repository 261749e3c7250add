// What intrinsics.h calls when the host compiler builds a kernel. lockstep::emulator defines these.
#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep::kernels {

// Which threads a strong access or a fence is ordered against.
enum class Scope : std::uint8_t { block, device, system };

enum class Atomic : std::uint8_t { add, bit_and, bit_or, bit_xor, exchange, compare_exchange };

// A read-modify-write of one word.
struct Update {
  Atomic op;
  std::uint64_t operand;
  std::uint64_t expected = 0;  // For compare_exchange.
};

}  // namespace lockstep::kernels

namespace lockstep::emulated {

enum class Order : std::uint8_t {
  weak,
  relaxed,
  synchronizing
};  // The last: a load acquires, a store releases.

struct Access {
  std::uint8_t size;
  Order order = Order::weak;
  kernels::Scope scope = kernels::Scope::system;
};

struct Position {
  std::uint32_t thread, threads, block, blocks;
  void* shared;
  std::uint32_t warp_threads;
};

const Position& position();
void load(void* value, const void* address, Access access);
void store(void* address, const void* value, Access access);
std::uint64_t update(void* address, const kernels::Update& change, Access access);
void copy_private(void* to, const void* from, std::size_t size);
// Where a pack of a multicast range lies on the nth of its GPUs, or null past the last.
void* multicast_copy(const void* address, std::size_t nth, bool writes);
void fence(kernels::Scope scope);
// Both return the "or" of the votes.
std::uint64_t barrier(std::uint64_t vote);
std::uint64_t warp_barrier(std::uint64_t vote);
void pause(int awaited_rank);
void name_rank(int rank);
void sleep_ns(std::uint32_t duration);
std::uint64_t clock_ns();

// Checks a load or store that the kernel makes without an intrinsic.
void plain_access(const void* address, std::size_t size, bool writes, const void* site);
extern std::uintptr_t memory_begin, memory_size;

// Makes a kernel known, by its name, for as long as this object lives.
struct Registration {
  Registration(const char* kernel_name, std::size_t parameter_size, void (*kernel_body)(const void*));
  ~Registration();
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

  const char* name;
  std::size_t size;
  void (*body)(const void*);
};

}  // namespace lockstep::emulated
