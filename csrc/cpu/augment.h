// The parts of Darknet's detector augmentation that touch every pixel or box.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace darknetpy::cpu {

struct Rectangle {
  int left, top, width, height;
};

struct Pixels {
  const uint8_t* data;  // (height, width, channels), with at most 4 channels
  int height, width, channels;
};

// Cuts `window` from the image (with `fill` where it overhangs), resizes it to width x height with
// OpenCV's half-pixel bilinear filter and mirrors it if asked. Only `part` of that is computed.
void cut_window(Pixels image, Rectangle window, std::array<uint8_t, 4> fill, int width, int height,
                bool mirror, Rectangle part, uint8_t* out);

// Replaces each value of three-channel pixels by its entry in that channel's table of 256.
void map_levels(uint8_t* pixels, int64_t count, const uint8_t* tables);

using Truth = std::array<float, 5>;  // x, y, w, h, class

// Moves truths into the window's frame and clips them; those under one network pixel go.
std::vector<Truth> window_truths(const std::vector<Truth>& truths, int image_width, int image_height,
                                 Rectangle window, bool mirror, int width, int height);

// Shifts a mosaic tile's truths onto the canvas, and clips them to `bound` in whole pixels if it
// is given, else to the canvas.
std::vector<Truth> tile_truths(const std::vector<Truth>& truths, int right, int down,
                               const Rectangle* bound, int width, int height);

}  // namespace darknetpy::cpu
