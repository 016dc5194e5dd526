#include "cpu/plan/training/grouped.h"

#include "cpu/plan/training/dense.h"
#include "cpu/plan/training/depthwise.h"

namespace darknetpy::plan::grouped {
namespace {

constexpr int kMergedChannels = 16;  // a panel of filters, and a cache line

// Runs a grouped convolution as dense ones, each on a slice of the channels. Narrow groups would
// leave vectors half empty, so several share a slice, with zeros for the weights between them.
class Slices {
 public:
  Slices(const Geometry& g, const WeightView& weights)
      : geometry(g), weights_(weights), groups_(g.in.channels / weights.channels) {
    const int filters = weights.filters / groups_;
    merged_ = std::max(kMergedChannels / std::max(filters, weights.channels), 1);
    while (groups_ % merged_) --merged_;
    geometry.in.channels = merged_ * weights.channels, geometry.out.channels = merged_ * filters;
    if (merged_ > 1) dense_.resize(geometry.in.channels * geometry.out.channels * weights.height * weights.width);
  }

  // Calls body(first channel, first filter, weights) for each slice. The body reads the weights,
  // or if `writes`, fills them in.
  template <class Body>
  void for_each(bool writes, const Body& body) {
    const int channels = geometry.in.channels, filters = geometry.out.channels;
    for (int slice = 0; slice < groups_ / merged_; ++slice) {
      WeightView own = weights_;
      own.data += slice * filters * own.filter, own.filters = filters;
      if (merged_ == 1) {
        body(slice * channels, slice * filters, own);
        continue;
      }
      const int64_t taps = own.height * own.width;
      const WeightView dense{dense_.data(), filters, channels, own.height, own.width, channels * taps, taps, own.width, 1};
      if (!writes) pair_up(own, dense, [](float weight, float& merged) { merged = weight; });
      body(slice * channels, slice * filters, dense);
      if (writes) pair_up(own, dense, [](float& weight, float merged) { weight = merged; });
    }
  }

  Geometry geometry;  // of one slice

 private:
  template <class Pair>
  void pair_up(const WeightView& own, const WeightView& dense, Pair pair) const {
    const auto at = [](const WeightView& view, int f, int c, int tap) -> float& {
      return view.data[f * view.filter + c * view.channel + tap / view.width * view.row + tap % view.width * view.column];
    };
    for (int f = 0; f < own.filters; ++f) {
      const int first = f / (own.filters / merged_) * own.channels;
      for (int c = 0; c < own.channels; ++c) {
        for (int tap = 0; tap < own.height * own.width; ++tap) pair(at(own, f, c, tap), at(dense, f, first + c, tap));
      }
    }
  }

  const WeightView weights_;
  const int groups_;
  int merged_;  // the groups in a slice
  std::vector<float> dense_;
};

}  // namespace

bool is_depthwise(const Geometry& g, const WeightView& weights) {
  return weights.channels == 1 && weights.filters == g.in.channels && weights.filters > 1;
}

void convolve(const Geometry& g, float* in, const WeightView& weights, const float* bias, float* out) {
  if (is_depthwise(g, weights)) return depthwise::convolve(g, in, weights, bias, out);
  Slices slices(g, weights);
  slices.for_each(false, [&](int channel, int filter, const WeightView& own) {
    plan::convolve(slices.geometry, in + channel, own, bias ? bias + filter : nullptr, out + filter);
  });
}

void input_gradient(const Geometry& g, float* out_gradient, const WeightView& weights, float* in_gradient) {
  if (is_depthwise(g, weights)) return depthwise::input_gradient(g, out_gradient, weights, in_gradient);
  Slices slices(g, weights);
  slices.for_each(false, [&](int channel, int filter, const WeightView& own) {
    plan::input_gradient(slices.geometry, out_gradient + filter, own, in_gradient + channel);
  });
}

void weight_gradient(const Geometry& g, float* in, float* out_gradient, const WeightView& gradient) {
  if (is_depthwise(g, gradient)) return depthwise::weight_gradient(g, in, out_gradient, gradient);
  Slices slices(g, gradient);
  slices.for_each(true, [&](int channel, int filter, const WeightView& own) {
    plan::weight_gradient(slices.geometry, in + channel, out_gradient + filter, own);
  });
}

}  // namespace darknetpy::plan::grouped
