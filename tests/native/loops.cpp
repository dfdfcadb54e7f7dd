// Holds the host's vector loops against plain scalar code. Prints each disagreement, and fails if there is one.
#include <pto/host/convert.hpp>
#include <pto/host/masks.hpp>
#include <pto/host/matmul.hpp>

#include <math.h>
#include <stdio.h>

#ifndef SWEEP_STEP
#define SWEEP_STEP 4099
#endif

using namespace pto;
using namespace pto::host;

namespace {

constexpr int kRows = 48, kPitch = 96;
int failures = 0;

void expect(bool holds, const char* what, double where) {
  if (!holds && ++failures < 20) printf("%s is wrong at %.9g\n", what, where);
}

bool is_close(float found, double exact, double ulps) {
  const float wanted = float(exact);
  if (isnan(wanted) || isinf(wanted)) return isnan(wanted) ? isnan(found) : found == wanted;
  return fabs(found - exact) <= ulps * fmax(fabs(exact) * 0x1p-23, 0x1p-149) && signbit(found) == signbit(wanted);
}

// Calls check(x) on floats from all over the range, and on the awkward ones.
template <class Check> void sweep(Check check) {
  for (uint64_t bits = 0; bits < 1ull << 32; bits += SWEEP_STEP) check(read<float>(&bits));
  for (float x : {0.0f, 0.5f, 1.0f, 1.5f, 2.5f, 0.49999997f, 88.72283f, 88.7229f, 103.9f, 0x1p31f, 65519.9f, 65520.0f, INFINITY})
    check(x), check(-x);
}

template <class Op> float on_lanes(Op op, float x) { return op(splat<Floats>(x))[1]; }

void functions() {
  sweep([](float x) {
    expect(is_close(on_lanes(Exp{}, x), exp(double(x)), 1.5), "exp", x);
    expect(is_close(on_lanes(Log{}, x), log(double(x)), 1.5), "log", x);
    expect(is_close(on_lanes(Sqrt{}, x), sqrt(double(x)), 0.5), "sqrt", x);
    const auto rounded = [x](RoundMode mode) { return on_lanes(Convert<float, float>{mode}, x); };
    expect(is_close(rounded(RoundMode::CAST_RINT), rintf(x), 0), "rint", x);
    expect(is_close(rounded(RoundMode::CAST_FLOOR), floorf(x), 0), "floor", x);
    expect(is_close(rounded(RoundMode::CAST_CEIL), ceilf(x), 0), "ceil", x);
    expect(is_close(rounded(RoundMode::CAST_TRUNC), truncf(x), 0), "trunc", x);
    const int32_t whole = Convert<int32_t, float>{RoundMode::CAST_TRUNC}(splat<Floats>(x))[1];
    expect(whole == (isnan(x) ? 0 : int32_t(fmax(fmin(x, 2147483647.0), -2147483648.0))), "f32 to i32", x);
  });
}

// x with `digits` significant bits, no finer than 2^finest, and infinite past `largest`.
double rounded_to(double x, int digits, int finest, double largest) {
  int exponent;
  frexp(x, &exponent);
  const double step = ldexp(1, exponent - digits < finest ? finest : exponent - digits), nearest = rint(x / step) * step;
  return fabs(nearest) > largest ? copysign(INFINITY, x) : nearest;
}

void narrow_floats() {
  const auto check = [](float x) {
    expect(is_close(half(x), rounded_to(x, 11, -24, 65504), 0), "half", x);
    expect(is_close(bfloat16_t(x), rounded_to(x, 8, -133, 0x1.fep127), 0), "bfloat16", x);
  };
  sweep(check);
  for (uint32_t tie = 0x1000; tie < 0x7f800000; tie += 0xe000) check(read<float>(&tie));
}

template <class T> struct Matrix {
  T cells[kRows + 1][kPitch];

  explicit Matrix(unsigned seed) {
    for (auto& row : cells)
      for (T& cell : row) cell = int((seed = seed * 1103515245 + 12345) >> 16) % 7 - 3;
  }
  Plane<T> plane() { return {cells[0], kPitch}; }
  Strips<T> strips() { return {cells[0], kRows}; }
};

// Runs `act` on a fresh matrix. It must leave wanted(r, c) inside the extent, and touch nothing outside it.
template <class T, class Act, class Wanted> void writes(const char* what, Extent extent, Act act, Wanted wanted) {
  Matrix<T> before(9), after(9);
  act(after.plane());
  for (int r = 0; r < kRows; ++r)
    for (int c = 0; c < kPitch; ++c)
      expect(after.cells[r][c] == (r < extent.rows && c < extent.cols ? T(wanted(r, c)) : before.cells[r][c]), what, r * 100 + c);
}

template <class T> void vectors(Extent e) {
  Matrix<T> x(1), y(2);
  Matrix<uint8_t> mask(3);
  const auto &a = x.cells, &b = y.cells;
  const auto larger_one = [&](int r, int c) { return fmax(double(a[r][c]), double(b[r][c])); };
  writes<T>("max", e, [&](auto to) { map(Max{}, e, to, x.plane(), y.plane()); }, larger_one);
  writes<T>("row product", e, [&](auto to) { map(Mul{}, e, to, x.plane(), PerRow<T>{b[0], kPitch}); },
            [&](int r, int c) { return a[r][c] * b[r][0]; });
  compare(CmpMode::GT, e, mask.plane(), x.plane(), y.plane());
  writes<T>("select", e, [&](auto to) { select(e, to.bits(), mask.plane(), x.plane().bits(), y.plane().bits()); }, larger_one);
  writes<T>("transpose", e, [&](auto to) { transpose({e.cols % kRows, e.rows}, to.bits(), x.plane().bits()), copy({e.rows, e.cols - e.cols % kRows}, to.from(0, e.cols % kRows), y.plane()); },
            [&](int r, int c) { return c < e.cols % kRows ? a[c][r] : b[r][c - e.cols % kRows]; });
  writes<T>("row sum", {e.rows, 1}, [&](auto to) { reduce_rows(Add{}, e, to, x.plane()); }, [&](int r, int) {
    int sum = 0;
    for (int c = 0; c < e.cols; ++c) sum += int(a[r][c]);
    return sum;
  });
  writes<T>("column minimum", {1, e.cols}, [&](auto to) { reduce_columns(Min{}, e, to, x.plane()); }, [&](int, int c) {
    double least = a[0][c];
    for (int r = 0; r < e.rows; ++r) least = fmin(least, double(a[r][c]));
    return least;
  });
}

template <class C, class T> void product(Extent e, int depth) {
  Matrix<T> x(1), y(2), left(3), right(4);
  Matrix<C> bias(5), sums(6);
  static Compute<C> scratch[4 * kRows * kPitch];
  const Accumulator<C> accumulator{sums.cells[0], kRows};
  copy({e.rows, depth}, left.strips(), x.plane());
  copy({depth, e.cols}, right.strips(), y.plane());
  multiply(e, depth, accumulator, {{}, bias.cells[0]}, left.strips(), right.strips(), scratch);
  multiply(e, depth, accumulator, {accumulator, nullptr}, left.strips(), right.strips(), scratch);
  writes<C>("matmul", e, [&](auto to) { copy(e, to, accumulator); }, [&](int r, int c) {
    Compute<C> sum = bias.cells[0][c];
    for (int k = 0; k < depth; ++k) sum += 2 * x.cells[r][k] * y.cells[k][c];
    return sum;
  });
}

}  // namespace

int main() {
  functions();
  narrow_floats();
  for (Extent e : {Extent{1, 1}, {5, 17}, {33, 83}, {kRows, kPitch}}) {
    vectors<float>(e), vectors<half>(e), vectors<int8_t>(e), vectors<int64_t>(e);
    product<float, float>(e, e.rows), product<float, half>(e, 19), product<half, half>(e, 21), product<int32_t, int8_t>(e, 35);
  }
  return failures > 0;
}
