// Makes a network's input of a batch of 8-bit pixels.
#pragma once

#include <cstdint>

namespace darknetpy::cpu {

// Divides each value by 255.
void scale_pixels(const uint8_t* pixels, int64_t count, float* out);

}  // namespace darknetpy::cpu
