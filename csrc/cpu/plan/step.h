// A step is one operation, scheduled for one shape, that a team can run on any memory.
#pragma once

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <vector>

#include "cpu/batch_norm.h"
#include "cpu/plan/kernels.h"
#include "cpu/plan/team.h"

namespace darknetpy::plan {

inline int64_t round_up(int64_t count, int64_t unit) { return ceil_div(count, unit) * unit; }

// The part `index` of `count` things that are cut into `parts` nearly equal ones.
struct Span {
  int64_t first, count;

  Span(int64_t total, int64_t parts, int64_t index)
      : first(total * index / parts), count(total * (index + 1) / parts - first) {}
  int64_t end() const { return first + count; }
};

// How many blocks of at most `largest` to cut `count` things into, so that two threads get as many.
inline int64_t even_blocks(int64_t count, int64_t largest) {
  const int64_t blocks = ceil_div(count, largest);
  return blocks > 1 ? std::min(count, round_up(blocks, 2)) : 1;
}

// The offsets of a product whose operand is `count` values at equal distances.
inline std::vector<int32_t> evenly_spaced(int64_t count, int64_t distance = 1) {
  std::vector<int32_t> offsets(count);
  for (int64_t i = 0; i < count; ++i) offsets[i] = int32_t(i * distance);
  return offsets;
}

// The shape of a batch of images, and its strides in floats.
struct Layout {
  int images = 0, height = 0, width = 0, channels = 0;
  int64_t image = 0, row = 0, pixel = 0, channel = 1;

  int64_t at(int64_t n, int64_t y, int64_t x = 0) const { return n * image + y * row + x * pixel; }
  int64_t pixels() const { return int64_t{height} * width; }
  bool rows_adjoin() const { return channel == 1 && row == width * pixel; }

  // The same shape, with no gaps but those that leave its pixels `stride` apart.
  Layout with_pixel(int64_t stride) const {
    return {images, height, width, channels, pixels() * stride, width * stride, stride};
  }

  // The square of this side at (y, x), which may reach outside.
  Patch patch(float* data, int64_t n, int y, int x, int side, int step = 0) const {
    return {data,
            at(n, y, x),
            row,
            pixel,
            std::max(-y, 0),
            std::min(side, height - y),
            std::max(-x, 0),
            std::min(side, width - x),
            step * pixel};
  }
};

// Along one axis, output i reads the inputs i * stride - padding + k * dilation for k < size.
struct Axis {
  int size = 1, stride = 1, padding = 0, dilation = 1;

  int reach(int outputs) const { return (outputs - 1) * stride + (size - 1) * dilation + 1; }
  int64_t outputs(int64_t inputs) const { return (inputs + 2 * padding - reach(1) + stride) / stride; }
  bool is(int its_size, int its_stride) const {
    return size == its_size && stride == its_stride && dilation == 1;
  }
};

struct Geometry {
  Layout in, out;
  Axis down, across;
  // In training, a depthwise or 1x1 convolution may apply this to the input as it reads it.
  const cpu::Normaliser* normalise = nullptr;
};

// out = after(activation(result) + residual), where the residual has the shape of `out`.
struct Epilogue {
  Activation activation = Activation::linear, after = Activation::linear;
  Layout residual;

  // The part of the activation that kernels apply while their sums are in registers.
  float slope() const { return activation == Activation::leaky ? kLeakySlope : 1.f; }
};

struct Operands {
  float *in, *out, *residual = nullptr;
};

class Step {
 public:
  virtual ~Step() = default;
  virtual void run(Team&, const Operands&) const = 0;

  Scratch scratch;
  const char* method = "";
};

// A step whose task is a few rows of the output: it calls body(operands, image, row) for each.
template <class Body>
class ByRows final : public Step {
 public:
  ByRows(const char* name, const Layout& out, Body body) : out_(out), body_(body) { method = name; }

  void run(Team& team, const Operands& operands) const override {
    const int64_t rows = int64_t{out_.images} * out_.height;
    const int64_t blocks =
        even_blocks(rows, ceil_div(8192, int64_t{out_.width} * out_.channels));
    team.parallel_for(blocks, [&](int64_t block, Worker&) {
      const Span span(rows, blocks, block);
      for (int64_t row = span.first; row < span.end(); ++row) {
        body_(operands, row / out_.height, int(row % out_.height));
      }
    });
  }

 private:
  const Layout out_;
  const Body body_;
};

template <class Body>
std::unique_ptr<Step> by_rows(const char* name, const Layout& out, Body body) {
  return std::make_unique<ByRows<Body>>(name, out, body);
}

// Whether a convolution is one product of all its input, taken as one long row.
inline bool is_flat(const Geometry& g, const Epilogue& epilogue) {
  return g.down.is(1, 1) && g.across.is(1, 1) && !g.down.padding && !g.across.padding &&
         g.in.pixels() == g.out.pixels() && g.in.width == g.out.width && g.in.rows_adjoin() &&
         g.out.rows_adjoin() && (!epilogue.residual.images || epilogue.residual.rows_adjoin());
}

// Applies what slope() left of an epilogue to a run of results, while they are still in the cache.
// `start` is their place in the output, as image, row, column and channel.
inline void finish_run(const Kernels& kernels, const Epilogue& epilogue, Run results,
                       const Operands& operands, std::array<int64_t, 4> start, int64_t pixels,
                       int channels) {
  const auto [n, y, x, c] = start;
  const Activation rest = epilogue.slope() == 1.f ? epilogue.activation : Activation::linear;
  if (operands.residual) {
    const Run residual{operands.residual + epilogue.residual.at(n, y, x) + c,
                       epilogue.residual.pixel};
    kernels.activate_add(rest, results, residual, pixels, channels, results);
  } else if (rest != Activation::linear) {
    kernels.activate_add(rest, results, {}, pixels, channels, results);
  }
  if (epilogue.after != Activation::linear) {
    kernels.activate_add(epilogue.after, results, {}, pixels, channels, results);
  }
}

// The same for results that lie in the output.
inline void finish(const Kernels& kernels, const Epilogue& epilogue, const Layout& out,
                   const Operands& operands, std::array<int64_t, 4> start, int64_t pixels,
                   int channels) {
  const Run results{operands.out + out.at(start[0], start[1], start[2]) + start[3], out.pixel};
  finish_run(kernels, epilogue, results, operands, start, pixels, channels);
}

}  // namespace darknetpy::plan
