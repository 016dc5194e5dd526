// The 8-bit convolution by Winograd's algorithm in 16 bits, which gives the direct sums exactly.
// As for floats, the filters are transformed as they are needed and never stored so.
#include "cpu/plan/int8/results.h"
#include "cpu/plan/tiles.h"

namespace darknetpy::plan::int8 {
namespace {

constexpr int kChunk = 64;  // channels whose filters are transformed at once
constexpr int kBlockTiles = 54;
constexpr WinogradVariant kTiling{1, kTileOutputs, kTileInputs, kPositions};

// A task is one panel of filters on a block of tiles.
class Winograd final : public Step {
 public:
  explicit Winograd(const Convolution& c)
      : c_(c), results_(c), tiles_(c.g, kTiling), in_(c.g.in), padding_(in_.channels, c.in.zero) {
    method = "int8 winograd";
    const int width = c.filters.kernels.panel;
    blocks_ = even_blocks(tiles_.count(), kBlockTiles);
    const int64_t block = ceil_div(tiles_.count(), blocks_);
    chunk_ = std::min(kChunk, in_.channels);
    tile_spacing_ = spacing_for(block * chunk_ / 2);
    filter_spacing_ = spacing_for(chunk_ / 2 * width);
    sum_spacing_ = spacing_for(block * width);
    output_row_ = spacing_for(block * kTileOutputs * width);
    scratch.local = kTileInputs * filter_spacing_ + kTileOutputs * output_row_ +
                    kPositions * (sum_spacing_ + tile_spacing_ * ceil_div(in_.channels, chunk_));
    if (c.reads_floats) {
      in_.pixel = in_.channels, in_.row = in_.width * in_.pixel, in_.image = in_.height * in_.row;
      scratch.shared = ceil_div(in_.images * in_.image, 4);
    }
  }

  void run(Team& team, const Operands& operands) const override {
    const uint8_t* in = c_.reads_floats ? quantised(team, operands.in) : as_bytes(operands.in);
    const int64_t panels = c_.filters.panels();
    team.parallel_for(blocks_ * panels, [&](int64_t task, Worker& worker) {
      const Span span(tiles_.count(), blocks_, task / panels);
      int32_t* filters = reinterpret_cast<int32_t*>(worker.local);
      int32_t* outputs = filters + kTileInputs * filter_spacing_;
      int32_t* sums = outputs + kTileOutputs * output_row_;
      int32_t* inputs = sums + kPositions * sum_spacing_;
      if (worker.held != task / panels) expand_inputs(in, span, inputs);
      worker.held = task / panels;
      multiply(inputs, int(span.count), task % panels, filters, sums);
      write(sums, span, task % panels, outputs, operands);
    });
  }

 private:
  const uint8_t* quantised(Team& team, float* in) const {
    const Layout& from = c_.g.in;
    team.parallel_for(int64_t{in_.images} * in_.height, [&](int64_t row, Worker&) {
      c_.filters.kernels.quantise({in + from.at(row / in_.height, row % in_.height), from.pixel},
                                  in_.width, in_.channels, c_.in,
                                  {as_bytes(team.shared) + row * in_.row, in_.pixel});
    });
    return as_bytes(team.shared);
  }

  // To (chunks, positions, tiles, a chunk's pairs of channels).
  void expand_inputs(const uint8_t* in, Span span, int32_t* inputs) const {
    tiles_.for_each(span, [&](int64_t i, Tiles::Corner at) {
      const int top = at.y - c_.g.down.padding, left = at.x - c_.g.across.padding;
      const uint8_t* pixels[kPositions];
      for (int y = 0; y < kTileInputs; ++y) {
        for (int x = 0; x < kTileInputs; ++x) {
          const bool inside =
              unsigned(top + y) < unsigned(in_.height) && unsigned(left + x) < unsigned(in_.width);
          pixels[y * kTileInputs + x] =
              inside ? in + in_.at(at.n, top + y, left + x) : padding_.data();
        }
      }
      int32_t* to = inputs + i * chunk_ / 2;
      for (int first = 0; first < in_.channels; first += chunk_, to += kPositions * tile_spacing_) {
        c_.filters.kernels.expand_input(pixels, first, std::min(chunk_, in_.channels - first), to,
                                        tile_spacing_);
      }
    });
  }

  void multiply(const int32_t* inputs, int tiles, int64_t panel, int32_t* filters,
                int32_t* sums) const {
    const Kernels& kernels = c_.filters.kernels;
    const int8_t *weights = c_.filters.panel(panel), *end = c_.filters.panel(c_.filters.panels());
    for (int first = 0; first < in_.channels; first += chunk_) {
      const int channels = std::min(chunk_, in_.channels - first);
      const int8_t* after = weights + channels * 9 * kernels.panel;
      const Prefetch next = bytes_ahead(after, std::min<int64_t>(chunk_ * 9 * kernels.panel, end - after));
      for (int p = 0; p < kPositions; ++p, inputs += tile_spacing_) {
        const int row = p / kTileInputs, column = p % kTileInputs;
        if (!column) kernels.expand_filters[row](weights, channels, filters, filter_spacing_);
        kernels.multiply_words({tiles, channels / 2, reinterpret_cast<const uint8_t*>(inputs),
                                2 * chunk_, nullptr, filters + column * filter_spacing_,
                                sums + p * sum_spacing_, first > 0, next.part(p, kPositions)});
      }
      weights = after;
    }
  }

  void write(const int32_t* sums, Span span, int64_t panel, int32_t* outputs,
             const Operands& operands) const {
    const Kernels& kernels = c_.filters.kernels;
    const Layout& out = c_.g.out;
    int first = -1;  // the leftmost pixel of this row of tiles that is not written
    tiles_.for_each(span, [&](int64_t i, Tiles::Corner at) {
      if (first < 0) first = at.x;
      kernels.reduce_output(sums + i * kernels.panel, sum_spacing_,
                            outputs + (at.x - first) * kernels.panel, output_row_);
      const int end = std::min(at.x + kTileOutputs, out.width);
      if (end < out.width && i + 1 < span.count) return;
      for (int y = 0; y < std::min(kTileOutputs, out.height - at.y); ++y) {
        results_.write(outputs + y * output_row_, operands, {at.n, at.y + y, first}, end - first,
                       panel);
      }
      first = -1;
    });
  }

  const Convolution c_;
  const Results results_;
  const Tiles tiles_;
  Layout in_;  // of the bytes
  const std::vector<uint8_t> padding_;
  int chunk_;
  int64_t blocks_, tile_spacing_, filter_spacing_, sum_spacing_, output_row_;
};

// Compares the two algorithms' work, counted in multiplications of bytes.
bool winograd_pays(const Convolution& c) {
  const double in = c.g.in.channels, out = c.g.out.channels, tiles = Tiles(c.g, kTiling).count();
  const double passes = even_blocks(int64_t(tiles), kBlockTiles), width = c.filters.kernels.panel;
  const double transforms = width * (0.5 * tiles * (in + out) + 0.25 * passes * in * out);
  const double products = c.filters.kernels.words_cost * tiles * in * out;
  return kPositions * (products + transforms) < 0.9 * 9 * in * out * c.g.out.images * c.g.out.pixels();
}

}  // namespace

bool suits_winograd(const Convolution& c) {
  return c.g.down.is(3, 1) && c.g.across.is(3, 1) && c.g.in.channel == 1 &&
         c.g.in.channels % c.filters.kernels.panel == 0 && c.filters.largest_sum < 1 << 25;
}

std::unique_ptr<Step> winograd_convolution(const Convolution& c) {
  return std::make_unique<Winograd>(c);
}

std::unique_ptr<Step> convolution(const Convolution& c) {
  return suits_winograd(c) && winograd_pays(c) ? winograd_convolution(c) : direct_convolution(c);
}

}  // namespace darknetpy::plan::int8
