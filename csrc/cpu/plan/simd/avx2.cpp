// The kernels for AVX2.
#if defined(__x86_64__)
#include "cpu/plan/simd/prelude.h"

DK_BEGIN_TARGET("avx2,fma")

namespace darknetpy::plan::avx2 {

#include "cpu/plan/simd/avx2.h"
#include "cpu/plan/simd/table.h"

}  // namespace darknetpy::plan::avx2

DK_END_TARGET

const darknetpy::plan::Kernels& darknetpy::plan::avx2_kernels() { return avx2::kKernels; }
#endif
