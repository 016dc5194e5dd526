#include "cpu/augment.h"

#include "cpu/isa.h"
#include "math/common.h"

namespace darknetpy::cpu {
namespace {

constexpr int kOne = 2048;  // OpenCV's fixed point for weights
constexpr int kOutside = -1;

// Two neighbours in the source image along one axis, or kOutside for the fill.
struct Pair {
  int first, second;
  int16_t first_weight, second_weight;
};

Pair half_pixel_pair(int target, int targets, int start, int length, int sources) {
  const float position = (target + 0.5) * (double(length) / targets) - 0.5;
  const int below = int(std::floor(position));
  const auto source = [&](int index) {
    const int64_t at = int64_t{start} + std::clamp(index, 0, length - 1);
    return at >= 0 && at < sources ? int(at) : kOutside;
  };
  const int weight = std::lrint((position - below) * kOne);
  return {source(below), source(below + 1), int16_t(kOne - weight), int16_t(weight)};
}

template <int kChannels>
void resize_row(const uint8_t* row, const uint8_t* fill, const std::vector<Pair>& columns,
                int16_t* __restrict out) {
  for (const Pair pair : columns) {
    const uint8_t* a = row && pair.first != kOutside ? row + pair.first * kChannels : fill;
    const uint8_t* b = row && pair.second != kOutside ? row + pair.second * kChannels : fill;
    for (int c = 0; c < kChannels; ++c) {
      *out++ = (a[c] * pair.first_weight + b[c] * pair.second_weight) >> 4;
    }
  }
}

// Clips [low, high] to the canvas by the whole pixels that overhang it.
bool clip_to_canvas(float& centre, float& size, int pixels) {
  const int low = (centre - size / 2) * pixels, high = (centre + size / 2) * pixels;
  const float before = float(std::max(-low, 0)) / pixels;
  const float after = float(std::max(high - pixels, 0)) / pixels;
  centre += (before - after) / 2;
  size -= before + after;
  return int((centre - size / 2) * pixels) >= 0 && int((centre + size / 2) * pixels) <= pixels;
}

bool clip_to_tile(float& centre, float& size, int pixels, int start, int length) {
  const int low = std::max(int((centre - size / 2) * pixels), start);
  const int high = std::min(int((centre + size / 2) * pixels), start + length);
  centre = float(low + high) / 2 / pixels;
  size = float(high - low) / pixels;
  return true;
}

}  // namespace

void cut_window(Pixels image, Rectangle window, std::array<uint8_t, 4> fill, int width, int height,
                bool mirror, Rectangle part, uint8_t* out) {
  std::vector<Pair> columns(part.width);
  for (int x = 0; x < part.width; ++x) {
    const int column = mirror ? width - 1 - (part.left + x) : part.left + x;
    columns[x] = half_pixel_pair(column, width, window.left, window.width, image.width);
  }
  const int64_t values = int64_t{part.width} * image.channels;
  constexpr decltype(&resize_row<1>) kResizers[] = {resize_row<1>, resize_row<2>, resize_row<3>,
                                                    resize_row<4>};
  // Two source rows, already resized across; neighbouring target rows often share them.
  struct Line {
    int source;
    std::vector<int16_t> values;
  } upper{-2, std::vector<int16_t>(values)}, lower = upper;
  const auto load = [&](Line& line, int source) {
    if (line.source == source) return;
    const uint8_t* row =
        source == kOutside ? nullptr : image.data + int64_t{source} * image.width * image.channels;
    kResizers[image.channels - 1](row, fill.data(), columns, line.values.data());
    line.source = source;
  };
  for (int y = 0; y < part.height; ++y, out += values) {
    const Pair rows = half_pixel_pair(part.top + y, height, window.top, window.height, image.height);
    if (lower.source == rows.first) std::swap(upper, lower);
    load(upper, rows.first);
    load(lower, rows.second);
    vectorised([=, a = upper.values.data(), b = lower.values.data()] {
#pragma omp simd
      for (int64_t i = 0; i < values; ++i) {
        out[i] = (((rows.first_weight * a[i]) >> 16) + ((rows.second_weight * b[i]) >> 16) + 2) >> 2;
      }
    });
  }
}

std::vector<Truth> window_truths(const std::vector<Truth>& truths, int image_width, int image_height,
                                 Rectangle window, bool mirror, int width, int height) {
  const auto move = [](float centre, float size, int pixels, int start, int length) {
    const float low = clamp(((centre - size / 2) * pixels - start) / length, 0.f, 1.f);
    const float high = clamp(((centre + size / 2) * pixels - start) / length, 0.f, 1.f);
    return std::array<float, 2>{(low + high) / 2, high - low};
  };
  std::vector<Truth> moved;
  for (const Truth& truth : truths) {
    const auto [x, w] = move(truth[0], truth[2], image_width, window.left, window.width);
    const auto [y, h] = move(truth[1], truth[3], image_height, window.top, window.height);
    if (w >= 1.f / width && h >= 1.f / height) moved.push_back({mirror ? 1 - x : x, y, w, h, truth[4]});
  }
  return moved;
}

std::vector<Truth> tile_truths(const std::vector<Truth>& truths, int right, int down,
                               const Rectangle* bound, int width, int height) {
  const auto place = [&](float& centre, float& size, int shift, int pixels, int start, int length) {
    if (!(fabsf(centre) <= 2.f && fabsf(size) <= 2.f)) return false;  // NaN must not become an int
    centre += float(shift) / pixels;
    const bool inside = bound ? clip_to_tile(centre, size, pixels, start, length)
                              : clip_to_canvas(centre, size, pixels);
    return inside && centre > 0.f && centre < 1.f && size > 1.f / pixels && size < 1.f;
  };
  const Rectangle tile = bound ? *bound : Rectangle{};
  std::vector<Truth> moved;
  for (Truth truth : truths) {
    if (place(truth[0], truth[2], right, width, tile.left, tile.width) &&
        place(truth[1], truth[3], down, height, tile.top, tile.height)) {
      moved.push_back(truth);
    }
  }
  return moved;
}

}  // namespace darknetpy::cpu
