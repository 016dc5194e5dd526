// The weights' gradient is a sum over all pixels. A task adds up one group of pixels for one set of
// panels, in memory of its own; the groups are then added in order, so threads change nothing.
#include "cpu/plan/band.h"
#include "cpu/plan/steps.h"
#include "cpu/plan/tiles.h"
#include "cpu/plan/training/dense.h"

namespace darknetpy::plan {
namespace {

constexpr int kSetFilters = 128;  // enough to repay preparing the input once a set
constexpr int kBlockPixels = 128, kBlockTiles = 48;
constexpr int kTasks = 16;               // at most, unless there are more sets
constexpr int64_t kSumFloats = 1 << 20;  // of all the groups together, unless one needs more

struct Problem {
  const Geometry& g;
  const Kernels& kernels;
  float *in, *out_gradient;

  int64_t panel_floats() const {
    return int64_t{g.in.channels} * g.down.size * g.across.size * kernels.panel;
  }
  int columns(int64_t panel) const {
    return std::min<int>(kernels.panel, g.out.channels - panel * kernels.panel);
  }
};

// A block is some rows of one image. Each tap's gradient is input^T . output's gradient.
class DirectSums : Problem {
 public:
  int64_t blocks, local;

  explicit DirectSums(const Problem& problem)
      : Problem(problem),
        per_image_(ceil_div(g.out.height, ceil_div(kBlockPixels, g.out.width))),
        rows_(ceil_div(g.out.height, per_image_)),
        band_(g, rows_) {
    for (int y = 0; y < rows_; ++y) {
      for (int x = 0; x < g.out.width; ++x) {
        windows_.push_back(int32_t(band_.layout.at(0, y * g.down.stride, x * g.across.stride)));
      }
    }
    blocks = g.out.images * per_image_;
    local = band_.layout.image + windows_.size() * kernels.panel;
  }

  void add(int64_t block, Span panels, float* band, float* sums) const {
    const int64_t n = block / per_image_, width = kernels.panel, taps = g.down.size * g.across.size;
    const Span rows(g.out.height, per_image_, block % per_image_);
    const int64_t pixels = rows.count * g.out.width;
    float* packed = band + band_.layout.image;
    band_.fill(kernels, g, in, n, rows, band);
    for (int64_t panel = panels.first; panel < panels.end(); ++panel, sums += panel_floats()) {
      if (columns(panel) % kernels.lanes) std::fill_n(packed, pixels * width, 0.f);
      for (int y = 0; y < rows.count; ++y) {
        const Run row{out_gradient + g.out.at(n, rows.first + y) + panel * width, g.out.pixel};
        kernels.activate_add(Activation::linear, row, {}, g.out.width, columns(panel),
                             {packed + y * g.out.width * width, width});
      }
      for (int tap = 0; tap < taps; ++tap) {
        // The products fetch the next block's output gradient and input, in turns.
        const int64_t turn = (panel - panels.first) * taps + tap, turns = panels.count * taps;
        const Prefetch gradient{out_gradient + g.out.at(n, rows.end()), rows.count * g.out.row};
        const Prefetch next = turn % 2 ? rows_after(g, in, n, rows).part(turn / 2, turns / 2)
                                    : gradient.part(turn / 2, ceil_div(turns, 2));
        float* sum = sums + tap * width;
        kernels.multiply({g.in.channels, pixels, columns(panel),
                          band + band_.tap(g, tap / g.across.size, tap % g.across.size),
                          band_.layout.channel, windows_.data(), packed, sum, taps * width, sum,
                          taps * width, 1.f, next});
      }
    }
  }

 private:
  const int64_t per_image_, rows_;
  const Band band_;
  std::vector<int32_t> windows_;
};

// A block is some tiles. This is the forward algorithm's adjoint, with the same products a
// position.
class WinogradSums : Problem {
 public:
  int64_t blocks, local;

  WinogradSums(const Problem& problem, const WinogradVariant& tiling)
      : Problem(problem), tiling_(tiling), tiles_(g, tiling) {
    blocks = even_blocks(tiles_.count(), kBlockTiles);
    const int64_t block = ceil_div(tiles_.count(), blocks);
    offsets_ = evenly_spaced(block, kChunk);
    input_spacing_ = spacing_for(block * kChunk);
    output_spacing_ = spacing_for(block * kernels.panel);
    product_spacing_ = spacing_for(kChunk * kernels.panel);
    const int64_t panels = kSetFilters / kernels.panel;
    local = tiling.positions * (input_spacing_ + product_spacing_ + panels * output_spacing_);
  }

  void add(int64_t block, Span panels, float* inputs, float* sums) const {
    const int positions = tiling_.positions, width = kernels.panel;
    const Span span(tiles_.count(), blocks, block);
    float* products = inputs + positions * input_spacing_;
    float* outputs = products + positions * product_spacing_;
    tiles_.for_each(span, [&](int64_t i, Tiles::Corner at) {
      for (int64_t own = 0, panel = panels.first; own < panels.count; ++own, ++panel) {
        tiling_.expand_output(tiles_.output(out_gradient + panel * width, at), columns(panel),
                              outputs + own * positions * output_spacing_ + i * width,
                              output_spacing_);
      }
    });
    for (int first = 0; first < g.in.channels; first += kChunk) {
      const int channels = std::min(kChunk, g.in.channels - first);
      tiles_.for_each(span, [&](int64_t i, Tiles::Corner at) {
        tiling_.expand_input(tiles_.input(in + first, at), channels, inputs + i * kChunk,
                             input_spacing_);
      });
      const float* expanded = outputs;
      for (int64_t own = 0; own < panels.count; ++own) {
        for (int p = 0; p < positions; ++p, expanded += output_spacing_) {
          kernels.multiply({channels,
                            span.count,
                            columns(panels.first + own),
                            inputs + p * input_spacing_,
                            1,
                            offsets_.data(),
                            expanded,
                            products + p * product_spacing_,
                            width,
                            nullptr,
                            0,
                            1.f,
                            {expanded + output_spacing_, output_spacing_}});
        }
        tiling_.reduce_filters(products, product_spacing_, channels,
                               sums + own * panel_floats() + first * 9 * width);
      }
    }
  }

 private:
  static constexpr int kChunk = 32;  // of the input's channels

  const WinogradVariant& tiling_;
  const Tiles tiles_;
  std::vector<int32_t> offsets_;
  int64_t input_spacing_, output_spacing_, product_spacing_;
};

template <class Sums>
void add_up(const Problem& problem, const Sums& method, const WeightView& gradient) {
  const int width = problem.kernels.panel;
  const int64_t panels = ceil_div(gradient.filters, width), each = problem.panel_floats();
  const int64_t sets = ceil_div(gradient.filters, kSetFilters);
  int64_t groups = 1;
  while (2 * groups <= method.blocks && 2 * groups * sets <= kTasks &&
         (groups * sets < 2 || 2 * groups * panels * each <= kSumFloats)) {
    groups *= 2;
  }
  Team team(Scratch{method.local, groups * panels * each});
  team.parallel_for(groups * sets, [&](int64_t task, Worker& worker) {
    const Span own(panels, sets, task % sets), blocks(method.blocks, groups, task / sets);
    float* sums = team.shared + (task / sets * panels + own.first) * each;
    std::fill_n(sums, own.count * each, 0.f);
    for (int64_t block = blocks.first; block < blocks.end(); ++block) {
      method.add(block, own, worker.local, sums);
    }
  });
  add_groups(team, groups, width, gradient);
}

}  // namespace

void add_groups(Team& team, int64_t groups, int width, const WeightView& gradient) {
  const int64_t panels = ceil_div(gradient.filters, width);
  const int64_t each = int64_t{gradient.channels} * gradient.height * gradient.width * width;
  team.parallel_for(panels, [&](int64_t panel, Worker&) {
    float* total = team.shared + panel * each;
    for (int64_t group = 1; group < groups; ++group) {
      for (int64_t i = 0; i < each; ++i) total[i] += total[group * panels * each + i];
    }
    for_each_weight(gradient, width, panel,
                    [total](int64_t at, float& weight) { weight = total[at]; });
  });
}

void weight_gradient(const Geometry& g, float* in, float* out_gradient,
                     const WeightView& gradient) {
  const Problem problem{g, kernels_for(g.out.channels), in, out_gradient};
  if (const WinogradVariant* tiling = best_tiling(g, problem.kernels)) {
    add_up(problem, WinogradSums(problem, *tiling), gradient);
  } else {
    add_up(problem, DirectSums(problem), gradient);
  }
}

}  // namespace darknetpy::plan
