// The [yolo] head of YOLOv3, v4 and v7: one prediction's box, scores and delta.
#pragma once

#include "math/head.h"

namespace darknetpy {

// The fields of YoloOptions in darknetpy/ops/heads/yolo.py, in order.
struct YoloOptions {
  float scale_x_y, new_coords, ignore_thresh, truth_thresh, iou_thresh, iou_thresh_kind, iou_loss;
  float iou_normalizer, obj_normalizer, true_class_normalizer, max_delta, objectness_smooth;
  float focal_loss, label_smooth_eps;
};

struct YoloHead {
  using Options = YoloOptions;
  // The fields of YoloStatistics in darknetpy/ops/heads/yolo.py.
  enum { kMatches, kIou, kIouLoss, kBoxSquares, kScoreSquares };

  HeadGrid grid;
  Options options;

  DK_INLINE int classes() const { return grid.values - 5; }

  // With `new_coords` the convolution before the head has already applied the sigmoid.
  DK_INLINE float squash(float raw) const { return options.new_coords ? raw : sigmoid(raw); }

  DK_INLINE float offset(float raw) const {
    return squash(raw) * options.scale_x_y - 0.5f * (options.scale_x_y - 1.f);
  }

  DK_INLINE float stretch(float raw) const { return options.new_coords ? 4.f * raw * raw : expf(raw); }

  DK_INLINE Box box(const float* raw, Cell cell) const {
    const Box anchor = grid.known_anchor(grid.known_index(cell.anchor));
    return {(cell.column + offset(raw[0])) / grid.width, (cell.row + offset(raw[1])) / grid.height,
            stretch(raw[2]) * anchor.w, stretch(raw[3]) * anchor.h};
  }

  // `row` stays zero unless the objectness passes the threshold.
  DK_INLINE void decode(const float* raw, Cell cell, const float* frame, float threshold,
                        float* row) const {
    const float objectness = squash(raw[4]);
    if (!(objectness > threshold)) return clear(row, kRowHeader + classes());
    write_box(box(raw, cell), frame, row);
    row[4] = objectness;
    for (int index = 0; index < classes(); ++index) {
      const float score = objectness * squash(raw[5 + index]);
      row[kRowHeader + index] = score > threshold ? score : 0.f;
    }
  }

  // Writes this prediction's delta (minus the gradient) and adds to `sums`.
  DK_INLINE void loss(const float* raw, Cell cell, BoxRows truths, float* delta,
                      float (&sums)[kHeadStatistics]) const {
    clear(delta, grid.values);
    const Box predicted = box(raw, cell);
    const float objectness = squash(raw[4]);
    bool is_positive = background(raw, cell, predicted, objectness, truths, delta);

    for (int index = 0; index < truths.count; ++index) {
      const Box truth = truths.box(index);
      if (!falls_in(truth, grid, cell)) continue;
      const int class_id = truths.class_id(index, classes());
      if (class_id < 0 || !is_matched(truth, cell.anchor)) continue;
      const float weight = grid.class_weights[class_id];
      add_box_delta(raw, cell, predicted, truth, weight, delta);
      if (!options.objectness_smooth || delta[4] == 0.f) {
        delta[4] = weight * options.obj_normalizer * (1.f - objectness);
      }
      write_class_delta(raw + 5, class_id, delta + 5);
      is_positive = true;

      const BoxPair pair(predicted, truth);
      sums[kMatches] += 1.f;
      sums[kIou] += pair.iou();
      sums[kIouLoss] += 1.f - (loss_kind() == IouKind::giou ? pair.giou() : pair.iou());
    }

    sums[kScoreSquares] += square(delta[4]);
    if (!is_positive) return;
    int rising_classes = 0;
    for (int index = 5; index < grid.values; ++index) {
      rising_classes += delta[index] > 0.f;
      sums[kScoreSquares] += square(delta[index]);
    }
    const bool averaged = options.iou_thresh < 1.f && delta[4] != 0.f && rising_classes > 0;
    for (int index = 0; index < 4; ++index) {
      if (averaged) delta[index] /= rising_classes;
      sums[kBoxSquares] += square(delta[index]);
    }
  }

  DK_INLINE IouKind loss_kind() const { return static_cast<IouKind>(int(options.iou_loss)); }

  // A truth goes to the best of all anchors by shape, and to any other above `iou_thresh`.
  DK_INLINE bool is_matched(Box truth, int anchor) const {
    const int own = grid.known_index(anchor);
    for (int earlier = 0; earlier < anchor; ++earlier) {
      if (grid.known_index(earlier) == own) return false;  // a repeated mask entry is never matched
    }
    const Box shape{0.f, 0.f, truth.w, truth.h};
    int best = 0;
    float best_iou = 0.f;
    for (int index = 0; index < grid.known_anchors; ++index) {
      const float overlap = iou(grid.known_anchor(index), shape);
      if (overlap > best_iou) best = index, best_iou = overlap;
    }
    if (best == own) return true;
    const auto kind = static_cast<IouKind>(int(options.iou_thresh_kind));
    return options.iou_thresh < 1.f &&
           overlap_of_kind(kind, grid.known_anchor(own), shape) > options.iou_thresh;
  }

 private:
  DK_INLINE bool has_a_class(const float* raw) const {
    float best = raw[5];
    for (int index = 6; index < grid.values; ++index) best = at_least(best, raw[index]);
    return squash(best) > 0.25f;
  }

  // The delta before matching. Returns whether `truth_thresh` made the prediction a positive.
  DK_INLINE bool background(const float* raw, Cell cell, Box predicted, float objectness,
                            BoxRows truths, float* delta) const {
    const Nearest nearest = nearest_truth(predicted, truths, classes());
    delta[4] = -options.obj_normalizer * objectness;
    if (nearest.iou > options.ignore_thresh && has_a_class(raw)) {
      delta[4] = options.objectness_smooth ? options.obj_normalizer * (nearest.iou - objectness) : 0.f;
    }
    if (nearest.index < 0 || !(nearest.iou > options.truth_thresh)) return false;

    const int class_id = truths.class_id(nearest.index, classes());
    const float weight = grid.class_weights[class_id];
    const float target = options.objectness_smooth ? square(nearest.iou) : 1.f;
    delta[4] = options.obj_normalizer * (target - objectness);
    write_class_delta(raw + 5, class_id, delta + 5);
    if (options.objectness_smooth) delta[5 + class_id] = weight * (target - squash(raw[5 + class_id]));
    add_box_delta(raw, cell, predicted, truths.box(nearest.index), weight, delta);
    return true;
  }

  DK_INLINE float unstretch(float ratio) const {
    return options.new_coords ? sqrtf(ratio / 4.f) : logf(ratio);
  }

  DK_INLINE void add_box_delta(const float* raw, Cell cell, Box predicted, Box truth, float weight,
                               float* delta) const {
    const float normalizer = options.iou_normalizer * weight;
    if (loss_kind() == IouKind::mse) {
      const Box anchor = grid.known_anchor(grid.known_index(cell.anchor));
      const float scale = (2.f - truth.w * truth.h) * normalizer;
      delta[0] += scale * (truth.x * grid.width - cell.column - offset(raw[0]));
      delta[1] += scale * (truth.y * grid.height - cell.row - offset(raw[1]));
      delta[2] += scale * (unstretch(truth.w / anchor.w) - raw[2]);
      delta[3] += scale * (unstretch(truth.h / anchor.h) - raw[3]);
      return;
    }
    if (predicted.w == 0.f) predicted.w = 1.f;
    if (predicted.h == 0.f) predicted.h = 1.f;
    float step[4];
    iou_delta(loss_kind(), predicted, truth, step);
    if (!options.new_coords) step[2] *= expf(raw[2]), step[3] *= expf(raw[3]);
    for (int index = 0; index < 4; ++index) {
      delta[index] +=
          clamp(finite_or_zero(step[index] * normalizer), -options.max_delta, options.max_delta);
    }
  }

  // The first truth writes every class; a later one only its own.
  DK_INLINE void write_class_delta(const float* raw, int class_id, float* delta) const {
    const float low = options.label_smooth_eps / 2, high = 1.f - low;
    const float weight = grid.class_weights[class_id], score = squash(raw[class_id]);
    if (delta[class_id] != 0.f) {
      delta[class_id] = (high - score) * weight;
    } else if (options.focal_loss) {
      const float factor = focal_factor(score);
      for (int index = 0; index < classes(); ++index) {
        delta[index] = ((index == class_id) - squash(raw[index])) * factor;
      }
    } else {
      for (int index = 0; index < classes(); ++index) delta[index] = low - squash(raw[index]);
      delta[class_id] = (high - score) * weight * options.true_class_normalizer;
    }
  }
};

}  // namespace darknetpy
