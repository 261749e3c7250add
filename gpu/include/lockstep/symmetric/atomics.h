// Atomics on aligned words of 4 or 8 bytes in any rank's heap, and signals. Atomics are relaxed: only `fence`
// and `quiet` order them. Signals release.
#pragma once

#include "lockstep/symmetric/transfer.h"

namespace lockstep::symmetric {
namespace detail {

template <class T>
using WordFor = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;

template <class T>
using Value = std::type_identity_t<T>;

template <class T>
LOCKSTEP_INLINE Place locate_word(const Self& self, const T* address, int peer) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "atomics work on words of 4 or 8 bytes");
  if (reinterpret_cast<std::uintptr_t>(address) % sizeof(T) == 0)
    return self.locate(address, sizeof(T), peer);
  self.fail(Fault::misaligned, sizeof(T));
  return {nullptr, 0, -1};
}

template <bool fetches, class T>
LOCKSTEP_INLINE T update(const Self& self, T* address, int peer, kernels::Atomic op, T operand,
                         T expected = {}) {
  using Word = WordFor<T>;
  const Place word = locate_word(self, address, peer);
  const kernels::Update change{op, kernels::bit_cast<Word>(operand), kernels::bit_cast<Word>(expected)};
  const Atomics atomics = self.context().atomics;
  Word old = 0;
  if (word.peer < 0) return {};
  if (atomics == Atomics::proxy || atomics == Atomics::owner) {
    old = static_cast<Word>(update_by_proxy(self, word, sizeof(T), change, fetches));
  } else if (atomics == Atomics::native || peer == self.rank()) {
    old = kernels::update_relaxed(reinterpret_cast<Word*>(word.direct), change, Scope::system);
  } else {
    self.fail(Fault::no_atomics, peer);
  }
  return kernels::bit_cast<T>(old);
}

// A store needs no atomics of the link. But an owner's update, which reads and then writes, would undo one
// that came in between, so only a word that nothing else changes may pass it by.
template <bool releases, class Word>
LOCKSTEP_INLINE void set_word(const Self& self, const Place& word, Word value, bool is_only_stored = false) {
  if (word.direct == nullptr || (!is_only_stored && self.context().atomics == Atomics::owner)) {
    if (word.peer >= 0) update_by_proxy(self, word, sizeof(Word), {kernels::Atomic::exchange, value}, false);
  } else if constexpr (releases) {
    kernels::store_release(reinterpret_cast<Word*>(word.direct), value, Scope::system);
  } else {
    kernels::store_relaxed(reinterpret_cast<Word*>(word.direct), value, Scope::system);
  }
}

}  // namespace detail

// These three take floats too.
template <class T>
LOCKSTEP_INLINE T atomic_fetch(const Self& self, const T* address, int peer) {
  using Word = detail::WordFor<T>;
  const detail::Place word = detail::locate_word(self, address, peer);
  Word value = 0;
  if (word.direct != nullptr) {
    value = kernels::load_relaxed(reinterpret_cast<const Word*>(word.direct), Scope::system);
  } else if (word.peer >= 0) {
    value =
        static_cast<Word>(detail::update_by_proxy(self, word, sizeof(T), {kernels::Atomic::bit_or, 0}, true));
  }
  return kernels::bit_cast<T>(value);
}

template <class T>
LOCKSTEP_INLINE void atomic_set(const Self& self, T* address, detail::Value<T> value, int peer) {
  detail::set_word<false>(self, detail::locate_word(self, address, peer),
                          kernels::bit_cast<detail::WordFor<T>>(value));
}

template <class T>
LOCKSTEP_INLINE T atomic_swap(const Self& self, T* address, detail::Value<T> value, int peer) {
  return detail::update<true>(self, address, peer, kernels::Atomic::exchange, value);
}

// Stores `value` if the word is `expected`. Returns the old word either way.
template <class T>
LOCKSTEP_INLINE T atomic_compare_swap(const Self& self, T* address, detail::Value<T> expected,
                                      detail::Value<T> value, int peer) {
  static_assert(std::is_integral_v<T>);
  return detail::update<true>(self, address, peer, kernels::Atomic::compare_exchange, value, expected);
}

// atomic_add, _and, _or and _xor, and atomic_fetch_add and so on, which return the old word.
#define LOCKSTEP_INTEGER_ATOMIC(name, op)                                                                   \
  template <class T>                                                                                        \
  LOCKSTEP_INLINE void atomic_##name(const Self& self, T* address, detail::Value<T> operand, int peer) {    \
    static_assert(std::is_integral_v<T>);                                                                   \
    detail::update<false>(self, address, peer, kernels::Atomic::op, operand);                               \
  }                                                                                                         \
  template <class T>                                                                                        \
  LOCKSTEP_INLINE T atomic_fetch_##name(const Self& self, T* address, detail::Value<T> operand, int peer) { \
    static_assert(std::is_integral_v<T>);                                                                   \
    return detail::update<true>(self, address, peer, kernels::Atomic::op, operand);                         \
  }
LOCKSTEP_INTEGER_ATOMIC(add, add)
LOCKSTEP_INTEGER_ATOMIC(and, bit_and)
LOCKSTEP_INTEGER_ATOMIC(or, bit_or)
LOCKSTEP_INTEGER_ATOMIC(xor, bit_xor)
#undef LOCKSTEP_INTEGER_ATOMIC

struct Signal {
  std::uint64_t* word;  // In the heap.
  std::uint64_t value;
  SignalOp op = SignalOp::set;
};

// A peer whose wait sees the signal also sees all that a `fence` here would have ordered before it.
LOCKSTEP_INLINE void signal(const Self& self, const Signal& what, int peer) {
  if (what.op == SignalOp::set)
    return detail::set_word<true>(self, detail::locate_word(self, what.word, peer), what.value);
  fence(self);
  atomic_add(self, what.word, what.value, peer);
}

// A put, and then one signal for the whole group.
template <class By = Thread, class T>
LOCKSTEP_INLINE void put_signal(const Self& self, T* to, const T* from, std::size_t count, const Signal& then,
                                int peer) {
  const bool put = detail::transfer<By, detail::Direction::put>(self, to, from, count, peer, true);
  if (put && By::index() == 0) signal(self, then, peer);
  By::sync();
}

template <class By = Thread, class T>
LOCKSTEP_INLINE void start_put_signal(const Self& self, T* to, const T* from, std::size_t count,
                                      const Signal& then, int peer) {
  const bool put = detail::transfer<By, detail::Direction::put>(self, to, from, count, peer, false);
  if (put && By::index() == 0) signal(self, then, peer);
  By::sync();
}

}  // namespace lockstep::symmetric
