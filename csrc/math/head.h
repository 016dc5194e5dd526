// What all detection heads share.
//
// Darknet walks the truths and writes into the cells that they fall in. Here each prediction walks
// the truths and keeps those that are its own. The order of writes is the same, but predictions
// are independent, so CPU threads and CUDA threads run the same code without atomics.
#pragma once

#include "math/box.h"

namespace darknetpy {

constexpr int kTruthValues = 5;      // x, y, w, h, class
constexpr int kRowHeader = 5;        // a decoded row is x, y, w, h, objectness, then class scores
constexpr int kHeadStatistics = 11;  // sums that a loss reports; each head names its own

// A head's input is laid out (images, height, width, anchors, values).
struct HeadGrid {
  int width, height, anchors, values;
  int known_anchors;           // all those of the network, of which `mask` picks this head's
  const float* anchor_sizes;   // (known_anchors, 2), as fractions of the image
  const int32_t* mask;         // (anchors,)
  const float* class_weights;  // (classes,)

  DK_INLINE int64_t predictions() const { return int64_t{width} * height * anchors; }

  DK_INLINE Box known_anchor(int index) const {
    return {0.f, 0.f, anchor_sizes[2 * index], anchor_sizes[2 * index + 1]};
  }

  // Clamped, so that a bad mask cannot lead outside `anchor_sizes`.
  DK_INLINE int known_index(int anchor) const {
    return mask[anchor] < 0 || mask[anchor] >= known_anchors ? 0 : mask[anchor];
  }
};

struct Cell {
  int column, row, anchor;
};

DK_INLINE Cell cell_of(const HeadGrid& grid, int64_t prediction) {
  const int position = static_cast<int>(prediction / grid.anchors);
  return {position % grid.width, position / grid.width, static_cast<int>(prediction % grid.anchors)};
}

// One image's truths.
struct BoxRows {
  const float* rows;
  int count;

  // As in Darknet, the list ends at the first x of 0.
  static DK_INLINE BoxRows until_padding(const float* rows, int capacity) {
    int count = 0;
    while (count < capacity && rows[count * kTruthValues] != 0.f) ++count;
    return {rows, count};
  }

  DK_INLINE Box box(int index) const { return box_at(rows + index * kTruthValues); }

  // -1 if out of range or NaN: such a truth is skipped.
  DK_INLINE int class_id(int index, int classes) const {
    const float value = rows[index * kTruthValues + 4];
    return value >= 0.f && value < classes ? static_cast<int>(value) : -1;
  }
};

// A centre at exactly 1 belongs to the last cell; one outside the image, or NaN, to none.
DK_INLINE bool falls_in(float centre, int cells, int cell) {
  const float position = centre * cells;
  return position >= cell && (position < cell + 1 || (cell + 1 == cells && centre <= 1.f));
}

DK_INLINE bool falls_in(Box truth, const HeadGrid& grid, Cell cell) {
  return falls_in(truth.x, grid.width, cell.column) && falls_in(truth.y, grid.height, cell.row);
}

// The truth that a predicted box overlaps most; index -1 if it overlaps none.
struct Nearest {
  int index;
  float iou;
};

DK_INLINE Nearest nearest_truth(Box box, BoxRows truths, int classes) {
  Nearest nearest{-1, 0.f};
  for (int index = 0; index < truths.count; ++index) {
    const Box truth = truths.box(index);
    const float overlap = iou(box, truth);
    if (overlap > nearest.iou && is_finite(truth.x + truth.y) && truths.class_id(index, classes) >= 0) {
      nearest = {index, overlap};
    }
  }
  return nearest;
}

// The one factor by which `focal_loss` scales every class, from the true class's score.
DK_INLINE float focal_factor(float score) {
  const float p = score + 1e-15f;
  return -0.5f * (1.f - p) * (2.f * p * logf(p) + p - 1.f);
}

// Writes a box of the network's frame in the image's. `frame` is the image's left, top, width and
// height within the network's input, as fractions.
DK_INLINE void write_box(Box box, const float* frame, float* row) {
  row[0] = (box.x - frame[0]) / frame[2];
  row[1] = (box.y - frame[1]) / frame[3];
  row[2] = box.w / frame[2];
  row[3] = box.h / frame[3];
}

DK_INLINE void clear(float* values, int count) {
  for (int index = 0; index < count; ++index) values[index] = 0.f;
}

}  // namespace darknetpy
