#include <stdexcept>

#include "cpu/plan/int8/filters.h"

namespace darknetpy::plan::int8 {

const Kernels* kernels_for([[maybe_unused]] int channels) {
#if defined(__x86_64__)
  const cpu::Isa isa = cpu::active_isa();
  if (isa == cpu::Isa::avx512 && cpu::has_vnni(isa)) return &avx512_vnni_kernels();
  if (isa == cpu::Isa::avx512 && channels > avx2_kernels().panel) return &avx512_kernels();
  if (isa != cpu::Isa::portable) {
    return cpu::has_vnni(cpu::Isa::avx2) ? &avx_vnni_kernels() : &avx2_kernels();
  }
#endif
  return nullptr;
}

Filters::Filters(const Kernels& kernels, const int8_t* from, std::array<int, 4> shape,
                 const float* its_scales, const float* its_biases)
    : kernels(kernels),
      count(shape[0]),
      channels(shape[1]),
      height(shape[2]),
      width(shape[3]),
      scales(its_scales, its_scales + count),
      biases(its_biases, its_biases + count),
      totals(count) {
  const int taps = height * width;
  for (int first = 0; first < channels; first += 8) {
    for (int tap = 0; tap < taps; ++tap) {
      quads.push_back({tap, first});
      if (channels > 4) quads.push_back({tap, first + 4});
    }
  }
  if (quads.size() % 2) quads.push_back({0, channels});
  weights = Buffer(panels() * panel_bytes() / 4);
  std::fill_n(panel(0), panels() * panel_bytes(), 0);
  for (int filter = 0; filter < count; ++filter, from += int64_t{channels} * taps) {
    int8_t* to = panel(filter / kernels.panel) + filter % kernels.panel * 4;
    int64_t above = 0, below = 0;
    for (size_t pair = 0; pair < quads.size(); pair += 2) {
      for (int half = 0; half < 4; half += 2) {
        int positive = 0, negative = 0;
        for (int i = 0; i < 4; ++i) {
          const Quad quad = quads[pair + i / 2];
          const int byte = half + i % 2, channel = quad.channel + byte;
          const int8_t weight = channel < channels ? from[channel * taps + quad.tap] : 0;
          to[(pair + i / 2) * kernels.panel * 4 + byte] = weight;
          positive += std::max<int>(weight, 0), negative += std::max(-weight, 0);
        }
        if (std::max(positive, negative) > 128) {
          throw std::invalid_argument("these 8-bit weights could saturate a sum of 16 bits");
        }
        above += positive, below += negative;
      }
    }
    totals[filter] = above - below;
    largest_sum = std::max(largest_sum, 255 * std::max(above, below));
  }
  if (largest_sum > INT32_MAX) {
    throw std::invalid_argument("these 8-bit weights could overflow a sum of 32 bits");
  }
}

}  // namespace darknetpy::plan::int8
