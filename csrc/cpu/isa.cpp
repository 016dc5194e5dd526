#include "cpu/isa.h"

#include <atomic>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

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

bool has_vnni([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  // Asked once, since a virtual machine takes long to answer; and directly, for older compilers.
  static const bool narrow = [] {
    unsigned a, b, c, d;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) && a >= 1 &&
           __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
  }();
  return isa == Isa::avx512 ? __builtin_cpu_supports("avx512vnni") : isa == Isa::avx2 && narrow;
#else
  return false;
#endif
}

static std::atomic<Isa> active{best_isa()};

Isa active_isa() { return active.load(std::memory_order_relaxed); }

void limit_isa(Isa widest) {
  const Isa best = best_isa();
  active = best == Isa::neon && widest != Isa::portable ? best : std::min(widest, best);
}

}  // namespace darknetpy::cpu
