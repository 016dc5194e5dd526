#include "cpu/pixels.h"

#include "cpu/isa.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace darknetpy::cpu {
namespace {

constexpr int64_t kBlock = 1 << 17;

#if defined(__x86_64__)
// A result that outgrows the caches is written past them, so its old contents are never read.
constexpr int64_t kStreamedValues = 4 << 20;

__attribute__((target("avx2"))) void scale_past_caches(const uint8_t* pixels, float* out) {
  for (int64_t i = 0; i < kBlock; i += 8) {
    const __m256i levels = _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(pixels + i)));
    _mm256_stream_ps(out + i, _mm256_div_ps(_mm256_cvtepi32_ps(levels), _mm256_set1_ps(255)));
  }
  _mm_sfence();
}
#endif

}  // namespace

void scale_pixels(const uint8_t* pixels, int64_t count, float* out) {
  for_each_block(count, kBlock, [=](int64_t, int64_t begin, int64_t end) {
#if defined(__x86_64__)
    const bool suits = end - begin == kBlock && reinterpret_cast<uintptr_t>(out) % 32 == 0;
    if (suits && count >= kStreamedValues && active_isa() != Isa::portable) {
      return scale_past_caches(pixels + begin, out + begin);
    }
#endif
    vectorised([=] {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) out[i] = pixels[i] / 255.f;
    });
  });
}

}  // namespace darknetpy::cpu
