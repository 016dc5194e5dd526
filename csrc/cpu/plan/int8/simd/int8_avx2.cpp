// The 8-bit kernels for AVX2, without VNNI and with it.
#if defined(__x86_64__)
#include "cpu/plan/int8/kernels.h"
#include "cpu/plan/simd/prelude.h"

DK_BEGIN_TARGET("avx2,fma")

namespace darknetpy::plan::int8::avx2 {

constexpr char kName[] = "AVX2";
constexpr int kByteRows = 4, kWordRows = 6;

#include "cpu/plan/int8/simd/avx2.h"
#include "cpu/plan/int8/simd/types.h"
#include "cpu/plan/int8/simd/without_vnni.h"
#include "cpu/plan/int8/simd/table.h"

}  // namespace darknetpy::plan::int8::avx2

DK_END_TARGET

#if __has_include(<avxvnniintrin.h>)
DK_BEGIN_TARGET("avx2,fma,avxvnni")

namespace darknetpy::plan::int8::avx_vnni {

constexpr char kName[] = "AVX-VNNI";
constexpr int kByteRows = 5, kWordRows = 6;
constexpr float kWordsCost = 2.f;

#include "cpu/plan/int8/simd/avx2.h"
#include "cpu/plan/int8/simd/types.h"

DK_INLINE Ints dot_words(Ints sum, Ints a, Ints b) { return _mm256_dpwssd_avx_epi32(sum, a, b); }
DK_INLINE Ints dot_bytes(Ints sum, Ints a, Ints b, Ints next_a, Ints next_b) {
  return _mm256_dpbusd_avx_epi32(_mm256_dpbusd_avx_epi32(sum, a, b), next_a, next_b);
}

#include "cpu/plan/int8/simd/table.h"

}  // namespace darknetpy::plan::int8::avx_vnni

DK_END_TARGET
#endif

namespace darknetpy::plan::int8 {

const Kernels& avx2_kernels() { return avx2::kKernels; }
#if __has_include(<avxvnniintrin.h>)
const Kernels& avx_vnni_kernels() { return avx_vnni::kKernels; }
#else
const Kernels& avx_vnni_kernels() { return avx2::kKernels; }
#endif

}  // namespace darknetpy::plan::int8
#endif
