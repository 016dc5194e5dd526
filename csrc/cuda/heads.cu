// Runs the formulas of math/heads.h and math/aligned.h, with a thread for each prediction or truth.
#include "cuda/reduce.cuh"
#include "math/aligned.h"

namespace darknetpy::cuda {
namespace {

constexpr int kHeadThreads = 64;
constexpr int kWidestStaged = 160;  // floats a prediction: 40 KB a block

using Statistics = Sums<kHeadStatistics>;

Launch head_launch(int64_t predictions, int width) {
  const size_t staged = width <= kWidestStaged ? kHeadThreads * width * sizeof(float) : 0;
  return {ceil_div(predictions, kHeadThreads), kHeadThreads, staged};
}

// Calls body(prediction, its `width` results). Threads would write far apart, so the block's
// results are gathered in shared memory, where they fit, and stored side by side.
template <class Body>
DK_DEVICE void for_own_prediction(int64_t predictions, int width, float* results, Body body) {
  const int64_t first = int64_t{blockIdx.x} * kHeadThreads, own = first + threadIdx.x;
  const bool staged = width <= kWidestStaged;
  float* tile = staged ? static_cast<float*>(block_memory()) : results + first * width;
  if (own < predictions) body(own, tile + int64_t{threadIdx.x} * width);
  if (!staged) return;
  __syncthreads();
  const int count = int(predictions - first < kHeadThreads ? predictions - first : kHeadThreads);
  for (int index = threadIdx.x; index < count * width; index += kHeadThreads) {
    results[first * width + index] = tile[index];
  }
}

// Calls loss(its input, its cell, its image, the image's truths, its delta, sums) for a prediction.
template <class Loss>
DK_DEVICE void own_loss(const HeadGrid& grid, int64_t predictions, const float* raw, const float* truths,
                        int capacity, float* delta, Statistics* partials, Loss loss) {
  const int64_t each = grid.predictions();
  Statistics sums{};
  for_own_prediction(predictions, grid.values, delta, [&](int64_t index, float* own) {
    const float* listed = truths + index / each * capacity * kTruthValues;
    loss(raw + index * grid.values, cell_of(grid, index % each), index / each,
         BoxRows::until_padding(listed, capacity), own, sums);
  });
  merge_in_warp(sums, 1);
  if (threadIdx.x % kWarp == 0) partials[thread_in_grid() / kWarp] = sums;
}

template <class Head>
__global__ void __launch_bounds__(kHeadThreads, 1)
    prediction_losses(Head head, int64_t predictions, const float* raw, const float* truths,
                      int capacity, float* delta, Statistics* partials) {
  own_loss(head.grid, predictions, raw, truths, capacity, delta, partials,
           [&](const float* input, Cell cell, int64_t, BoxRows rows, float* own, Statistics& sums) {
             head.loss(input, cell, rows, own, sums.values);
           });
}

__global__ void __launch_bounds__(kHeadThreads, 1)
    aligned_losses(AlignedLoss loss, int64_t predictions, const float* raw, const float* truths,
                   int capacity, const CandidateRating* ratings, float* delta, Statistics* partials) {
  own_loss(loss.head.grid, predictions, raw, truths, capacity, delta, partials,
           [&](const float* input, Cell cell, int64_t image, BoxRows rows, float* own, Statistics& sums) {
             loss.loss(input, cell, rows, ratings + image * capacity, own, sums.values);
           });
}

__global__ void __launch_bounds__(kHeadThreads, 1)
    candidate_ratings(AlignedLoss loss, int64_t slots, const float* raw, const float* truths,
                      int capacity, const CandidateRating* earlier, CandidateRating* ratings) {
  const int64_t slot = thread_in_grid();
  if (slot >= slots) return;
  const int64_t image = slot / capacity, values = loss.head.grid.predictions() * loss.head.grid.values;
  const BoxRows rows = BoxRows::until_padding(truths + image * capacity * kTruthValues, capacity);
  const CandidateRating before = earlier ? earlier[slot] : CandidateRating{};
  ratings[slot] = loss.rate(raw + image * values, rows, int(slot % capacity), before);
}

template <class Head>
__global__ void __launch_bounds__(kHeadThreads, 1)
    decode_predictions(Head head, int64_t predictions, const float* raw, const float* frames,
                       float threshold, float* rows) {
  const int64_t each = head.grid.predictions();
  for_own_prediction(predictions, kRowHeader + head.classes(), rows, [&](int64_t index, float* row) {
    head.decode(raw + index * head.grid.values, cell_of(head.grid, index % each),
                frames + 4 * (index / each), threshold, row);
  });
}

}  // namespace
}  // namespace darknetpy::cuda

namespace darknetpy::kernels {

using namespace cuda;

void head_loss(Queue& queue, const HeadSetup& setup, int64_t images, const float* raw,
               const float* truths, int capacity, float* delta, float* statistics) {
  const int64_t predictions = images * setup.grid.predictions();
  const Launch shape = head_launch(predictions, setup.grid.values);
  const int64_t warps = shape.blocks[0] * (kHeadThreads / kWarp);
  Statistics* partials = scratch<Statistics>(queue, warps);
  with_head(setup, [&](auto head) {
    launch(queue, prediction_losses<decltype(head)>, shape, head, predictions, raw, truths, capacity,
           delta, partials);
  });
  report_totals(queue, partials, 1, warps, statistics);
}

void rate_candidates(Queue& queue, const AlignedLoss& loss, int64_t images, const float* raw,
                     const float* truths, int capacity, const CandidateRating* earlier,
                     CandidateRating* ratings) {
  const int64_t slots = images * capacity;
  launch(queue, candidate_ratings, {ceil_div(slots, kHeadThreads), kHeadThreads}, loss, slots, raw,
         truths, capacity, earlier, ratings);
}

void aligned_loss(Queue& queue, const AlignedLoss& loss, int64_t images, const float* raw,
                  const float* truths, int capacity, const CandidateRating* ratings, float* delta,
                  float* statistics) {
  const int64_t predictions = images * loss.head.grid.predictions();
  const Launch shape = head_launch(predictions, loss.head.grid.values);
  const int64_t warps = shape.blocks[0] * (kHeadThreads / kWarp);
  Statistics* partials = scratch<Statistics>(queue, warps);
  launch(queue, aligned_losses, shape, loss, predictions, raw, truths, capacity, ratings, delta, partials);
  report_totals(queue, partials, 1, warps, statistics);
}

void head_decode(Queue& queue, const HeadSetup& setup, int64_t images, const float* raw,
                 const float* frames, float threshold, float* rows) {
  const int64_t predictions = images * setup.grid.predictions();
  with_head(setup, [&](auto head) {
    launch(queue, decode_predictions<decltype(head)>,
           head_launch(predictions, kRowHeader + head.classes()), head, predictions, raw, frames,
           threshold, rows);
  });
}

}  // namespace darknetpy::kernels
