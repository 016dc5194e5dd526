#include "cpu/isa.h"
#include "kernels.h"

namespace darknetpy::kernels {

void momentum_update(Queue&, UpdateRule rule, int64_t count, float* weights, float* velocity,
                     float* gradient) {
  cpu::for_each_block(count, 1 << 15, [&](int64_t, int64_t begin, int64_t end) {
    cpu::vectorised([=] {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) update_weight(rule, weights[i], velocity[i], gradient[i]);
    });
  });
}

}  // namespace darknetpy::kernels
