// The parts of Darknet's detector augmentation that touch every pixel or box.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "cpu/augment/views.h"

namespace darknetpy::cpu {

struct Pixels {
  const uint8_t* data;  // (height, width, channels), with 1 or 3 channels
  int height, width, channels;
};

struct Source {
  Pixels image;
  std::array<uint8_t, 4> fill;  // the colour around the image
  const Truth* truths;
  int truth_count;
};

// Writes the view's part to `out`, whose rows are `stride` bytes apart. In one pass, the window is
// cut, resized to `size` with OpenCV's half-pixel bilinear filter, mirrored and recoloured.
// With `blend`, the result is averaged with what `out` holds.
void paint_view(const Source& source, const View& view, Size size, bool blend, uint8_t* out,
                int64_t stride);

// Moves truths into the window's frame and clips them; those under one network pixel go.
std::vector<Truth> window_truths(const std::vector<Truth>& truths, int image_width, int image_height,
                                 Rectangle window, bool mirror, int width, int height);

// Shifts a mosaic tile's truths onto the canvas, and clips them to `bound` in whole pixels if it
// is given, else to the canvas.
std::vector<Truth> tile_truths(const std::vector<Truth>& truths, int right, int down,
                               const Rectangle* bound, int width, int height);

// Writes a sample's pixels, and its truths padded with zeros to `max_truths` rows.
void render_sample(const std::vector<Source>& sources, const View* views, Size size,
                   bool mosaic_bound, uint8_t* pixels, Truth* truths, int max_truths);

}  // namespace darknetpy::cpu
