// Pairs one image's detections with its truths, for mAP.
#pragma once

#include "math/head.h"

namespace darknetpy::cpu {

// For each detection (x, y, w, h, class), the truth of its class that it overlaps most, if that
// is strictly above `limit`: its index and IoU, else -1 and 0.
inline void match_truths(BoxRows detections, BoxRows truths, float limit, int32_t* indices,
                         float* overlaps) {
  for (int d = 0; d < detections.count; ++d) {
    Nearest best{-1, 0.f};
    for (int t = 0; t < truths.count; ++t) {
      if (truths.rows[t * kTruthValues + 4] != detections.rows[d * kTruthValues + 4]) continue;
      const float overlap = iou(detections.box(d), truths.box(t));
      if (overlap > limit && overlap > best.iou) best = {t, overlap};
    }
    indices[d] = best.index;
    overlaps[d] = best.iou;
  }
}

}  // namespace darknetpy::cpu
