// The matrices of Winograd's minimal filtering, derived from their interpolation points at compile
// time. Along one axis, outputs = output^T ((filter . taps) * (input . pixels)).
#pragma once

namespace darknetpy::plan {

constexpr int kMaxPoints = 9;

// One row a point.
struct Coefficients {
  int rows = 0, columns = 0;
  float at[kMaxPoints][kMaxPoints] = {};
  // Whether a row equals the next but for signs, as those of p and -p do: they share their sums.
  bool paired[kMaxPoints] = {};

  constexpr void find_pairs() {
    for (int i = 0; i + 1 < rows; ++i) {
      paired[i] = i == 0 || !paired[i - 1];
      for (int j = 0; j < columns; ++j) {
        paired[i] = paired[i] && (at[i][j] == at[i + 1][j] || at[i][j] == -at[i + 1][j]);
      }
    }
  }
};

struct Matrices {
  int stride = 1;
  Coefficients input, filter, output;
};

// Toom-Cook at `points` and infinity. A stride of 2 interpolates the first and last tap over the
// even pixels, and multiplies the odd pixels by the middle tap as they are.
template <int Count>
constexpr Matrices interpolate(const double (&points)[Count], int stride) {
  const int taps = stride == 1 ? 3 : 2, outputs = Count + 2 - taps;
  const int rows = (outputs - 1) * stride + 3;
  Matrices made{stride, {rows, rows}, {rows, 3}, {rows, outputs}};
  for (int i = 0; i <= Count; ++i) {
    double polynomial[Count + 1] = {1}, divisor = 1;  // the product of (x - each other point)
    for (int k = 0; k < Count; ++k) {
      if (k == i) continue;
      for (int j = Count; j >= 0; --j) {
        polynomial[j] = (j ? polynomial[j - 1] : 0) - points[k] * polynomial[j];
      }
      if (i < Count) divisor *= points[i] - points[k];
    }
    for (int j = 0; j <= Count; ++j) made.input.at[i][j * stride] = float(polynomial[j]);
    double power = 1;
    for (int j = 0; i < Count && j < kMaxPoints; ++j, power *= points[i]) {
      if (j < taps) made.filter.at[i][j * stride] = float(power / divisor);
      if (j < outputs) made.output.at[i][j] = float(power);
    }
  }
  made.filter.at[Count][2] = made.output.at[Count][outputs - 1] = 1;
  for (int i = Count + 1, j = 0; i < rows; ++i, ++j) {
    made.input.at[i][2 * j + 1] = made.filter.at[i][1] = made.output.at[i][j] = 1;
  }
  made.input.find_pairs();
  made.filter.find_pairs();
  made.output.find_pairs();
  return made;
}

// Points near 1 round far less than the textbook's 0, 1 and 2, and these are exact in binary.
inline constexpr Matrices kFourOutputs = interpolate({0, 0.625, -0.625, 1.5, -1.5}, 1);
inline constexpr Matrices kFiveOutputs = interpolate({0, 1, -1, 0.5, -0.5, 2}, 1);
inline constexpr Matrices kSixOutputs = interpolate({0, 1, -1, 0.5, -0.5, 2, -2}, 1);
inline constexpr Matrices kFourStrided = interpolate({0, 1, -1, 2}, 2);

}  // namespace darknetpy::plan
