#include "cpu/isa.h"

#include <atomic>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace darknetpy::cpu {

#if defined(__x86_64__)
namespace {

struct Features {
  Isa widest;
  bool narrow_vnni, wide_vnni;
};

// Asks the CPU itself: old compilers' builtins lack VNNI, and those of pip's clang find nothing.
Features ask_cpu() {
  const auto has_all = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned a, b, c, d, saved, unused;
  if (!__get_cpuid(1, &a, &b, &c, &d) || !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA)) return {};
  asm volatile("xgetbv" : "=a"(saved), "=d"(unused) : "c"(0));  // the registers that the system saves
  if (!has_all(saved, 0x06) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) || !(b & bit_AVX2)) return {};
  const bool wide = has_all(saved, 0xe0) &&
                    has_all(b, bit_AVX512F | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW);
  const bool wide_vnni = c & bit_AVX512VNNI;
  const bool narrow_vnni = a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && (a >> 4 & 1);
  return {wide ? Isa::avx512 : Isa::avx2, narrow_vnni, wide_vnni};
}

// Once, since a virtual machine takes long to answer.
const Features& features() {
  static const Features found = ask_cpu();
  return found;
}

}  // namespace
#endif

Isa best_isa() {
#if defined(__x86_64__)
  return features().widest;
#elif defined(__aarch64__)
  return Isa::neon;
#else
  return Isa::portable;
#endif
}

bool has_vnni([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::avx512 ? features().wide_vnni : isa == Isa::avx2 && features().narrow_vnni;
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
