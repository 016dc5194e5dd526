// A convolution's weights in the one order that all its algorithms read.
#pragma once

#include "cpu/plan/step.h"

namespace darknetpy::plan {

// Weights as (filters, channels, height, width), with strides of any sign.
struct WeightView {
  float* data;
  int filters, channels, height, width;
  int64_t filter, channel, row, column;

  // With filters and channels exchanged, as the input's gradient reads them.
  WeightView transposed() const { return {data, channels, filters, height, width, channel, filter, row, column}; }
};

// (panels, channels, height, width, a panel of filters), padded with zeros. Winograd's larger form
// is made from this as it is needed: reading it from memory would take longer than that does.
struct Filters {
  const Kernels& kernels;
  const int count, channels, height, width;
  Buffer weights, bias;

  // `biases` may be null. The weights go into `spare` if that is large enough.
  Filters(const WeightView&, const float* biases, Buffer spare = {});

  int64_t depth() const { return int64_t{channels} * height * width; }
  int64_t panels() const { return ceil_div(count, kernels.panel); }
  int64_t panel_floats() const { return depth() * kernels.panel; }
  int64_t floats() const { return panels() * panel_floats(); }
  const float* panel(int64_t index) const { return weights.data() + index * panel_floats(); }
  int columns(int64_t index) const {
    return std::min<int>(kernels.panel, count - index * kernels.panel);
  }
};

// Calls body(its place in the panel, the weight) for each weight of a panel.
template <class Body>
void for_each_weight(const WeightView& view, int panel, int64_t index, const Body& body) {
  constexpr int kBlock = 16;  // channels, so that this transposes within the cache
  const int filters = std::min<int>(panel, view.filters - index * panel);
  const int64_t taps = view.height * view.width, step = taps * panel;
  for (int first = 0; first < view.channels; first += kBlock) {
    const int channels = std::min(kBlock, view.channels - first);
    for (int tap = 0; tap < taps; ++tap) {
      float* corner = view.data + (index * panel * view.filter + first * view.channel +
                                   tap / view.width * view.row + tap % view.width * view.column);
      const int64_t packed = first * step + tap * panel;
      if (view.filter == 1) {
        for (int c = 0; c < channels; ++c) {
          for (int f = 0; f < filters; ++f)
            body(packed + c * step + f, corner[c * view.channel + f]);
        }
        continue;
      }
      for (int f = 0; f < filters; ++f) {
        for (int c = 0; c < channels; ++c) {
          body(packed + c * step + f, corner[c * view.channel + f * view.filter]);
        }
      }
    }
  }
}

}  // namespace darknetpy::plan
