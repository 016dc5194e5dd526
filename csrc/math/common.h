// Formulas in csrc/math are compiled twice: by the host compiler and by nvcc.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define DK_INLINE __host__ __device__ __forceinline__
#else
#define DK_INLINE inline __attribute__((always_inline))
#endif

namespace darknetpy {

// Plain comparisons, unlike fminf and fmaxf, vectorise and pass a NaN in `value` through.
DK_INLINE float at_most(float value, float limit) { return value > limit ? limit : value; }
DK_INLINE float at_least(float value, float limit) { return value < limit ? limit : value; }
DK_INLINE float clamp(float value, float low, float high) {
  return at_most(at_least(value, low), high);
}

DK_INLINE int64_t ceil_div(int64_t count, int64_t part) { return (count + part - 1) / part; }

DK_INLINE float square(float value) { return value * value; }
DK_INLINE bool is_finite(float value) { return fabsf(value) <= 3.402823466e38f; }
DK_INLINE float finite_or_zero(float value) { return is_finite(value) ? value : 0.f; }
DK_INLINE float sigmoid(float value) { return 1.f / (1.f + expf(-value)); }

}  // namespace darknetpy
