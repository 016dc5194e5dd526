// The fast recipe's loss for [yolo] heads: task-aligned assignment (Feng et al., 2021), in two passes.
//
// A truth's candidates are the predictions, of any anchor and head, in the 3x3 cells around it.
// First each truth rates its candidates, head after head. Then each prediction takes the truth that
// it has the best claim to among those that it is a candidate of, and learns by how it compares with
// the rest. Neither pass writes anything but its own results, so there are no atomics.
#pragma once

#include "math/yolo.h"

namespace darknetpy {

// Over one truth's candidates. The fields are in the order of ops/heads/aligned.py.
struct CandidateRating {
  float best_alignment, best_iou, claims;
};

constexpr int kRatingValues = 3;

struct AlignedLoss {
  static constexpr float kBoxGain = 5.f;
  static constexpr float kLeastIou = 1e-3f, kLeastScore = 1e-12f, kMostLogSize = 8.f;
  static constexpr float kLeastSlope = 1e-3f;  // of a logistic that `logit_delta` divides by

  YoloHead head;

  // Adds this head's candidates to what the earlier heads had. `raw` is one image's.
  DK_INLINE CandidateRating rate(const float* raw, BoxRows truths, int index,
                                 CandidateRating rating) const {
    const HeadGrid& grid = head.grid;
    if (index >= truths.count || !is_usable(truths, index)) return rating;
    const Box truth = in_cells(truths.box(index));
    const int class_id = truths.class_id(index, head.classes());
    const int column = int(truth.x), row = int(truth.y);
    for (Cell cell{0, row - 1, 0}; cell.row <= row + 1; ++cell.row) {
      for (cell.column = column - 1; cell.column <= column + 1; ++cell.column) {
        if (!is_candidate(truth, cell)) continue;
        for (cell.anchor = 0; cell.anchor < grid.anchors; ++cell.anchor) {
          const int64_t position = int64_t{cell.row} * grid.width + cell.column;
          const float* own = raw + (position * grid.anchors + cell.anchor) * grid.values;
          const float overlap = at_least(iou(box(own, cell), truth), kLeastIou);
          const float own_claim = claim(overlap, truth, cell);
          rating.best_alignment = at_least(rating.best_alignment, alignment(own, class_id, overlap, own_claim));
          rating.best_iou = at_least(rating.best_iou, overlap);
          rating.claims += own_claim;
        }
      }
    }
    return rating;
  }

  // Writes this prediction's delta (minus the gradient) and adds to the sums of a YoloHead.
  DK_INLINE void loss(const float* raw, Cell cell, BoxRows truths, const CandidateRating* ratings,
                      float* delta, float (&sums)[kHeadStatistics]) const {
    clear(delta, head.grid.values);
    Box predicted{};
    Nearest nearest{-1, 0.f};
    float best_claim = 0.f;
    for (int index = 0; index < truths.count; ++index) {
      const Box truth = in_cells(truths.box(index));
      if (!is_candidate(truth, cell) || !is_usable(truths, index)) continue;
      if (nearest.index < 0) predicted = box(raw, cell);
      const float overlap = at_least(iou(predicted, truth), kLeastIou);
      const float own_claim = claim(overlap, truth, cell);
      if (own_claim > best_claim) nearest = {index, overlap}, best_claim = own_claim;
    }

    float target = 0.f;
    if (nearest.index >= 0) {
      const CandidateRating rating = ratings[nearest.index];
      const int class_id = truths.class_id(nearest.index, head.classes());
      const float weight = head.grid.class_weights[class_id];
      const float share = best_claim / rating.claims;
      target = rating.best_iou * alignment(raw, class_id, nearest.iou, best_claim) / rating.best_alignment;
      // The share lets every candidate learn, whatever its alignment.
      const float importance = weight * (target + share);
      write_box_delta(raw, cell, predicted, in_cells(truths.box(nearest.index)), kBoxGain * importance, delta);
      const float low = head.options.label_smooth_eps / 2;
      for (int index = 0; index < head.classes(); ++index) {
        const float score = head.squash(raw[5 + index]);
        const float error = (index == class_id ? 1.f - low : low) - score;
        delta[5 + index] = importance * logit_delta(error, score);
        sums[YoloHead::kScoreSquares] += share * square(error);
      }
      sums[YoloHead::kMatches] += share;
      sums[YoloHead::kIou] += share * nearest.iou;
      sums[YoloHead::kIouLoss] += share * (1.f - nearest.iou);
      sums[YoloHead::kBoxSquares] += share * square(1.f - nearest.iou);
    }
    const float objectness = head.squash(raw[4]);
    delta[4] = logit_delta(target - objectness, objectness);
    sums[YoloHead::kScoreSquares] += square(target - objectness);
  }

 private:
  DK_INLINE bool is_usable(BoxRows truths, int index) const {
    const Box truth = truths.box(index);
    return truths.class_id(index, head.classes()) >= 0 && truth.x >= 0.f && truth.x <= 1.f &&
           truth.y >= 0.f && truth.y <= 1.f && truth.w > 0.f && truth.h > 0.f &&
           is_finite(truth.w + truth.h);
  }

  // Boxes are measured in cells, which are square even if the image is not.
  DK_INLINE Box in_cells(Box box) const {
    const float across = head.grid.width, down = head.grid.height;
    return {box.x * across, box.y * down, box.w * across, box.h * down};
  }

  DK_INLINE Box box(const float* raw, Cell cell) const {
    const Box anchor = in_cells(head.grid.known_anchor(head.grid.known_index(cell.anchor)));
    return {cell.column + head.offset(raw[0]), cell.row + head.offset(raw[1]),
            anchor.w * head.stretch(at_most(raw[2], kMostLogSize)),
            anchor.h * head.stretch(at_most(raw[3], kMostLogSize))};
  }

  // The cell's middle lies in the truth, or the cell can move its box onto the truth's centre.
  DK_INLINE bool is_near(float centre, float size, int cell, int cells) const {
    const float reach = at_least(at_least(size, head.options.scale_x_y), 1.f) / 2;
    return centre >= cell - 1 && centre < cell + 2 && cell >= 0 && cell < cells &&
           fabsf(centre - (cell + 0.5f)) <= reach;
  }

  DK_INLINE bool is_candidate(Box truth, Cell cell) const {
    return is_near(truth.x, truth.w, cell.column, head.grid.width) &&
           is_near(truth.y, truth.h, cell.row, head.grid.height);
  }

  // The anchor's own fit counts too. Without it every anchor learns the commonest size, and rare
  // small objects are left with none.
  DK_INLINE float claim(float overlap, Box truth, Cell cell) const {
    const Box anchor = in_cells(head.grid.known_anchor(head.grid.known_index(cell.anchor)));
    return square(overlap * at_least(iou(anchor, Box{0.f, 0.f, truth.w, truth.h}), kLeastIou));
  }

  DK_INLINE float alignment(const float* raw, int class_id, float overlap, float claim) const {
    const float score = head.squash(raw[4]) * head.squash(raw[5 + class_id]);
    return sqrtf(at_least(score, kLeastScore)) * square(square(overlap)) * claim;
  }

  // Cross-entropy's delta for a logit is the error. With `new_coords` the head's input is the
  // probability, and the backward pass will multiply by the logistic's slope.
  DK_INLINE float logit_delta(float error, float score) const {
    return head.options.new_coords ? error / at_least(score * (1.f - score), kLeastSlope) : error;
  }

  // The true gradient of IoU less the squared distance over the squared diagonal (DIoU).
  DK_INLINE void write_box_delta(const float* raw, Cell cell, Box box, Box truth, float weight,
                                 float* delta) const {
    const BoxPair pair(box, truth);
    const Box anchor = in_cells(head.grid.known_anchor(head.grid.known_index(cell.anchor)));
    const float gap[2] = {box.x - truth.x, box.y - truth.y}, size[2] = {box.w, box.h};
    const float true_size[2] = {truth.w, truth.h}, anchor_size[2] = {anchor.w, anchor.h};
    const AxisOverlap spans[2] = {pair.across, pair.down};
    for (int axis = 0; axis < 2; ++axis) {
      const int other = 1 - axis;
      const float slack = (true_size[axis] - size[axis]) / 2;
      const float low_inside = -gap[axis] < slack, high_inside = gap[axis] < slack;
      // What an edge gains by moving outwards: in IoU if it lies inside the truth, else by the hull.
      const float shared = pair.intersection > 0.f ? spans[other].overlap : 0.f;
      const float inside = shared * (1.f + pair.iou()) / pair.united;
      const float outside = 2.f * spans[axis].hull * (pair.distance2 / pair.diagonal2) / pair.diagonal2;
      const float move = (high_inside - low_inside) * (inside - outside) - 2.f * gap[axis] / pair.diagonal2;
      const float edges = (high_inside + low_inside) / 2;
      const float grow = edges * inside + (1.f - edges) * outside - pair.iou() * size[other] / pair.united;

      const float offset = head.squash(raw[axis]);
      const bool squashed = head.options.new_coords;
      const float move_slope = head.options.scale_x_y * (squashed ? 1.f : offset * (1.f - offset));
      const float grow_slope = squashed ? 8.f * raw[2 + axis] * anchor_size[axis] : size[axis];
      delta[axis] = finite_or_zero(weight * move * move_slope);
      delta[2 + axis] = finite_or_zero(weight * grow * grow_slope);
    }
  }
};

}  // namespace darknetpy
