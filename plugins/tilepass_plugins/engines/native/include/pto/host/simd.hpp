// Vectors of the host's width, on the vector extensions of GCC and Clang.
#pragma once
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#define PTO_INLINE [[gnu::always_inline]] inline
#define PTO_LOOP [[gnu::noinline]] inline

namespace pto::host {

#if defined(__AVX512F__)
constexpr int kSimdBytes = 64;
#elif defined(__AVX2__)
constexpr int kSimdBytes = 32;
#else
constexpr int kSimdBytes = 16;
#endif

// Narrow types take as many lanes as float does, so that they widen to one register.
template <class... T> constexpr int kLanes = kSimdBytes / (((sizeof(T) == 8) || ...) ? 8 : 4);

template <class T, int N> struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = kLanes<T>> using Vector = typename VectorOf<T, N>::type;
template <class V> using Lane = std::decay_t<decltype(std::declval<V>()[0])>;
template <class V> constexpr int kWidth = sizeof(V) / sizeof(Lane<V>);

// The unsigned integer with the size of T.
template <class T>
using Bits = std::conditional_t<
    sizeof(T) <= 2, std::conditional_t<sizeof(T) == 1, uint8_t, uint16_t>,
    std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>>;

constexpr int lesser(int a, int b) { return a < b ? a : b; }
constexpr int round_up(int value, int step) { return (value + step - 1) / step * step; }

template <class T> PTO_INLINE T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}
template <class T> PTO_INLINE void write(void* to, T value) { __builtin_memcpy(to, &value, sizeof value); }

template <class To, class V> PTO_INLINE auto lanes_as(V v) {
  return __builtin_convertvector(v, Vector<To, kWidth<V>>);
}
template <class To, class V> PTO_INLINE auto bits_as(V v) { return (Vector<To, kWidth<V>>)v; }

template <class V, class F, int... I> PTO_INLINE V generate(F lane, std::integer_sequence<int, I...>) {
  return V{Lane<V>(lane(I))...};
}
// The vector {lane(0), lane(1), ...}.
template <class V, class F> PTO_INLINE V generate(F lane) {
  return generate<V>(lane, std::make_integer_sequence<int, kWidth<V>>{});
}
template <class V> PTO_INLINE V splat(Lane<V> value) { return value - V{}; }  // "+" would lose -0.0

// The first `count` lanes of `head`, then the lanes of `tail`.
template <class V> PTO_INLINE V first_lanes(int count, V head, V tail) {
  using Index = Vector<std::make_signed_t<Bits<Lane<V>>>, kWidth<V>>;
  return generate<Index>([](int i) { return i; }) < splat<Index>(count) ? head : tail;
}

// {a[First], b[First], a[First + 1], b[First + 1], ...}
template <int First, class V, int... I> PTO_INLINE V interleave(V a, V b, std::integer_sequence<int, I...>) {
  return V{(I % 2 ? b[First + I / 2] : a[First + I / 2])...};
}

template <int First, class V, int... I> PTO_INLINE auto slice(V v, std::integer_sequence<int, I...>) {
  return Vector<Lane<V>, sizeof...(I)>{v[First + I]...};
}

// Combines all lanes, as a tree.
template <class Op, class V> PTO_INLINE Lane<V> fold_lanes(V v) {
  if constexpr (kWidth<V> == 1) {
    return v[0];
  } else {
    constexpr std::make_integer_sequence<int, kWidth<V> / 2> half;
    return fold_lanes<Op>(Op{}(slice<0>(v, half), slice<kWidth<V> / 2>(v, half)));
  }
}

}  // namespace pto::host
