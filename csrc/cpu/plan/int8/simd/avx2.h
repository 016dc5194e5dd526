// The operations on integers of AVX2, but for the dot products.

#include "cpu/plan/simd/avx2.h"

using Ints = __m256i;

DK_INLINE Ints multiply_pairs(Ints a, Ints b) { return _mm256_madd_epi16(a, b); }
DK_INLINE Ints multiply_byte_pairs(Ints a, Ints b) { return _mm256_maddubs_epi16(a, b); }
DK_INLINE Ints rounded(Vector value) { return _mm256_cvtps_epi32(value); }

// Bytes as words, each four in the order 0, 2, 1, 3.
DK_INLINE Ints load_widened(const uint8_t* from) {
  const __m128i order = _mm_setr_epi32(0x03010200, 0x07050604, 0x0b090a08, 0x0f0d0e0c);
  const __m128i bytes = _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
  return _mm256_cvtepu8_epi16(_mm_shuffle_epi8(bytes, order));
}

// Stores the first `count` of the two vectors' values plus `zero`, held to 0..255.
DK_INLINE void store_narrowed(uint8_t* to, Ints low, Ints high, int zero, int count) {
  const Ints words = _mm256_adds_epi16(_mm256_packs_epi32(low, high), _mm256_set1_epi16(zero));
  const __m128i mixed =
      _mm_packus_epi16(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
  const __m128i bytes = _mm_shuffle_epi32(mixed, 0xd8);
  if (count >= 16) return _mm_storeu_si128(reinterpret_cast<__m128i*>(to), bytes);
  if (count == 8) return _mm_storel_epi64(reinterpret_cast<__m128i*>(to), bytes);
  uint8_t some[16];
  _mm_storeu_si128(reinterpret_cast<__m128i*>(some), bytes);
  memcpy(to, some, count);
}
