// The innermost loops of the convolutions. simd/ compiles them once for each instruction set;
// everything else in this folder is ordinary code that calls them through these tables.
#pragma once

#include <cstdint>

#include "cpu/isa.h"
#include "math/activation.h"

namespace darknetpy::plan {

// Memory that the next piece of work will read, to be fetched while this one computes.
struct Prefetch {
  const float* data = nullptr;
  int64_t floats = 0;

  Prefetch part(int64_t index, int64_t parts) const {
    const int64_t each = floats / parts;
    return {data + index * each, each};
  }
};

// c[i][j] = start[i][j] + the sum over k of a[i * a_stride + offsets[k]] * b[k][j], for one panel.
// Through `offsets`, the one product serves for windows, for channels and for transposes.
struct Product {
  int64_t rows, depth;
  int columns;  // at most a panel; `b` and `start` are read in whole vectors
  const float* a;
  int64_t a_stride;
  const int32_t* offsets;
  const float* b;  // (depth, panel)
  float* c;
  int64_t c_stride;
  const float* start = nullptr;  // zeros if null; a bias has the stride 0
  int64_t start_stride = 0;
  float slope = 1.f;  // multiplies the negative results
  Prefetch ahead = {};
};

// Some channels of a run of pixels.
struct Run {
  float* data;
  int64_t stride;
};

// A rectangle of pixels, of which only the rows [top, bottom) and the columns [left, right) exist.
// Pixel (y, x) is at data[origin + y * row + x * pixel].
struct Patch {
  float* data;
  int64_t origin, row, pixel;
  int top, bottom, left, right;
  int64_t next = 0;  // the distance to the patch that will be wanted next
};

// One row of a depthwise convolution's output.
struct DepthwiseRow {
  const float* const* rows;  // one for each row of the window
  int64_t pixel;
  int width, padding, channels, outputs;
  const float *weights, *bias;
  float slope;
  Run out;
};

// A Winograd algorithm for 3x3 filters. In the transformed domain a tile has `positions` values,
// kept `spacing` floats apart.
struct WinogradVariant {
  int stride, outputs, inputs, positions;  // `outputs` and `inputs` are a tile's sides
  void (*expand_input)(const Patch&, int channels, float* to, int64_t spacing);
  void (*expand_filters)(const float* panel, int depth, float* to, int64_t spacing);
  void (*reduce_output)(const float* from, int64_t spacing, int channels, const float* bias,
                        float slope, const Patch&);
  // The adjoints of the two above, for the weights' gradient. The second adds to its panel.
  void (*expand_output)(const Patch&, int channels, float* to, int64_t spacing);
  void (*reduce_filters)(const float* from, int64_t spacing, int depth, float* panel);
};

struct Kernels {
  int lanes;  // floats in a vector
  int panel;  // filters that are multiplied at once
  void (*multiply)(const Product&);
  // out = activation(in) + addend, where `addend.data` may be null and `out` may be `in`.
  void (*activate_add)(Activation, Run in, Run addend, int64_t pixels, int channels, Run out);
  void (*maximum)(const Patch&, int channels, float* out);
  void (*depthwise[2][2])(const DepthwiseRow&);  // by size (3, 5) and stride (1, 2)
  const WinogradVariant* tilings;
  int tiling_count;
};

const Kernels& avx2_kernels();
const Kernels& avx512_kernels();
const Kernels& neon_kernels();

// The kernels for results of this many channels. Throws where no instruction set is tuned.
const Kernels& kernels_for(int channels);

}  // namespace darknetpy::plan
