#include "cpu/augment.h"

#include "cpu/isa.h"
#include "math/common.h"

namespace darknetpy::cpu {
namespace {

// Two neighbours in the source image along one axis. The index one past the last is the fill.
struct Pair {
  int first, second;
  float fraction;
};

Pair half_pixel_pair(int target, int targets, int start, int length, int sources) {
  const double position = (target + 0.5) * (double(length) / targets) - 0.5;
  const int below = int(std::floor(position));
  const auto source = [&](int index) {
    const int at = start + std::clamp(index, 0, length - 1);
    return at >= 0 && at < sources ? at : sources;
  };
  return {source(below), source(below + 1), float(position - below)};
}

// A pixel of up to four channels. Its spare lanes spill into the next, which then overwrites them.
using Lanes = float __attribute__((vector_size(16), aligned(4), may_alias));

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
  const int channels = image.channels;
  const int64_t source_values = int64_t{image.width} * channels;
  const int64_t values = int64_t{part.width} * channels;
  std::vector<Pair> columns(part.width);
  int64_t begin = source_values, end = 0;  // the values of a source row that are used
  for (int x = 0; x < part.width; ++x) {
    const int column = mirror ? width - 1 - (part.left + x) : part.left + x;
    columns[x] = half_pixel_pair(column, width, window.left, window.width, image.width);
    for (int* index : {&columns[x].first, &columns[x].second}) {
      *index *= channels;
      if (*index == source_values) continue;
      begin = std::min<int64_t>(begin, *index);
      end = std::max<int64_t>(end, *index + channels);
    }
  }
  std::vector<uint8_t> fill_row(source_values);
  for (int64_t i = 0; i < source_values; i += channels) std::copy_n(fill.begin(), channels, &fill_row[i]);
  std::vector<float> blended(source_values + 4), resized(values + 4);
  std::copy(fill.begin(), fill.end(), blended.begin() + source_values);

  // Down first, where whole rows vectorise, and only then across.
  for (int y = 0; y < part.height; ++y, out += values) {
    const Pair rows = half_pixel_pair(part.top + y, height, window.top, window.height, image.height);
    const auto row = [&](int index) {
      return index == image.height ? fill_row.data() : image.data + index * source_values;
    };
    vectorised([=, upper = row(rows.first), lower = row(rows.second), pairs = columns.data(),
                wide = blended.data(), narrow = resized.data()] {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) wide[i] = upper[i] + rows.fraction * (lower[i] - upper[i]);
      for (int x = 0; x < part.width; ++x) {
        const Lanes left = *reinterpret_cast<const Lanes*>(wide + pairs[x].first);
        const Lanes right = *reinterpret_cast<const Lanes*>(wide + pairs[x].second);
        *reinterpret_cast<Lanes*>(narrow + int64_t{x} * channels) = left + pairs[x].fraction * (right - left);
      }
      uint8_t* const target = out;
      const float* const source = narrow;
      const int64_t count = values;
#pragma omp simd
      for (int64_t i = 0; i < count; ++i) target[i] = uint8_t(int(source[i] + 0.5f));
    });
  }
}

void map_levels(uint8_t* pixels, int64_t count, const uint8_t* tables) {
  for (uint8_t* pixel = pixels; pixel < pixels + 3 * count; pixel += 3) {
    const uint8_t first = tables[pixel[0]], second = tables[256 + pixel[1]], third = tables[512 + pixel[2]];
    pixel[0] = first, pixel[1] = second, pixel[2] = third;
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
