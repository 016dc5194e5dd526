// Max pooling for training. Which pixel of its window won is kept in a byte, and the input is not.
#pragma once

#include "cpu/plan/step.h"

namespace darknetpy::cpu {

constexpr int kMaxPoolSize = 16;

// `winners` has the shape of `out`, and is dense. Of equal pixels the first wins.
void pool_with_winners(const plan::Geometry&, const float* in, float* out, uint8_t* winners);

void pool_gradient(const plan::Geometry&, const float* out_gradient, const uint8_t* winners,
                   float* in_gradient);

}  // namespace darknetpy::cpu
