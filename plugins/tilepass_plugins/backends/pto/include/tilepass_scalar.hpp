// What the vector unit cannot do, one element at a time on the scalar unit. Results are NumPy's.
#pragma once
#include <type_traits>

#include "tilepass.hpp"

namespace tilepass::scalar {

// Integers compute as uint64_t, which wraps. Narrow floats compute as float.
template <class T> using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
template <class T> using Wide = std::conditional_t<std::is_integral_v<T>, T, float>;

template <class T> TILEPASS_FUNCTION T add(T a, T b) { return T(Wrapping<T>(a) + Wrapping<T>(b)); }
template <class T> TILEPASS_FUNCTION T sub(T a, T b) { return T(Wrapping<T>(a) - Wrapping<T>(b)); }
template <class T> TILEPASS_FUNCTION T mul(T a, T b) { return T(Wrapping<T>(a) * Wrapping<T>(b)); }
template <class T> TILEPASS_FUNCTION T neg(T a) { return T(-Wrapping<T>(a)); }

template <class T> TILEPASS_FUNCTION bool eq(T a, T b) { return a == b; }
template <class T> TILEPASS_FUNCTION bool ne(T a, T b) { return a != b; }
template <class T> TILEPASS_FUNCTION bool lt(T a, T b) { return a < b; }
template <class T> TILEPASS_FUNCTION bool le(T a, T b) { return a <= b; }
template <class T> TILEPASS_FUNCTION bool gt(T a, T b) { return a > b; }
template <class T> TILEPASS_FUNCTION bool ge(T a, T b) { return a >= b; }

template <class T> TILEPASS_FUNCTION T shift_left(T a, T count) {
  return uint64_t(count) < 8 * sizeof(T) ? T(uint64_t(a) << count) : T(0);
}
template <class T> TILEPASS_FUNCTION T shift_right(T a, T count) {
  return uint64_t(count) < 8 * sizeof(T) ? T(a >> count) : T(a < 0 ? -1 : 0);
}

// The remainder with the sign of `a`.
template <class T> TILEPASS_FUNCTION T fmod(T a, T b) {
  if constexpr (std::is_integral_v<T>) return b == 0 || int64_t(b) == -1 ? T(0) : T(a % b);
  else return __builtin_fmodf(a, b);
}

// The remainder with the sign of `b`.
template <class T> TILEPASS_FUNCTION T remainder(T a, T b) {
  const T rest = fmod(a, b);
  if (rest == 0) return b < 0 ? neg(T(0)) : T(0);
  return (rest < 0) != (b < 0) ? add(rest, b) : rest;
}

template <class T> TILEPASS_FUNCTION T floor_div(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return b == 0 ? T(0) : int64_t(b) == -1 ? neg(a) : T(tilepass::floor_div(a, b));
  } else {
    if (b == 0) return a / b;
    const T rest = fmod(a, b), whole = (a - rest) / b - (rest != 0 && (rest < 0) != (b < 0));
    return whole == 0 ? __builtin_copysignf(0, a / b) : __builtin_rintf(whole);
  }
}

// A negative integer exponent gives the quotient, towards zero.
template <class T> TILEPASS_FUNCTION T power(T base, T exponent) {
  if constexpr (std::is_integral_v<T>) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : T(1)) : T(0);
    T result = 1;
    for (; exponent != 0; exponent >>= 1, base = mul(base, base))
      if (exponent & 1) result = mul(result, base);
    return result;
  } else {
    return __builtin_powf(base, exponent);
  }
}

TILEPASS_FUNCTION float trunc(float x) { return __builtin_truncf(x); }
TILEPASS_FUNCTION float floor(float x) { return __builtin_floorf(x); }
TILEPASS_FUNCTION float ceil(float x) { return __builtin_ceilf(x); }
TILEPASS_FUNCTION float rint(float x) { return __builtin_rintf(x); }

template <class TileT> TILEPASS_FUNCTION uint32_t position(TileT&, int row, int col) {
  return TileT::isRowMajor ? row * TileT::Cols + col : col * TileT::Rows + row;
}

// A tile with one row or one column broadcasts.
template <class TileT> TILEPASS_FUNCTION Wide<typename TileT::DType> get(TileT& tile, int row, int col) {
  return tile.GetValue(position(tile, tile.GetValidRow() == 1 ? 0 : row, tile.GetValidCol() == 1 ? 0 : col));
}

template <class TileT, class From> TILEPASS_FUNCTION void set(TileT& tile, int row, int col, From value) {
  using T = typename TileT::DType;
  // A float goes through int64_t, so that it wraps into a narrow integer as an integer does.
  using Via = std::conditional_t<std::is_integral_v<T>, int64_t, float>;
  tile.SetValue(position(tile, row, col), T(Via(value)));
}

// to[row, col] = element(row, col)
template <class To, class Element> TILEPASS_FUNCTION void generate(To& to, Element element) {
  for (int row = 0; row < int(to.GetValidRow()); ++row)
    for (int col = 0; col < int(to.GetValidCol()); ++col) set(to, row, col, element(row, col));
}

template <class To, class Function, class... From> TILEPASS_FUNCTION void map(To& to, Function function, From&... from) {
  generate(to, [&](int row, int col) { return function(get(from, row, col)...); });
}

template <class To> TILEPASS_FUNCTION void fill(To& to, Wide<typename To::DType> value) {
  generate(to, [&](int, int) { return value; });
}

template <class To> TILEPASS_FUNCTION void iota(To& to, int64_t start, int64_t down, int64_t across) {
  generate(to, [&](int row, int col) { return start + row * down + col * across; });
}

template <class To, class From> TILEPASS_FUNCTION void transpose(To& to, From& from) {
  for (int row = 0; row < int(to.GetValidRow()); ++row)  // not through float, which would change a NaN's bits
    for (int col = 0; col < int(to.GetValidCol()); ++col)
      to.SetValue(position(to, row, col), from.GetValue(position(from, col, row)));
}

template <class To, class Function, class From> TILEPASS_FUNCTION void reduce_rows(To& to, Function function, From& from) {
  generate(to, [&](int row, int) {
    auto total = get(from, row, 0);
    for (int col = 1; col < int(from.GetValidCol()); ++col) total = function(total, get(from, row, col));
    return total;
  });
}

template <class To, class Function, class From> TILEPASS_FUNCTION void reduce_columns(To& to, Function function, From& from) {
  generate(to, [&](int, int col) {
    auto total = get(from, 0, col);
    for (int row = 1; row < int(from.GetValidRow()); ++row) total = function(total, get(from, row, col));
    return total;
  });
}

// A table in global memory. Indices choose on its first axis, and its middle axes make up a tile's rows.
template <class T> struct Box {
  __gm__ T* data;
  Axis chosen, middle[3], last;
};

template <class T> TILEPASS_FUNCTION Box<T> box(__gm__ T* data, Axis chosen, Axis a, Axis b, Axis c, Axis last) {
  return {data, chosen, {a, b, c}, last};
}

// An index is always tested: it is data, so no compiler can prove it in range.
template <class T> TILEPASS_FUNCTION __gm__ T* find(const Box<T>& table, int64_t index, int64_t row, const char* place) {
  if (index < -table.chosen.size || index >= table.chosen.size)
    TILEPASS_FAIL("%sindex %lld is out of range for an axis of size %lld", place, (long long)index, (long long)table.chosen.size);
  __gm__ T* start = table.data + (index < 0 ? index + table.chosen.size : index) * table.chosen.stride;
  for (int axis = 2; axis >= 0; --axis) {
    const Axis middle = table.middle[axis];
    if (middle.size > 1) start += row % middle.size * middle.stride, row /= middle.size;
  }
  return start;
}

template <class To, class T, class Indices>
TILEPASS_FUNCTION void gather_elements(To& to, const Box<T>& table, Indices& indices, const char* place) {
  const int64_t step = table.last.size == 1 ? 0 : table.last.stride;
  for (int row = 0; row < int(to.GetValidRow()); ++row)
    for (int col = 0; col < int(to.GetValidCol()); ++col)
      to.SetValue(position(to, row, col), find(table, get(indices, row, col), row, place)[col * step]);
}

// One load for each row of the tile `to`, which lies at `address`.
template <class To, class T, class Indices>
TILEPASS_FUNCTION void gather_rows(To& to, int64_t address, const Box<T>& table, Indices& indices, const char* place) {
  // The indices are ready for MTE2, which runs the loads. The scalar unit must see them too.
  set_flag(PIPE_MTE2, PIPE_S, EVENT_ID0);
  wait_flag(PIPE_MTE2, PIPE_S, EVENT_ID0);
  for (int row = 0; row < int(to.GetValidRow()); ++row) {
    Vec<T, 1, To::Cols, 1, DYNAMIC> line(to.GetValidCol());
    TASSIGN(line, address + row * To::Cols * int64_t(sizeof(T)));
    auto source = window(find(table, get(indices, row, 0), row, place), 1, table.last.size, table.last.size);
    TLOAD(line, source);
  }
}

}  // namespace tilepass::scalar
