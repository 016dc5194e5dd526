// A convolution's output cut into Winograd's tiles, counted through the whole batch.
#pragma once

#include "cpu/plan/step.h"

namespace darknetpy::plan {

// The distance between the positions of transformed tiles: an odd number of cache lines, or they
// would evict each other.
inline int64_t spacing_for(int64_t floats) { return round_up(floats, 32) + 16; }

class Tiles {
 public:
  struct Corner {
    int n, y, x;  // in the output
  };

  Tiles(const Geometry& g, const WinogradVariant& tiling)
      : g_(g),
        tiling_(tiling),
        down_(ceil_div(g.out.height, tiling.outputs)),
        across_(ceil_div(g.out.width, tiling.outputs)) {}

  int64_t count() const { return int64_t{g_.out.images} * down_ * across_; }

  // Calls body(its place in the span, its corner) for each tile.
  template <class Body>
  void for_each(Span span, const Body& body) const {
    const int side = tiling_.outputs;
    const int64_t row = span.first / across_;
    Corner at{int(row / down_), int(row % down_) * side, int(span.first % across_) * side};
    for (int64_t i = 0; i < span.count; ++i) {
      body(i, at);
      if ((at.x += side) < g_.out.width) continue;
      at = at.y + side < g_.out.height ? Corner{at.n, at.y + side, 0} : Corner{at.n + 1, 0, 0};
    }
  }

  Patch input(float* data, Corner at) const {
    return g_.in.patch(data, at.n, at.y * tiling_.stride - g_.down.padding,
                       at.x * tiling_.stride - g_.across.padding, tiling_.inputs,
                       tiling_.outputs * tiling_.stride);
  }

  Patch output(float* data, Corner at) const {
    return g_.out.patch(data, at.n, at.y, at.x, tiling_.outputs, tiling_.outputs);
  }

 private:
  const Geometry g_;
  const WinogradVariant& tiling_;
  const int down_, across_;
};

}  // namespace darknetpy::plan
