// Pools and copies of bytes. A value's levels rise with it, so these need not know them.
#include <cstring>

#include "cpu/plan/int8/steps.h"

namespace darknetpy::plan::int8 {
namespace {

using Sixteen = uint8_t __attribute__((vector_size(16)));  // which every CPU has registers for

template <class Bytes, int Count>
void maximum(const uint8_t* in, const Patch& window, uint8_t* out) {
  Bytes best[Count] = {};
  for (int y = window.top; y < window.bottom; ++y) {
    for (int x = window.left; x < window.right; ++x) {
      const uint8_t* pixel = in + (window.origin + y * window.row + x * window.pixel);
      for (int i = 0; i < Count; ++i) {
        Bytes value;
        std::memcpy(&value, pixel + i * sizeof value, sizeof value);
        best[i] = value > best[i] ? value : best[i];
      }
    }
  }
  std::memcpy(out, best, sizeof best);
}

}  // namespace

std::unique_ptr<Step> max_pool(const Geometry& g) {
  return by_rows("int8 pool", g.out, [=](const Operands& operands, int64_t n, int y) {
    const int channels = g.out.channels;
    for (int x = 0; x < g.out.width; ++x) {
      const Patch window = g.in.patch(nullptr, n, y * g.down.stride - g.down.padding,
                                      x * g.across.stride - g.across.padding, g.down.size);
      const uint8_t* in = as_bytes(operands.in);
      uint8_t* out = as_bytes(operands.out) + g.out.at(n, y, x);
      int c = 0;
      for (; c + 64 <= channels; c += 64) maximum<Sixteen, 4>(in + c, window, out + c);
      for (; c + 16 <= channels; c += 16) maximum<Sixteen, 1>(in + c, window, out + c);
      for (; c < channels; ++c) maximum<uint8_t, 1>(in + c, window, out + c);
    }
  });
}

std::unique_ptr<Step> upsample(const Geometry& g) {
  return by_rows("int8 copy", g.out, [=](const Operands& operands, int64_t n, int y) {
    const uint8_t* in = as_bytes(operands.in) + g.in.at(n, y / g.down.stride);
    uint8_t* out = as_bytes(operands.out) + g.out.at(n, y);
    for (int x = 0; x < g.in.width; ++x, in += g.in.pixel) {
      for (int i = 0; i < g.across.stride; ++i, out += g.out.pixel) {
        std::memcpy(out, in, g.in.channels);
      }
    }
  });
}

}  // namespace darknetpy::plan::int8
