// Darknet's own bilinear resize, which aligns corners and is used for inference.
#pragma once

#include "math/common.h"

namespace darknetpy {

// Where the resized image lies in the network's input; the rest is grey.
struct Placement {
  int left, top, width, height;
};

constexpr float kLetterBoxGrey = 0.5f;

// The two source pixels behind a target pixel along one axis.
struct Taps {
  int first, second;
  float first_weight, second_weight;
};

DK_INLINE Taps corner_aligned_taps(int target, int targets, int sources) {
  const float scale = targets > 1 ? float(sources - 1) / float(targets - 1) : 0.f;
  // Rounded on its own: fused with the subtraction below, it would darken other last rows.
#ifdef __CUDA_ARCH__
  const float position = __fmul_rn(float(target), scale);
#else
  const volatile float position = float(target) * scale;
#endif
  const int last = sources - 1, first = int(position) < last ? int(position) : last;
  const float fraction = position - float(first);
  return {first, first < last ? first + 1 : last, 1.f - fraction, fraction};
}

DK_INLINE Taps column_taps(int column, int columns, int sources) {
  if (column == columns - 1) return {sources - 1, sources - 1, 1.f, 0.f};
  return corner_aligned_taps(column, columns, sources);
}

// The last row drops its second tap. Where rounding puts it just short of the last source row,
// that is nearly all of its weight, and the row turns black, as in Darknet.
DK_INLINE Taps row_taps(int row, int rows, int sources) {
  Taps taps = corner_aligned_taps(row, rows, sources);
  if (row == rows - 1) taps.second_weight = 0.f;
  return taps;
}

// One channel of the result, from 0 to 1. `upper` and `lower` point at that channel of two rows.
DK_INLINE float blend(const uint8_t* upper, const uint8_t* lower, int channels, Taps across,
                      Taps down) {
  const int first = across.first * channels, second = across.second * channels;
  const float high = across.first_weight * upper[first] + across.second_weight * upper[second];
  const float low = across.first_weight * lower[first] + across.second_weight * lower[second];
  return (down.first_weight * high + down.second_weight * low) * (1.f / 255.f);
}

}  // namespace darknetpy
