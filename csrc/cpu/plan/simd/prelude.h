// All that the kernels include. It comes before a target is set, so that no function which other
// files share is compiled with instructions that the CPU may lack.
#pragma once

#if defined(__x86_64__)
#include <immintrin.h>
#else
#include <arm_neon.h>
#endif

#include <algorithm>
#include <iterator>

#include "cpu/plan/kernels.h"
#include "cpu/plan/winograd_matrices.h"

#define DK_PRAGMA(text) _Pragma(#text)
#define DK_UNROLL DK_PRAGMA(GCC unroll 16)

#if defined(DK_EMULATED_VECTORS)  // by tests/cpu
#define DK_BEGIN_TARGET(features)
#define DK_END_TARGET
#elif defined(__clang__)
#define DK_BEGIN_TARGET(features) \
  DK_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define DK_END_TARGET DK_PRAGMA(clang attribute pop)
#else
#define DK_BEGIN_TARGET(features) DK_PRAGMA(GCC push_options) DK_PRAGMA(GCC target(features))
#define DK_END_TARGET DK_PRAGMA(GCC pop_options)
#endif
