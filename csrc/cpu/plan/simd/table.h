// The kernels of one instruction set. Its file includes this inside its own namespace, after
// defining Vector and the operations on it; hence the headers below have no include guards.

constexpr int kPanel = 2 * kLanes;
alignas(64) constexpr float kZeros[kPanel] = {};

// Into the second-level cache. The address need not be valid.
DK_INLINE void fetch_soon(const void* address) { __builtin_prefetch(address, 0, 2); }

DK_INLINE Vector leak(Vector value, Vector slope) { return larger(value * slope, value); }

#include "cpu/plan/simd/activations.h"
#include "cpu/plan/simd/multiply.h"
#include "cpu/plan/simd/pixels.h"
#include "cpu/plan/simd/transforms.h"

constexpr WinogradVariant kTilings[] = {tiling<kFourOutputs>(), tiling<kFiveOutputs>(),
                               tiling<kSixOutputs>(), tiling<kFourStrided>()};

constexpr Kernels kKernels = {
    kLanes,   kPanel,
    multiply, activate_add,
    maximum,  {{depthwise<3, 1>, depthwise<3, 2>}, {depthwise<5, 1>, depthwise<5, 2>}},
    kTilings, int(std::size(kTilings)),
};
