// Darknet's momentum update of one weight.
#pragma once

#include "math/common.h"

namespace darknetpy {

struct UpdateRule {
  float step;      // rate / batch
  float decay;     // decay * batch
  float momentum;
};

// Consumes the gradient, leaving zero. Like Darknet, it drops one that is not finite.
DK_INLINE void update_weight(UpdateRule rule, float& weight, float& velocity, float& gradient) {
  const float total = velocity - finite_or_zero(gradient) - rule.decay * weight;
  weight += rule.step * total;
  velocity = rule.momentum * total;
  gradient = 0.f;
}

}  // namespace darknetpy
