// The 8-bit kernels of one instruction set, included as cpu/plan/simd/table.h is.

constexpr int kPanel = 2 * kLanes;

#include "cpu/plan/int8/simd/convert.h"
#include "cpu/plan/int8/simd/multiply.h"
#include "cpu/plan/int8/simd/transforms.h"

constexpr Kernels kKernels = {
    kName,
    kPanel,
    kWordsCost,
    multiply<true, kByteRows>,
    multiply<false, kWordRows>,
    to_floats,
    to_bytes,
    quantise,
    quantise_planes,
    expand_input,
    {expand_filters<0>, expand_filters<1>, expand_filters<2>, expand_filters<3>, expand_filters<4>,
     expand_filters<5>},
    reduce_output,
};
