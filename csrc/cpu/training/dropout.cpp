#include "cpu/training/dropout.h"

#include "cpu/isa.h"

namespace darknetpy::cpu {
namespace {

constexpr int64_t kBlock = 1 << 15;

uint32_t mix(uint32_t x) {
  x = (x ^ (x >> 16)) * 0x21f0aaad;
  x = (x ^ (x >> 15)) * 0x735a2d97;
  return x ^ (x >> 15);
}

void drop_run(const float* from, int count, uint32_t first, uint32_t key, int32_t limit, float scale, float* to) {
#pragma omp simd
  for (int i = 0; i < count; ++i) {
    to[i] = from[i] * (int32_t(mix(mix(first + i) ^ key) >> 8) >= limit ? scale : 0.f);
  }
}

}  // namespace

void drop_out(const float* in, int64_t images, int64_t values, const int32_t* keys, double probability,
              float* out) {
  const int32_t limit = int32_t(probability * (1 << 24));
  const float scale = float(1 / (1 - probability));
  const int64_t blocks = ceil_div(values, kBlock);
  parallel_for(images * blocks, [=](int64_t task, int) {
    const int64_t image = task / blocks, begin = task % blocks * kBlock;
    const uint32_t first = keys[2 * image] + uint32_t(begin), key = keys[2 * image + 1];
    const int count = int(std::min(kBlock, values - begin));
    const float* const from = in + image * values + begin;
    float* const to = out + image * values + begin;
    vectorised([=] { drop_run(from, count, first, key, limit, scale, to); });
  });
}

}  // namespace darknetpy::cpu
