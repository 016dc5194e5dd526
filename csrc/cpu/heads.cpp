// Runs the formulas of math/heads.h and math/aligned.h over every prediction of a batch.
#include <array>

#include "cpu/isa.h"
#include "kernels.h"
#include "math/aligned.h"

namespace darknetpy::kernels {
namespace {

constexpr int64_t kBlockPredictions = 256;

// Calls loss(prediction, its image, the image's truths, sums), and adds up the sums in a fixed order.
template <class Loss>
void sum_losses(const HeadGrid& grid, int64_t images, const float* truths, int capacity,
                float* statistics, const Loss& loss) {
  const int64_t each = grid.predictions();
  std::vector<BoxRows> lists(images);
  for (int64_t image = 0; image < images; ++image) {
    lists[image] = BoxRows::until_padding(truths + image * capacity * kTruthValues, capacity);
  }
  std::vector<std::array<float, kHeadStatistics>> partial(
      ceil_div(images * each, kBlockPredictions));
  cpu::for_each_block(images * each, kBlockPredictions, [&](int64_t block, int64_t begin, int64_t end) {
    float sums[kHeadStatistics] = {};
    for (int64_t index = begin; index < end; ++index) loss(index, index / each, lists[index / each], sums);
    std::copy(sums, sums + kHeadStatistics, partial[block].begin());
  });
  for (int which = 0; which < kHeadStatistics; ++which) {
    double total = 0;
    for (const auto& sums : partial) total += sums[which];
    statistics[which] = total;
  }
}

}  // namespace

void head_loss(Queue&, const HeadSetup& setup, int64_t images, const float* raw,
               const float* truths, int capacity, float* delta, float* statistics) {
  const HeadGrid& grid = setup.grid;
  with_head(setup, [&](const auto& head) {
    sum_losses(grid, images, truths, capacity, statistics, [&](int64_t index, int64_t, BoxRows rows, auto& sums) {
      head.loss(raw + index * grid.values, cell_of(grid, index % grid.predictions()), rows,
                delta + index * grid.values, sums);
    });
  });
}

void rate_candidates(Queue&, const AlignedLoss& loss, int64_t images, const float* raw,
                     const float* truths, int capacity, const CandidateRating* earlier,
                     CandidateRating* ratings) {
  const int64_t values = loss.head.grid.predictions() * loss.head.grid.values;
  cpu::for_each_block(images, 1, [&](int64_t image, int64_t, int64_t) {
    const int64_t first = image * capacity;
    const BoxRows rows = BoxRows::until_padding(truths + first * kTruthValues, capacity);
    for (int index = 0; index < capacity; ++index) {
      const CandidateRating before = earlier ? earlier[first + index] : CandidateRating{};
      ratings[first + index] = loss.rate(raw + image * values, rows, index, before);
    }
  });
}

void aligned_loss(Queue&, const AlignedLoss& loss, int64_t images, const float* raw,
                  const float* truths, int capacity, const CandidateRating* ratings, float* delta,
                  float* statistics) {
  const HeadGrid& grid = loss.head.grid;
  sum_losses(grid, images, truths, capacity, statistics, [&](int64_t index, int64_t image, BoxRows rows, auto& sums) {
    loss.loss(raw + index * grid.values, cell_of(grid, index % grid.predictions()), rows,
              ratings + image * capacity, delta + index * grid.values, sums);
  });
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
