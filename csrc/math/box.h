// Overlap measures of two boxes, and the direction in which Darknet's IoU losses move a box.
#pragma once

#include "math/common.h"

namespace darknetpy {

// In the order of IOU_KINDS in darknetpy/layers/yolo.py.
enum class IouKind { iou, giou, diou, ciou, mse };

struct Box {
  float x, y, w, h;  // centre and size
};

DK_INLINE Box box_at(const float* row) { return {row[0], row[1], row[2], row[3]}; }

// How two boxes lie along one axis.
struct AxisOverlap {
  float overlap;  // negative for a gap
  float hull;     // the length that covers both
};

DK_INLINE AxisOverlap span(float centre_a, float size_a, float centre_b, float size_b) {
  const float low_a = centre_a - size_a / 2, high_a = centre_a + size_a / 2;
  const float low_b = centre_b - size_b / 2, high_b = centre_b + size_b / 2;
  return {at_most(high_a, high_b) - at_least(low_a, low_b),
          at_least(high_a, high_b) - at_most(low_a, low_b)};
}

struct BoxPair {
  AxisOverlap across, down;
  float intersection, united, distance2, diagonal2;

  DK_INLINE BoxPair(Box a, Box b)
      : across(span(a.x, a.w, b.x, b.w)), down(span(a.y, a.h, b.y, b.h)) {
    intersection = at_least(across.overlap, 0.f) * at_least(down.overlap, 0.f);
    united = a.w * a.h + b.w * b.h - intersection;
    distance2 = square(a.x - b.x) + square(a.y - b.y);
    diagonal2 = square(across.hull) + square(down.hull);
  }

  DK_INLINE float iou() const {
    return intersection == 0.f || united == 0.f ? 0.f : intersection / united;
  }

  DK_INLINE float giou() const {
    const float hull = across.hull * down.hull;
    return hull == 0.f ? iou() : iou() - (hull - united) / hull;
  }

  DK_INLINE float diou(float exponent) const {
    return diagonal2 == 0.f ? iou() : iou() - powf(distance2 / diagonal2, exponent);
  }
};

DK_INLINE float iou(Box a, Box b) { return BoxPair(a, b).iou(); }

constexpr float kAspectScale = 0.405284735f;  // 4 / pi^2
constexpr float kDiouExponent = 0.6f;         // Darknet's; the paper has 1

DK_INLINE float aspect_gap(Box box, Box truth) {
  return atanf(truth.w / truth.h) - atanf(box.w / box.h);
}

DK_INLINE float aspect_weight(float gap, float overlap) {
  const float penalty = kAspectScale * square(gap);
  return penalty / (1.f - overlap + penalty + 1e-6f);
}

DK_INLINE float overlap_of_kind(IouKind kind, Box box, Box truth) {
  const BoxPair pair(box, truth);
  if (kind == IouKind::giou) return pair.giou();
  if (kind == IouKind::diou) return pair.diou(kDiouExponent);
  if (kind != IouKind::ciou || pair.diagonal2 == 0.f) return pair.iou();
  const float gap = aspect_gap(box, truth);
  return pair.iou() - pair.distance2 / pair.diagonal2 -
         aspect_weight(gap, pair.iou()) * kAspectScale * square(gap);
}

// Whether NMS drops `weaker` for `stronger`. A negative exponent asks for plain IoU.
DK_INLINE bool suppresses(Box stronger, Box weaker, float limit, float exponent) {
  const BoxPair pair(stronger, weaker);
  // The distance term only lowers the measure, so most pairs never pay for powf.
  return pair.iou() > limit && (exponent < 0.f || pair.diou(exponent) > limit);
}

// Darknet's hand-written delta for an IoU loss, for (x, y, w, h). It is the training recipe and
// not a derivative: gaps count as negative overlap, sizes lack the factor 1/2, and the hull term
// of DIoU has the wrong sign for them.
DK_INLINE void iou_delta(IouKind kind, Box box, Box truth, float (&delta)[4]) {
  const BoxPair pair(box, truth);
  const float centre[2] = {box.x, box.y}, size[2] = {box.w, box.h};
  const float true_centre[2] = {truth.x, truth.y}, true_size[2] = {truth.w, truth.h};
  const AxisOverlap spans[2] = {pair.across, pair.down};
  const float shared = pair.across.overlap * pair.down.overlap;
  const float united = box.w * box.h + truth.w * truth.h - shared;
  const float hull = pair.across.hull * pair.down.hull;
  const bool apart = pair.across.overlap <= 0.f || pair.down.overlap <= 0.f;
  const bool follows_overlap = united > 0.f && (kind == IouKind::iou || !apart);

  for (int axis = 0; axis < 2; ++axis) {
    const int other = 1 - axis;
    float move = 0.f, grow = 0.f, hull_move = 0.f, hull_grow = 0.f;
    for (int side = -1; side <= 1; side += 2) {
      const float edge = centre[axis] + side * size[axis] / 2;
      const float beyond = side * (edge - (true_centre[axis] + side * true_size[axis] / 2));
      // What pushing this edge outwards does to each area.
      const float to_shared = beyond < 0.f ? spans[other].overlap : 0.f;
      const float to_united = size[other] - to_shared;
      const float to_hull = beyond > 0.f ? spans[other].hull : 0.f;
      float push = follows_overlap ? (united * to_shared - shared * to_united) / square(united) : 0.f;
      if (kind == IouKind::giou && hull > 0.f) {
        push += (hull * to_united - united * to_hull) / square(hull);
      }
      move += side * push;
      grow += push;
      if (beyond > 0.f) hull_move += side, hull_grow += 0.5f;
    }
    if ((kind == IouKind::diou || kind == IouKind::ciou) && pair.diagonal2 > 0.f) {
      const float pull = 2.f * spans[axis].hull * pair.distance2 / square(pair.diagonal2);
      move += 2.f * (true_centre[axis] - centre[axis]) / pair.diagonal2 - hull_move * pull;
      grow += hull_grow * pull;
    }
    delta[axis] = move;
    delta[2 + axis] = grow;
  }
  if (kind == IouKind::ciou) {
    const float gap = aspect_gap(box, truth);
    const float turn = aspect_weight(gap, shared / united) * 2.f * kAspectScale * gap;
    delta[2] += turn * box.h;
    delta[3] -= turn * box.w;
  }
}

}  // namespace darknetpy
