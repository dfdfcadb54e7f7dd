// Support for kernels: tile types, windows on global memory, guards and signals.
#pragma once
#include <cstddef>
#include <cstdint>  // these two must come before the PTO header
#include <pto/pto-inst.hpp>

#ifndef TILEPASS_FUNCTION
#define TILEPASS_FUNCTION AICORE inline
#endif
#if defined(TILEPASS_FAIL)
#elif defined(PTO_HOST)
#define TILEPASS_FAIL pto::host::fail
#elif defined(__CCE_AICORE__)
#define TILEPASS_FAIL(...) trap()
#else
#define TILEPASS_FAIL(...) __builtin_trap()
#endif
#include "tilepass_sizes.hpp"

// Tests an access that the compiler could not prove legal: (condition, place, offset, extent, shape).
#if defined(TILEPASS_DEBUG) && defined(PTO_HOST)
#define TILEPASS_GUARD(condition, ...) \
  if (!(condition)) pto::host::fail_out_of_range(__VA_ARGS__)
#elif defined(TILEPASS_DEBUG)
#define TILEPASS_GUARD(condition, place, ...) \
  if (!(condition)) TILEPASS_FAIL("%sout of range", place)
#else
#define TILEPASS_GUARD(...)
#endif

// The device compiles a mixed kernel once for each kind of core. The host compiles it once, and asks.
#if defined(TILEPASS_ON_CUBE)
#elif defined(PTO_HOST)
#define TILEPASS_ON_CUBE if (pto::host::this_core().is_cube)
#define TILEPASS_ON_VECTOR if (!pto::host::this_core().is_cube)
#else
#if defined(__DAV_CUBE__)
#define TILEPASS_ON_CUBE if constexpr (true)
#else
#define TILEPASS_ON_CUBE if constexpr (false)
#endif
#if defined(__DAV_VEC__)
#define TILEPASS_ON_VECTOR if constexpr (true)
#else
#define TILEPASS_ON_VECTOR if constexpr (false)
#endif
#endif

// The library folds the rows of a few shapes faster, but only if the tile's type says that it is full.
#define TILEPASS_FOLD(INSTRUCTION, to, from, address, scratch)                \
  do {                                                                        \
    Vec<float, decltype(from)::Rows, decltype(from)::Cols> full;              \
    if (from.GetValidRow() == full.Rows && from.GetValidCol() == full.Cols) { \
      TASSIGN(full, address);                                                 \
      INSTRUCTION(to, full, scratch);                                         \
    } else {                                                                  \
      INSTRUCTION(to, from, scratch);                                         \
    }                                                                         \
  } while (false)

namespace tilepass {

using namespace pto;

constexpr float kInfinity = __builtin_inff(), kNaN = __builtin_nanf("");

// A tile's type fixes its capacity, R x C. Valid extents that are DYNAMIC are given when it is made.
#define TILEPASS_TILE template <class T, int R, int C, int ValidRows = R, int ValidCols = C> using
TILEPASS_TILE Vec = Tile<TileType::Vec, T, R, C, BLayout::RowMajor, ValidRows, ValidCols>;
TILEPASS_TILE Column = Tile<TileType::Vec, T, R, C, BLayout::ColMajor, ValidRows, ValidCols>;
TILEPASS_TILE MatRow = Tile<TileType::Mat, T, R, C, BLayout::RowMajor, ValidRows, ValidCols>;
TILEPASS_TILE MatNZ = Tile<TileType::Mat, T, R, C, BLayout::ColMajor, ValidRows, ValidCols, SLayout::RowMajor, 512>;
TILEPASS_TILE MatZN = Tile<TileType::Mat, T, R, C, BLayout::RowMajor, ValidRows, ValidCols, SLayout::ColMajor, 512>;
TILEPASS_TILE BiasRow = Tile<TileType::Bias, T, R, C, BLayout::RowMajor, ValidRows, ValidCols>;
TILEPASS_TILE Left = TileLeftCompact<T, R, C, ValidRows, ValidCols>;
TILEPASS_TILE Right = TileRightCompact<T, R, C, ValidRows, ValidCols>;
TILEPASS_TILE Acc = TileAccCompact<T, R, C, ValidRows, ValidCols>;
#undef TILEPASS_TILE

using MatrixShape = pto::Shape<1, 1, 1, -1, -1>;
using StackShape = pto::Shape<-1, -1, -1, -1, -1>;
using RowMajorStride = pto::Stride<-1, -1, -1, -1, 1>;
using ColumnMajorStride = pto::Stride<-1, -1, -1, 1, -1>;

// Rows of contiguous elements, `pitch` apart.
template <class T>
TILEPASS_FUNCTION GlobalTensor<T, MatrixShape, RowMajorStride> window(__gm__ T* data, int64_t rows, int64_t cols, int64_t pitch) {
  const int64_t all = rows * pitch;
  return {data, MatrixShape(rows, cols), RowMajorStride(all, all, all, pitch)};
}

// Columns of contiguous elements, `pitch` apart.
template <class T>
TILEPASS_FUNCTION GlobalTensor<T, MatrixShape, ColumnMajorStride, Layout::DN> column_major_window(
    __gm__ T* data, int64_t rows, int64_t cols, int64_t pitch) {
  const int64_t all = cols * pitch;
  return {data, MatrixShape(rows, cols), ColumnMajorStride(all, all, all, pitch)};
}

// The rows of an NZ tile, or the columns of a ZN one, in global memory.
template <class T> struct Lines {
  __gm__ T* data;
  int64_t pitch;
};

template <class T> TILEPASS_FUNCTION Lines<T> lines(__gm__ T* data, int64_t pitch) { return {data, pitch}; }

// Loads the tile at `address` in L1. A pitch that one transfer cannot take needs a transfer for each line.
template <class Mat, class T> TILEPASS_FUNCTION void load_matrix(Mat& to, int64_t address, Lines<T> from) {
  constexpr bool is_nz = !Mat::isRowMajor;
  const int64_t count = is_nz ? to.GetValidRow() : to.GetValidCol(), length = is_nz ? to.GetValidCol() : to.GetValidRow();
  const int64_t step = from.pitch >= 1 && from.pitch <= 65535 ? count : 1, pitch = step > 1 ? from.pitch : length;
  for (int64_t line = 0; line < count; line += step) {
    if constexpr (is_nz) {
      MatNZ<T, Mat::Rows, Mat::Cols, DYNAMIC, DYNAMIC> part(step, length);
      auto source = window(from.data + line * from.pitch, step, length, pitch);
      TASSIGN(part, address + 32 * line);
      TLOAD(part, source);
    } else {
      MatZN<T, Mat::Rows, Mat::Cols, DYNAMIC, DYNAMIC> part(length, step);
      auto source = column_major_window(from.data + line * from.pitch, length, step, pitch);
      TASSIGN(part, address + 32 * line);
      TLOAD(part, source);
    }
  }
}

// Copies the accumulator at `address` into the UB of one vector core, or half of it into each of two.
template <int Cores, class To, class From> TILEPASS_FUNCTION void deal(To& to, From& from, int64_t address) {
  using Sums = Acc<typename From::DType, From::Rows, From::Cols, DYNAMIC, DYNAMIC>;
  Sums sums(Cores == 1 ? from.GetValidRow() : (from.GetValidRow() + 15) / 16 * 16, from.GetValidCol());
  TASSIGN(sums, address);
  TMOV<To, Sums, Cores == 1 ? AccToVecMode::SingleModeVec0 : AccToVecMode::DualModeSplitM>(to, sums);
}

// A convolution's window over an image, and the zeros around that.
struct Sliding {
  int64_t height, width, taps_down, taps_across, stride_down, stride_across, gap_down, gap_across, top, left, bottom, right;
};

// Each block of channels of an NZ tile with a row for each pixel is an image in the layout NC1HWC0.
template <class Left, class Mat>
TILEPASS_FUNCTION void im2col(Left& to, Mat&, int64_t address, int64_t channel, int64_t place, int64_t tap, Sliding by) {
  using T = typename Mat::DType;
  constexpr int kBlock = 32 / sizeof(T);
  using Image = ConvTile<TileType::Mat, T, Mat::Rows * 32, Layout::NC1HWC0, ConvTileShape<1, 1, DYNAMIC, DYNAMIC, kBlock>>;
  Image image(by.height, by.width);
  TASSIGN(image, address + channel * Mat::Rows * int64_t(sizeof(T)));
  image.SetChannelSize(kBlock);
  image.SetFmapH(by.height), image.SetFmapW(by.width);
  image.SetFilterH(by.taps_down), image.SetFilterW(by.taps_across);
  image.SetStrideH(by.stride_down), image.SetStrideW(by.stride_across);
  image.SetDilationH(by.gap_down), image.SetDilationW(by.gap_across);
  image.SetPadList(0, by.left), image.SetPadList(1, by.right), image.SetPadList(2, by.top), image.SetPadList(3, by.bottom);
#ifndef PTO_NPU_ARCH_A2A3
  image.SetDstStride((to.GetValidRow() + 15) / 16);
#endif
  if constexpr (sizeof(T) == 4) to.SetKAligned(false);
  TIMG2COL<Left, Image, SetFmatrixMode::FMATRIX_A_AUTO>(to, image, place, tap * kBlock);
}

struct Axis {
  int64_t size = 1, stride = 0;
};

// Rows of contiguous elements, laid out along up to four axes.
template <class T>
TILEPASS_FUNCTION GlobalTensor<T, StackShape, RowMajorStride> window(__gm__ T* data, Axis a, Axis b, Axis c, Axis d, int64_t cols) {
  // One transfer takes the rows of the last axis, and the gap between them cannot be negative.
  if (d.stride < cols && d.size > 1 && a.size == 1) a = b, b = c, c = d, d = {};
  if (d.size == 1) d.stride = cols;
  return {data, StackShape(a.size, b.size, c.size, d.size, cols), RowMajorStride(a.stride, b.stride, c.stride, d.stride)};
}

}  // namespace tilepass

#if defined(__CPU_SIM)
#include "tilepass_simulator.hpp"
#endif
