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

constexpr int kWeightBits = 14, kHalf = 1 << (kWeightBits - 1);
constexpr int kMargin = 2;  // pixels of fill at each end of a blended row
constexpr int kSlack = 32;  // bytes past a buffer's end that a vector may touch

// Where a target pixel lies along an axis of the source: after the pixel `first` by `weight`.
struct Position {
  int first, weight;
};

Position half_pixel_position(int target, int targets, int start, int length) {
  const double at = std::clamp((target + 0.5) * (double(length) / targets) - 0.5, 0., length - 1.);
  return {start + int(at), int((at - int(at)) * (1 << kWeightBits))};
}

inline int mix(int first, int second, int weight) {
  return first + (((second - first) * weight + kHalf) >> kWeightBits);
}

// The steps that move bytes, which each instruction set does in its own way, with equal results.
struct Portable {
  static constexpr int kLanes = 4;
  using Ints = int __attribute__((vector_size(16), aligned(4), may_alias));
  using Floats = float __attribute__((vector_size(16), aligned(4), may_alias));

  static void mix_rows(const uint8_t* upper, const uint8_t* lower, int weight, uint8_t* out, int count) {
#pragma omp simd
    for (int i = 0; i < count; ++i) out[i] = uint8_t(mix(upper[i], lower[i], weight));
  }

  // Mixes the pixel at each offset with the next.
  static void mix_pixels(const uint8_t* row, const int* offsets, const int* weights, Ints (&rgb)[3]) {
    const auto words = [&](int skip) {
      uint32_t word[kLanes];
      for (int i = 0; i < kLanes; ++i) memcpy(word + i, row + offsets[i] + skip, 4);
      return Ints{int(word[0]), int(word[1]), int(word[2]), int(word[3])};
    };
    const Ints left = words(0), right = words(3), weight = *reinterpret_cast<const Ints*>(weights);
    for (int c = 0; c < 3; ++c) {
      const Ints first = left >> 8 * c & 255, second = right >> 8 * c & 255;
      rgb[c] = first + (((second - first) * weight + kHalf) >> kWeightBits);
    }
  }

  // The low bytes of each lane are R, G and B. A few bytes after the last pixel are overwritten too.
  static void store_pixels(const Ints& pixels, uint8_t* out) {
    for (int i = 0; i < kLanes; ++i) {
      const int pixel = pixels[i];
      memcpy(out + 3 * i, &pixel, 4);
    }
  }
};

#if defined(__x86_64__)
#define DK_AVX2 __attribute__((target("avx2,fma")))
struct Avx2 {
  static constexpr int kLanes = 8;
  using Ints = int __attribute__((vector_size(32), aligned(4), may_alias));
  using Floats = float __attribute__((vector_size(32), aligned(4), may_alias));

  DK_AVX2 static void mix_rows(const uint8_t* upper, const uint8_t* lower, int weight, uint8_t* out,
                               int count) {
    const __m256i zero = _mm256_setzero_si256(), factor = _mm256_set1_epi16(short(2 * weight));
    int i = 0;
    for (; i + 32 <= count; i += 32) {
      const __m256i first = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(upper + i));
      const __m256i second = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(lower + i));
      __m256i low = _mm256_unpacklo_epi8(first, zero), high = _mm256_unpackhi_epi8(first, zero);
      const __m256i low_step = _mm256_sub_epi16(_mm256_unpacklo_epi8(second, zero), low);
      const __m256i high_step = _mm256_sub_epi16(_mm256_unpackhi_epi8(second, zero), high);
      low = _mm256_add_epi16(low, _mm256_mulhrs_epi16(low_step, factor));
      high = _mm256_add_epi16(high, _mm256_mulhrs_epi16(high_step, factor));
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i), _mm256_packus_epi16(low, high));
    }
    for (; i < count; ++i) out[i] = uint8_t(mix(upper[i], lower[i], weight));
  }

  DK_AVX2 static __m256 four_pairs(const uint8_t* row, const int* offsets) {
    __m256i each[4];
    for (int i = 0; i < 4; ++i) {
      long long pair;
      memcpy(&pair, row + uint32_t(offsets[i / 2 * 4 + i % 2]), sizeof pair);
      each[i] = _mm256_set1_epi64x(pair);
    }
    return _mm256_castsi256_ps(_mm256_blend_epi32(_mm256_blend_epi32(each[0], each[1], 0x0c),
                                                  _mm256_blend_epi32(each[2], each[3], 0xc0), 0xf0));
  }

  DK_AVX2 static void mix_pixels(const uint8_t* row, const int* offsets, const int* weights, Ints (&rgb)[3]) {
    // A pair is the bytes R G B R, G B and two more. Each channel's two become 16-bit neighbours.
    const __m256 some = four_pairs(row, offsets), others = four_pairs(row, offsets + 2);
    const __m256i head = _mm256_castps_si256(_mm256_shuffle_ps(some, others, 0x88));
    const __m256i tail = _mm256_castps_si256(_mm256_shuffle_ps(some, others, 0xdd));
    const __m256i low_bytes = _mm256_set1_epi16(255);
    const __m256i gb = _mm256_blend_epi16(_mm256_srli_epi32(head, 8), _mm256_slli_epi32(tail, 16), 0xaa);
    const __m256i pairs[3] = {
        _mm256_blend_epi16(_mm256_and_si256(head, low_bytes), _mm256_srli_epi16(head, 8), 0xaa),
        _mm256_and_si256(gb, low_bytes), _mm256_srli_epi16(gb, 8)};
    const Ints weight = *reinterpret_cast<const Ints*>(weights);
    const Ints both = weight << 16 | ((1 << kWeightBits) - weight);
    for (int c = 0; c < 3; ++c) {
      rgb[c] = (Ints(_mm256_madd_epi16(pairs[c], __m256i(both))) + kHalf) >> kWeightBits;
    }
  }

  DK_AVX2 static void store_pixels(const Ints& pixels, uint8_t* out) {
    const __m128i order = _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, 0, 0, 0, 0);
    const __m256i packed = _mm256_shuffle_epi8(__m256i(pixels), _mm256_broadcastsi128_si256(order));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out), _mm256_castsi256_si128(packed));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 12), _mm256_extracti128_si256(packed, 1));
  }
};
#endif

// To the nearest whole number, for magnitudes under 2^22.
template <class T>
T rounded(T x) {
  return (x + 0x1.8p23f) - 0x1.8p23f;
}

template <class Simd>
class Painter {
  using Ints = typename Simd::Ints;
  using Floats = typename Simd::Floats;
  static constexpr int kLanes = Simd::kLanes;

 public:
  Painter(const Source& source, const View& view, Size size)
      : image_(source.image),
        view_(view),
        size_(size),
        length_(int(count_blocks(view.part.width, kLanes)) * kLanes),
        hue_shift_(int(std::lrint(std::fmin(std::fmax(179 * view.colour.hue, -255.f), 255.f)))),
        saturation_(std::fmin(view.colour.saturation, 255.f)),
        exposure_(std::fmin(view.colour.exposure, 255.f)),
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
      weights_[x] = at.weight;
    }
    const auto [low, high] = std::minmax(offsets_[0], offsets_[view.part.width - 1]);
    begin_ = std::max(low - kMargin * channels, 0);
    count_ = std::max(std::min(high + (2 - kMargin) * channels, image_.width * channels) - begin_, 0);
  }

  void paint(bool blend, uint8_t* out, int64_t stride) {
    const int64_t values = int64_t{view_.part.width} * image_.channels;
    const uint8_t* const painted = painted_.data();
    bool holds_fill = false;
    for (int y = 0; y < view_.part.height; ++y, out += stride) {
      const Position down = position_of_row(y);
      const uint8_t *const upper = row(down.first), *const lower = row(down.first + 1);
      const int next = position_of_row(y + 1).first;
      ahead_ = {row(next), row(next + 1), out};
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
  static Ints& at(int* values) { return *reinterpret_cast<Ints*>(values); }
  static Floats real(Ints x) { return __builtin_convertvector(x, Floats); }
  static Ints nearest(Floats x) { return Ints(x + 0x1.8p23f) - 0x4b400000; }
  static Ints smaller(Ints a, Ints b) { return a < b ? a : b; }
  static Ints larger(Ints a, Ints b) { return a > b ? a : b; }
  static Ints all(int x) { return Ints{} + x; }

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
  void for_each_mixed(Use use) const {
    const uint8_t* const row = blended_.data();
    const int *const offsets = offsets_.data(), *const weights = weights_.data();
    for (int64_t x = 0, length = length_; x < length; x += kLanes) {
      Ints rgb[3];
      Simd::mix_pixels(row, offsets + x, weights + x, rgb);
      use(x, rgb[0], rgb[1], rgb[2]);
    }
  }

  void paint_grey() {
    const uint8_t* const row = blended_.data();
    const int *const offsets = offsets_.data(), *const weights = weights_.data();
    uint8_t* const out = painted_.data();
    const float exposure = exposure_;
    for (int x = 0, length = length_; x < length; ++x) {
      const int grey = mix(row[offsets[x]], row[offsets[x] + 1], weights[x]);
      out[x] = uint8_t(std::min(int(rounded(grey * exposure)), 255));
    }
  }

  void paint_unchanged() {
    for_each_mixed([out = painted_.data()](int64_t x, Ints red, Ints green, Ints blue) {
      Simd::store_pixels(red | green << 8 | blue << 16, out + 3 * x);
    });
  }

  // Leaves for each pixel its hue in sixths of a turn times its range, that range, and its value.
  void find_ranges() {
    for_each_mixed([hsv = hsv_.data()](int64_t x, Ints red, Ints green, Ints blue) {
      const Ints top = larger(larger(red, green), blue), range = top - smaller(smaller(red, green), blue);
      const Ints past_red = top == green ? blue - red + 2 * range : red - green + 4 * range;
      at(hsv + 3 * x) = top == red ? green - blue : past_red;
      at(hsv + 3 * x + kLanes) = range;
      at(hsv + 3 * x + 2 * kLanes) = top;
    });
  }

  // Makes OpenCV's 8-bit HSV of those, where the hue counts to 180, and changes it as Darknet does.
  void change_hsv() {
    const float saturation_gain = saturation_, exposure = exposure_;
    const int shift = hue_shift_;
    // The cached images far exceed the CPU's caches, so the next rows are fetched under this work.
    const auto [upper, lower, target] = ahead_;
    const int64_t step = count_blocks(count_, length_ / kLanes);
    int64_t done = 0;
    for (int *hsv = hsv_.data(), *const end = hsv + 3 * length_; hsv < end; hsv += 3 * kLanes, ++done) {
      __builtin_prefetch(upper + done * step);
      __builtin_prefetch(lower + done * step);
      __builtin_prefetch(target + done * 3 * kLanes, 1);
      const Ints range = at(hsv + kLanes), top = at(hsv + 2 * kLanes);
      const Ints hue = nearest(30.f * real(at(hsv)) / real(larger(range, all(1))));
      const Floats saturation = rounded(255.f * real(range) / real(larger(top, all(1))));
      at(hsv) = smaller(larger(hue + (hue >> 31 & 180) + shift, all(0)), all(255));
      at(hsv + kLanes) = smaller(nearest(saturation * saturation_gain), all(255));
      at(hsv + 2 * kLanes) = smaller(nearest(real(top) * exposure), all(255));
    }
  }

  void paint_from_hsv() {
    uint8_t* out = painted_.data();
    for (int *hsv = hsv_.data(), *const end = hsv + 3 * length_; hsv < end; hsv += 3 * kLanes) {
      const Ints hue = at(hsv) - ((at(hsv) > 179) & 180);
      const Floats value = real(at(hsv + 2 * kLanes));
      const Floats fall = value * real(at(hsv + kLanes)) * (1.f / (255 * 30));  // for each step of hue
      // A channel is at its highest within 30 steps of its own hue, and its lowest beyond 60.
      // Adding 2^23 rounds it, and leaves it in the lowest of three otherwise empty bytes.
      const auto level = [&](Ints steps) {
        return Ints(value - fall * real(smaller(larger(steps, all(0)), all(30))) + 0x1p23f);
      };
      const auto distance = [&](int from) { return hue - from < 0 ? from - hue : hue - from; };
      const Ints red = level(60 - distance(90)), green = level(distance(60) - 30);
      Simd::store_pixels(red | green << 8 | level(distance(120) - 30) << 16, out);
      out += 3 * kLanes;
    }
  }

  Pixels image_;
  View view_;
  Size size_;
  int length_;  // the part's width, rounded up to whole vectors
  int hue_shift_;
  float saturation_, exposure_;
  std::vector<int> offsets_, weights_;  // of each target's left neighbour in the blended row
  std::vector<int> hsv_;
  std::vector<uint8_t> blended_, painted_, outside_;
  std::array<const uint8_t*, 3> ahead_;  // the rows that are read and written next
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
