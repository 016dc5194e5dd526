// Runs the formulas of math/heads.h over every prediction of a batch.
#include <array>

#include "cpu/isa.h"
#include "kernels.h"

namespace darknetpy::kernels {

constexpr int64_t kBlockPredictions = 256;

void head_loss(Queue&, const HeadSetup& setup, int64_t images, const float* raw,
               const float* truths, int capacity, float* delta, float* statistics) {
  const HeadGrid& grid = setup.grid;
  const int64_t each = grid.predictions();
  std::vector<BoxRows> lists(images);
  for (int64_t image = 0; image < images; ++image) {
    lists[image] = BoxRows::until_padding(truths + image * capacity * kTruthValues, capacity);
  }
  std::vector<std::array<float, kHeadStatistics>> partial(
      ceil_div(images * each, kBlockPredictions));
  with_head(setup, [&](const auto& head) {
    cpu::for_each_block(images * each, kBlockPredictions, [&](int64_t block, int64_t begin, int64_t end) {
      float sums[kHeadStatistics] = {};
      for (int64_t index = begin; index < end; ++index) {
        head.loss(raw + index * grid.values, cell_of(grid, index % each), lists[index / each],
                  delta + index * grid.values, sums);
      }
      std::copy(sums, sums + kHeadStatistics, partial[block].begin());
    });
  });
  for (int which = 0; which < kHeadStatistics; ++which) {
    double total = 0;
    for (const auto& sums : partial) total += sums[which];
    statistics[which] = total;
  }
}

void head_decode(Queue&, const HeadSetup& setup, int64_t images, const float* raw,
                 const float* frames, float threshold, float* rows) {
  const HeadGrid& grid = setup.grid;
  const int64_t each = grid.predictions();
  with_head(setup, [&](const auto& head) {
    const int width = kRowHeader + head.classes();
    cpu::for_each_block(images * each, kBlockPredictions, [&](int64_t, int64_t begin, int64_t end) {
      for (int64_t index = begin; index < end; ++index) {
        head.decode(raw + index * grid.values, cell_of(grid, index % each),
                    frames + 4 * (index / each), threshold, rows + index * width);
      }
    });
  });
}

}  // namespace darknetpy::kernels
