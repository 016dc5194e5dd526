// Stands in for the compiler's header, so that the kernels for AVX-512 and VNNI run on AVX2.
// SIMDe emulates the instructions. The few that it lacks follow.
#pragma once

#include_next <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <cstring>

#define __m512 simde__m512
#define __m512i simde__m512i
#undef _mm512_madd_epi16  // whose alias is wrong in SIMDe 0.7
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

template <class Number>
void copy_masked(void* to, const void* from, uint32_t mask) {
  for (int i = 0; i < 32; ++i) {
    if (mask >> i & 1) memcpy((Number*)to + i, (const Number*)from + i, sizeof(Number));
  }
}

inline __m512 emulated_load(uint16_t mask, const float* from) {
  __m512 value{};
  copy_masked<float>(&value, from, mask);
  return value;
}

template <class Number, class Vector>
void emulated_store(void* to, uint32_t mask, Vector value) {
  copy_masked<Number>(to, &value, mask);
}

inline __m512i emulated_rounding(__m512 value) {
  __m256 halves[2];
  memcpy(halves, &value, sizeof halves);
  const __m256i rounded[2] = {_mm256_cvtps_epi32(halves[0]), _mm256_cvtps_epi32(halves[1])};
  return simde_mm512_loadu_si512(rounded);
}

inline __m512i emulated_widening(__m256i bytes) {
  const __m256i words[2] = {_mm256_cvtepu8_epi16(_mm256_extracti128_si256(bytes, 0)),
                            _mm256_cvtepu8_epi16(_mm256_extracti128_si256(bytes, 1))};
  return simde_mm512_loadu_si512(words);
}

#define _mm512_cvtepu8_epi16 emulated_widening
#define _mm512_cvtps_epi32 emulated_rounding
#define _mm512_maskz_loadu_ps emulated_load
#define _mm512_mask_storeu_ps emulated_store<float>
#define _mm256_mask_storeu_epi8 emulated_store<char>
