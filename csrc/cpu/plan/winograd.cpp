// Winograd's convolution: transform tiles and filters, multiply at each position, transform back.
// Whichever of the two is smaller is transformed whole, and the other piece by piece within the
// cache. Each thread makes its own copy: repeating that work costs less than fetching the result
// from another core, which on a server may lie on another die.
#include "cpu/plan/steps.h"
#include "cpu/plan/tiles.h"

namespace darknetpy::plan {
namespace {

constexpr int kBlockTiles = 18;         // whole register tiles on either instruction set
constexpr int kWholeWeights = 1 << 20;  // the most that are transformed at once

// Blocks whose sums for one panel fit the second-level cache.
int64_t large_blocks(const Geometry& g, const WinogradVariant& tiling) {
  return even_blocks(Tiles(g, tiling).count(), 3400 / tiling.positions);
}

class Winograd : public Step {
 protected:
  Winograd(const Geometry& g, const Filters& filters, const Epilogue& epilogue,
           const WinogradVariant& tiling)
      : g_(g),
        filters_(filters),
        kernels_(filters.kernels),
        epilogue_(epilogue),
        tiling_(tiling),
        tiles_(g, tiling),
        offsets_(evenly_spaced(g.in.channels)) {}

  // Turns the sums of one panel into output.
  void write(Span span, int64_t panel, const float* sums, const Operands& operands) const {
    const int c = panel * kernels_.panel, columns = filters_.columns(panel);
    int first = -1;  // the leftmost pixel of this row of tiles that is not finished
    tiles_.for_each(span, [&](int64_t i, Tiles::Corner at) {
      const Patch patch = tiles_.output(operands.out + c, at);
      tiling_.reduce_output(sums + i * kernels_.panel, sum_spacing_, columns,
                            filters_.bias.data() + c, epilogue_.slope(), patch);
      if (first < 0) first = at.x;
      const int end = at.x + patch.right;
      if (end < g_.out.width && i + 1 < span.count) return;
      for (int y = at.y; y < at.y + patch.bottom; ++y) {
        finish(kernels_, epilogue_, g_.out, operands, {at.n, y, first, c}, end - first, columns);
      }
      first = -1;
    });
  }

  const Geometry g_;
  const Filters& filters_;
  const Kernels& kernels_;
  const Epilogue epilogue_;
  const WinogradVariant& tiling_;
  const Tiles tiles_;
  const std::vector<int32_t> offsets_;
  int64_t blocks_, tile_spacing_, filter_spacing_, sum_spacing_;
};

// For large images: a task is a block of tiles.
class ByTiles final : public Winograd {
 public:
  ByTiles(const Geometry& g, const Filters& filters, const Epilogue& epilogue, const WinogradVariant& tiling)
      : Winograd(g, filters, epilogue, tiling) {
    method = "winograd, by tiles";
    blocks_ = even_blocks(tiles_.count(), kBlockTiles);
    const int64_t block = ceil_div(tiles_.count(), blocks_);
    tile_spacing_ = spacing_for(block * g.in.channels);
    filter_spacing_ = spacing_for(g.in.channels * kernels_.panel);
    sum_spacing_ = spacing_for(block * kernels_.panel);
    scratch.local =
        tiling.positions * (tile_spacing_ + sum_spacing_ + filter_spacing_ * filters.panels());
  }

  void run(Team& team, const Operands& operands) const override {
    const int channels = g_.in.channels, positions = tiling_.positions, width = kernels_.panel;
    team.parallel_for(blocks_, [&](int64_t block, Worker& worker) {
      float *inputs = worker.local, *sums = inputs + positions * tile_spacing_;
      float* all_filters = sums + positions * sum_spacing_;
      const bool has_filters = worker.held >= 0;
      const Span span(tiles_.count(), blocks_, block);
      tiles_.for_each(span, [&](int64_t i, Tiles::Corner at) {
        tiling_.expand_input(tiles_.input(operands.in, at), channels, inputs + i * channels,
                             tile_spacing_);
      });
      float* expanded = all_filters;
      for (int64_t panel = 0; panel < filters_.panels(); ++panel) {
        if (!has_filters)
          tiling_.expand_filters(filters_.panel(panel), channels, expanded, filter_spacing_);
        for (int p = 0; p < positions; ++p, expanded += filter_spacing_) {
          kernels_.multiply({span.count, channels, filters_.columns(panel),
                             inputs + p * tile_spacing_, channels, offsets_.data(), expanded,
                             sums + p * sum_spacing_, width, nullptr, 0, 1.f,
                             Prefetch{expanded + filter_spacing_, filter_spacing_}});
        }
        write(span, panel, sums, operands);
      }
      worker.held = block;
    });
  }
};

// For many channels: a task is one panel of filters on a large block of tiles. The panel is
// transformed a chunk of channels at a time.
class ByFilters final : public Winograd {
 public:
  ByFilters(const Geometry& g, const Filters& filters, const Epilogue& epilogue,
            const WinogradVariant& tiling)
      : Winograd(g, filters, epilogue, tiling) {
    method = "winograd, by filters";
    blocks_ = large_blocks(g, tiling);
    const int64_t block = ceil_div(tiles_.count(), blocks_);
    chunk_ = block > 16 ? 64 : 32;  // each chunk reloads the sums, which few tiles can afford
    chunks_ = ceil_div(g.in.channels, chunk_);
    tile_spacing_ = spacing_for(block * chunk_);
    filter_spacing_ = spacing_for(chunk_ * kernels_.panel);
    sum_spacing_ = spacing_for(block * kernels_.panel);
    scratch.local = tiling.positions * (filter_spacing_ + sum_spacing_ + tile_spacing_ * chunks_);
  }

  void run(Team& team, const Operands& operands) const override {
    const int positions = tiling_.positions, width = kernels_.panel;
    team.parallel_for(blocks_ * filters_.panels(), [&](int64_t task, Worker& worker) {
      float *expanded = worker.local, *sums = expanded + positions * filter_spacing_;
      const int64_t block = task / filters_.panels(), panel = task % filters_.panels();
      const Span span(tiles_.count(), blocks_, block);
      const float *weights = filters_.panel(panel), *end = filters_.panel(filters_.panels());
      float* inputs = sums + positions * sum_spacing_;
      for (int first = 0; first < g_.in.channels; first += chunk_) {
        const int depth = std::min(chunk_, g_.in.channels - first);
        if (block != worker.held) {
          tiles_.for_each(span, [&](int64_t i, Tiles::Corner at) {
            tiling_.expand_input(tiles_.input(operands.in + first, at), depth, inputs + i * chunk_,
                                 tile_spacing_);
          });
        }
        tiling_.expand_filters(weights, depth, expanded, filter_spacing_);
        weights += depth * 9 * width;
        const Prefetch next{weights, std::min<int64_t>(chunk_ * 9 * width, end - weights)};
        for (int p = 0; p < positions; ++p, inputs += tile_spacing_) {
          float* sum = sums + p * sum_spacing_;
          kernels_.multiply({span.count, depth, filters_.columns(panel), inputs, chunk_,
                             offsets_.data(), expanded + p * filter_spacing_, sum, width,
                             first ? sum : nullptr, first ? width : 0, 1.f,
                             next.part(p, positions)});
        }
      }
      worker.held = block;
      write(span, panel, sums, operands);
    });
  }

 private:
  int chunk_;
  int64_t chunks_;
};

bool goes_by_tiles(const Geometry& g, const WinogradVariant& tiling) {
  const int64_t expanded = int64_t{tiling.positions} * g.in.channels * g.out.channels;
  return expanded <= kWholeWeights && Tiles(g, tiling).count() > g.out.channels;
}

// In multiplications. The transforms wait on the cache, so wider vectors make them dearer.
double cost(const Geometry& g, const WinogradVariant& tiling, int lanes) {
  const double in = g.in.channels, out = g.out.channels, tiles = Tiles(g, tiling).count();
  const double passes = goes_by_tiles(g, tiling) ? 1 : large_blocks(g, tiling);
  const double transforms = lanes * (0.75 * tiles * (in + out) + 0.55 * passes * in * out);
  return tiling.positions * (tiles * in * out + transforms);
}

}  // namespace

std::unique_ptr<Step> winograd_convolution(const Geometry& g, const Filters& filters,
                                           const Epilogue& epilogue, const WinogradVariant& tiling) {
  if (goes_by_tiles(g, tiling)) return std::make_unique<ByTiles>(g, filters, epilogue, tiling);
  return std::make_unique<ByFilters>(g, filters, epilogue, tiling);
}

const WinogradVariant* best_tiling(const Geometry& g, const Kernels& kernels) {
  const int narrower = std::min(g.in.channels, g.out.channels);
  if (g.in.channel != 1 || g.in.channels % kernels.lanes || g.out.channels % kernels.lanes ||
      narrower < 16) {
    return nullptr;
  }
  const double direct = 9.0 * g.in.channels * g.out.channels * g.out.images * g.out.pixels();
  double least = 0.92 * direct;  // a small gain on paper is none
  const WinogradVariant* best = nullptr;
  for (int i = 0; i < kernels.tiling_count; ++i) {
    const WinogradVariant& tiling = kernels.tilings[i];
    if (!g.down.is(3, tiling.stride) || !g.across.is(3, tiling.stride)) continue;
    // Tiles of 4 round about as a direct sum does, and larger ones several times as much.
    if (tiling.outputs > 4 && std::max(g.in.channels, g.out.channels) < 64) continue;
    if (const double own = cost(g, tiling, kernels.lanes); own < least) least = own, best = &tiling;
  }
  return best;
}

}  // namespace darknetpy::plan
