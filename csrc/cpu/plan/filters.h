// A convolution's weights in the one order that all its algorithms read.
#pragma once

#include "cpu/plan/step.h"

namespace darknetpy::plan {

// Weights as (filters, channels, height, width), with strides of any sign.
struct WeightView {
  float* data;
  int filters, channels, height, width;
  int64_t filter, channel, row, column;
};

// (panels, channels, height, width, a panel of filters), padded with zeros. Winograd's larger form
// is made from this as it is needed: reading it from memory would take longer than that does.
struct Filters {
  const Kernels& kernels;
  const int count, channels, height, width;
  Buffer weights, bias;

  // `biases` may be null.
  Filters(const WeightView&, const float* biases, int threads);

  int64_t depth() const { return int64_t{channels} * height * width; }
  int64_t panels() const { return count_blocks(count, kernels.panel); }
  int64_t panel_floats() const { return depth() * kernels.panel; }
  const float* panel(int64_t index) const { return weights.data() + index * panel_floats(); }
  int columns(int64_t index) const { return std::min<int>(kernels.panel, count - index * kernels.panel); }
};

// Calls body(its place in the panel, its place in `view`, how many filters) for each tap of each
// channel of a panel.
template <class Body>
void for_each_tap(const WeightView& view, int panel, int64_t index, const Body& body) {
  const int columns = std::min<int>(panel, view.filters - index * panel);
  int64_t packed = 0;
  for (int c = 0; c < view.channels; ++c) {
    for (int y = 0; y < view.height; ++y) {
      for (int x = 0; x < view.width; ++x, packed += panel) {
        const int64_t at = index * panel * view.filter + c * view.channel + y * view.row;
        body(packed, view.data + at + x * view.column, columns);
      }
    }
  }
}

}  // namespace darknetpy::plan
