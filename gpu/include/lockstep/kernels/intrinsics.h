// All that a kernel may ask of the machine. nvcc turns these into PTX, and the host compiler into calls to
// the emulator, so one source serves both. Grids and blocks have one dimension.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "lockstep/kernels/convert.h"
#include "lockstep/kernels/emulated.h"
#include "lockstep/kernels/qualifiers.h"

namespace lockstep::kernels {

// The unit of bulk work: one 128-bit access.
struct alignas(16) Pack {
  std::uint32_t word[4];
};
inline constexpr int pack_bytes = sizeof(Pack);

// One strong 128-bit access. Each half arrives whole, but not the two together.
struct alignas(16) Pair {
  std::uint64_t low, high;
};

struct FloatPair {
  float low, high;
};

// The types that an NVSwitch adds. The narrow ones are summed in f32, and rounded once.
enum class SwitchType : std::uint8_t { f32, f16, bf16 };

inline constexpr int max_block_threads = 512;

template <class Format, int bits>
LOCKSTEP_DEVICE FloatPair widen_each(std::uint32_t codes) {
  return {Format::widen(codes & ((1U << bits) - 1)), Format::widen(codes >> bits & ((1U << bits) - 1))};
}

template <class Format, int bits>
LOCKSTEP_DEVICE std::uint32_t narrow_each(FloatPair values) {
  return Format::narrow(values.low) | Format::narrow(values.high) << bits;
}

#ifdef __CUDACC__

// Defines a kernel that takes one struct by value.
#define LOCKSTEP_KERNEL(name, Parameters, parameters)                                     \
  extern "C" __global__ void __launch_bounds__(::lockstep::kernels::max_block_threads, 1) \
      name(const __grid_constant__ Parameters parameters)

LOCKSTEP_DEVICE std::uint32_t thread_index() { return threadIdx.x; }
LOCKSTEP_DEVICE std::uint32_t thread_count() { return blockDim.x; }
LOCKSTEP_DEVICE std::uint32_t block_index() { return blockIdx.x; }
LOCKSTEP_DEVICE std::uint32_t block_count() { return gridDim.x; }
LOCKSTEP_DEVICE std::uint32_t warp_size() { return 32; }

// The block's dynamic shared memory.
LOCKSTEP_DEVICE void* shared_memory() {
  extern __shared__ Pack dynamic_shared[];
  return dynamic_shared;
}

LOCKSTEP_DEVICE void barrier() { __syncthreads(); }
LOCKSTEP_DEVICE bool barrier_any(bool vote) { return __syncthreads_or(vote) != 0; }

// A barrier that returns the value of the block's first thread.
LOCKSTEP_DEVICE std::uint64_t barrier_share(std::uint64_t value) {
  __shared__ std::uint64_t shared;
  if (threadIdx.x == 0) shared = value;
  __syncthreads();
  value = shared;
  __syncthreads();
  return value;
}

// The same three among the threads of a warp. A block's last warp may be short.
LOCKSTEP_DEVICE std::uint32_t warp_mask() {
  const std::uint32_t left = blockDim.x - threadIdx.x / 32 * 32;
  return left < 32 ? (1U << left) - 1 : ~0U;
}
LOCKSTEP_DEVICE void warp_barrier() { __syncwarp(warp_mask()); }
LOCKSTEP_DEVICE bool warp_barrier_any(bool vote) {
  warp_barrier();
  return __any_sync(warp_mask(), vote) != 0;
}
LOCKSTEP_DEVICE std::uint64_t warp_barrier_share(std::uint64_t value) {
  warp_barrier();
  return __shfl_sync(warp_mask(), value, 0);
}

// Weak accesses to global, shared or local memory that holds objects of any type, aligned to their size.
template <class Unit>
LOCKSTEP_DEVICE Unit load_any(const void* address) {
  Unit value;
  memcpy(&value, __builtin_assume_aligned(address, sizeof(Unit)), sizeof value);
  return value;
}
template <class Unit>
LOCKSTEP_DEVICE void store_any(void* address, Unit value) {
  memcpy(__builtin_assume_aligned(address, sizeof(Unit)), &value, sizeof value);
}

// Weak accesses to global memory, aligned to their size.
template <class T>
LOCKSTEP_DEVICE T load(const T* address) {
  return *address;
}
template <class T>
LOCKSTEP_DEVICE void store(T* address, T value) {
  *address = value;
}
LOCKSTEP_DEVICE Pack load(const Pack* address) {
  Pack value;
  asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(value.word[0]), "=r"(value.word[1]), "=r"(value.word[2]), "=r"(value.word[3])
               : "l"(__cvta_generic_to_global(address))
               : "memory");
  return value;
}
LOCKSTEP_DEVICE void store(Pack* address, Pack value) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(address)),
               "r"(value.word[0]), "r"(value.word[1]), "r"(value.word[2]), "r"(value.word[3])
               : "memory");
}

#define LOCKSTEP_SCOPED_ASM(scope, before, after, ...)          \
  do {                                                          \
    if ((scope) == Scope::system) {                             \
      asm volatile(before ".sys" after __VA_ARGS__ : "memory"); \
    } else if ((scope) == Scope::device) {                      \
      asm volatile(before ".gpu" after __VA_ARGS__ : "memory"); \
    } else {                                                    \
      asm volatile(before ".cta" after __VA_ARGS__ : "memory"); \
    }                                                           \
  } while (false)

LOCKSTEP_DEVICE std::uint32_t load_relaxed(const std::uint32_t* address, Scope scope) {
  std::uint32_t value;
  LOCKSTEP_SCOPED_ASM(scope, "ld.relaxed", ".b32 %0, [%1];", : "=r"(value) : "l"(address));
  return value;
}
LOCKSTEP_DEVICE std::uint32_t load_acquire(const std::uint32_t* address, Scope scope) {
  std::uint32_t value;
  LOCKSTEP_SCOPED_ASM(scope, "ld.acquire", ".b32 %0, [%1];", : "=r"(value) : "l"(address));
  return value;
}
LOCKSTEP_DEVICE void store_relaxed(std::uint32_t* address, std::uint32_t value, Scope scope) {
  LOCKSTEP_SCOPED_ASM(scope, "st.relaxed", ".b32 [%0], %1;", : : "l"(address), "r"(value));
}
LOCKSTEP_DEVICE
void store_release(std::uint32_t* address, std::uint32_t value, Scope scope) {
  LOCKSTEP_SCOPED_ASM(scope, "st.release", ".b32 [%0], %1;", : : "l"(address), "r"(value));
}
LOCKSTEP_DEVICE std::uint64_t load_relaxed(const std::uint64_t* address, Scope scope) {
  std::uint64_t value;
  LOCKSTEP_SCOPED_ASM(scope, "ld.relaxed", ".b64 %0, [%1];", : "=l"(value) : "l"(address));
  return value;
}
LOCKSTEP_DEVICE std::uint64_t load_acquire(const std::uint64_t* address, Scope scope) {
  std::uint64_t value;
  LOCKSTEP_SCOPED_ASM(scope, "ld.acquire", ".b64 %0, [%1];", : "=l"(value) : "l"(address));
  return value;
}
LOCKSTEP_DEVICE void store_relaxed(std::uint64_t* address, std::uint64_t value, Scope scope) {
  LOCKSTEP_SCOPED_ASM(scope, "st.relaxed", ".b64 [%0], %1;", : : "l"(address), "l"(value));
}
LOCKSTEP_DEVICE void store_release(std::uint64_t* address, std::uint64_t value, Scope scope) {
  LOCKSTEP_SCOPED_ASM(scope, "st.release", ".b64 [%0], %1;", : : "l"(address), "l"(value));
}
LOCKSTEP_DEVICE Pair load_relaxed(const Pair* address, Scope scope) {
  Pair value;
  LOCKSTEP_SCOPED_ASM(scope, "ld.relaxed", ".v2.b64 {%0, %1}, [%2];",
                      : "=l"(value.low), "=l"(value.high)
                      : "l"(address));
  return value;
}
LOCKSTEP_DEVICE void store_relaxed(Pair* address, Pair value, Scope scope) {
  LOCKSTEP_SCOPED_ASM(scope, "st.relaxed", ".v2.b64 [%0], {%1, %2};",
                      :
                      : "l"(address), "l"(value.low), "l"(value.high));
}
// A relaxed access of system scope to a Pair in global memory, seen as four words.
LOCKSTEP_DEVICE Pack load_pair(const void* address) {
  Pack value;
  asm volatile(
      "{.reg .b64 l, h; ld.relaxed.sys.global.v2.b64 {l, h}, [%4]; mov.b64 {%0, %1}, l; mov.b64 {%2, %3}, h;}"
      : "=r"(value.word[0]), "=r"(value.word[1]), "=r"(value.word[2]), "=r"(value.word[3])
      : "l"(__cvta_generic_to_global(address))
      : "memory");
  return value;
}
LOCKSTEP_DEVICE void store_pair(void* address, Pack value) {
  asm volatile(
      "{.reg .b64 l, h; mov.b64 l, {%1, %2}; mov.b64 h, {%3, %4}; st.relaxed.sys.global.v2.b64 [%0], {l, "
      "h};}" ::"l"(__cvta_generic_to_global(address)),
      "r"(value.word[0]), "r"(value.word[1]), "r"(value.word[2]), "r"(value.word[3])
      : "memory");
}
LOCKSTEP_DEVICE std::uint32_t fetch_add_acq_rel(std::uint32_t* address, std::uint32_t term, Scope scope) {
  std::uint32_t old;
  LOCKSTEP_SCOPED_ASM(scope, "atom.acq_rel", ".add.u32 %0, [%1], %2;", : "=r"(old) : "l"(address), "r"(term));
  return old;
}

// Returns the old value of a std::uint32_t or std::uint64_t. CUDA's atomic functions are relaxed. A block's
// scope is widened to the device's.
template <class Word>
LOCKSTEP_DEVICE Word update_relaxed(Word* address, const Update& change, Scope scope) {
  using Native = std::conditional_t<sizeof(Word) == 8, unsigned long long, unsigned>;
  auto* word = reinterpret_cast<Native*>(address);
  const auto operand = static_cast<Native>(change.operand);
  const auto expected = static_cast<Native>(change.expected);
  const bool wide = scope == Scope::system;
  if (change.op == Atomic::add) return wide ? atomicAdd_system(word, operand) : atomicAdd(word, operand);
  if (change.op == Atomic::bit_and) return wide ? atomicAnd_system(word, operand) : atomicAnd(word, operand);
  if (change.op == Atomic::bit_or) return wide ? atomicOr_system(word, operand) : atomicOr(word, operand);
  if (change.op == Atomic::bit_xor) return wide ? atomicXor_system(word, operand) : atomicXor(word, operand);
  if (change.op == Atomic::exchange)
    return wide ? atomicExch_system(word, operand) : atomicExch(word, operand);
  return wide ? atomicCAS_system(word, expected, operand) : atomicCAS(word, expected, operand);
}
LOCKSTEP_DEVICE void fence(Scope scope) { LOCKSTEP_SCOPED_ASM(scope, "fence.acq_rel", ";", : :); }

// Weak accesses to a multicast range, which reach the memory of all its GPUs. They take sm_90 and CUDA 12.2.
// Between one and an access to the same memory by its own address, some thread must call fence_aliases.
#if __CUDA_ARCH__ >= 900 && 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__ >= 1202
#define LOCKSTEP_MULTIMEM_ASM(...) asm volatile(__VA_ARGS__ : "memory")
#else
#define LOCKSTEP_MULTIMEM_ASM(...) __trap()
#endif
#define LOCKSTEP_SWITCH_SUM(form)                                                                    \
  LOCKSTEP_MULTIMEM_ASM("multimem.ld_reduce.weak.global.add" form " {%0, %1, %2, %3}, [%4];"         \
                        : "=r"(sum.word[0]), "=r"(sum.word[1]), "=r"(sum.word[2]), "=r"(sum.word[3]) \
                        : "l"(__cvta_generic_to_global(address)))

template <SwitchType type>
LOCKSTEP_DEVICE Pack switch_sum(const Pack* address) {
  Pack sum{};
  if constexpr (type == SwitchType::f32) LOCKSTEP_SWITCH_SUM(".v4.f32");
  if constexpr (type == SwitchType::f16) LOCKSTEP_SWITCH_SUM(".acc::f32.v4.f16x2");
  if constexpr (type == SwitchType::bf16) LOCKSTEP_SWITCH_SUM(".acc::f32.v4.bf16x2");
  return sum;
}
LOCKSTEP_DEVICE void multicast(Pack* address, Pack value) {
  LOCKSTEP_MULTIMEM_ASM("multimem.st.weak.global.v4.f32 [%0], {%1, %2, %3, %4};"
                        :
                        : "l"(__cvta_generic_to_global(address)), "r"(value.word[0]), "r"(value.word[1]),
                          "r"(value.word[2]), "r"(value.word[3]));
}
LOCKSTEP_DEVICE void fence_aliases() { LOCKSTEP_MULTIMEM_ASM("fence.proxy.alias;" : :); }

// A note for the emulator's reports, which knows the register by its name. ptxas makes no code of it.
#define LOCKSTEP_NOTE(name, value) asm volatile("{.reg .b32 " name "; mov.b32 " name ", %0;}" ::"r"(value))

// Every spin loop calls this after a load that failed. True when it is time to look at slower things too.
LOCKSTEP_DEVICE bool pause(std::uint32_t spins, int awaited_rank = -1) {
  LOCKSTEP_NOTE("lockstep_awaited_rank", awaited_rank);
  return spins % 1024 == 1023;
}

// Says which rank the block works for.
LOCKSTEP_DEVICE void name_rank(int rank) { LOCKSTEP_NOTE("lockstep_rank", rank); }
LOCKSTEP_DEVICE void sleep_ns(std::uint32_t duration) { __nanosleep(duration); }
LOCKSTEP_DEVICE std::uint64_t clock_ns() {
  std::uint64_t now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

LOCKSTEP_DEVICE FloatPair widen_f16x2(std::uint32_t codes) {
  FloatPair values;
  asm("{.reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h;}"
      : "=f"(values.low), "=f"(values.high)
      : "r"(codes));
  return values;
}

#else

#define LOCKSTEP_KERNEL(name, Parameters, parameters)                                                      \
  static void name(const Parameters&(parameters));                                                         \
  static const ::lockstep::emulated::Registration name##_registration(                                     \
      #name, sizeof(Parameters), [](const void* bytes) { name(*static_cast<const Parameters*>(bytes)); }); \
  static void name(const Parameters&(parameters))

// Inlined always, so that the emulator's return address lies in the kernel's own line.
#define LOCKSTEP_INTRINSIC [[gnu::always_inline]] inline

inline std::uint32_t thread_index() { return emulated::position().thread; }
inline std::uint32_t thread_count() { return emulated::position().threads; }
inline std::uint32_t block_index() { return emulated::position().block; }
inline std::uint32_t block_count() { return emulated::position().blocks; }
inline std::uint32_t warp_size() { return emulated::position().warp_threads; }
inline void* shared_memory() { return emulated::position().shared; }

LOCKSTEP_INTRINSIC void barrier() { emulated::barrier(0); }
LOCKSTEP_INTRINSIC bool barrier_any(bool vote) { return emulated::barrier(vote ? 1 : 0) != 0; }
LOCKSTEP_INTRINSIC std::uint64_t barrier_share(std::uint64_t value) {
  return emulated::barrier(thread_index() == 0 ? value : 0);
}
LOCKSTEP_INTRINSIC void warp_barrier() { emulated::warp_barrier(0); }
LOCKSTEP_INTRINSIC bool warp_barrier_any(bool vote) { return emulated::warp_barrier(vote ? 1 : 0) != 0; }
LOCKSTEP_INTRINSIC std::uint64_t warp_barrier_share(std::uint64_t value) {
  return emulated::warp_barrier(thread_index() % warp_size() == 0 ? value : 0);
}

template <class T, emulated::Order order = emulated::Order::weak>
LOCKSTEP_INTRINSIC T load(const T* address, Scope scope = Scope::system) {
  T value;
  emulated::load(&value, address, {sizeof(T), order, scope});
  return value;
}
template <class T, emulated::Order order = emulated::Order::weak>
LOCKSTEP_INTRINSIC void store(T* address, T value, Scope scope = Scope::system) {
  emulated::store(address, &value, {sizeof(T), order, scope});
}

// What lies outside the emulator's memory is the thread's own: its variables and the kernel's parameters.
inline bool is_emulated(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) - emulated::memory_begin < emulated::memory_size;
}
template <class Unit>
LOCKSTEP_INTRINSIC Unit load_any(const void* address) {
  if (is_emulated(address)) return load(static_cast<const Unit*>(address));
  Unit value;
  emulated::copy_private(&value, address, sizeof value);
  return value;
}
template <class Unit>
LOCKSTEP_INTRINSIC void store_any(void* address, Unit value) {
  if (is_emulated(address)) return store(static_cast<Unit*>(address), value);
  emulated::copy_private(address, &value, sizeof value);
}

LOCKSTEP_INTRINSIC std::uint32_t load_relaxed(const std::uint32_t* address, Scope scope) {
  return load<std::uint32_t, emulated::Order::relaxed>(address, scope);
}
LOCKSTEP_INTRINSIC std::uint32_t load_acquire(const std::uint32_t* address, Scope scope) {
  return load<std::uint32_t, emulated::Order::synchronizing>(address, scope);
}
LOCKSTEP_INTRINSIC void store_relaxed(std::uint32_t* address, std::uint32_t value, Scope scope) {
  store<std::uint32_t, emulated::Order::relaxed>(address, value, scope);
}
LOCKSTEP_INTRINSIC void store_release(std::uint32_t* address, std::uint32_t value, Scope scope) {
  store<std::uint32_t, emulated::Order::synchronizing>(address, value, scope);
}
LOCKSTEP_INTRINSIC std::uint64_t load_relaxed(const std::uint64_t* address, Scope scope) {
  return load<std::uint64_t, emulated::Order::relaxed>(address, scope);
}
LOCKSTEP_INTRINSIC std::uint64_t load_acquire(const std::uint64_t* address, Scope scope) {
  return load<std::uint64_t, emulated::Order::synchronizing>(address, scope);
}
LOCKSTEP_INTRINSIC void store_relaxed(std::uint64_t* address, std::uint64_t value, Scope scope) {
  store<std::uint64_t, emulated::Order::relaxed>(address, value, scope);
}
LOCKSTEP_INTRINSIC void store_release(std::uint64_t* address, std::uint64_t value, Scope scope) {
  store<std::uint64_t, emulated::Order::synchronizing>(address, value, scope);
}
LOCKSTEP_INTRINSIC Pair load_relaxed(const Pair* address, Scope scope) {
  return load<Pair, emulated::Order::relaxed>(address, scope);
}
LOCKSTEP_INTRINSIC void store_relaxed(Pair* address, Pair value, Scope scope) {
  store<Pair, emulated::Order::relaxed>(address, value, scope);
}
LOCKSTEP_INTRINSIC Pack load_pair(const void* address) {
  return bit_cast<Pack>(load_relaxed(static_cast<const Pair*>(address), Scope::system));
}
LOCKSTEP_INTRINSIC void store_pair(void* address, Pack value) {
  store_relaxed(static_cast<Pair*>(address), bit_cast<Pair>(value), Scope::system);
}
LOCKSTEP_INTRINSIC std::uint32_t fetch_add_acq_rel(std::uint32_t* address, std::uint32_t term, Scope scope) {
  return emulated::update(address, {Atomic::add, term}, {sizeof term, emulated::Order::synchronizing, scope});
}
template <class Word>
LOCKSTEP_INTRINSIC Word update_relaxed(Word* address, const Update& change, Scope scope) {
  return emulated::update(address, change, {sizeof(Word), emulated::Order::relaxed, scope});
}
LOCKSTEP_INTRINSIC void fence(Scope scope) { emulated::fence(scope); }

// The thread sleeps until something that it has polled changes, so it must first have polled it all.
LOCKSTEP_INTRINSIC bool pause(std::uint32_t spins, int awaited_rank = -1) {
  if (spins > 0) emulated::pause(awaited_rank);
  return true;
}
inline void name_rank(int rank) { emulated::name_rank(rank); }
inline void sleep_ns(std::uint32_t duration) { emulated::sleep_ns(duration); }
inline std::uint64_t clock_ns() { return emulated::clock_ns(); }

inline FloatPair widen_f16x2(std::uint32_t codes) { return widen_each<F16Format, 16>(codes); }

// It adds one GPU after another, which is not the reference's order.
template <SwitchType type>
LOCKSTEP_INTRINSIC Pack switch_sum(const Pack* address) {
  using Format = std::conditional_t<type == SwitchType::f16, F16Format, BF16Format>;
  FloatPair sums[4] = {{-0.0F, -0.0F}, {-0.0F, -0.0F}, {-0.0F, -0.0F}, {-0.0F, -0.0F}};
  for (std::size_t gpu = 0; const void* copy = emulated::multicast_copy(address, gpu, false); ++gpu) {
    const Pack pack = load(static_cast<const Pack*>(copy));
    for (int i = 0; i < 4; ++i) {
      const FloatPair terms = type == SwitchType::f32 ? FloatPair{bit_cast<float>(pack.word[i]), 0}
                                                      : widen_each<Format, 16>(pack.word[i]);
      sums[i] = {sums[i].low + terms.low, sums[i].high + terms.high};
    }
  }
  Pack sum;
  for (int i = 0; i < 4; ++i)
    sum.word[i] =
        type == SwitchType::f32 ? bit_cast<std::uint32_t>(sums[i].low) : narrow_each<Format, 16>(sums[i]);
  return sum;
}
LOCKSTEP_INTRINSIC void multicast(Pack* address, Pack value) {
  for (std::size_t gpu = 0; void* copy = emulated::multicast_copy(address, gpu, true); ++gpu)
    store(static_cast<Pack*>(copy), value);
}
inline void fence_aliases() {}

#endif

LOCKSTEP_DEVICE FloatPair widen_bf16x2(std::uint32_t codes) { return widen_each<BF16Format, 16>(codes); }

// Packed conversions: one instruction where the GPU has it. In PTX the first source goes to the upper half.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
LOCKSTEP_DEVICE std::uint32_t narrow_f16x2(FloatPair values) {
  std::uint32_t codes;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(codes) : "f"(values.high), "f"(values.low));
  return codes;
}
LOCKSTEP_DEVICE std::uint32_t narrow_bf16x2(FloatPair values) {
  std::uint32_t codes;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(codes) : "f"(values.high), "f"(values.low));
  return codes;
}
#else
LOCKSTEP_DEVICE std::uint32_t narrow_f16x2(FloatPair values) { return narrow_each<F16Format, 16>(values); }
LOCKSTEP_DEVICE std::uint32_t narrow_bf16x2(FloatPair values) { return narrow_each<BF16Format, 16>(values); }
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 890
LOCKSTEP_DEVICE FloatPair widen_e4m3x2(std::uint32_t codes) {
  std::uint32_t halves;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(static_cast<std::uint16_t>(codes)));
  return widen_f16x2(halves);
}
LOCKSTEP_DEVICE std::uint32_t narrow_e4m3x2(FloatPair values) {
  std::uint16_t codes;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(values.high), "f"(values.low));
  return codes;
}
LOCKSTEP_DEVICE std::uint32_t narrow_e5m2x2(FloatPair values) {
  std::uint16_t codes;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(values.high), "f"(values.low));
  return codes;
}
#else
LOCKSTEP_DEVICE FloatPair widen_e4m3x2(std::uint32_t codes) { return widen_each<E4M3Format, 8>(codes); }
LOCKSTEP_DEVICE std::uint32_t narrow_e4m3x2(FloatPair values) { return narrow_each<E4M3Format, 8>(values); }
LOCKSTEP_DEVICE std::uint32_t narrow_e5m2x2(FloatPair values) { return narrow_each<E5M2Format, 8>(values); }
#endif

// An e5m2 number is the upper byte of an f16.
LOCKSTEP_DEVICE FloatPair widen_e5m2x2(std::uint32_t codes) {
  return widen_f16x2((codes & 0xff) << 8 | (codes & 0xff00) << 16);
}

}  // namespace lockstep::kernels
