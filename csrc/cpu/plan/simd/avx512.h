// The operations on floats of AVX-512: 32 registers of 16 floats.

constexpr int kLanes = 16, kTileRows = 9;
using Vector = __m512;

DK_INLINE __mmask16 first_lanes(int count) { return count >= kLanes ? 0xffff : (1 << count) - 1; }
DK_INLINE Vector broadcast(float value) { return _mm512_set1_ps(value); }
DK_INLINE Vector load(const float* from) { return _mm512_loadu_ps(from); }
DK_INLINE Vector load(const float* from, int count) {
  return _mm512_maskz_loadu_ps(first_lanes(count), from);
}
DK_INLINE void store(float* to, Vector value) { _mm512_storeu_ps(to, value); }
DK_INLINE void store(float* to, Vector value, int count) {
  _mm512_mask_storeu_ps(to, first_lanes(count), value);
}
DK_INLINE Vector multiply_add(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
DK_INLINE Vector larger(Vector a, Vector b) { return _mm512_max_ps(a, b); }
DK_INLINE Vector smaller(Vector a, Vector b) { return _mm512_min_ps(a, b); }
