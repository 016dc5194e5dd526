// The kernels for AVX-512.
#if defined(__x86_64__)
#include "cpu/plan/simd/prelude.h"

DK_BEGIN_TARGET("avx512f,avx512vl,avx512dq,avx512bw,avx2,fma")

namespace darknetpy::plan::avx512 {

#include "cpu/plan/simd/avx512.h"
#include "cpu/plan/simd/table.h"

}  // namespace darknetpy::plan::avx512

DK_END_TARGET

const darknetpy::plan::Kernels& darknetpy::plan::avx512_kernels() { return avx512::kKernels; }
#endif
