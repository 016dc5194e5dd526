#include "cpu/augment/views.h"

#include <algorithm>

namespace darknetpy::cpu {
namespace {

enum Stream { kMixing, kImages, kViews, kTiles };  // added to the key
constexpr int kChunks = 6;
constexpr double kMostInset = 1 << 26;
constexpr double kAimedShare = 0.75;

int truncated(double pixels) { return int(std::clamp(pixels, -kMostInset, kMostInset)); }

// The pixels cut from both ends of one axis of the source. Negative ones pad it.
struct Insets {
  int before, after;

  Insets flush_with(bool end) const {
    return end ? Insets{before + after, 0} : Insets{0, before + after};
  }
  bool leave_some_of(int length) const { return before + after < length && before < length; }
};

Insets draw_insets(Draws& draws, int length, const double (&zooms)[2], double pad,
                   const ViewRanges& ranges) {
  const float pixels = length, shrink = std::min(ranges.resize, 1 / ranges.resize);
  const int reach = truncated(pixels * ranges.jitter);
  const int outmost = truncated(pixels * (1 - 1 / shrink) / 2);
  const int inmost = ranges.resize >= 1 ? truncated(pixels * (1 - shrink) / 2) : 0;
  const auto inset = [&](double zoom) {
    const int shaken = truncated((2 * draws.fraction() - 1) * reach);
    return truncated(truncated(shaken + outmost + zoom * (inmost - outmost)) - pad);
  };
  return {inset(zooms[0]), inset(zooms[1])};
}

float draw_scale(Draws& draws, double limit) {
  const double scale = 1 + (limit - 1) * draws.fraction();
  return draws.coin() ? scale : 1 / scale;
}

int draw_cut(Draws& draws, int length) {
  const int low = 0.2 * length, high = 0.8 * length;
  return low + draws.below(high - low + 1);
}

struct MosaicExtent {
  int start, length, taken_from;
};

MosaicExtent mosaic_span(int cut, int length, bool after_cut, Insets insets, int source_length) {
  const int64_t inset = after_cut ? insets.before : insets.after;
  const int64_t padding = std::max<int64_t>(-inset * length / source_length, 0);
  if (after_cut) return {cut, length - cut, int(std::min<int64_t>(padding, cut))};
  return {0, cut, int(std::max<int64_t>(length - cut - padding, 0))};
}

int tile_start(double aim, double within, int length, int side) {
  const int spare = length - side;
  if (spare <= 0) return int(within * spare);
  return std::clamp(truncated(aim * length - within * side), 0, spare);
}

}  // namespace

std::vector<int> choose_images(uint64_t key, int64_t index, int images, Mixing mixing) {
  const int64_t batch = mixing.batch;
  const int64_t chunk = index / batch * kChunks + ((index % batch + 1) * kChunks - 1) / batch;
  const bool mixed = Draws(key + kMixing, chunk).coin();
  std::vector<int> chosen(mixed ? mixing.views : 1);
  Draws draws(key + kImages, index);
  for (int& image : chosen) image = draws.below(images);
  return chosen;
}

Rectangle draw_tile(uint64_t key, int64_t index, int place, Size source, const Truth* truths,
                    int truth_count, const std::vector<Size>& tiles) {
  Draws draws(key + kTiles + place, index);
  size_t level = 0;
  while (level + 1 < tiles.size() && draws.coin()) ++level;
  double x = draws.fraction(), y = draws.fraction();
  if (draws.fraction() < kAimedShare && truth_count) {
    const Truth& truth = truths[draws.below(truth_count)];
    x = truth[0], y = truth[1];
  }
  const auto [width, height] = tiles[level];
  return {tile_start(x, draws.fraction(), source.width, width),
          tile_start(y, draws.fraction(), source.height, height), width, height};
}

std::vector<View> draw_views(uint64_t key, int64_t index, const std::vector<Size>& sources, Size size,
                             const ViewRanges& ranges) {
  std::vector<View> views(sources.size());
  Draws draws(key + kViews, index);
  const int cut_x = draw_cut(draws, size.width), cut_y = draw_cut(draws, size.height);
  const double aspect = double(size.width) / size.height;
  for (size_t i = 0; i < sources.size(); ++i) {
    const auto [width, height] = sources[i];
    const double zooms[2] = {draws.fraction(), draws.fraction()};
    const double pad_across = ranges.letter_box ? std::max(height * aspect - width, 0.) / 2 : 0;
    const double pad_down = ranges.letter_box ? std::max(width / aspect - height, 0.) / 2 : 0;
    Insets across = draw_insets(draws, width, zooms, pad_across, ranges);
    Insets down = draw_insets(draws, height, zooms, pad_down, ranges);
    const bool mirror = draws.coin() && ranges.flip;
    MosaicExtent x{0, size.width, 0}, y{0, size.height, 0};
    if (sources.size() == kMosaicViews) {
      const bool right = i % 2, below = i / 2;
      if (draws.coin()) across = across.flush_with(right != mirror), down = down.flush_with(below);
      const Insets seen = mirror ? Insets{across.after, across.before} : across;
      x = mosaic_span(cut_x, size.width, right, seen, width);
      y = mosaic_span(cut_y, size.height, below, down, height);
    }
    if (!across.leave_some_of(width) || !down.leave_some_of(height)) across = down = {0, 0};
    views[i] = {{across.before, down.before, width - across.before - across.after,
                 height - down.before - down.after},
                {x.taken_from, y.taken_from, x.length, y.length},
                x.start,
                y.start,
                mirror,
                {float(ranges.hue * (2 * draws.fraction() - 1)), draw_scale(draws, ranges.saturation),
                 draw_scale(draws, ranges.exposure)},
                draws.bits()};
  }
  return views;
}

}  // namespace darknetpy::cpu
