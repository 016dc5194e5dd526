// All that only nvcc understands: launches, shared memory and inline PTX. The tests replace this
// one file with an emulation, and so run every other file of this folder unchanged on a CPU.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>
#include <stdexcept>
#include <string>
#include <type_traits>

#define DK_DEVICE __device__ __forceinline__

namespace darknetpy::cuda {

inline void check(cudaError_t error) {
  if (error != cudaSuccess) {
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(error));
  }
}

template <class... Parameters>
void start_kernel(void (*kernel)(Parameters...), dim3 grid, int threads, size_t shared_bytes,
                  void* stream, Parameters... arguments) {
  kernel<<<grid, threads, shared_bytes, static_cast<cudaStream_t>(stream)>>>(arguments...);
  check(cudaGetLastError());
}

inline void fill_with_zeros(void* memory, size_t bytes, void* stream) {
  check(cudaMemsetAsync(memory, 0, bytes, static_cast<cudaStream_t>(stream)));
}

// The bytes that the launch asked for. Kernels have no other shared memory.
DK_DEVICE void* block_memory() {
  extern __shared__ uint4 dynamic_shared_memory[];
  return dynamic_shared_memory;
}

// As one access, which nvcc would split if the values were 16 bits wide.
DK_DEVICE void store(uint4* global, uint4 bits) {
  asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(__cvta_generic_to_global(global)),
               "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
               : "memory");
}

// Starts to copy 16 bytes to shared memory, or to write zeros there unless `real`.
DK_DEVICE void start_copy(uint4* target, const void* source, bool real) {
#if __CUDA_ARCH__ >= 800
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(target));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address),
               "l"(__cvta_generic_to_global(source)), "r"(real ? 16 : 0)
               : "memory");
#else
  *target = real ? *static_cast<const uint4*>(source) : make_uint4(0, 0, 0, 0);
#endif
}

DK_DEVICE void close_copy_group() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for this thread's copies, but for those of its latest `Pending` groups.
template <int Pending>
DK_DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

// Lanes 8m to 8m + 7 name the rows of matrix m. Lane l gets word l % 4 of row l / 4 of each.
DK_DEVICE void load_matrices(uint32_t (&words)[4], const uint4* row) {
#if __CUDA_ARCH__ >= 750
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(row));
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(address)
               : "memory");
#else
  words[0] = words[1] = words[2] = words[3] = 0;
#endif
}

// Tensor cores would cut a float's low bits off, which shrinks every product.
DK_DEVICE uint32_t round_to_tf32(uint32_t word) {
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(word) : "f"(__uint_as_float(word)));
#endif
  return word;
}

// One warp adds a (16 rows, 8 words) times the transpose of b (8 rows, 8 words) to `sums`.
// Lane 4g + t holds words t and t + 4: of a's rows g and g + 8 in the order (g, t), (g + 8, t),
// (g, t + 4), (g + 8, t + 4), and of b's row g. Its sums are columns 2t and 2t + 1 of rows g, g + 8.
// A card without tensor cores for T gives NaN.
template <class T>
DK_DEVICE void multiply_tile(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define DK_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#if __CUDA_ARCH__ >= 800
#define DK_MMA(shape, type)                                                    \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 " \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : DK_SUMS                                                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (std::is_same_v<T, float>) {
    DK_MMA("m16n8k8", "tf32");
  } else if constexpr (std::is_same_v<T, __half>) {
    DK_MMA("m16n8k16", "f16");
  } else {
    DK_MMA("m16n8k16", "bf16");
  }
#undef DK_MMA
#else
#if __CUDA_ARCH__ >= 750
  if constexpr (std::is_same_v<T, __half>) {
#pragma unroll
    for (int part = 0; part < 2; ++part) {
      asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                   "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                   : DK_SUMS
                   : "r"(a[2 * part]), "r"(a[2 * part + 1]), "r"(part ? b1 : b0));
    }
  } else
#endif
  {
    sums[0] = sums[1] = sums[2] = sums[3] = __uint_as_float(0x7fc00000u);
  }
#endif
#undef DK_SUMS
}

}  // namespace darknetpy::cuda
