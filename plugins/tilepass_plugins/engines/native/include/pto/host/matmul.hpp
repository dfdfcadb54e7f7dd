// Matrix multiplication: operands are widened into scratch memory, and a register-blocked kernel runs over them.
#pragma once
#include "copy.hpp"

namespace pto::host {

template <class T> using Accumulator = Strips<T, 16>;

// The block of the result that stays in registers. Its rows divide a fractal's 16, so rows need no tail.
constexpr int kBlockRows = 4, kNarrowBlockRows = 8;
#if defined(__AVX512F__) || defined(__aarch64__)
constexpr int kBlockVectors = 4;
#else
constexpr int kBlockVectors = 3;  // there are only 16 registers
#endif

// What a product is added to: an accumulator, one row for all rows, or nothing.
template <class C> struct Addend {
  Accumulator<C> matrix;
  const C* row;
};

// Copies columns [first, first + extent.cols) to a plane of the type in which sums are computed.
template <class C, class T> PTO_LOOP void widen(Extent extent, Plane<C> to, Strips<T> from, int first) {
  constexpr int N = lesser(kLanes<C>, Strips<T>::kColumns);
  for (int c = 0; c < extent.cols; c += N) {
    const Plane<T> strip = from.strip(0, first + c);
    for (int r = 0; r < extent.rows; ++r) write(to.row(r) + c, lanes_as<C>(load<T, N>(strip.row(r))));
  }
}

// Columns [col, col + Vectors * lanes) of the result. `b` holds just those columns.
template <int Vectors, class C>
PTO_LOOP void multiply_panel(int rows, int depth, int col, Accumulator<C> to, Addend<C> addend, Plane<Compute<C>> a,
                             const Compute<C>* b) {
  constexpr int N = kLanes<C>;
  constexpr int kRows = Vectors == 1 ? kNarrowBlockRows : kBlockRows;
  using V = Vector<Compute<C>>;
  for (int row = 0; row < rows; row += kRows) {
    V sums[kRows][Vectors] = {};
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
      const Plane<C> start = addend.matrix.data ? addend.matrix.strip(row, col + j * N) : Plane<C>{};
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
        if (start.data) sums[i][j] = load(start.row(i));
        else if (addend.row) sums[i][j] = load(addend.row + col + j * N);
      }
    }
    const Compute<C>* panel = b;
    for (int k = 0; k < depth; ++k, panel += Vectors * N) {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 4
        for (int j = 0; j < Vectors; ++j) sums[i][j] += a.row(row + i)[k] * read<V>(panel + j * N);
      }
    }
#pragma GCC unroll 4
    for (int j = 0; j < Vectors; ++j) {
#pragma GCC unroll 8
      for (int i = 0; i < kRows; ++i) store(to.strip(row, col + j * N).row(i), sums[i][j]);
    }
  }
}

// to = addend + a b. `scratch` has room for both operands, widened.
template <class C, class T>
PTO_LOOP void multiply(Extent extent, int depth, Accumulator<C> to, Addend<C> addend, Strips<T> a, Strips<T> b, Compute<C>* scratch) {
  constexpr int N = kLanes<C>;
  const int rows = round_up(extent.rows, kNarrowBlockRows);
  const Plane<Compute<C>> left{scratch, round_up(depth, 16)};
  widen({rows, depth}, left, a, 0);
  Compute<C>* const panel = left.row(rows);
  for (int col = 0; col < extent.cols;) {
    const bool is_whole = extent.cols - col > (kBlockVectors - 1) * N;
    const int width = is_whole ? kBlockVectors * N : N;
    widen({depth, lesser(width, extent.cols - col)}, Plane<Compute<C>>{panel, width}, b, col);
    if (is_whole) multiply_panel<kBlockVectors>(rows, depth, col, to, addend, left, panel);
    else multiply_panel<1>(rows, depth, col, to, addend, left, panel);
    col += width;
  }
}

// Copies an accumulator out, converting it on the way.
template <class T, class C> PTO_LOOP void copy(Extent extent, Plane<T> to, Accumulator<C> from) {
  constexpr int N = kLanes<C>;
  for (int r = 0; r < extent.rows; ++r) {
    int c = 0;
    for (; c + N <= extent.cols; c += N) store(to.row(r) + c, load(from.at(r, c)));
    if (c == extent.cols) continue;
    const auto tail = to_storage<T>(load(from.at(r, c)));
    __builtin_memcpy(static_cast<void*>(to.row(r) + c), &tail, (extent.cols - c) * sizeof(T));
  }
}

}  // namespace pto::host
