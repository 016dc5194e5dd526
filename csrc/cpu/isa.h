// The instruction set, chosen at run time.
#pragma once

#include "cpu/threads.h"

namespace darknetpy::cpu {

enum class Isa { portable, avx2, avx512, neon };

Isa best_isa();    // the widest that this CPU has
Isa active_isa();  // best_isa() unless limit_isa lowered it
void limit_isa(Isa widest);  // one of another architecture limits nothing

// Whether the CPU has dot products of bytes for the vectors of this instruction set.
bool has_vnni(Isa);

// How far ahead a pass over memory asks for it. The CPU's own prefetching stops at each page's end.
constexpr int64_t kFloatsAhead = 768;

// Asks for the cache lines of these floats, which need not exist.
inline void fetch(const float* from, int64_t count) {
  for (int64_t i = 0; i < count; i += 16) __builtin_prefetch(from + i);
}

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

}  // namespace darknetpy::cpu
