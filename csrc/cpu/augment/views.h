// Draws the random parameters of a detector's training samples. The references, which explain each
// step, are in darknetpy/data/augment/views.py.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace darknetpy::cpu {

constexpr int kMixupViews = 2, kMosaicViews = 4;

// SplitMix64: a stream of random numbers that costs nothing to start.
class Draws {
 public:
  Draws(uint64_t key, uint64_t index) : state_(scramble(key + scramble(index))) {}

  uint64_t bits() { return scramble(state_ += 0x9e3779b97f4a7c15); }
  double fraction() { return double(bits() >> 11) * 0x1p-53; }
  int below(int count) { return int(fraction() * count); }
  bool coin() { return fraction() < 0.5; }

 private:
  static uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
    x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
    return x ^ (x >> 31);
  }

  uint64_t state_;
};

struct Rectangle {
  int left, top, width, height;
};

struct Size {
  int width, height;
};

using Truth = std::array<float, 5>;  // x, y, w, h, class

struct ColourChange {
  float hue, saturation, exposure;
};

// How one source image appears in a sample.
struct View {
  Rectangle window;  // of the source; resized to the sample's size, it is the view's picture
  Rectangle part;    // of that picture, which is all that the sample shows
  int left, top;     // where the part lies in the sample
  bool mirror;
  ColourChange colour;
  uint64_t seed;  // for the order of the truths
};

struct Mixing {
  int views;  // of a mixed sample
  int64_t batch;
};

struct ViewRanges {
  float jitter, resize;
  bool letter_box, flip;
  double hue, saturation, exposure;
};

// The images, out of `images`, from which a sample is made.
std::vector<int> choose_images(uint64_t key, int64_t index, int images, Mixing mixing);

// The part of a source that stands for the whole of it under `-tile`. `place` is the source's in
// its sample, and `tiles` has a tile's size at each scale, the finest first.
Rectangle draw_tile(uint64_t key, int64_t index, int place, Size source, const Truth* truths,
                    int truth_count, const std::vector<Size>& tiles);

// A view of each of a sample's sources.
std::vector<View> draw_views(uint64_t key, int64_t index, const std::vector<Size>& sources, Size size,
                             const ViewRanges& ranges);

}  // namespace darknetpy::cpu
