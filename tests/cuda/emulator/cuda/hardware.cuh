// Stands in for csrc/cuda/hardware.cuh, and for as much of CUDA's headers as the kernels use.
// Tensor-core fragments are laid out as the PTX manual has them.
#pragma once

#include <cmath>
#include <cstring>
#include <stdexcept>
#include <type_traits>

#include "scheduler.h"

#define DK_DEVICE inline
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define __global__
#define __launch_bounds__(...)

struct alignas(16) uint4 {
  uint32_t x, y, z, w;
};

inline uint32_t __float_as_uint(float value) { return __builtin_bit_cast(uint32_t, value); }
ALWAYS_INLINE float __uint_as_float(uint32_t bits) { return __builtin_bit_cast(float, bits); }
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline float rsqrtf(float value) { return float(1 / std::sqrt(double{value})); }
#define __expf(value) expf(value)  // glibc has the name already
inline float __fdividef(float above, float below) { return above / below; }
inline int atomicAdd(int* total, int more) { return __atomic_fetch_add(total, more, __ATOMIC_RELAXED); }

struct __half {
  uint16_t bits;
};

struct __nv_bfloat16 {
  uint16_t bits;
};

using Shorts = short __attribute__((vector_size(16)));
using Floats = float __attribute__((vector_size(16)));
ALWAYS_INLINE float __half2float(__half value) { return __builtin_ia32_vcvtph2ps(Shorts{short(value.bits)})[0]; }
inline __half __float2half_rn(float value) { return {uint16_t(__builtin_ia32_vcvtps2ph(Floats{value}, 0)[0])}; }
ALWAYS_INLINE float __bfloat162float(__nv_bfloat16 value) { return __uint_as_float(uint32_t{value.bits} << 16); }
inline __nv_bfloat16 __float2bfloat16_rn(float value) {
  const uint32_t bits = __float_as_uint(value);
  return {uint16_t(value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

inline void __syncthreads(int line = __builtin_LINE()) { emulator::block_barrier(line); }
inline void __syncwarp(int line = __builtin_LINE()) { emulator::warp_barrier(line); }

inline const emulator::Offer* exchange_in(unsigned mask, uint64_t word, int line) {
  if (mask != 0xffffffffu) emulator::fail("only whole warps are emulated");
  return emulator::exchange({{word}}, line);
}

inline float __shfl_xor_sync(unsigned mask, float value, int distance, int line = __builtin_LINE()) {
  const auto* lanes = exchange_in(mask, __float_as_uint(value), line);
  return __uint_as_float(lanes[threadIdx.x % 32 ^ distance].words[0]);
}

inline unsigned __ballot_sync(unsigned mask, bool vote, int line = __builtin_LINE()) {
  const auto* lanes = exchange_in(mask, vote, line);
  unsigned votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= unsigned(lanes[lane].words[0]) << lane;
  return votes;
}

namespace darknetpy::cuda {

template <class... Parameters>
void start_kernel(void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes, void*,
                  Parameters... arguments) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...), "a launch copies bytes");
  auto call = [=] { kernel(arguments...); };
  emulator::run_grid(grid, threads, shared_bytes,
                     [](void* context) { (*static_cast<decltype(call)*>(context))(); }, &call);
}

inline void fill_with_zeros(void* memory, size_t bytes, void*) { memset(memory, 0, bytes); }

using emulator::block_memory;

inline void store(uint4* global, uint4 bits) { *global = bits; }

inline void start_copy(uint4* target, const void* source, bool real) {
  emulator::Copies& copies = emulator::own_copies();
  if (copies.started - copies.landed == copies.kMost) emulator::fail("too many copies in flight");
  copies.waiting[copies.started++ % copies.kMost] = {target, real ? source : nullptr, copies.groups};
  *target = {~0u, ~0u, ~0u, ~0u};
}

inline void close_copy_group() { ++emulator::own_copies().groups; }

template <int Pending>
void await_copies() {
  emulator::Copies& copies = emulator::own_copies();
  for (; copies.landed < copies.started; ++copies.landed) {
    const auto& copy = copies.waiting[copies.landed % copies.kMost];
    if (copy.group >= copies.groups - Pending) break;
    *static_cast<uint4*>(copy.target) = copy.source ? *static_cast<const uint4*>(copy.source) : uint4{};
  }
}

inline void load_matrices(uint32_t (&words)[4], const uint4* row, int line = __builtin_LINE()) {
  const auto* lanes = emulator::exchange({{reinterpret_cast<uint64_t>(row)}}, line);
  const int lane = threadIdx.x % 32;
  for (int matrix = 0; matrix < 4; ++matrix) {
    const uint64_t address = lanes[8 * matrix + lane / 4].words[0];
    if (address % 16) emulator::fail("a row of ldmatrix is not aligned");
    words[matrix] = reinterpret_cast<const uint32_t*>(address)[lane % 4];
  }
}

inline uint32_t round_to_tf32(uint32_t word) {
  return std::isfinite(__uint_as_float(word)) ? (word + 0x1000) & ~0x1fffu : word;
}

template <class T>
ALWAYS_INLINE float multiply_words(uint32_t a, uint32_t b) {
  if constexpr (std::is_same_v<T, float>) {
    return __uint_as_float(a & ~0x1fffu) * __uint_as_float(b & ~0x1fffu);
  } else {
    float sum = 0;
    for (int shift = 0; shift < 32; shift += 16) {
      const T left{uint16_t(a >> shift)}, right{uint16_t(b >> shift)};
      if constexpr (std::is_same_v<T, __half>) sum += __half2float(left) * __half2float(right);
      else sum += __bfloat162float(left) * __bfloat162float(right);
    }
    return sum;
  }
}

// It touches only registers, so the sanitizers would just slow it down.
template <class T>
__attribute__((no_sanitize("address", "undefined", "thread"), noinline)) void multiply_tile(
    float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1, int line = __builtin_LINE()) {
  const auto* lanes = emulator::exchange({{a[0], a[1], a[2], a[3], b0, b1}}, line);
  const int lane = threadIdx.x % 32;
  for (int index = 0; index < 4; ++index) {
    const int row = lane / 4 + 8 * (index / 2), column = 2 * (lane % 4) + index % 2;
    for (int word = 0; word < 8; ++word) {
      sums[index] += multiply_words<T>(lanes[4 * (row % 8) + word % 4].words[row / 8 + word / 4 * 2],
                                       lanes[4 * column + word % 4].words[4 + word / 4]);
    }
  }
}

}  // namespace darknetpy::cuda
