// Copies and transposes. They touch no byte outside the extent, so they serve for global memory too.
#pragma once
#include "loops.hpp"

namespace pto::host {

// The unit of on-chip alignment, and the width of a fractal.
constexpr int kBlockBytes = 32;

template <class T> PTO_LOOP void copy(Extent extent, Plane<T> to, Plane<T> from) {
  if (to.is_dense(extent.cols) && from.is_dense(extent.cols)) extent = {1, extent.rows * extent.cols};
  const size_t bytes = extent.cols * sizeof(T);
  if (extent.cols == 1)
    for (int r = 0; r < extent.rows; ++r) to.row(r)[0] = from.row(r)[0];
  else
    for (int r = 0; r < extent.rows; ++r) __builtin_memmove(to.row(r), from.row(r), bytes);
}

// Transposes a square of 16 bytes a side: each round interleaves row i with row i + N/2.
template <class T> PTO_INLINE void transpose_square(Plane<T> to, Plane<T> from) {
  constexpr int N = 16 / sizeof(T);
  using V = Vector<T, N>;
  V rows[N], next[N];
#pragma GCC unroll 16
  for (int i = 0; i < N; ++i) rows[i] = read<V>(from.row(i));
#pragma GCC unroll 4
  for (int round = 1; round < N; round *= 2) {
#pragma GCC unroll 8
    for (int i = 0; i < N / 2; ++i) {
      const V a = rows[i], b = rows[i + N / 2];
      next[2 * i] = interleave<0>(a, b, std::make_integer_sequence<int, N>{});
      next[2 * i + 1] = interleave<N / 2>(a, b, std::make_integer_sequence<int, N>{});
    }
#pragma GCC unroll 16
    for (int i = 0; i < N; ++i) rows[i] = next[i];
  }
#pragma GCC unroll 16
  for (int i = 0; i < N; ++i) write(to.row(i), rows[i]);
}

// `extent` is that of the source.
template <class T> PTO_LOOP void transpose(Extent extent, Plane<T> to, Plane<T> from) {
  constexpr int N = 16 / sizeof(T);
  const int whole_rows = extent.rows / N * N, whole_cols = extent.cols / N * N;
  for (int r = 0; r < whole_rows; r += N)
    for (int c = 0; c < whole_cols; c += N) transpose_square(to.from(c, r), from.from(r, c));
  for (int r = whole_cols < extent.cols ? 0 : whole_rows; r < extent.rows; ++r)
    for (int c = r < whole_rows ? whole_cols : 0; c < extent.cols; ++c) to.row(c)[r] = from.row(r)[c];
}

// A matrix in the cube's NZ order: strips of W columns, each with all its rows, one after another.
template <class T, int W = kBlockBytes / sizeof(T)> struct Strips {
  static constexpr int kColumns = W;
  T* data;
  int height;

  PTO_INLINE T* at(int r, int c) const { return data + (unsigned(c) / W * height + r) * W + unsigned(c) % W; }
  PTO_INLINE Strips from(int r, int c) const { return {at(r, c), height}; }
  PTO_INLINE Plane<T> strip(int r, int c) const { return {at(r, c), W}; }
  PTO_INLINE Strips<Bits<T>, W> bits() const { return {reinterpret_cast<Bits<T>*>(data), height}; }
};

// The last block of a row is padded with zeros, as the hardware does.
template <class T> PTO_LOOP void copy(Extent extent, Strips<T> to, Plane<T> from) {
  constexpr int W = Strips<T>::kColumns;
  const int whole = extent.cols / W * W;
  // Strips are often a power of two apart, and so evict each other: write several rows of one before the next.
  constexpr int kRows = 8;
  for (int first = 0; first < extent.rows; first += kRows) {
    const int rows = lesser(kRows, extent.rows - first);
    for (int c = 0; c < whole; c += W) {
      T* block = to.at(first, c);
      const T* source = from.row(first) + c;
      for (int r = 0; r < rows; ++r, block += W, source += from.pitch) {
        __builtin_prefetch(source + 2 * kRows * from.pitch, 0, 2);
        __builtin_memcpy(block, source, kBlockBytes);
      }
    }
  }
  for (int r = 0; r < extent.rows && whole < extent.cols; ++r) {
    __builtin_memset(to.at(r, whole), 0, kBlockBytes);
    __builtin_memcpy(to.at(r, whole), from.row(r) + whole, (extent.cols - whole) * sizeof(T));
  }
}

template <class T> PTO_LOOP void copy(Extent extent, Strips<T> to, Strips<T> from) {
  for (int c = 0; c < extent.cols; c += Strips<T>::kColumns)
    __builtin_memcpy(to.at(0, c), from.at(0, c), size_t(extent.rows) * kBlockBytes);
}

template <class T> PTO_LOOP void transpose(Extent extent, Strips<T> to, Strips<T> from) {
  constexpr int W = Strips<T>::kColumns;
  for (int r = 0; r < extent.rows; r += W)
    for (int c = 0; c < extent.cols; c += W)
      transpose({lesser(W, round_up(extent.rows - r, W / 2)), lesser(W, round_up(extent.cols - c, W / 2))},
                to.strip(c, r), from.strip(r, c));
}

// Adds into global memory, where other blocks may be adding too.
template <class T> PTO_LOOP void add_atomically(Extent extent, Plane<T> to, Plane<T> from) {
  for (int r = 0; r < extent.rows; ++r) {
    for (int c = 0; c < extent.cols; ++c) {
      auto* cell = reinterpret_cast<Bits<T>*>(to.row(r) + c);
      Bits<T> seen = __atomic_load_n(cell, __ATOMIC_RELAXED);
      for (;;) {
        const T sum = read<T>(&seen) + from.row(r)[c];
        if (__atomic_compare_exchange_n(cell, &seen, read<Bits<T>>(&sum), true, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
          break;
      }
    }
  }
}

}  // namespace pto::host
