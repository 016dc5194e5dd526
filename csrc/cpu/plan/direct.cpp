// Convolution as one matrix product over the windows where they lie: nothing is unfolded.
#include <utility>

#include "cpu/plan/band.h"
#include "cpu/plan/steps.h"

namespace darknetpy::plan {
namespace {

// A task is a block of the output's pixels with one panel of filters, or with all if they are few.
class Direct final : public Step {
 public:
  Direct(const Geometry& g, const Filters& filters, const Epilogue& epilogue)
      : g_(g), filters_(filters), epilogue_(epilogue), band_(g, 1) {
    flat_ = is_flat(g, epilogue);
    method = flat_ ? "product" : "direct";
    // Small enough to stay in the cache for all the panels, large enough to repay reading one.
    const int64_t pixels = std::clamp<int64_t>(4096 / (g.in.channels + 16), 96, 512);
    const int64_t length = flat_ ? g.out.pixels() : g.out.height;
    blocks_ = even_blocks(length, flat_ ? pixels : ceil_div(pixels, g.out.width));
    groups_ = filters.floats() <= 8192 && blocks_ > 1 ? 1 : filters.panels();
    if (flat_) {
      offsets_ = evenly_spaced(g.in.channels);
      if (g.normalise) scratch.local = ceil_div(length, blocks_) * g.in.channels;
      return;
    }
    band_ = Band(g, ceil_div(length, blocks_));
    scratch.local = band_.layout.image;
    for (int c = 0; c < g.in.channels; ++c) {
      for (int y = 0; y < g.down.size; ++y) {
        for (int x = 0; x < g.across.size; ++x) {
          offsets_.push_back(int32_t(band_.tap(g, y, x) + c * band_.layout.channel));
        }
      }
    }
  }

  void run(Team& team, const Operands& operands) const override {
    team.parallel_for(g_.out.images * blocks_ * groups_, [&](int64_t task, Worker& worker) {
      const int64_t block = task / groups_, n = block / blocks_;
      const Span span(flat_ ? g_.out.pixels() : g_.out.height, blocks_, block % blocks_);
      const Run source{operands.in + g_.in.at(n, 0, flat_ ? span.first : 0), g_.in.pixel};
      if (!flat_ && std::exchange(worker.held, block) != block) {
        band_.fill(filters_.kernels, g_, operands.in, n, span, worker.local);
      } else if (flat_ && g_.normalise && std::exchange(worker.held, block) != block) {
        (*g_.normalise)(source.data, source.stride, span.count, worker.local, g_.in.channels);
      }
      const Span panels(filters_.panels(), groups_, task % groups_);
      for (int64_t panel = panels.first; panel < panels.end(); ++panel) {
        const Prefetch next = ahead(operands.in, n, span, panel);
        if (flat_) {
          const Run in = g_.normalise ? Run{worker.local, g_.in.channels} : source;
          convolve(in, operands, {n, 0, span.first}, span.count, panel, next);
          continue;
        }
        for (int64_t y = 0; y < span.count; ++y) {
          const Run in{worker.local + band_.layout.at(0, y * g_.down.stride),
                       band_.layout.pixel * g_.across.stride};
          convolve(in, operands, {n, span.first + y, 0}, g_.out.width, panel,
                   next.part(y, span.count));
        }
      }
    });
  }

 private:
  // What is likelier to come from memory: the next panel, or else the next block's input.
  Prefetch ahead(const float* in, int64_t n, Span span, int64_t panel) const {
    if (filters_.floats() > g_.in.pixels() * g_.in.channels / (g_.out.images > 1 ? 1 : 4)) {
      return {filters_.panel((panel + 1) % filters_.panels()), filters_.panel_floats()};
    }
    const Prefetch pixels = flat_ ? Prefetch{in + g_.in.at(n, 0, span.end()), span.count * g_.in.pixel}
                               : rows_after(g_, in, n, span);
    return pixels.part(panel, filters_.panels());
  }

  void convolve(Run in, const Operands& operands, std::array<int64_t, 3> start, int64_t pixels,
                int64_t panel, Prefetch next) const {
    const auto [n, y, x] = start;
    const Kernels& kernels = filters_.kernels;
    const int64_t c = panel * kernels.panel;
    const int columns = filters_.columns(panel);
    kernels.multiply({pixels, filters_.depth(), columns, in.data, in.stride, offsets_.data(),
                      filters_.panel(panel), operands.out + g_.out.at(n, y, x) + c, g_.out.pixel,
                      filters_.bias.data() + c, 0, epilogue_.slope(), next});
    finish(kernels, epilogue_, g_.out, operands, {n, y, x, c}, pixels, columns);
  }

  const Geometry g_;
  const Filters& filters_;
  const Epilogue epilogue_;
  Band band_;
  bool flat_;  // a 1x1 filter, which reads its input in place, as one long row
  int64_t blocks_, groups_;
  std::vector<int32_t> offsets_;
};

}  // namespace

std::unique_ptr<Step> direct_convolution(const Geometry& g, const Filters& filters,
                                         const Epilogue& epilogue) {
  return std::make_unique<Direct>(g, filters, epilogue);
}

std::unique_ptr<Step> convolution(const Geometry& g, const Filters& filters,
                                  const Epilogue& epilogue) {
  const WinogradVariant* tiling = best_tiling(g, filters.kernels);
  return tiling ? winograd_convolution(g, filters, epilogue, *tiling)
                : direct_convolution(g, filters, epilogue);
}

}  // namespace darknetpy::plan
