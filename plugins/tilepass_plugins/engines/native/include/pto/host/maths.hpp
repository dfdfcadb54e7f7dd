// What each instruction does to one vector. NaN and infinity behave as in NumPy.
#pragma once
#include "floats.hpp"

namespace pto::host {

// ln 2 in two parts. The first has nine significant bits, so its product with an exponent is exact.
constexpr float kLn2High = 0x1.63p-1f, kLn2Low = float(0.6931471805599453094 - kLn2High);

// Applies a scalar function in a loop that the compiler turns into one instruction.
template <class V, class F> PTO_INLINE V each_lane(V v, F function) {
  Lane<V> lanes[kWidth<V>];
  write(lanes, v);
  for (auto& lane : lanes) lane = function(lane);
  return read<V>(lanes);
}

// The larger and the smaller of two vectors, or `b` where either is NaN. GCC does not find these instructions itself.
template <class V> PTO_INLINE V larger(V a, V b) { return a > b ? a : b; }
template <class V> PTO_INLINE V smaller(V a, V b) { return a < b ? a : b; }
#if defined(__AVX512F__) && !defined(__clang__)
#define PTO_HOST_SCALEF
PTO_INLINE Floats larger(Floats a, Floats b) { return __builtin_ia32_maxps512_mask(a, b, a, -1, 4); }
PTO_INLINE Floats smaller(Floats a, Floats b) { return __builtin_ia32_minps512_mask(a, b, a, -1, 4); }
#elif defined(__AVX2__) && !defined(__clang__)
PTO_INLINE Floats larger(Floats a, Floats b) { return __builtin_ia32_maxps256(a, b); }
PTO_INLINE Floats smaller(Floats a, Floats b) { return __builtin_ia32_minps256(a, b); }
#endif

struct Exp {
  PTO_INLINE Floats operator()(Floats x) const {
    x = larger(splat<Floats>(-104.0f), smaller(splat<Floats>(89.0f), x));
    // x = n ln 2 + r. Adding the shifter rounds n, and leaves it in the low bits.
    constexpr float shifter = 0x1.8p23f;
    const Floats shifted = x * 1.442695041f + shifter, n = shifted - shifter;
    const Floats r = x - n * kLn2High - n * kLn2Low;
    Floats series = r * (1.0f / 5040) + 1.0f / 720;
    series = ((series * r + 1.0f / 120) * r + 1.0f / 24) * r + 1.0f / 6;
    series = ((series * r + 0.5f) * r + 1.0f) * r + 1.0f;
#if defined(PTO_HOST_SCALEF)
    return __builtin_ia32_scalefps512_mask(series, n, series, -1, 4);
#else
    // 2^n as two factors, as n can lie outside the exponent's range.
    const Words whole = (Words)shifted << 23, part = (Words)shifted >> 1 << 23;
    return series * (Floats)(part + 0x3f800000) * (Floats)(whole - part + 0x3f800000);
#endif
  }
};

struct Log {
  PTO_INLINE Floats operator()(Floats x) const {
    using Ints = Vector<int32_t>;
    // x = m 2^n, with m between sqrt(1/2) and sqrt(2).
    const auto subnormal = x < 0x1p-126f;
    const Ints bits = (Ints)(subnormal ? x * 0x1p24f : x), exponent = (bits - 0x3f3504f3) >> 23;
    const Floats f = (Floats)((Words)bits - ((Words)exponent << 23)) - 1.0f;
    const Floats n = lanes_as<float>(exponent - (subnormal & 24));
    // log m = 2 atanh s, arranged so that the exact f is the leading term.
    const Floats s = f / (f + 2.0f), z = s * s;
    const Floats rest = z * (2.0f / 3 + z * (2.0f / 5 + z * (2.0f / 7 + z * (2.0f / 9))));
    Floats result = n * kLn2High + (f - (s * (f - rest) - n * kLn2Low));
    result = x < __builtin_inff() ? result : x;
    result = x < 0.0f ? splat<Floats>(__builtin_nanf("")) : result;
    return x == 0.0f ? splat<Floats>(-__builtin_inff()) : result;
  }
};

struct Sqrt {
  PTO_INLINE Floats operator()(Floats x) const {
    return each_lane(x, [](float lane) { return __builtin_sqrtf(lane); });
  }
};

struct Div {
  template <class V> PTO_INLINE V operator()(V a, V b) const {
    if constexpr (kIsFloat<Lane<V>>) {
      return a / b;
    } else {  // a divisor of 0 or -1 can trap, even in a lane that is not valid
      const auto negates = (b < 0) & (b == splat<V>(-1));
      const V quotient = a / ((b == 0) | negates ? splat<V>(1) : b);
      return b == 0 ? V{} : negates ? -quotient : quotient;
    }
  }
};

struct Abs {
  template <class V> PTO_INLINE V operator()(V a) const {
    if constexpr (kIsFloat<Lane<V>>) return (V)(bits_as<uint32_t>(a) & 0x7fffffff);
    else return a < 0 ? -a : a;
  }
};

// The lanes whose shift count is less than their width.
template <class V> PTO_INLINE auto shifts_within(V count) {
  return bits_as<Bits<Lane<V>>>(count) < 8 * sizeof(Lane<V>);
}
template <class V> constexpr Lane<V> kLastBit = 8 * sizeof(Lane<V>) - 1;

#define PTO_UNARY(Name, expression) \
  struct Name { template <class V> PTO_INLINE V operator()(V a) const { return expression; } }
#define PTO_BINARY(Name, expression) \
  struct Name { template <class V> PTO_INLINE V operator()(V a, V b) const { return expression; } }

PTO_BINARY(Add, a + b);
PTO_BINARY(Sub, a - b);
PTO_BINARY(Mul, a * b);
PTO_BINARY(Max, a != a ? a : larger(a, b));
PTO_BINARY(Min, a != a ? a : smaller(a, b));
PTO_BINARY(And, a & b);
PTO_BINARY(Or, a | b);
PTO_BINARY(Xor, a ^ b);
PTO_BINARY(ShiftLeft, shifts_within(b) ? a << (b & kLastBit<V>) : V{});
PTO_BINARY(ShiftRight, shifts_within(b) ? a >> (b & kLastBit<V>) : a >> kLastBit<V> >> 1);
PTO_UNARY(Identity, a);
PTO_UNARY(Neg, -a);
PTO_UNARY(Not, ~a);
PTO_UNARY(Relu, a < 0 ? V{} : a);
PTO_UNARY(Rsqrt, 1.0f / Sqrt{}(a));

#undef PTO_UNARY
#undef PTO_BINARY

}  // namespace pto::host
