// Loops over masks. A mask has one bit for each element, the first in the lowest bit of its row.
#pragma once
#include "loops.hpp"

namespace pto {

enum class CmpMode { EQ, NE, LT, LE, GT, GE };

namespace host {

template <class V> PTO_INLINE auto compare_lanes(CmpMode mode, V a, V b) {
  switch (mode) {
    case CmpMode::EQ: return a == b;
    case CmpMode::NE: return a != b;
    case CmpMode::LT: return a < b;
    case CmpMode::LE: return a <= b;
    case CmpMode::GT: return a > b;
    default: return a >= b;
  }
}

// Masks are made and read 16 bits at a time: that is whole bytes, and whole vectors of any width.
constexpr int kMaskStep = 16;

template <int N> PTO_INLINE auto lane_bits() {
  return generate<Vector<int32_t, N>>([](int i) { return 1 << i; });
}

template <class T, template <class> class Source>
PTO_LOOP void compare(CmpMode mode, Extent extent, Plane<uint8_t> mask, Plane<T> a, Source<T> b) {
  constexpr int N = kLanes<T>;
  for (int r = 0; r < extent.rows; ++r) {
    const auto left = a.template reader<N>(r);
    const auto right = b.template reader<N>(r);
    for (int c = 0; c < extent.cols; c += kMaskStep) {
      Vector<int32_t, N> bits{};
      for (int i = 0; i < kMaskStep; i += N)
        bits |= lanes_as<int32_t>(compare_lanes(mode, left(c + i), right(c + i))) & (lane_bits<N>() << i);
      write(mask.row(r) + c / 8, uint16_t(fold_lanes<Or>(bits)));
    }
  }
}

template <class T, template <class> class Source>
PTO_LOOP void select(Extent extent, Plane<T> to, Plane<uint8_t> mask, Plane<T> a, Source<T> b) {
  constexpr int N = kLanes<T>;
  const auto choose = [](auto picks_first, auto first, auto second) { return picks_first ? first : second; };
  for (int r = 0; r < extent.rows; ++r) {
    const auto picks = [bytes = mask.row(r)](int c) {
      const int32_t bits = read<uint16_t>(bytes + unsigned(c) / 8) >> unsigned(c) % 8;
      return lanes_as<T>((lane_bits<N>() & bits) != 0);
    };
    map_row<N>(choose, extent.cols, to.row(r), picks, a.template reader<N>(r), b.template reader<N>(r));
  }
}

}  // namespace host
}  // namespace pto
