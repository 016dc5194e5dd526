// A convolution's 8-bit weights in the one order that both its algorithms read.
#pragma once

#include "cpu/plan/int8/kernels.h"
#include "cpu/plan/step.h"

namespace darknetpy::plan::int8 {

// Four neighbouring channels at one tap of the window.
struct Quad {
  int tap, channel;  // the channel may lie past the last, where the weights are 0
};

// The weights lie as (panels, quads, a panel of filters, 4 channels). The quads go by eight
// channels, then by tap; with at most four channels there is one a tap.
//
// AVX2 adds the products of bytes 0 and 1 of two successive quads in 16 bits, and so those of bytes
// 2 and 3. So among each such four weights the positive ones may add up to 128 at most, and the
// negative ones to -128. darknetpy/infer/quantise.py chooses the scales so that they do.
struct Filters {
  const Kernels& kernels;
  const int count, channels, height, width;
  std::vector<Quad> quads;
  Buffer weights;
  std::vector<float> scales, biases;
  std::vector<int64_t> totals;  // of each filter's weights
  int64_t largest_sum = 0;      // that any input can give, in size

  // `weights` are (filters, channels, height, width). Throws if a sum could overflow.
  Filters(const Kernels&, const int8_t* weights, std::array<int, 4> shape, const float* scales,
          const float* biases);

  int64_t panels() const { return ceil_div(count, kernels.panel); }
  int64_t panel_bytes() const { return int64_t(quads.size()) * kernels.panel * 4; }
  int8_t* panel(int64_t index) const {
    return reinterpret_cast<int8_t*>(weights.data()) + index * panel_bytes();
  }
  int columns(int64_t index) const {
    return std::min<int>(kernels.panel, count - index * kernels.panel);
  }
};

inline Prefetch bytes_ahead(const void* data, int64_t bytes) {
  return {static_cast<const float*>(data), bytes / 4};
}

}  // namespace darknetpy::plan::int8
