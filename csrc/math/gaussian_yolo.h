// The [Gaussian_yolo] head, which predicts a spread after each of x, y, w and h.
#pragma once

#include "math/yolo.h"

namespace darknetpy {

// As GaussianYolo.options in darknetpy/layers/gaussian_yolo.py gives them.
struct GaussianYoloOptions {
  YoloOptions yolo;
  float uc_normalizer;
  float corner;  // the predicted point lies so many sizes from the centre: 0, -0.5 or 0.5
};

struct GaussianYoloHead {
  using Options = GaussianYoloOptions;
  static constexpr int kObject = 8, kFirstClass = 9;
  // The fields of GaussianStatistics in darknetpy/ops/heads/gaussian_yolo.py.
  enum {
    kMatches, kIou, kClassScore, kObjectness, kRecalled, kWellRecalled, kPredictions,
    kAnyObjectness, kScoreSquares, kPointSquares, kSizeSquares
  };

  HeadGrid grid;
  Options options;

  DK_INLINE int classes() const { return grid.values - kFirstClass; }

  DK_INLINE Box box(const float* raw, Cell cell) const {
    const float means[4] = {raw[0], raw[2], raw[4], raw[6]};
    const Box at = plain().box(means, cell);
    return {at.x - options.corner * at.w, at.y - options.corner * at.h, at.w, at.h};
  }

  // `row` stays zero unless the objectness passes the threshold.
  DK_INLINE void decode(const float* raw, Cell cell, const float* frame, float threshold,
                        float* row) const {
    clear(row, kRowHeader + classes());
    const float objectness = sigmoid(raw[kObject]);
    if (!(objectness > threshold)) return;
    write_box(box(raw, cell), frame, row);
    row[4] = objectness;
    const float uncertainty = (sigmoid(raw[1]) + sigmoid(raw[3]) + sigmoid(raw[5]) + sigmoid(raw[7])) / 4;
    for (int index = 0; index < classes(); ++index) {
      const float score = objectness * sigmoid(raw[kFirstClass + index]) * (1.f - uncertainty);
      if (score > threshold) row[kRowHeader + index] = score;
    }
  }

  // Writes this prediction's delta (minus the gradient) and adds to `sums`.
  DK_INLINE void loss(const float* raw, Cell cell, BoxRows truths, float* delta,
                      float (&sums)[kHeadStatistics]) const {
    clear(delta, grid.values);
    const Box predicted = box(raw, cell);
    const float objectness = sigmoid(raw[kObject]);
    background(raw, cell, predicted, truths, delta);

    for (int index = 0; index < truths.count; ++index) {
      const Box truth = truths.box(index);
      if (!falls_in(inside_point(truth), grid, cell)) continue;
      const int class_id = truths.class_id(index, classes());
      if (class_id < 0 || !plain().is_matched(truth, cell.anchor)) continue;
      const float weight = grid.class_weights[class_id];
      add_box_delta(raw, cell, predicted, truth, weight, delta);
      delta[kObject] = weight * options.yolo.obj_normalizer * (1.f - objectness);
      write_class_delta(raw + kFirstClass, class_id, delta + kFirstClass);

      const BoxPair pair(predicted, truth);
      const float overlap = plain().loss_kind() == IouKind::mse ? pair.iou() : pair.giou();
      sums[kMatches] += 1.f;
      sums[kIou] += overlap;
      sums[kClassScore] += sigmoid(raw[kFirstClass + class_id]);
      sums[kObjectness] += objectness;
      sums[kRecalled] += overlap > 0.5f;
      sums[kWellRecalled] += overlap > 0.75f;
    }

    sums[kPredictions] += 1.f;
    sums[kAnyObjectness] += objectness;
    int rising_classes = 0;
    for (int index = kObject; index < grid.values; ++index) {
      rising_classes += index > kObject && delta[index] > 0.f;
      sums[kScoreSquares] += square(delta[index]);
    }
    for (int index = 0; index < 4; ++index) {
      if (rising_classes > 1) delta[index] /= rising_classes, delta[4 + index] /= rising_classes;
      sums[kPointSquares] += square(delta[index]);
      sums[kSizeSquares] += square(delta[4 + index]);
    }
  }

 private:
  // The same anchors and options without the spreads.
  DK_INLINE YoloHead plain() const { return {grid, options.yolo}; }

  DK_INLINE Box point(Box truth) const {
    return {truth.x + options.corner * truth.w, truth.y + options.corner * truth.h, 0.f, 0.f};
  }

  // A corner outside the image belongs to the nearest cell.
  DK_INLINE Box inside_point(Box truth) const {
    const Box at = point(truth);
    return options.corner == 0.f ? at : Box{clamp(at.x, 0.f, 1.f), clamp(at.y, 0.f, 1.f), 0.f, 0.f};
  }

  // The delta before matching.
  DK_INLINE void background(const float* raw, Cell cell, Box predicted, BoxRows truths,
                            float* delta) const {
    const YoloOptions& yolo = options.yolo;
    const float objectness = sigmoid(raw[kObject]);
    const float* scores = raw + kFirstClass;
    delta[kObject] = -yolo.obj_normalizer * objectness;
    const Nearest nearest = nearest_truth(predicted, truths, classes());
    if (nearest.index < 0) return;
    const int class_id = truths.class_id(nearest.index, classes());
    const float target = yolo.objectness_smooth ? square(nearest.iou) : 1.f;

    if (nearest.iou > yolo.ignore_thresh && has_a_class(scores)) {
      delta[kObject] = yolo.objectness_smooth ? yolo.obj_normalizer * (target - objectness) : 0.f;
      if (yolo.objectness_smooth) write_class_delta(scores, class_id, delta + kFirstClass);
    }
    if (!(nearest.iou > yolo.truth_thresh)) return;
    const float weight = grid.class_weights[class_id];
    delta[kObject] = yolo.obj_normalizer * (target - objectness);
    write_class_delta(scores, class_id, delta + kFirstClass);
    if (yolo.objectness_smooth) {
      delta[kFirstClass + class_id] = weight * (target - sigmoid(scores[class_id]));
    }
    add_box_delta(raw, cell, predicted, truths.box(nearest.index), weight, delta);
  }

  DK_INLINE bool has_a_class(const float* scores) const {
    float best = scores[0];
    for (int index = 1; index < classes(); ++index) best = at_least(best, scores[index]);
    return sigmoid(best) > 0.25f;
  }

  DK_INLINE void add_box_delta(const float* raw, Cell cell, Box predicted, Box truth, float weight,
                               float* delta) const {
    const YoloHead yolo = plain();
    const Box anchor = grid.known_anchor(grid.known_index(cell.anchor)), at = point(truth);
    const float errors[4] = {at.x * grid.width - cell.column - yolo.offset(raw[0]),
                             at.y * grid.height - cell.row - yolo.offset(raw[2]),
                             logf(truth.w / anchor.w) - raw[4], logf(truth.h / anchor.h) - raw[6]};
    float step[4] = {};
    const bool by_overlap = yolo.loss_kind() != IouKind::mse;
    if (by_overlap) {
      if (predicted.w == 0.f) predicted.w = 1.f;
      if (predicted.h == 0.f) predicted.h = 1.f;
      iou_delta(yolo.loss_kind(), predicted, truth, step);
      for (int axis = 0; axis < 2; ++axis) {
        if (options.corner != 0.f) step[axis] += options.corner * step[2 + axis];
        step[2 + axis] *= expf(raw[4 + 2 * axis]);
      }
    }
    for (int index = 0; index < 4; ++index) {
      const float sigma = sigmoid(raw[2 * index + 1]), z = errors[index] / sigma;
      const float density = expf(-0.5f * z * z) / (2.50662827f * (sigma + 0.3f));  // sqrt(2 pi)
      const float pull = 0.5f * density / (density + 1e-9f) * (2.f - truth.w * truth.h);
      const float move = by_overlap ? step[index] : pull * z / sigma;
      const float widen = pull * (z * z / sigma - 1.f / (sigma + 0.3f));
      delta[2 * index] += limited(move * options.yolo.iou_normalizer * weight);
      delta[2 * index + 1] += limited(widen * options.uc_normalizer);
    }
  }

  DK_INLINE float limited(float value) const {
    return clamp(finite_or_zero(value), -options.yolo.max_delta, options.yolo.max_delta);
  }

  // The first truth writes every class; a later one, known by class 0's delta, only its own.
  DK_INLINE void write_class_delta(const float* raw, int class_id, float* delta) const {
    const float low = options.yolo.label_smooth_eps / 2;
    float weight = grid.class_weights[class_id];
    if (delta[0] == 0.f) {
      for (int index = 0; index < classes(); ++index) delta[index] = low - sigmoid(raw[index]);
      weight *= options.yolo.true_class_normalizer;
    }
    delta[class_id] = (1.f - low - sigmoid(raw[class_id])) * weight;
  }
};

}  // namespace darknetpy
