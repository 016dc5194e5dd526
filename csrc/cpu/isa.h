// The instruction set, chosen at run time, and the threads.
#pragma once

#include <algorithm>
#include <cstdint>

namespace darknetpy::cpu {

enum class Isa { portable, avx2, avx512 };

Isa best_isa();    // the widest that this CPU has
Isa active_isa();  // best_isa() unless limit_isa lowered it
void limit_isa(Isa widest);

// `flatten` inlines all that the body calls, so each copy is compiled for its own instruction set
// and no shared function is left holding instructions that another CPU lacks.
#if defined(__x86_64__)
template <class Body>
__attribute__((target("avx2,fma"), flatten)) void run_avx2(const Body& body) {
  body();
}

template <class Body>
__attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,avx2,fma"), flatten)) void run_avx512(
    const Body& body) {
  body();
}
#endif

// Runs plain loops as the compiler vectorised them for the active instruction set.
template <class Body>
void vectorised(const Body& body) {
#if defined(__x86_64__)
  if (active_isa() == Isa::avx512) return run_avx512(body);
  if (active_isa() == Isa::avx2) return run_avx2(body);
#endif
  body();
}

inline int64_t count_blocks(int64_t count, int64_t block) { return (count + block - 1) / block; }

// Calls body(index, begin, end) for each block of [0, count), on torch's OpenMP threads. Blocks
// do not depend on the number of threads, so neither do sums that are merged in their order.
template <class Body>
void for_each_block(int64_t count, int64_t block, const Body& body) {
  const int64_t blocks = count_blocks(count, block);
#pragma omp parallel for schedule(static) if (blocks > 1)
  for (int64_t index = 0; index < blocks; ++index) {
    body(index, index * block, std::min(count, (index + 1) * block));
  }
}

}  // namespace darknetpy::cpu
