// Elementwise loops and reductions over on-chip memory.
//
// They read whole vectors, past the end of a row too: every memory has slack behind it.
#pragma once
#include "maths.hpp"

namespace pto::host {

struct Extent {
  int rows, cols;
};

// Rows of T, `pitch` elements apart. With a pitch of 0, one row stands for all.
template <class T> struct Plane {
  T* data;
  ptrdiff_t pitch;

  PTO_INLINE T* row(int r) const { return data + r * pitch; }
  PTO_INLINE Plane from(int r, int c) const { return {row(r) + c, pitch}; }
  PTO_INLINE bool is_dense(int cols) const { return pitch == cols; }
  template <int N> PTO_INLINE auto reader(int r) const {
    return [start = row(r)](ptrdiff_t c) { return load<T, N>(start + c); };
  }
  PTO_INLINE Plane<Bits<T>> bits() const { return {reinterpret_cast<Bits<T>*>(data), pitch}; }
};

// One value for each row, `pitch` elements apart. With a pitch of 0 it is a scalar.
template <class T> struct PerRow {
  const T* data;
  ptrdiff_t pitch;

  PTO_INLINE bool is_dense(int) const { return pitch == 0; }
  template <int N> PTO_INLINE auto reader(int r) const {
    return [value = splat<Vector<Compute<T>, N>>(data[r * pitch])](ptrdiff_t) { return value; };
  }
};

template <int N, class Op, class T, class... Reader>
PTO_INLINE void map_row(Op op, ptrdiff_t cols, T* to, Reader... operand) {
  ptrdiff_t c = 0;
  for (; c + N <= cols; c += N) store(to + c, op(operand(c)...));
  if (c < cols) store_first(cols - c, to + c, op(operand(c)...));
}

// to = op(sources...), element by element.
template <class Op, class T, template <class> class... Source, class... S>
PTO_LOOP void map(Op op, Extent extent, Plane<T> to, Source<S>... sources) {
  constexpr int N = kLanes<T, S...>;
  if (to.is_dense(extent.cols) && (sources.is_dense(extent.cols) && ...)) extent = {1, extent.rows * extent.cols};
  for (int r = 0; r < extent.rows; ++r) map_row<N>(op, extent.cols, to.row(r), sources.template reader<N>(r)...);
}

// to[r][0] = op over row r.
template <class Op, class T> PTO_LOOP void reduce_rows(Op op, Extent extent, Plane<T> to, Plane<T> from) {
  constexpr int N = kLanes<T>;
  using V = Vector<Compute<T>>;
  const ptrdiff_t cols = extent.cols;
  for (int r = 0; r < extent.rows; ++r) {
    const auto at = from.template reader<N>(r);
    // Zero leaves a sum as it is. Any element of the row does that for a maximum or a minimum.
    const V neutral = std::is_same_v<Op, Add> ? V{} : splat<V>(from.row(r)[0]);
    V total = neutral;
    ptrdiff_t c = 0;
    for (; c + 4 * N <= cols; c += 4 * N)
      total = op(total, op(op(at(c), at(c + N)), op(at(c + 2 * N), at(c + 3 * N))));
    for (; c < cols; c += N) total = op(total, first_lanes(lesser(cols - c, N), at(c), neutral));
    to.row(r)[0] = fold_lanes<Op>(total);
  }
}

// to[0][c] = op over column c.
template <class Op, class T> PTO_LOOP void reduce_columns(Op op, Extent extent, Plane<T> to, Plane<T> from) {
  constexpr int N = kLanes<T>;
  for (int c = 0; c < extent.cols; c += N) {
    const auto at = [&](int r) { return load(from.row(r) + c); };
    auto total = at(0);
    int r = 1;
    for (; r + 4 <= extent.rows; r += 4) total = op(total, op(op(at(r), at(r + 1)), op(at(r + 2), at(r + 3))));
    for (; r < extent.rows; ++r) total = op(total, at(r));
    store_first(lesser(extent.cols - c, N), to.data + c, total);
  }
}

}  // namespace pto::host
