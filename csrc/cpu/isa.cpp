#include "cpu/isa.h"

#include <atomic>

namespace darknetpy::cpu {

Isa best_isa() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::portable;
  const bool wide = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                    __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return wide ? Isa::avx512 : Isa::avx2;
#elif defined(__aarch64__)
  return Isa::neon;
#else
  return Isa::portable;
#endif
}

static std::atomic<Isa> active{best_isa()};

Isa active_isa() { return active.load(std::memory_order_relaxed); }

void limit_isa(Isa widest) {
  const Isa best = best_isa();
  active = best == Isa::neon && widest != Isa::portable ? best : std::min(widest, best);
}

}  // namespace darknetpy::cpu
