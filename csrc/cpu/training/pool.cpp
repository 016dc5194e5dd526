#include "cpu/training/pool.h"

namespace darknetpy::cpu {
namespace {

constexpr int kChannels = 64;  // at a time

// The outputs whose windows along an axis hold this input.
std::pair<int, int> readers(plan::Axis axis, int input, int outputs) {
  const int last = input + axis.padding, first = std::max(last - axis.size + 1, 0);
  return {ceil_div(first, axis.stride), std::min(last / axis.stride + 1, outputs)};
}

template <class Body>
void for_each_pixel(const plan::Layout& layout, const Body& body) {
  const int64_t block = ceil_div(1 << 15, int64_t{layout.width} * layout.channels);
  for_each_block(int64_t{layout.images} * layout.height, block,
                 [&](int64_t, int64_t begin, int64_t end) {
                   vectorised([&] {
                     for (int64_t row = begin; row < end; ++row) {
                       const int n = row / layout.height, y = row % layout.height;
                       for (int x = 0; x < layout.width; ++x) body(n, y, x);
                     }
                   });
                 });
}

}  // namespace

void pool_with_winners(const plan::Geometry& g, const float* in, float* out, uint8_t* winners) {
  for_each_pixel(g.out, [=](int n, int y, int x) {
    const plan::Patch window = g.in.patch(nullptr, n, y * g.down.stride - g.down.padding,
                                          x * g.across.stride - g.across.padding, g.down.size);
    for (int first = 0; first < g.out.channels; first += kChannels) {
      const int count = std::min(kChannels, g.out.channels - first);
      float best[kChannels];
      int32_t winner[kChannels];
      std::fill_n(best, kChannels, -INFINITY);
      std::fill_n(winner, kChannels, window.top * g.down.size + window.left);
      for (int row = window.top; row < window.bottom; ++row) {
        for (int column = window.left; column < window.right; ++column) {
          const float* pixel =
              in + (window.origin + row * window.row + column * window.pixel + first);
          const int32_t tap = row * g.down.size + column;
#pragma omp simd
          for (int c = 0; c < count; ++c) {
            const bool wins = (pixel[c] > best[c]) | (pixel[c] != pixel[c]);
            winner[c] = wins ? tap : winner[c];
            best[c] = wins ? pixel[c] : best[c];
          }
        }
      }
      std::copy_n(best, count, out + g.out.at(n, y, x) + first);
      std::copy_n(winner, count, winners + g.out.with_pixel(g.out.channels).at(n, y, x) + first);
    }
  });
}

void pool_gradient(const plan::Geometry& g, const float* out_gradient, const uint8_t* winners,
                   float* in_gradient) {
  for_each_pixel(g.in, [=](int n, int y, int x) {
    const int channels = g.in.channels;
    const auto [top, bottom] = readers(g.down, y, g.out.height);
    const auto [left, right] = readers(g.across, x, g.out.width);
    float* sum = in_gradient + g.in.at(n, y, x);
    std::fill_n(sum, channels, 0.f);
    for (int row = top; row < bottom; ++row) {
      for (int column = left; column < right; ++column) {
        const uint8_t tap = (y + g.down.padding - row * g.down.stride) * g.down.size + x +
                            g.across.padding - column * g.across.stride;
        const uint8_t* winner =
            winners + ((n * int64_t{g.out.height} + row) * g.out.width + column) * channels;
        const float* gradient = out_gradient + g.out.at(n, row, column);
#pragma omp simd
        for (int c = 0; c < channels; ++c) {
          const float value = gradient[c];
          sum[c] += winner[c] == tap ? value : 0.f;
        }
      }
    }
  });
}

}  // namespace darknetpy::cpu
