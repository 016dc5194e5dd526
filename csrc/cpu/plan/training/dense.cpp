#include "cpu/plan/training/dense.h"

#include <deque>
#include <utility>

#include "cpu/plan/steps.h"

namespace darknetpy::plan {
namespace {

// Convolutions of one input, whose weights are packed for a single use.
class Convolutions {
 public:
  ~Convolutions() {
    for (size_t i = 0; i < filters_.size(); ++i) spares()[i] = std::move(filters_[i].weights);
  }

  void add(const Geometry& g, const WeightView& weights, const float* bias, float* out) {
    spares().resize(std::max(spares().size(), filters_.size() + 1));
    filters_.emplace_back(weights, bias, std::exchange(spares()[filters_.size()], {}));
    steps_.emplace_back(convolution(g, filters_.back(), {}), out);
    scratch_.include(steps_.back().first->scratch);
  }

  // Runs them all `rounds` times, and moves on in the input and the outputs after each.
  void run(float* in, int rounds = 1, int64_t in_step = 0, int64_t out_step = 0) const {
    Team team(scratch_);
    for (int i = 0; i < rounds; ++i) {
      for (const auto& [step, out] : steps_) step->run(team, {in + i * in_step, out + i * out_step});
    }
  }

 private:
  static std::vector<Buffer>& spares() { return kept_memory().filters; }

  std::deque<Filters> filters_;
  std::vector<std::pair<std::unique_ptr<Step>, float*>> steps_;
  Scratch scratch_;
};

// The inputs first, first + stride, ... meet every stride-th tap, so their gradient is a
// convolution of the output's with those taps, in reverse.
struct Phase {
  int inputs, last_tap;
  Axis axis;

  Phase(Axis forward, int length, int first) {
    const int stride = forward.stride, first_tap = (first + forward.padding) % stride;
    const int taps = ceil_div(forward.size - first_tap, stride);
    inputs = ceil_div(length - first, stride);
    last_tap = first_tap + (taps - 1) * stride;
    axis = {taps, 1, (taps - 1) * forward.dilation - (first + forward.padding) / stride,
            forward.dilation};
  }
};

}  // namespace

void convolve(const Geometry& g, float* in, const WeightView& weights, const float* bias,
              float* out) {
  Convolutions one;
  one.add(g, weights, bias, out);
  one.run(in);
}

void input_gradient(const Geometry& g, float* out_gradient, const WeightView& w,
                    float* in_gradient) {
  // The phases interleave, so they finish one image while it is still in the cache.
  const int rounds = g.down.stride * g.across.stride > 1 ? g.in.images : 1;
  Layout from = g.out;
  from.images /= rounds;
  Convolutions phases;
  for (int y = 0; y < std::min(g.down.stride, g.in.height); ++y) {
    for (int x = 0; x < std::min(g.across.stride, g.in.width); ++x) {
      const Phase down(g.down, g.in.height, y), across(g.across, g.in.width, x);
      Layout to = g.in;
      to.images = from.images;
      to.height = down.inputs, to.row *= g.down.stride;
      to.width = across.inputs, to.pixel *= g.across.stride;
      WeightView reversed = w.transposed();
      reversed.data += down.last_tap * w.row + across.last_tap * w.column;
      reversed.height = down.axis.size, reversed.row *= -g.down.stride;
      reversed.width = across.axis.size, reversed.column *= -g.across.stride;
      phases.add({from, to, down.axis, across.axis}, reversed, nullptr,
                 in_gradient + g.in.at(0, y, x));
    }
  }
  phases.run(out_gradient, rounds, g.out.image, g.in.image);
}

}  // namespace darknetpy::plan
