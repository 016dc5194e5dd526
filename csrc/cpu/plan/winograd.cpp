// Winograd's convolution: transform tiles and filters, multiply at each position, transform back.
// Whichever of the two is smaller is transformed whole and shared; the other is transformed piece
// by piece by the thread that needs it, and never leaves that thread's cache.
#include "cpu/plan/steps.h"
#include "cpu/plan/tiles.h"

namespace darknetpy::plan {
namespace {

constexpr int kBlockTiles = 18;          // whole register tiles on either instruction set
constexpr int kSharedWeights = 1 << 20;  // at most, transformed
constexpr int kSharedValues = 3400;      // a channel, of the tiles that are shared at once

class Winograd : public Step {
 protected:
  Winograd(const Geometry& g, const Filters& filters, const Epilogue& epilogue,
           const Tiling& tiling)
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
  const Tiling& tiling_;
  const Tiles tiles_;
  const std::vector<int32_t> offsets_;
  int64_t blocks_, tile_spacing_, filter_spacing_, sum_spacing_;
};

// For large images: a task is a block of tiles.
class SharedFilters final : public Winograd {
 public:
  SharedFilters(const Geometry& g, const Filters& filters, const Epilogue& epilogue,
                const Tiling& tiling)
      : Winograd(g, filters, epilogue, tiling) {
    method = "winograd, shared filters";
    blocks_ = even_blocks(tiles_.count(), kBlockTiles);
    const int64_t block = count_blocks(tiles_.count(), blocks_);
    tile_spacing_ = spacing_for(block * g.in.channels);
    filter_spacing_ = spacing_for(g.in.channels * kernels_.panel);
    sum_spacing_ = spacing_for(block * kernels_.panel);
    scratch = {tiling.positions * (tile_spacing_ + sum_spacing_),
               tiling.positions * filter_spacing_ * filters.panels()};
  }

  void run(Team& team, const Operands& operands) const override {
    const int channels = g_.in.channels, positions = tiling_.positions, width = kernels_.panel;
    team.share(filters_.panels() * 2, [&](int64_t task) {
      const Span half(channels, 2, task % 2);
      float* to = team.shared + task / 2 * positions * filter_spacing_ + half.first * width;
      tiling_.expand_filters(filters_.panel(task / 2) + half.first * 9 * width, half.count, to,
                             filter_spacing_);
    });
    float *inputs = team.local, *sums = inputs + positions * tile_spacing_;
    team.share(blocks_, [&](int64_t block) {
      const Span span(tiles_.count(), blocks_, block);
      tiles_.for_each(span, [&](int64_t i, Tiles::Corner at) {
        tiling_.expand_input(tiles_.input(operands.in, at), channels, inputs + i * channels,
                             tile_spacing_);
      });
      const float* expanded = team.shared;
      for (int64_t panel = 0; panel < filters_.panels(); ++panel) {
        for (int p = 0; p < positions; ++p, expanded += filter_spacing_) {
          kernels_.multiply({span.count,
                             channels,
                             filters_.columns(panel),
                             inputs + p * tile_spacing_,
                             channels,
                             offsets_.data(),
                             expanded,
                             sums + p * sum_spacing_,
                             width,
                             nullptr,
                             0,
                             1.f,
                             {expanded + filter_spacing_, filter_spacing_}});
        }
        write(span, panel, sums, operands);
      }
    });
  }
};

// For many channels: a task is a panel of filters, transformed a chunk of channels at a time.
class SharedTiles final : public Winograd {
 public:
  SharedTiles(const Geometry& g, const Filters& filters, const Epilogue& epilogue,
              const Tiling& tiling)
      : Winograd(g, filters, epilogue, tiling) {
    method = "winograd, shared tiles";
    blocks_ = count_blocks(tiles_.count(), kSharedValues / tiling.positions);
    const int64_t block = count_blocks(tiles_.count(), blocks_);
    chunk_ = block > 16 ? 64 : 32;  // each chunk reloads the sums, which few tiles can afford
    chunks_ = count_blocks(g.in.channels, chunk_);
    tile_spacing_ = spacing_for(block * chunk_);
    filter_spacing_ = spacing_for(chunk_ * kernels_.panel);
    sum_spacing_ = spacing_for(block * kernels_.panel);
    scratch = {tiling.positions * (filter_spacing_ + sum_spacing_),
               tiling.positions * tile_spacing_ * chunks_};
  }

  void run(Team& team, const Operands& operands) const override {
    for (int64_t block = 0; block < blocks_; ++block) {
      const Span span(tiles_.count(), blocks_, block);
      const int64_t parts = std::min<int64_t>(span.count, 2 * team.size);
      team.share(parts * chunks_, [&](int64_t task) {
        expand_tiles(span, Span(span.count, parts, task / chunks_), task % chunks_, operands.in,
                     team.shared);
      });
      // The tiles are divided only when there are more threads than panels.
      const int64_t cuts = std::min(span.count, count_blocks(team.size, filters_.panels()));
      team.share(filters_.panels() * cuts, [&](int64_t task) {
        convolve(team, span, Span(span.count, cuts, task % cuts), task / cuts, operands);
      });
    }
  }

 private:
  int depth(int64_t chunk) const { return std::min<int>(chunk_, g_.in.channels - chunk * chunk_); }

  int64_t place(int64_t chunk, Span part) const {
    return chunk * tiling_.positions * tile_spacing_ + part.first * chunk_;
  }

  void expand_tiles(Span block, Span part, int64_t chunk, float* in, float* shared) const {
    float* to = shared + place(chunk, part);
    part.first += block.first;
    tiles_.for_each(part, [&](int64_t i, Tiles::Corner at) {
      tiling_.expand_input(tiles_.input(in + chunk * chunk_, at), depth(chunk), to + i * chunk_,
                           tile_spacing_);
    });
  }

  void convolve(Team& team, Span block, Span part, int64_t panel, const Operands& operands) const {
    const int positions = tiling_.positions, width = kernels_.panel;
    float *expanded = team.local, *sums = expanded + positions * filter_spacing_;
    const float* weights = filters_.panel(panel);
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      tiling_.expand_filters(weights, depth(chunk), expanded, filter_spacing_);
      weights += depth(chunk) * 9 * width;
      const Ahead next{weights, std::min<int64_t>(chunk_ * 9 * width,
                                                  filters_.panel(filters_.panels()) - weights)};
      const float* inputs = team.shared + place(chunk, part);
      for (int p = 0; p < positions; ++p) {
        float* sum = sums + p * sum_spacing_;
        kernels_.multiply({part.count, depth(chunk), filters_.columns(panel),
                           inputs + p * tile_spacing_, chunk_, offsets_.data(),
                           expanded + p * filter_spacing_, sum, width, chunk ? sum : nullptr,
                           chunk ? width : 0, 1.f, next.part(p, positions)});
      }
    }
    part.first += block.first;
    write(part, panel, sums, operands);
  }

  int chunk_;
  int64_t chunks_;
};

bool shares_filters(const Geometry& g, const Tiling& tiling) {
  const int64_t expanded = int64_t{tiling.positions} * g.in.channels * g.out.channels;
  return expanded <= kSharedWeights && Tiles(g, tiling).count() > g.out.channels;
}

// In multiplications. The transforms wait on the cache, so wider vectors make them dearer.
double cost(const Geometry& g, const Tiling& tiling, int lanes) {
  const double in = g.in.channels, out = g.out.channels, tiles = Tiles(g, tiling).count();
  const double passes =
      shares_filters(g, tiling) ? 1 : std::ceil(tiles * tiling.positions / kSharedValues);
  const double transforms = lanes * (0.75 * tiles * (in + out) + 0.55 * passes * in * out);
  return tiling.positions * (tiles * in * out + transforms);
}

}  // namespace

std::unique_ptr<Step> winograd_convolution(const Geometry& g, const Filters& filters,
                                           const Epilogue& epilogue, const Tiling& tiling) {
  if (shares_filters(g, tiling))
    return std::make_unique<SharedFilters>(g, filters, epilogue, tiling);
  return std::make_unique<SharedTiles>(g, filters, epilogue, tiling);
}

const Tiling* best_tiling(const Geometry& g, const Kernels& kernels) {
  const int narrower = std::min(g.in.channels, g.out.channels);
  if (g.in.channel != 1 || g.in.channels % kernels.lanes || g.out.channels % kernels.lanes ||
      narrower < 16) {
    return nullptr;
  }
  const double direct = 9.0 * g.in.channels * g.out.channels * g.out.images * g.out.pixels();
  double least = 0.92 * direct;  // a small gain on paper is none
  const Tiling* best = nullptr;
  for (int i = 0; i < kernels.tiling_count; ++i) {
    const Tiling& tiling = kernels.tilings[i];
    if (!g.down.is(3, tiling.stride) || !g.across.is(3, tiling.stride)) continue;
    // Tiles of 4 round about as a direct sum does, and larger ones several times as much.
    if (tiling.outputs > 4 && std::max(g.in.channels, g.out.channels) < 64) continue;
    if (const double own = cost(g, tiling, kernels.lanes); own < least) least = own, best = &tiling;
  }
  return best;
}

}  // namespace darknetpy::plan
