// Cuts, resizes, mirrors and recolours a view a row at a time, in buffers that stay in the L1 cache.
#include <cmath>
#include <cstring>

#include "cpu/augment/render.h"
#include "cpu/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif
#pragma GCC diagnostic ignored "-Wpsabi"  // every function that takes a vector is inlined

namespace darknetpy::cpu {
namespace {

constexpr int kOne = 1 << 15;  // fractions are 16-bit counts of its parts
constexpr int kPixelsAhead = 1024;  // how early memory is fetched
constexpr int kMargin = 2;  // pixels of fill at each end of a blended row
constexpr int kSlack = 32;  // bytes past a buffer's end that a vector may touch

// Where a target pixel lies along an axis of the source: after the pixel `first` by `weight`.
struct Position {
  int first, weight;
};

Position half_pixel_position(int target, int targets, int start, int length) {
  const double at = std::clamp((target + 0.5) * (double(length) / targets) - 0.5, 0., length - 1.);
  return {start + int(at), int((at - int(at)) * kOne)};
}

inline int part_of(int value, int fraction) { return (value * fraction + kOne / 2) >> 15; }

inline int mix(int first, int second, int weight) { return first + part_of(second - first, weight); }

// The steps that each instruction set takes in its own way, with equal results. Vectors go by
// reference, as the code that calls these is not compiled for that set until it is inlined.
struct Portable {
  static constexpr int kLanes = 8;
  using Shorts = int16_t __attribute__((vector_size(16), aligned(2), may_alias));
  using Ints = int __attribute__((vector_size(32)));
  using Floats = float __attribute__((vector_size(32)));

  static void fill(Shorts& x, int value) { x = Shorts{} + int16_t(value); }

  // x = part_of(x, fraction)
  static void scale(Shorts& x, const Shorts& fraction) {
    const Ints product = __builtin_convertvector(x, Ints) * __builtin_convertvector(fraction, Ints);
    x = __builtin_convertvector((product + kOne / 2) >> 15, Shorts);
  }

  // x = the whole number nearest to factor * x / divisor
  static void divide(Shorts& x, float factor, const Shorts& divisor) {
    const Floats top = __builtin_convertvector(__builtin_convertvector(x, Ints), Floats);
    const Floats bottom = __builtin_convertvector(__builtin_convertvector(divisor, Ints), Floats);
    x = __builtin_convertvector(Ints(factor * top / bottom + 0x1.8p23f), Shorts);  // the sum's low bits
  }

  static void mix_rows(const uint8_t* upper, const uint8_t* lower, int weight, uint8_t* out, int count) {
#pragma omp simd
    for (int i = 0; i < count; ++i) out[i] = uint8_t(mix(upper[i], lower[i], weight));
  }

  // The red, green and blue of the pixel at each offset, and then those of the next pixel.
  static void load_pairs(const uint8_t* row, const int* offsets, Shorts (&levels)[6]) {
    using Bytes = uint8_t __attribute__((vector_size(8)));
    for (int c = 0; c < 6; ++c) {
      Bytes bytes;
      for (int i = 0; i < kLanes; ++i) bytes[i] = row[offsets[i] + c];
      levels[c] = __builtin_convertvector(bytes, Shorts);
    }
  }

  static void store_pixels(const Shorts (&rgb)[3], uint8_t* out) {
    for (int i = 0; i < kLanes; ++i) {
      for (int c = 0; c < 3; ++c) out[3 * i + c] = uint8_t(rgb[c][i]);
    }
  }
};

#if defined(__x86_64__)
#define DK_AVX2 __attribute__((target("avx2,fma")))
struct Avx2 {
  static constexpr int kLanes = 16;
  using Shorts = int16_t __attribute__((vector_size(32), aligned(2), may_alias));

  DK_AVX2 static void fill(Shorts& x, int value) { x = Shorts(_mm256_set1_epi16(short(value))); }

  DK_AVX2 static void scale(Shorts& x, const Shorts& fraction) {
    x = Shorts(_mm256_mulhrs_epi16(__m256i(x), __m256i(fraction)));
  }

  DK_AVX2 static void divide(Shorts& x, float factor, const Shorts& divisor) {
    // Both are widened by a shift of 16 bits, which cancels.
    const __m256i zero = _mm256_setzero_si256(), top = __m256i(x), bottom = __m256i(divisor);
    const __m256 low = factor * _mm256_cvtepi32_ps(_mm256_unpacklo_epi16(zero, top)) /
                       _mm256_cvtepi32_ps(_mm256_unpacklo_epi16(zero, bottom));
    const __m256 high = factor * _mm256_cvtepi32_ps(_mm256_unpackhi_epi16(zero, top)) /
                        _mm256_cvtepi32_ps(_mm256_unpackhi_epi16(zero, bottom));
    x = Shorts(_mm256_packs_epi32(_mm256_cvtps_epi32(low), _mm256_cvtps_epi32(high)));
  }

  DK_AVX2 static void mix_rows(const uint8_t* upper, const uint8_t* lower, int weight, uint8_t* out,
                               int count) {
    if (count < 32) return Portable::mix_rows(upper, lower, weight, out, count);
    const __m256i signs = _mm256_set1_epi16(0x01ff), factor = _mm256_set1_epi16(short(weight));
    for (int next = 0; next < count; next += 32) {
      const int i = std::min(next, count - 32);
      const __m256i first = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(upper + i));
      const __m256i second = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(lower + i));
      // The steps from first to second may need nine bits, but the mixed levels' low bytes do not.
      const __m256i low = _mm256_mulhrs_epi16(_mm256_maddubs_epi16(_mm256_unpacklo_epi8(first, second), signs), factor);
      const __m256i high = _mm256_mulhrs_epi16(_mm256_maddubs_epi16(_mm256_unpackhi_epi8(first, second), signs), factor);
      const __m256i bytes = _mm256_set1_epi16(255), steps = _mm256_packus_epi16(low & bytes, high & bytes);
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i), _mm256_add_epi8(first, steps));
    }
  }

  DK_AVX2 static __m256i in_both_halves(__m128i x) { return _mm256_broadcastsi128_si256(x); }

  // The pairs 0, 1, 8 and 9. In each half, the same bytes of its two pairs lie side by side.
  DK_AVX2 static __m256i four_pairs(const uint8_t* row, const int* offsets) {
    __m256i each[4];
    for (int i = 0; i < 4; ++i) {
      long long pair;
      memcpy(&pair, row + uint32_t(offsets[i / 2 * 8 + i % 2]), sizeof pair);
      each[i] = _mm256_set1_epi64x(pair);
    }
    const __m256i all = _mm256_blend_epi32(_mm256_blend_epi32(each[0], each[1], 0x0c),
                                           _mm256_blend_epi32(each[2], each[3], 0xc0), 0xf0);
    return _mm256_shuffle_epi8(all, in_both_halves(_mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15)));
  }

  DK_AVX2 static void load_pairs(const uint8_t* row, const int* offsets, Shorts (&levels)[6]) {
    const __m256i a = four_pairs(row, offsets), b = four_pairs(row, offsets + 2);
    const __m256i c = four_pairs(row, offsets + 4), d = four_pairs(row, offsets + 6);
    const __m256i ab = _mm256_unpacklo_epi16(a, b), cd = _mm256_unpacklo_epi16(c, d);
    const __m256i twos[3] = {_mm256_unpacklo_epi32(ab, cd), _mm256_unpackhi_epi32(ab, cd),
                             _mm256_unpacklo_epi32(_mm256_unpackhi_epi16(a, b), _mm256_unpackhi_epi16(c, d))};
    for (int i = 0; i < 3; ++i) {
      levels[2 * i] = Shorts(_mm256_unpacklo_epi8(twos[i], _mm256_setzero_si256()));
      levels[2 * i + 1] = Shorts(_mm256_unpackhi_epi8(twos[i], _mm256_setzero_si256()));
    }
  }

  // It overwrites four bytes after the last pixel too.
  DK_AVX2 static void store_pixels(const Shorts (&rgb)[3], uint8_t* out) {
    const __m256i red_green = __m256i(rgb[0] | rgb[1] << 8), blue = __m256i(rgb[2]);
    const __m256i order = in_both_halves(_mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0));
    const __m256i low = _mm256_shuffle_epi8(_mm256_unpacklo_epi16(red_green, blue), order);
    const __m256i high = _mm256_shuffle_epi8(_mm256_unpackhi_epi16(red_green, blue), order);
    const __m128i fours[4] = {_mm256_castsi256_si128(low), _mm256_castsi256_si128(high),
                              _mm256_extracti128_si256(low, 1), _mm256_extracti128_si256(high, 1)};
    for (int i = 0; i < 4; ++i) _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 12 * i), fours[i]);
  }
};
#endif

// A factor for 8-bit levels.
struct Gain {
  int16_t whole, fraction;

  explicit Gain(float factor) {
    const int parts = int(std::fmax(std::fmin(factor, 127.f), 0.f) * kOne + 0.5f);
    whole = int16_t(parts / kOne), fraction = int16_t(parts % kOne);
  }
};

template <class Simd>
class Painter {
  using Shorts = typename Simd::Shorts;
  static constexpr int kLanes = Simd::kLanes;

 public:
  Painter(const Source& source, const View& view, Size size)
      : image_(source.image),
        view_(view),
        size_(size),
        length_(int(ceil_div(view.part.width, kLanes)) * kLanes),
        hue_shift_(int(std::lrint(std::fmin(std::fmax(179 * view.colour.hue, -255.f), 255.f)))),
        saturation_(view.colour.saturation),
        exposure_(view.colour.exposure),
        offsets_(length_),
        weights_(length_),
        hsv_(3 * length_),
        blended_(int64_t{image_.width + 2 * kMargin} * image_.channels + kSlack),
        painted_(length_ * image_.channels + kSlack) {
    const int channels = image_.channels;
    std::copy_n(source.fill.begin(), channels, blended_.begin());
    for (size_t done = channels; done < blended_.size(); done *= 2) {
      memcpy(&blended_[done], &blended_[0], std::min(done, blended_.size() - done));
    }
    outside_ = blended_;
    for (int x = 0; x < view.part.width; ++x) {
      const int column = view.mirror ? size.width - 1 - (view.part.left + x) : view.part.left + x;
      const Position at = half_pixel_position(column, size.width, view.window.left, view.window.width);
      offsets_[x] = (std::clamp(at.first, -kMargin, image_.width) + kMargin) * channels;
      weights_[x] = int16_t(at.weight);
    }
    const auto [low, high] = std::minmax(offsets_[0], offsets_[view.part.width - 1]);
    begin_ = std::max(low - kMargin * channels, 0);
    count_ = std::max(std::min(high + (2 - kMargin) * channels, image_.width * channels) - begin_, 0);
  }

  void paint(bool blend, uint8_t* out, int64_t stride) {
    const int64_t values = int64_t{view_.part.width} * image_.channels;
    const uint8_t* const painted = painted_.data();
    bool holds_fill = false;
    const int ahead = int(ceil_div(kPixelsAhead, length_));
    for (int y = 0; y < view_.part.height; ++y, out += stride) {
      const Position down = position_of_row(y);
      const uint8_t *const upper = row(down.first), *const lower = row(down.first + 1);
      const int next = position_of_row(y + ahead).first;
      ahead_ = {row(next), row(next + 1), out + ahead * stride};
      if (!holds_fill || upper != lower) paint_row(upper, lower, down.weight);
      holds_fill = upper == lower;
      if (!blend) {
        memcpy(out, painted, values);
        continue;
      }
#pragma omp simd
      for (int64_t i = 0; i < values; ++i) {
        const uint16_t sum = out[i] + painted[i];
        out[i] = uint8_t((sum + (sum >> 1 & 1)) >> 1);  // halves go to the even level, as in OpenCV
      }
    }
  }

 private:
  static Shorts& at(int16_t* values) { return *reinterpret_cast<Shorts*>(values); }
  static Shorts all(int value) {
    Shorts x;
    return Simd::fill(x, value), x;
  }
  static Shorts smaller(Shorts a, Shorts b) { return a < b ? a : b; }
  static Shorts larger(Shorts a, Shorts b) { return a > b ? a : b; }
  static Shorts scaled(Shorts x, Shorts fraction) { return Simd::scale(x, fraction), x; }
  static Shorts ratio(float factor, Shorts x, Shorts divisor) {
    return Simd::divide(x, factor, larger(divisor, all(1))), x;
  }
  static Shorts amplified(Shorts level, Gain gain) {
    return smaller(level * all(gain.whole) + scaled(level, all(gain.fraction)), all(255));
  }

  Position position_of_row(int y) const {
    return half_pixel_position(view_.part.top + y, size_.height, view_.window.top, view_.window.height);
  }

  // The used values of a row of the image, or of the fill around it.
  const uint8_t* row(int y) const {
    const bool inside = y >= 0 && y < image_.height;
    return begin_ + (inside ? image_.data + int64_t{y} * image_.width * image_.channels : outside_.data());
  }

  // Down first, where whole rows vectorise, and only then across.
  void paint_row(const uint8_t* upper, const uint8_t* lower, int weight) {
    Simd::mix_rows(upper, lower, weight, &blended_[kMargin * image_.channels + begin_], count_);
    const ColourChange colour = view_.colour;
    if (image_.channels == 1) {
      paint_grey();
    } else if (colour.hue == 0 && colour.saturation == 1 && colour.exposure == 1) {
      paint_unchanged();  // the round trip through HSV would lose precision
    } else {
      // Three short loops, since one long chain of dependent steps would leave the core waiting.
      find_ranges();
      change_hsv();
      paint_from_hsv();
    }
  }

  template <class Use>
  void for_each_mixed(Use use) {
    const uint8_t* const row = blended_.data();
    const int* const offsets = offsets_.data();
    int16_t* const weights = weights_.data();
    for (int64_t x = 0, length = length_; x < length; x += kLanes) {
      Shorts levels[6];
      Simd::load_pairs(row, offsets + x, levels);
      const auto mixed = [&](int c) { return levels[c] + scaled(levels[c + 3] - levels[c], at(weights + x)); };
      use(x, mixed(0), mixed(1), mixed(2));
    }
  }

  void paint_grey() {
    const uint8_t* const row = blended_.data();
    const int* const offsets = offsets_.data();
    const int16_t* const weights = weights_.data();
    uint8_t* const out = painted_.data();
    const Gain gain = exposure_;
    for (int x = 0, length = length_; x < length; ++x) {
      const int grey = mix(row[offsets[x]], row[offsets[x] + 1], weights[x]);
      out[x] = uint8_t(std::min(grey * gain.whole + part_of(grey, gain.fraction), 255));
    }
  }

  void paint_unchanged() {
    for_each_mixed([out = painted_.data()](int64_t x, Shorts red, Shorts green, Shorts blue) {
      Simd::store_pixels({red, green, blue}, out + 3 * x);
    });
  }

  // Leaves for each pixel its hue in sixths of a turn times its range, that range, and its value.
  void find_ranges() {
    for_each_mixed([hsv = hsv_.data()](int64_t x, Shorts red, Shorts green, Shorts blue) {
      const Shorts top = larger(larger(red, green), blue), range = top - smaller(smaller(red, green), blue);
      const Shorts past_red = top == green ? blue - red + 2 * range : red - green - 2 * range;
      at(hsv + 3 * x) = top == red ? green - blue : past_red;
      at(hsv + 3 * x + kLanes) = range;
      at(hsv + 3 * x + 2 * kLanes) = top;
    });
  }

  // Makes OpenCV's 8-bit HSV of those, where the hue counts to 180, and changes it as Darknet does.
  void change_hsv() {
    const Gain saturation = saturation_, exposure = exposure_;
    const Shorts shift = all(hue_shift_);
    // The cached images far exceed the CPU's caches, so later rows are fetched under this work.
    const auto [upper, lower, target] = ahead_;
    const int64_t step = ceil_div(count_, 2 * length_ / kLanes);
    int64_t done = 0;
    for (int16_t *hsv = hsv_.data(), *const end = hsv + 3 * length_; hsv < end; hsv += 3 * kLanes, ++done) {
      for (const int64_t offset : {2 * done * step, (2 * done + 1) * step}) {
        __builtin_prefetch(upper + offset);
        __builtin_prefetch(lower + offset);
      }
      __builtin_prefetch(target + done * 3 * kLanes, 1);
      const Shorts range = at(hsv + kLanes), top = at(hsv + 2 * kLanes), hue = ratio(30, at(hsv), range);
      at(hsv) = smaller(larger(hue + (hue >> 15 & 180) + shift, all(0)), all(255));
      at(hsv + kLanes) = amplified(ratio(255, range, top), saturation);
      at(hsv + 2 * kLanes) = amplified(top, exposure);
    }
  }

  // A channel has the pixel's value within 30 steps of its own hue. Over the next 30 it falls by
  // value * saturation / 255. Steps are counted in sixteenths, to keep the products' precision.
  void paint_from_hsv() {
    constexpr int kRate = int(1.0 * kOne * kOne * kOne / (128 * 128) / (255 * 30 * 16) + 0.5);
    uint8_t* out = painted_.data();
    for (int16_t *hsv = hsv_.data(), *const end = hsv + 3 * length_; hsv < end; hsv += 3 * kLanes) {
      const Shorts hue = (at(hsv) - ((at(hsv) > 179) & 180)) * 16, value = at(hsv + 2 * kLanes);
      const Shorts fall = scaled(at(hsv + kLanes) << 7, scaled(value << 7, all(kRate)));
      const auto level = [&](Shorts steps) { return value - scaled(fall, smaller(larger(steps, all(0)), all(30 * 16))); };
      const auto distance = [&](int from) { return larger(hue - all(from * 16), all(from * 16) - hue); };
      Simd::store_pixels({level(60 * 16 - distance(90)), level(distance(60) - 30 * 16), level(distance(120) - 30 * 16)}, out);
      out += 3 * kLanes;
    }
  }

  Pixels image_;
  View view_;
  Size size_;
  int length_;  // the part's width, rounded up to whole vectors
  int hue_shift_;
  Gain saturation_, exposure_;
  std::vector<int> offsets_;  // of each target's left neighbour in the blended row
  std::vector<int16_t> weights_, hsv_;
  std::vector<uint8_t> blended_, painted_, outside_;
  std::array<const uint8_t*, 3> ahead_;  // the rows that are read and written soon
  int begin_, count_;  // the values of a source row that are used
};

}  // namespace

void paint_view(const Source& source, const View& view, Size size, bool blend, uint8_t* out,
                int64_t stride) {
#if defined(__x86_64__)
  if (active_isa() != Isa::portable) {
    return run_avx2([&] { Painter<Avx2>(source, view, size).paint(blend, out, stride); });
  }
#endif
  Painter<Portable>(source, view, size).paint(blend, out, stride);
}

}  // namespace darknetpy::cpu
