#include "cpu/plan/filters.h"

#include <stdexcept>

namespace darknetpy::plan {

const Kernels& kernels_for([[maybe_unused]] int channels) {
#if defined(__x86_64__)
  const cpu::Isa isa = cpu::active_isa();
  if (isa == cpu::Isa::avx512 && channels > avx2_kernels().lanes) return avx512_kernels();
  if (isa != cpu::Isa::portable) return avx2_kernels();
#elif defined(__aarch64__)
  if (cpu::active_isa() == cpu::Isa::neon) return neon_kernels();
#endif
  throw std::invalid_argument("there are no tuned convolutions for this instruction set");
}

Filters::Filters(const WeightView& view, const float* biases, Buffer spare)
    : kernels(kernels_for(view.filters)),
      count(view.filters),
      channels(view.channels),
      height(view.height),
      width(view.width),
      weights(spare.size() >= floats() ? std::move(spare) : Buffer(floats())),
      bias(panels() * kernels.panel) {
  std::fill_n(bias.data(), bias.size(), 0.f);
  if (biases) std::copy_n(biases, count, bias.data());
  const int64_t block = ceil_div(16384, panel_floats());
  cpu::for_each_block(panels(), block, [&](int64_t, int64_t first, int64_t end) {
    for (int64_t index = first; index < end; ++index) {
      float* to = weights.data() + index * panel_floats();
      if (columns(index) < kernels.panel) std::fill_n(to, panel_floats(), 0.f);
      for_each_weight(view, kernels.panel, index,
                      [to](int64_t at, float weight) { to[at] = weight; });
    }
  });
}

}  // namespace darknetpy::plan
