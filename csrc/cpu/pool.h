// Max pooling for training. Which pixel of its window won is kept in a byte, and the input is not.
#pragma once

#include "cpu/plan/step.h"

namespace darknetpy::cpu {

constexpr int kMaxPoolSize = 16;

// `winners` is laid out like `out`. Of equal pixels the first wins.
void pool_with_winners(const plan::Geometry&, const float* in, float* out, uint8_t* winners);

// `winners` is dense, and so is `in_gradient`.
void pool_gradient(const plan::Geometry&, const float* out_gradient, const uint8_t* winners,
                   float* in_gradient);

}  // namespace darknetpy::cpu
