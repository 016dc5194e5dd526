#include "cpu/augment/render.h"

#include <algorithm>

#include "math/common.h"

namespace darknetpy::cpu {
namespace {

std::vector<Truth> shuffled_truths(const Source& source, uint64_t seed, int most) {
  std::vector<Truth> truths(source.truths, source.truths + source.truth_count);
  Draws draws(seed, 0);
  const int count = source.truth_count, kept = std::min(count, most);
  for (int i = 0; i < kept; ++i) std::swap(truths[i], truths[i + draws.below(count - i)]);
  truths.resize(kept);
  return truths;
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

void render_sample(const std::vector<Source>& sources, const View* views, Size size,
                   bool mosaic_bound, uint8_t* pixels, Truth* truths, int max_truths) {
  const auto [width, height] = size;
  int count = 0;
  for (size_t i = 0; i < sources.size(); ++i) {
    const Source& source = sources[i];
    const View& view = views[i];
    const Rectangle tile{view.left, view.top, view.part.width, view.part.height};
    if (!tile.width || !tile.height) continue;
    const int64_t channels = source.image.channels, stride = width * channels;
    const bool blend = i > 0 && sources.size() == kMixupViews;
    paint_view(source, view, size, blend, pixels + tile.top * stride + tile.left * channels, stride);
    std::vector<Truth> own =
        window_truths(shuffled_truths(source, view.seed, max_truths), source.image.width,
                      source.image.height, view.window, view.mirror, width, height);
    own.resize(std::min<size_t>(own.size(), max_truths - count));
    if (sources.size() == kMosaicViews) {
      own = tile_truths(own, tile.left - view.part.left, tile.top - view.part.top,
                        mosaic_bound ? &tile : nullptr, width, height);
    }
    for (const Truth& truth : own) truths[count++] = truth;
  }
  std::fill(truths + count, truths + max_truths, Truth{});
}

}  // namespace darknetpy::cpu
