// The 8-bit convolution as one matrix product over the windows where they lie.
#include <cstring>
#include <stdexcept>

#include "cpu/plan/int8/results.h"

namespace darknetpy::plan::int8 {
namespace {

constexpr int kRunPixels = 96;  // multiplied at once, so that their sums stay in the cache

// A task is a block of the output's pixels with one panel of filters, or with all if they are few.
class Direct final : public Step {
 public:
  explicit Direct(const Convolution& c) : c_(c), results_(c) {
    const Geometry& g = c.g;
    const Filters& filters = c.filters;
    flat_ = is_flat(g, c.epilogue);
    in_place_ = flat_ && !c.reads_floats && g.in.channels % 4 == 0;
    method = flat_ ? "int8 product" : "int8 direct";
    const int64_t length = flat_ ? g.out.pixels() : g.out.height;
    const int64_t pixels = std::clamp<int64_t>(16384 / g.in.channels, 48, 384);
    blocks_ = even_blocks(length, flat_ ? pixels : ceil_div(pixels, g.out.width));
    groups_ = filters.panels() * filters.panel_bytes() <= 32768 && blocks_ > 2 ? 1 : filters.panels();

    const int block = int(ceil_div(length, blocks_));
    band_ = {1, flat_ ? 1 : g.down.reach(block), flat_ ? block : g.across.reach(g.out.width)};
    band_.pixel = !c.reads_floats ? g.in.pixel : g.in.channel == 1 ? g.in.channels : 4;
    band_.row = band_.width * band_.pixel;
    band_.image = band_.height * band_.row + 64;  // quads and vectors reach past the last pixel
    if (band_.image > INT32_MAX) throw std::length_error("a convolution's rows are too long");
    scratch.local = kRunPixels * filters.kernels.panel + ceil_div(band_.image, 4);
    for (const auto [tap, channel] : filters.quads) {
      const int y = tap / filters.width * g.down.dilation, x = tap % filters.width * g.across.dilation;
      offsets_.push_back(int32_t(band_.at(0, y, x) + (channel < g.in.channels ? channel : 0)));
    }
  }

  void run(Team& team, const Operands& operands) const override {
    const Geometry& g = c_.g;
    team.parallel_for(g.out.images * blocks_ * groups_, [&](int64_t task, Worker& worker) {
      const int64_t block = task / groups_, n = block / blocks_;
      const Span span(flat_ ? g.out.pixels() : g.out.height, blocks_, block % blocks_);
      int32_t* sums = reinterpret_cast<int32_t*>(worker.local);
      uint8_t* band = as_bytes(worker.local + kRunPixels * c_.filters.kernels.panel);
      if (in_place_) {
        band = as_bytes(operands.in) + g.in.at(n, 0, span.first);
      } else if (worker.held != block) {
        flat_ ? copy_pixels(operands.in, g.in.at(n, 0, span.first), span.count, band)
              : fill_band(operands.in, n, span, band);
        worker.held = block;
      }
      const Span panels(c_.filters.panels(), groups_, task % groups_);
      for (int64_t panel = panels.first; panel < panels.end(); ++panel) {
        const Prefetch next = ahead(operands.in, n, span, panel);
        if (flat_) {
          convolve({band, band_.pixel}, sums, operands, {n, 0, span.first}, span.count, panel, next);
          continue;
        }
        for (int64_t y = 0; y < span.count; ++y) {
          const ByteRun in{band + band_.at(0, y * g.down.stride), band_.pixel * g.across.stride};
          convolve(in, sums, operands, {n, span.first + y, 0}, g.out.width, panel,
                   next.part(y, span.count));
        }
      }
    });
  }

 private:
  void copy_pixels(float* in, int64_t at, int64_t pixels, uint8_t* to) const {
    const Layout& from = c_.g.in;
    const Kernels& kernels = c_.filters.kernels;
    if (!c_.reads_floats) {
      // Short of a whole last pixel, since a slice of channels may end where its tensor does.
      std::memcpy(to, as_bytes(in) + at, (pixels - 1) * from.pixel + from.channels);
    } else if (from.channel == 1) {
      kernels.quantise({in + at, from.pixel}, pixels, from.channels, c_.in, {to, band_.pixel});
    } else {
      kernels.quantise_planes(in + at, from.channel, int(pixels), from.channels, c_.in, to);
    }
  }

  // The input that these rows of the output read, with its padding.
  void fill_band(float* in, int64_t n, Span rows, uint8_t* to) const {
    const Geometry& g = c_.g;
    const int64_t left = std::clamp(g.across.padding, 0, band_.width);
    const int64_t right = std::clamp<int64_t>(g.in.width + g.across.padding, left, band_.width);
    for (int i = 0; i < g.down.reach(rows.count); ++i, to += band_.row) {
      const int64_t y = rows.first * g.down.stride - g.down.padding + i;
      if (y < 0 || y >= g.in.height || left == right) {
        std::fill_n(to, band_.row, c_.in.zero);
        continue;
      }
      copy_pixels(in, g.in.at(n, y), right - left, to + left * band_.pixel);
      std::fill_n(to, left * band_.pixel, c_.in.zero);
      std::fill(to + right * band_.pixel, to + band_.row, c_.in.zero);
    }
  }

  // What is likelier to come from memory: the next panel, or else the next block's input.
  Prefetch ahead(float* in, int64_t n, Span span, int64_t panel) const {
    const Geometry& g = c_.g;
    const Filters& filters = c_.filters;
    if (groups_ > 1) {
      return bytes_ahead(filters.panel((panel + 1) % filters.panels()), filters.panel_bytes());
    }
    const int64_t size = c_.reads_floats ? 4 : 1;
    const int64_t first = flat_ ? g.in.at(n, 0, span.end()) : g.in.at(n, span.end() * g.down.stride);
    const int64_t count = span.count * (flat_ ? g.in.pixel : g.down.stride * g.in.row);
    return bytes_ahead(as_bytes(in) + first * size, count * size).part(panel, filters.panels());
  }

  void convolve(ByteRun in, int32_t* sums, const Operands& operands, std::array<int64_t, 3> start,
                int64_t pixels, int64_t panel, Prefetch next) const {
    const auto [n, y, x] = start;
    const int64_t runs = ceil_div(pixels, kRunPixels);
    for (int64_t index = 0; index < runs; ++index) {
      const Span run(pixels, runs, index);
      c_.filters.kernels.multiply_bytes({int(run.count), int(offsets_.size()),
                                         in.data + run.first * in.stride, in.stride, offsets_.data(),
                                         c_.filters.panel(panel), sums, false, next.part(index, runs)});
      results_.write(sums, operands, {n, y, x + run.first}, run.count, panel);
    }
  }

  const Convolution c_;
  const Results results_;
  Layout band_;  // a thread's copy of the input of a block, in bytes
  bool flat_, in_place_;
  int64_t blocks_, groups_;
  std::vector<int32_t> offsets_;
};

}  // namespace

std::unique_ptr<Step> direct_convolution(const Convolution& c) {
  return std::make_unique<Direct>(c);
}

}  // namespace darknetpy::plan::int8
