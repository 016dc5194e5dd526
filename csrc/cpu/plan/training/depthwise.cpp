// A task copies a few rows, with their padding, into memory of its own. There no window meets a
// border, so a filter of any shape is only a list of offsets.
#include "cpu/plan/training/depthwise.h"

#include <cstring>
#include <functional>

namespace darknetpy::plan::depthwise {
namespace {

constexpr int kLanes = 8;
using Vector = float __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
using WideVector = float __attribute__((vector_size(8 * kLanes)));  // for AVX-512

constexpr int kPixels = 8;  // whose sums are kept in registers
constexpr int kBlockFloats = 2048;  // of the input, whose windows stay in the first-level cache
constexpr int kBandFloats = 16384, kFewestRows = 4;
constexpr int kMostGroups = 64;  // of partial sums for the weights' gradient

Vector& vector_at(float* data) { return *reinterpret_cast<Vector*>(data); }
const Vector& vector_at(const float* data) { return *reinterpret_cast<const Vector*>(data); }

// Writes a run of pixels that starts at an image, a row and a column.
using ReadPixels = std::function<void(int64_t n, int64_t y, int64_t x, int64_t pixels, Run to)>;

ReadPixels reader(const Layout& from, const float* data, const cpu::Normaliser* normalise = nullptr) {
  return [=](int64_t n, int64_t y, int64_t x, int64_t pixels, Run to) {
    const float* const source = data + from.at(n, y, x);
    if (normalise) {
      (*normalise)(source, from.pixel, pixels, to.data, to.stride);
    } else if (from.pixel == to.stride && from.channels == to.stride) {
      std::copy_n(source, pixels * to.stride, to.data);
    } else {
      for (int64_t i = 0; i < pixels; ++i) std::copy_n(source + i * from.pixel, from.channels, to.data + i * to.stride);
    }
  };
}

// A rectangle of one image, which may reach outside it, with channels padded to whole vectors.
struct PaddedRows {
  int64_t rows, columns, pixel;

  PaddedRows(int64_t its_rows, int64_t its_columns, int channels)
      : rows(its_rows), columns(its_columns), pixel(round_up(channels, kLanes)) {}
  int64_t at(int64_t y, int64_t x) const { return (y * columns + x) * pixel; }
  int64_t floats() const { return at(rows, 0); }

  void fill(const Layout& from, const ReadPixels& read, int64_t n, int64_t top, int64_t left, float* to) const {
    const int64_t first = std::clamp<int64_t>(-left, 0, columns);
    const int64_t end = std::clamp<int64_t>(from.width - left, first, columns);
    for (int64_t y = top; y < top + rows; ++y, to += columns * pixel) {
      if (y < 0 || y >= from.height || first == end) {
        std::fill_n(to, columns * pixel, 0.f);
        continue;
      }
      std::fill_n(to, first * pixel, 0.f);
      std::fill(to + end * pixel, to + columns * pixel, 0.f);
      for (int64_t x = first; x < end && from.channels < pixel; ++x) {
        vector_at(to + (x + 1) * pixel - kLanes) = Vector{};
      }
      read(n, y, left + first, end - first, Run{to + first * pixel, pixel});
    }
  }
};

// How an image's rows are cut into the bands of the tasks.
struct Cut {
  int64_t height, bands, rows;  // `rows` is the most that a band has

  Cut(int64_t its_height, int64_t row_floats)
      : height(its_height),
        bands(ceil_div(height, std::max<int64_t>(kBandFloats / row_floats, kFewestRows))),
        rows(ceil_div(height, bands)) {}
  Span rows_of(int64_t task) const { return Span(height, bands, task % bands); }
};

// Some taps of the filters: where each lies in a band, and its weight for each channel.
struct FilterTaps {
  std::vector<int64_t> offsets;
  std::vector<float> weights;

  void add(const WeightView& view, int y, int x, const PaddedRows& band, int64_t offset) {
    offsets.push_back(offset);
    weights.resize(weights.size() + band.pixel);
    float* const own = &weights[weights.size() - band.pixel];
    for (int c = 0; c < view.filters; ++c) own[c] = view.data[c * view.filter + y * view.row + x * view.column];
  }
};

// Pixels that a task makes, row by row: where each one's window starts in the band, and where it
// goes. As a list, they fill whole blocks at any width.
struct PixelOffsets {
  int64_t width;
  std::vector<int64_t> windows, places;

  // In the band the windows are `down` and `across` pixels apart.
  PixelOffsets(const PaddedRows& band, int down, int across, int64_t rows, const Layout& to) : width(to.width) {
    windows.reserve(rows * width), places.reserve(rows * width);
    for (int64_t y = 0; y < rows; ++y) {
      for (int64_t x = 0; x < width; ++x) {
        windows.push_back(band.at(y * down, x * across)), places.push_back(to.at(0, y, x));
      }
    }
  }
};

// Makes one vector of channels, or the first `count` of them, for a block of pixels.
template <class Lanes>
void correlate_block(const float* const (&sources)[kPixels], const FilterTaps& taps, int64_t pixel, const float* bias,
                     int64_t c, int64_t count, float* const (&targets)[kPixels]) {
  Lanes sums[kPixels], weight, value;
#pragma GCC unroll 8
  for (Lanes& sum : sums) memcpy(&sum, bias + c, sizeof sum);
  const float* weights = taps.weights.data() + c;
  for (const int64_t offset : taps.offsets) {
    memcpy(&weight, weights, sizeof weight), weights += pixel;
#pragma GCC unroll 8
    for (int i = 0; i < kPixels; ++i) memcpy(&value, sources[i] + (offset + c), sizeof value), sums[i] += weight * value;
  }
#pragma GCC unroll 8
  for (int i = 0; i < kPixels; ++i) {
    const Lanes sum = sums[i];
    memcpy(targets[i] + c, &sum, count * sizeof(float));
  }
}

// Makes the first `rows` of the pixels, each of `bias` and the taps of its window.
void correlate(const float* in, const FilterTaps& taps, const float* bias, const PixelOffsets& pixels, int64_t rows,
               int64_t channels, float* out) {
  const int64_t *const windows = pixels.windows.data(), *const places = pixels.places.data();
  const int64_t pixel = round_up(channels, kLanes), last = rows * pixels.width - 1;
  const int64_t wide = cpu::active_isa() == cpu::Isa::avx512 ? channels / (2 * kLanes) * (2 * kLanes) : 0;
  const int64_t ahead = round_up(ceil_div(cpu::kFloatsAhead, channels), kPixels);
  cpu::vectorised([=, &taps] {
    for (int64_t first = 0; first <= last; first += kPixels) {
      const float* sources[kPixels];  // the last pixel is repeated to fill the last block
      float* targets[kPixels];
#pragma GCC unroll 8
      for (int i = 0; i < kPixels; ++i) {
        sources[i] = in + windows[std::min(first + i, last)], targets[i] = out + places[std::min(first + i, last)];
        cpu::fetch(out + places[std::min(first + i + ahead, last)], channels);
      }
      int64_t c = 0;
      for (; c < wide; c += 2 * kLanes) correlate_block<WideVector>(sources, taps, pixel, bias, c, 2 * kLanes, targets);
      for (; c + kLanes <= channels; c += kLanes) correlate_block<Vector>(sources, taps, pixel, bias, c, kLanes, targets);
      if (c < channels) correlate_block<Vector>(sources, taps, pixel, bias, c, channels - c, targets);
    }
  });
}

// The inputs first, first + stride, ... meet only some taps: these, each with the distance from
// the input's place in that series to the output that it then feeds.
std::vector<std::pair<int, int>> taps_of_phase(Axis axis, int first) {
  std::vector<std::pair<int, int>> taps;
  for (int tap = 0; tap < axis.size; ++tap) {
    const int distance = first + axis.padding - tap * axis.dilation;
    if (distance % axis.stride == 0) taps.emplace_back(tap, distance / axis.stride);
  }
  return taps;
}

// The least and the greatest of those distances, over all phases.
std::pair<int, int> distances(Axis axis) {
  const int least = axis.padding - (axis.size - 1) * axis.dilation;
  return {least / axis.stride, (axis.stride - 1 + axis.padding) / axis.stride};
}

// Adds, for `Count` taps, each input pixel's products with the gradients that it fed through them.
template <int Count>
void add_products(const float* gradients, const int64_t* offsets, const float* in, const int64_t* windows,
                  const int64_t* places, int64_t pixels, int64_t channels, float* totals) {
  for (int64_t c = 0; c < channels; c += kLanes) {
    Vector sums[Count] = {};
    for (int64_t i = 0; i < pixels; ++i) {
      const Vector factor = vector_at(in + places[i] + c);
      const float* const window = gradients + windows[i] + c;
#pragma GCC unroll 9
      for (int tap = 0; tap < Count; ++tap) sums[tap] += factor * vector_at(window + offsets[tap]);
    }
#pragma GCC unroll 9
    for (int tap = 0; tap < Count; ++tap) vector_at(totals + tap * channels + c) += sums[tap];
  }
}

// The same for any taps and the first `rows` of the pixels. `channels` fill whole vectors.
void add_products(const float* gradients, const FilterTaps& taps, const float* in, const PixelOffsets& pixels,
                  int64_t rows, int64_t channels, float* totals) {
  const int64_t count = taps.offsets.size(), all = rows * pixels.width;
  const int64_t block = std::max<int64_t>(kBlockFloats / channels, kPixels);
  cpu::vectorised([&] {
    for (int64_t first = 0; first < all; first += block) {
      int64_t tap = 0;
      const auto take = [&](auto most) {
        for (; tap + most <= count; tap += most) {
          add_products<most.value>(gradients, &taps.offsets[tap], in, &pixels.windows[first], &pixels.places[first],
                                   std::min(block, all - first), channels, totals + tap * channels);
        }
      };
      take(std::integral_constant<int, 9>{}), take(std::integral_constant<int, 4>{});
      take(std::integral_constant<int, 2>{}), take(std::integral_constant<int, 1>{});
    }
  });
}

struct OfInput {
  WeightView weights;
  Layout layout;
  float* gradient;  // null if it is not wanted
};

struct OfWeights {
  const float* in;  // null if their gradient is not wanted
  WeightView gradient;
};

// Both gradients come from one band of the output's.
void backward(const Geometry& g, const ReadPixels& out_gradient, const OfInput& of_input, const OfWeights& of_weights) {
  float* const in_gradient = of_input.gradient;
  const float* const in = of_weights.in;
  const WeightView& gradient = of_weights.gradient;
  const int down = g.down.stride, across = g.across.stride;
  const Cut cut(ceil_div(g.in.height, down), int64_t{g.in.width} * g.in.channels * down);
  const std::pair<int, int> above = distances(g.down), beside = distances(g.across);
  const PaddedRows band(cut.rows + above.second - above.first,
                        ceil_div(g.in.width, across) + beside.second - beside.first, g.in.channels);
  const PaddedRows inputs(in ? cut.rows * down : 0, g.in.width, g.in.channels);
  std::vector<FilterTaps> phases(down * across);
  std::vector<int64_t> places;  // of the taps in a filter's gradient, phase by phase
  for (int phase = 0; phase < down * across; ++phase) {
    for (const auto& [y, lower] : taps_of_phase(g.down, phase / across)) {
      for (const auto& [x, further] : taps_of_phase(g.across, phase % across)) {
        const int64_t offset = band.at(lower - above.first, further - beside.first);
        phases[phase].add(of_input.weights, y, x, band, offset);
        places.push_back(y * gradient.row + x * gradient.column);
      }
    }
  }
  std::vector<PixelOffsets> written, read;  // for each phase across
  for (int x = 0; x < std::min(across, g.in.width); ++x) {
    const auto of_phase = [&](Layout to) {
      to.width = ceil_div(g.in.width - x, across), to.row *= down, to.pixel *= across;
      return PixelOffsets(band, 1, 1, cut.rows, to);
    };
    if (in_gradient) written.push_back(of_phase(of_input.layout));
    if (in) read.push_back(of_phase(g.in.with_pixel(band.pixel)));
  }
  const std::vector<float> zeros(band.pixel);
  const ReadPixels read_input = reader(g.in, in, g.normalise);
  const int64_t tasks = g.in.images * cut.bands, groups = std::min<int64_t>(tasks, kMostGroups);
  const int64_t pixel = band.pixel, each = in ? round_up(places.size() * pixel, 32) : 0;
  Team team(Scratch{band.floats() + inputs.floats(), groups * each});
  team.parallel_for(groups, [&](int64_t group, Worker& worker) {
    float* const own_inputs = worker.local + band.floats();
    std::fill_n(team.shared + group * each, each, 0.f);
    const Span own(tasks, groups, group);
    for (int64_t task = own.first; task < own.end(); ++task) {
      const int64_t n = task / cut.bands;
      const Span rows = cut.rows_of(task);
      band.fill(g.out, out_gradient, n, rows.first + above.first, beside.first, worker.local);
      inputs.fill(g.in, read_input, n, rows.first * down, 0, own_inputs);
      int64_t taps_before = 0;
      for (int phase = 0; phase < down * across; taps_before += phases[phase++].offsets.size()) {
        const int y = rows.first * down + phase / across, x = phase % across;
        if (y >= g.in.height || x >= g.in.width) continue;
        const int64_t own_rows = std::min(rows.count, ceil_div(g.in.height - y, down));
        if (in_gradient) {
          correlate(worker.local, phases[phase], zeros.data(), written[x], own_rows, g.in.channels,
                    in_gradient + of_input.layout.at(n, y, x));
        }
        if (in) {
          add_products(worker.local, phases[phase], own_inputs + inputs.at(phase / across, x), read[x], own_rows,
                       pixel, team.shared + group * each + taps_before * pixel);
        }
      }
    }
  });
  if (!in) return;
  for (int64_t group = 1; group < groups; ++group) {
    for (int64_t i = 0; i < each; ++i) team.shared[i] += team.shared[group * each + i];
  }
  for (size_t tap = 0; tap < places.size(); ++tap) {
    for (int c = 0; c < gradient.filters; ++c) gradient.data[places[tap] + c * gradient.filter] = team.shared[tap * pixel + c];
  }
}

}  // namespace

void convolve(const Geometry& g, const float* in, const WeightView& weights, const float* bias, float* out) {
  const Cut cut(g.out.height, int64_t{g.in.width} * g.in.channels * g.down.stride);
  const PaddedRows band(g.down.reach(cut.rows), g.across.reach(g.out.width), g.in.channels);
  FilterTaps taps;
  for (int y = 0; y < g.down.size; ++y) {
    for (int x = 0; x < g.across.size; ++x) {
      taps.add(weights, y, x, band, band.at(y * g.down.dilation, x * g.across.dilation));
    }
  }
  const PixelOffsets pixels(band, g.down.stride, g.across.stride, cut.rows, g.out);
  const ReadPixels read = reader(g.in, in, g.normalise);
  std::vector<float> biases(band.pixel);
  if (bias) std::copy_n(bias, g.out.channels, biases.begin());
  Team(Scratch{band.floats()}).parallel_for(g.out.images * cut.bands, [&](int64_t task, Worker& worker) {
    const int64_t n = task / cut.bands;
    const Span rows = cut.rows_of(task);
    band.fill(g.in, read, n, rows.first * g.down.stride - g.down.padding, -g.across.padding, worker.local);
    correlate(worker.local, taps, biases.data(), pixels, rows.count, g.out.channels,
              out + g.out.at(n, rows.first));
  });
}

void input_gradient(const Geometry& g, const float* out_gradient, const WeightView& weights,
                    float* in_gradient) {
  backward(g, reader(g.out, out_gradient), {weights, g.in, in_gradient}, {});
}

void weight_gradient(const Geometry& g, const float* in, const float* out_gradient,
                     const WeightView& gradient) {
  backward(g, reader(g.out, out_gradient), {}, {in, gradient});
}

void both_gradients(const Geometry& g, const float* in, const cpu::NormGradient& out_gradient,
                    const WeightView& weights, const WeightView& gradient, float* in_gradient) {
  const auto read = [&](int64_t n, int64_t y, int64_t x, int64_t pixels, Run to) {
    out_gradient((n * g.out.height + y) * g.out.width + x, pixels, to.data, to.stride);
  };
  backward(g, read, {weights, g.in.with_pixel(g.in.channels), in_gradient}, {in, gradient});
}

}  // namespace darknetpy::plan::depthwise
