#include "cpu/plan/training.h"

#include "cpu/plan/steps.h"

namespace darknetpy::plan {
namespace {

// The inputs first, first + stride, ... meet every stride-th tap, so their gradient is a
// convolution of the output's with those taps, in reverse.
struct Phase {
  int inputs, last_tap;
  Axis axis;

  Phase(Axis forward, int length, int first) {
    const int stride = forward.stride, first_tap = (first + forward.padding) % stride;
    const int taps = count_blocks(forward.size - first_tap, stride);
    inputs = count_blocks(length - first, stride);
    last_tap = first_tap + (taps - 1) * stride;
    axis = {taps, 1, (taps - 1) * forward.dilation - (first + forward.padding) / stride,
            forward.dilation};
  }
};

}  // namespace

void convolve(const Geometry& g, float* in, const WeightView& weights, const float* bias,
              float* out) {
  const Filters filters(weights, bias, thread_count());
  const auto step = convolution(g, filters, {});
  run_team(thread_count(), step->scratch, [&](Team& team) { step->run(team, {in, out}); });
}

void input_gradient(const Geometry& g, float* out_gradient, const WeightView& w,
                    float* in_gradient) {
  for (int y = 0; y < std::min(g.down.stride, g.in.height); ++y) {
    for (int x = 0; x < std::min(g.across.stride, g.in.width); ++x) {
      const Phase down(g.down, g.in.height, y), across(g.across, g.in.width, x);
      const Layout pixels{g.in.images,
                          down.inputs,
                          across.inputs,
                          g.in.channels,
                          g.in.image,
                          g.in.row * g.down.stride,
                          g.in.pixel * g.across.stride};
      const WeightView reversed{w.data + down.last_tap * w.row + across.last_tap * w.column,
                                w.channels,
                                w.filters,
                                down.axis.size,
                                across.axis.size,
                                w.channel,
                                w.filter,
                                -w.row * g.down.stride,
                                -w.column * g.across.stride};
      convolve({g.out, pixels, down.axis, across.axis}, out_gradient, reversed, nullptr,
               in_gradient + g.in.at(0, y, x));
    }
  }
}

}  // namespace darknetpy::plan
