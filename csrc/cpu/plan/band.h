// A copy of the input that some rows of a convolution's output read, with its padding filled in,
// so that every window is whole.
#pragma once

#include <cstring>
#include <stdexcept>

#include "cpu/plan/step.h"

namespace darknetpy::plan {

// The input that the band after the one for these output rows adds.
inline Prefetch rows_after(const Geometry& g, const float* in, int64_t n, Span rows) {
  const int64_t first = rows.first * g.down.stride - g.down.padding + g.down.reach(rows.count);
  return {in + g.in.at(n, first), rows.count * g.down.stride * g.in.row};
}

struct Band {
  Layout layout;  // planar if the input is

  Band(const Geometry& g, int output_rows) {
    layout = {1, g.down.reach(output_rows), g.across.reach(g.out.width), g.in.channels};
    const bool planar = g.in.channel != 1;
    // Pixels a large power of two apart would all want the same few sets of the cache.
    layout.pixel = planar ? 1 : g.in.channels + (g.in.channels % 64 ? 0 : 16);
    layout.row = layout.width * layout.pixel;
    layout.channel = planar ? layout.height * layout.row : 1;
    layout.image = round_up(layout.height * layout.row * (planar ? layout.channels : 1), 16);
    if (layout.image > INT32_MAX) throw std::length_error("a convolution's rows are too long");
  }

  int64_t tap(const Geometry& g, int y, int x) const {
    return layout.at(0, y * g.down.dilation, x * g.across.dilation);
  }

  void fill(const Kernels& kernels, const Geometry& g, float* in, int64_t n, Span rows,
            float* band) const {
    const bool planar = g.in.channel != 1;
    const int64_t left = std::clamp(g.across.padding, 0, layout.width);
    const int64_t right = std::clamp<int64_t>(g.in.width + g.across.padding, left, layout.width);
    for (int plane = 0; plane < (planar ? layout.channels : 1); ++plane) {
      for (int i = 0; i < g.down.reach(rows.count); ++i) {
        float* to = band + plane * layout.channel + i * layout.row;
        const int64_t y = rows.first * g.down.stride - g.down.padding + i;
        if (y < 0 || y >= g.in.height || left == right) {
          std::fill_n(to, layout.row, 0.f);
          continue;
        }
        std::fill_n(to, left * layout.pixel, 0.f);
        std::fill(to + right * layout.pixel, to + layout.row, 0.f);
        float* from = in + g.in.at(n, y, left - g.across.padding) + plane * g.in.channel;
        to += left * layout.pixel;
        if (g.normalise) {
          (*g.normalise)(from, g.in.pixel, right - left, to, layout.pixel);
        } else if (g.in.pixel == layout.pixel) {
          // Short of a whole last pixel, since a slice of channels may end where its tensor does.
          const int64_t floats = (right - left - 1) * layout.pixel + (planar ? 1 : layout.channels);
          std::memcpy(to, from, floats * sizeof(float));
        } else {
          kernels.activate_add(Activation::linear, {from, g.in.pixel}, {}, right - left,
                               planar ? 1 : layout.channels, {to, layout.pixel});
        }
      }
    }
  }
};

}  // namespace darknetpy::plan
