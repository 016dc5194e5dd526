// The innermost loops of the 8-bit convolutions. Their integer sums are exact, so every instruction
// set and both algorithms give the same ones.
#pragma once

#include "cpu/plan/kernels.h"

namespace darknetpy::plan::int8 {

// A byte q stands for (q - zero) * scale.
struct QuantParams {
  float scale = 0.f;  // 0 where the values are floats
  int zero = 0;

  explicit operator bool() const { return scale != 0.f; }
};

// Some channels of a run of pixels.
struct ByteRun {
  uint8_t* data;
  int64_t stride;
};

// Adds up `rows` rows of `a` times one panel of filters, four bytes of each at a time.
struct Product {
  int rows, depth;  // `depth` counts the groups of four bytes
  const uint8_t* a;
  int64_t a_stride;
  const int32_t* offsets;  // of the groups within a row; for words, they adjoin and this is unused
  const void* b;           // (depth, panel, 4 bytes)
  int32_t* sums;           // (rows, panel)
  bool adds;               // to what `sums` holds
  Prefetch ahead;
};

// leak(sum * scale + bias) for each filter of a panel.
struct Scaling {
  const float *scale, *bias;
  float slope;
};

// Winograd's F(4x4, 3x3).
constexpr int kTileOutputs = 4, kTileInputs = 6, kPositions = kTileInputs * kTileInputs;

struct Kernels {
  const char* name;
  int panel;
  float words_cost;  // of a multiplication in 16 bits, where one in 8 costs 1

  // Unsigned times signed bytes, of an even depth. See Filters for what the weights must obey.
  void (*multiply_bytes)(const Product&);
  void (*multiply_words)(const Product&);

  void (*to_floats)(const int32_t* sums, int64_t pixels, int columns, const Scaling&, Run out);
  void (*to_bytes)(const int32_t* sums, int64_t pixels, int columns, const Scaling&, int zero,
                   ByteRun out);
  void (*quantise)(Run in, int64_t pixels, int channels, QuantParams, ByteRun out);
  // From up to four planes to pixels of four bytes. It may write a vector past the last.
  void (*quantise_planes)(const float* in, int64_t plane, int pixels, int channels, QuantParams,
                          uint8_t* out);

  // These take whole panels of channels. Positions are `spacing` groups of four bytes apart.
  void (*expand_input)(const uint8_t* const* pixels, int first, int channels, int32_t* to,
                       int64_t spacing);
  // By the row of positions, so that the result stays in the first-level cache.
  void (*expand_filters[kTileInputs])(const int8_t* panel, int channels, int32_t* to,
                                      int64_t spacing);
  // Into four rows, `row` apart, of four pixels of a panel.
  void (*reduce_output)(const int32_t* from, int64_t spacing, int32_t* to, int64_t row);
};

const Kernels& avx2_kernels();
const Kernels& avx512_kernels();
const Kernels& avx_vnni_kernels();  // those of AVX2 if the compiler is too old for them
const Kernels& avx512_vnni_kernels();

// The kernels for results of this many channels, or null where the instruction set has none.
const Kernels* kernels_for(int channels);

}  // namespace darknetpy::plan::int8
