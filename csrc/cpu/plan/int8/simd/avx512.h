// The operations on integers of AVX-512, but for the dot products.

#include "cpu/plan/simd/avx512.h"

using Ints = __m512i;

DK_INLINE Ints multiply_pairs(Ints a, Ints b) { return _mm512_madd_epi16(a, b); }
DK_INLINE Ints multiply_byte_pairs(Ints a, Ints b) { return _mm512_maddubs_epi16(a, b); }
DK_INLINE Ints rounded(Vector value) { return _mm512_cvtps_epi32(value); }

// Bytes as words, each four in the order 0, 2, 1, 3.
DK_INLINE Ints load_widened(const uint8_t* from) {
  const __m256i order = _mm256_setr_epi32(0x03010200, 0x07050604, 0x0b090a08, 0x0f0d0e0c,
                                          0x03010200, 0x07050604, 0x0b090a08, 0x0f0d0e0c);
  const __m256i bytes = _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
  return _mm512_cvtepu8_epi16(_mm256_shuffle_epi8(bytes, order));
}

// Stores the first `count` of the two vectors' values plus `zero`, held to 0..255.
DK_INLINE void store_narrowed(uint8_t* to, Ints low, Ints high, int zero, int count) {
  // Packing works within each 128 bits, and leaves there four of `low` and then four of `high`.
  const Ints words = _mm512_adds_epi16(_mm512_packs_epi32(low, high), _mm512_set1_epi16(zero));
  const Ints order = _mm512_set_epi32(0, 0, 0, 0, 0, 0, 0, 0, 13, 9, 5, 1, 12, 8, 4, 0);
  const Ints bytes = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(words, words));
  _mm256_mask_storeu_epi8(to, count >= 32 ? ~0u : (1u << count) - 1, _mm512_castsi512_si256(bytes));
}
