// Dropout by a hash of each value's place, so that no mask is kept and threads change nothing.
#pragma once

#include <cstdint>

namespace darknetpy::cpu {

// `keys` has two numbers for each image, which decide what is dropped. What stays is scaled up.
void drop_out(const float* in, int64_t images, int64_t values, const int32_t* keys, double probability,
              float* out);

}  // namespace darknetpy::cpu
