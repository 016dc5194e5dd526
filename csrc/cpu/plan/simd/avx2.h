// The operations on floats of AVX2: 16 registers of 8 floats.

constexpr int kLanes = 8, kTileRows = 6;
using Vector = __m256;

DK_INLINE __m256i first_lanes(int count) {
  return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}
DK_INLINE Vector broadcast(float value) { return _mm256_set1_ps(value); }
DK_INLINE Vector load(const float* from) { return _mm256_loadu_ps(from); }
DK_INLINE Vector load(const float* from, int count) {
  return count >= kLanes ? load(from) : _mm256_maskload_ps(from, first_lanes(count));
}
DK_INLINE void store(float* to, Vector value) { _mm256_storeu_ps(to, value); }
DK_INLINE void store(float* to, Vector value, int count) {
  // Masked stores are very slow on AMD's cores.
  if (count >= kLanes) return store(to, value);
  __m128 part = _mm256_castps256_ps128(value);
  // Layers of four channels do so little else that the branches below would add a quarter to their time.
  if (__builtin_expect(count == 4, true)) return _mm_storeu_ps(to, part);
  if (count <= 0) return;
  if (count & 4) _mm_storeu_ps(to, part), part = _mm256_extractf128_ps(value, 1), to += 4;
  if (count & 2) _mm_storel_pi(reinterpret_cast<__m64*>(to), part), part = _mm_movehl_ps(part, part), to += 2;
  if (count & 1) _mm_store_ss(to, part);
}
DK_INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
DK_INLINE Vector larger(Vector a, Vector b) { return _mm256_max_ps(a, b); }
DK_INLINE Vector smaller(Vector a, Vector b) { return _mm256_min_ps(a, b); }
