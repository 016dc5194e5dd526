// A task adds up the weights' gradient over one group of pixels, in memory of its own. The groups
// are then added in order, so threads change nothing.
#include "cpu/plan/training/pointwise.h"

#include <stdexcept>
#include <utility>

#include "cpu/plan/training/dense.h"

namespace darknetpy::plan::pointwise {
namespace {

constexpr int kMostWeights = 16384;  // so that they and their sums stay in the cache
constexpr int kBlockFloats = 6144, kFewestPixels = 54;
constexpr int kGroups = 16;

}  // namespace

bool suits(const Geometry& g, const WeightView& weights) {
  return is_flat(g, {}) && weights.channels == g.in.channels &&
         int64_t{weights.channels} * weights.filters <= kMostWeights &&
         (g.in.images == 1 || g.in.image == g.in.pixels() * g.in.pixel);
}

void both_gradients(const Geometry& g, const float* in, const cpu::NormGradient& out_gradient,
                    const WeightView& weights, const WeightView& gradient, float* in_gradient) {
  const int channels = weights.channels, filters = weights.filters;
  std::vector<Buffer>& spares = kept_memory().filters;
  spares.resize(std::max<size_t>(spares.size(), 1));
  Filters transposed(weights.transposed(), nullptr, std::exchange(spares[0], {}));

  const Kernels& kernels = kernels_for(filters);
  const int64_t width = kernels.panel, panels = ceil_div(filters, width), each = channels * width;
  const int64_t all = g.in.images * g.in.pixels();
  const int64_t blocks = even_blocks(all, std::max(kBlockFloats / (channels + filters + int(width)), kFewestPixels));
  const int64_t block = ceil_div(all, blocks), groups = std::min<int64_t>(blocks, kGroups);
  const int64_t in_pixel = g.normalise ? channels : g.in.pixel;
  if (block * in_pixel > INT32_MAX) throw std::length_error("a convolution's rows are too long");
  const std::vector<int32_t> over_pixels = evenly_spaced(block, in_pixel), over_filters = evenly_spaced(filters);
  const int64_t incoming_floats = round_up(block * filters, 16);
  Team team(Scratch{block * (width + channels) + incoming_floats, groups * panels * each});
  team.parallel_for(groups, [&](int64_t group, Worker& worker) {
    float *const packed = worker.local, *const incoming = packed + block * width;
    float *const normalised = incoming + incoming_floats, *const sums = team.shared + group * panels * each;
    std::fill_n(sums, panels * each, 0.f);
    std::fill_n(packed, block * width, 0.f);  // since products read whole vectors
    const Span own(blocks, groups, group);
    for (int64_t index = own.first; index < own.end(); ++index) {
      const Span pixels(all, blocks, index);
      const float* source = in + pixels.first * g.in.pixel;
      out_gradient(pixels.first, pixels.count, incoming, filters);
      if (g.normalise) (*g.normalise)(source, g.in.pixel, pixels.count, normalised, channels), source = normalised;
      for (int64_t panel = 0; panel < panels; ++panel) {
        const int columns = int(std::min(width, filters - panel * width));
        float* const sum = sums + panel * each;
        kernels.activate_add(Activation::linear, {incoming + panel * width, filters}, {}, pixels.count, columns,
                             {packed, width});
        kernels.multiply({channels, pixels.count, columns, source, 1, over_pixels.data(), packed, sum, width, sum,
                          width});
      }
      for (int64_t panel = 0; in_gradient && panel < transposed.panels(); ++panel) {
        float* const to = in_gradient + pixels.first * channels;
        const Prefetch next{to + pixels.count * channels, pixels.count * channels};
        transposed.kernels.multiply({pixels.count, filters, transposed.columns(panel), incoming, filters,
                                     over_filters.data(), transposed.panel(panel), to + panel * transposed.kernels.panel,
                                     channels, nullptr, 0, 1.f, next.part(panel, transposed.panels())});
      }
    }
  });
  add_groups(team, groups, int(width), gradient);
  spares[0] = std::move(transposed.weights);
}

}  // namespace darknetpy::plan::pointwise
