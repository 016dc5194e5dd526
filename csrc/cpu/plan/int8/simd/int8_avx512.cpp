// The 8-bit kernels for AVX-512, without VNNI and with it.
#if defined(__x86_64__)
#include "cpu/plan/int8/kernels.h"
#include "cpu/plan/simd/prelude.h"

DK_BEGIN_TARGET("avx512f,avx512vl,avx512dq,avx512bw,avx2,fma")

namespace darknetpy::plan::int8::avx512 {

constexpr char kName[] = "AVX-512";
constexpr int kByteRows = 8, kWordRows = 9;

#include "cpu/plan/int8/simd/avx512.h"
#include "cpu/plan/int8/simd/types.h"
#include "cpu/plan/int8/simd/without_vnni.h"
#include "cpu/plan/int8/simd/table.h"

}  // namespace darknetpy::plan::int8::avx512

DK_END_TARGET

DK_BEGIN_TARGET("avx512f,avx512vl,avx512dq,avx512bw,avx2,fma,avx512vnni")

namespace darknetpy::plan::int8::avx512_vnni {

constexpr char kName[] = "AVX-512 VNNI";
constexpr int kByteRows = 9, kWordRows = 9;
constexpr float kWordsCost = 2.f;

#include "cpu/plan/int8/simd/avx512.h"
#include "cpu/plan/int8/simd/types.h"

DK_INLINE Ints dot_words(Ints sum, Ints a, Ints b) { return _mm512_dpwssd_epi32(sum, a, b); }
DK_INLINE Ints dot_bytes(Ints sum, Ints a, Ints b, Ints next_a, Ints next_b) {
  return _mm512_dpbusd_epi32(_mm512_dpbusd_epi32(sum, a, b), next_a, next_b);
}

#include "cpu/plan/int8/simd/table.h"

}  // namespace darknetpy::plan::int8::avx512_vnni

DK_END_TARGET

namespace darknetpy::plan::int8 {

const Kernels& avx512_kernels() { return avx512::kKernels; }
const Kernels& avx512_vnni_kernels() { return avx512_vnni::kKernels; }

}  // namespace darknetpy::plan::int8
#endif
