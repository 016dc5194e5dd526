// The [region] head of YOLOv2: one prediction's box, scores and delta.
#pragma once

#include "math/head.h"

namespace darknetpy {

// The fields of RegionOptions in darknetpy/ops/heads/region.py, in order.
struct RegionOptions {
  float softmax, bias_match, rescore, classfix, focal_loss, thresh;
  float coord_scale, object_scale, noobject_scale, class_scale, warm_up;
};

struct RegionHead {
  using Options = RegionOptions;
  // The fields of RegionStatistics in darknetpy/ops/heads/region.py.
  enum {
    kMatches, kIou, kRecalled, kObjectness, kClassTargets, kClassScore, kPredictions,
    kAnyObjectness, kSquares
  };

  HeadGrid grid;
  Options options;

  DK_INLINE int classes() const { return grid.values - 5; }

  DK_INLINE Box box(const float* raw, Cell cell) const {
    const Box anchor = grid.known_anchor(grid.known_index(cell.anchor));
    return {(cell.column + sigmoid(raw[0])) / grid.width, (cell.row + sigmoid(raw[1])) / grid.height,
            expf(raw[2]) * anchor.w, expf(raw[3]) * anchor.h};
  }

  // As in Darknet, every row is kept, and reports an objectness of 1.
  DK_INLINE void decode(const float* raw, Cell cell, const float* frame, float threshold,
                        float* row) const {
    float objectness = sigmoid(raw[4]);
    if (options.classfix == -1.f && objectness < 0.5f) objectness = 0.f;
    write_box(box(raw, cell), frame, row);
    row[4] = 1.f;
    float* scores = row + kRowHeader;
    if (options.softmax && !(objectness > threshold)) return clear(scores, classes());
    write_class_scores(raw + 5, scores);
    for (int index = 0; index < classes(); ++index) {
      const float score = objectness * scores[index];
      scores[index] = score > threshold ? score : 0.f;
    }
  }

  // Writes this prediction's delta (minus the gradient) and adds to `sums`.
  DK_INLINE void loss(const float* raw, Cell cell, BoxRows truths, float* delta,
                      float (&sums)[kHeadStatistics]) const {
    clear(delta, grid.values);
    const Box predicted = box(raw, cell);
    const float objectness = sigmoid(raw[4]), gate = objectness * (1.f - objectness);
    const Nearest nearest = nearest_truth(predicted, truths, classes());
    if (options.classfix == -1.f) {
      delta[4] = options.noobject_scale * (nearest.iou - objectness) * gate;
    } else if (nearest.index < 0 || !(nearest.iou > options.thresh)) {
      delta[4] = -options.noobject_scale * objectness * gate;
    } else if (options.classfix > 0.f) {
      const float scale = options.class_scale * (options.classfix == 2.f ? objectness : 1.f);
      write_class_delta(raw + 5, truths.class_id(nearest.index, classes()), scale, delta + 5, sums);
    }
    if (options.warm_up) {
      const float anchor_itself[4] = {0.5f, 0.5f, 0.f, 0.f};
      write_box_delta(raw, anchor_itself, 0.01f, delta);
    }

    for (int index = 0; index < truths.count; ++index) {
      const Box truth = truths.box(index);
      if (!falls_in(truth, grid, cell)) continue;
      const int class_id = truths.class_id(index, classes());
      if (class_id < 0 || best_anchor(raw, cell, truth) != cell.anchor) continue;
      const Box anchor = grid.known_anchor(grid.known_index(cell.anchor));
      const float target[4] = {truth.x * grid.width - cell.column, truth.y * grid.height - cell.row,
                               logf(truth.w / anchor.w), logf(truth.h / anchor.h)};
      write_box_delta(raw, target, options.coord_scale, delta);
      const float overlap = iou(predicted, truth);
      delta[4] = options.object_scale * ((options.rescore ? overlap : 1.f) - objectness) * gate;
      write_class_delta(raw + 5, class_id, options.class_scale, delta + 5, sums);
      sums[kMatches] += 1.f;
      sums[kIou] += overlap;
      sums[kRecalled] += overlap > 0.5f;
      sums[kObjectness] += objectness;
    }

    sums[kPredictions] += 1.f;
    sums[kAnyObjectness] += objectness;
    for (int index = 0; index < grid.values; ++index) sums[kSquares] += square(delta[index]);
  }

 private:
  DK_INLINE void write_class_scores(const float* raw, float* scores) const {
    if (!options.softmax) {
      for (int index = 0; index < classes(); ++index) scores[index] = raw[index];
      return;
    }
    float largest = raw[0], total = 0.f;
    for (int index = 1; index < classes(); ++index) largest = at_least(largest, raw[index]);
    for (int index = 0; index < classes(); ++index) total += scores[index] = expf(raw[index] - largest);
    for (int index = 0; index < classes(); ++index) scores[index] /= total;
  }

  // By shape: the anchors' own with `bias_match`, else those predicted in this cell.
  DK_INLINE int best_anchor(const float* raw, Cell cell, Box truth) const {
    int best = 0;
    float best_iou = 0.f;
    for (int anchor = 0; anchor < grid.anchors; ++anchor) {
      Box shape = grid.known_anchor(grid.known_index(anchor));
      if (!options.bias_match) {
        const float* sibling = raw + int64_t{anchor - cell.anchor} * grid.values;
        shape.w *= expf(sibling[2]);
        shape.h *= expf(sibling[3]);
      }
      const float overlap = iou(shape, {0.f, 0.f, truth.w, truth.h});
      if (overlap > best_iou) best = anchor, best_iou = overlap;
    }
    return best;
  }

  static DK_INLINE void write_box_delta(const float* raw, const float (&target)[4], float scale,
                                        float* delta) {
    for (int axis = 0; axis < 2; ++axis) {
      const float offset = sigmoid(raw[axis]);
      delta[axis] = scale * (target[axis] - offset) * offset * (1.f - offset);
      delta[2 + axis] = scale * (target[2 + axis] - raw[2 + axis]);
    }
  }

  DK_INLINE void write_class_delta(const float* raw, int class_id, float scale, float* delta,
                                   float (&sums)[kHeadStatistics]) const {
    write_class_scores(raw, delta);
    sums[kClassTargets] += 1.f;
    sums[kClassScore] += delta[class_id];
    if (options.focal_loss) scale *= focal_factor(delta[class_id]);
    for (int index = 0; index < classes(); ++index) {
      delta[index] = scale * ((index == class_id) - delta[index]);
    }
  }
};

}  // namespace darknetpy
