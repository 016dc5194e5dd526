// The kernels for 64-bit ARM. Its 32 registers of 4 floats serve in pairs, as 16 of 8, so that one
// loaded input feeds four multiplications.
#if defined(__aarch64__)
#include "cpu/plan/simd/prelude.h"

namespace darknetpy::plan::neon {

constexpr int kLanes = 8, kTileRows = 6;

struct Vector {
  float32x4_t low, high;
};

DK_INLINE Vector operator+(Vector a, Vector b) { return {a.low + b.low, a.high + b.high}; }
DK_INLINE Vector operator-(Vector a, Vector b) { return {a.low - b.low, a.high - b.high}; }
DK_INLINE Vector operator*(Vector a, Vector b) { return {a.low * b.low, a.high * b.high}; }
DK_INLINE Vector operator*(float a, Vector b) { return {a * b.low, a * b.high}; }
DK_INLINE Vector operator/(Vector a, Vector b) { return {a.low / b.low, a.high / b.high}; }
DK_INLINE void operator+=(Vector& a, Vector b) { a = a + b; }

DK_INLINE Vector broadcast(float value) { return {vdupq_n_f32(value), vdupq_n_f32(value)}; }
DK_INLINE Vector load(const float* from) { return {vld1q_f32(from), vld1q_f32(from + 4)}; }
DK_INLINE void store(float* to, Vector value) {
  vst1q_f32(to, value.low), vst1q_f32(to + 4, value.high);
}

// NEON has no masks, so fewer than four floats go one by one.
DK_INLINE float32x4_t load_few(const float* from, int count) {
  float32x4_t value = vdupq_n_f32(0.f);
  if (count > 0) value = vld1q_lane_f32(from, value, 0);
  if (count > 1) value = vld1q_lane_f32(from + 1, value, 1);
  if (count > 2) value = vld1q_lane_f32(from + 2, value, 2);
  return value;
}
DK_INLINE void store_few(float* to, float32x4_t value, int count) {
  if (count > 0) vst1q_lane_f32(to, value, 0);
  if (count > 1) vst1q_lane_f32(to + 1, value, 1);
  if (count > 2) vst1q_lane_f32(to + 2, value, 2);
}
DK_INLINE Vector load(const float* from, int count) {
  if (count >= kLanes) return load(from);
  if (count >= 4) return {vld1q_f32(from), load_few(from + 4, count - 4)};
  return {load_few(from, count), vdupq_n_f32(0.f)};
}
DK_INLINE void store(float* to, Vector value, int count) {
  if (count >= kLanes) return store(to, value);
  if (count < 4) return store_few(to, value.low, count);
  vst1q_f32(to, value.low), store_few(to + 4, value.high, count - 4);
}

DK_INLINE Vector multiply_add(Vector a, Vector b, Vector c) {
  return {vfmaq_f32(c.low, a.low, b.low), vfmaq_f32(c.high, a.high, b.high)};
}
DK_INLINE Vector larger(Vector a, Vector b) {
  return {vmaxq_f32(a.low, b.low), vmaxq_f32(a.high, b.high)};
}
DK_INLINE Vector smaller(Vector a, Vector b) {
  return {vminq_f32(a.low, b.low), vminq_f32(a.high, b.high)};
}

#include "cpu/plan/simd/table.h"

}  // namespace darknetpy::plan::neon

const darknetpy::plan::Kernels& darknetpy::plan::neon_kernels() { return neon::kKernels; }
#endif
