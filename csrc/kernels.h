// The kernels behind the tensor ops. csrc/cpu and csrc/cuda each define all of them, and
// csrc/bind/ops/tensor_ops.cpp, compiled once for each, checks shapes before it calls them.
#pragma once

#include "math/activation.h"
#include "math/heads.h"
#include "math/resize.h"
#include "math/update.h"

namespace darknetpy {

struct AlignedLoss;  // math/aligned.h
struct CandidateRating;

enum class Dtype { float32, float16, bfloat16 };

// Channels-last activations: one row a pixel. `stride` exceeds `columns` in a slice of a route.
struct Matrix {
  void* data;
  int64_t rows, columns, stride;
  Dtype dtype;
};

constexpr float kNormEpsilon = 1e-5f;

// Per channel.
struct Normalisation {
  const float *mean, *variance, *scale, *bias;
  Activation activation;
};

// Where a kernel runs.
class Queue {
 public:
  virtual void* stream() const = 0;        // a cudaStream_t; null on the CPU
  virtual void* scratch(int64_t bytes) = 0;  // aligned device memory, valid until the op returns

 protected:
  ~Queue() = default;
};

namespace kernels {

// moments: (2, columns), the mean and the biased variance.
void channel_moments(Queue&, Matrix x, float* moments);

void normalise_activate(Queue&, Matrix x, Normalisation, Matrix y);

// sums: (2, columns), the gradients of the bias and of the scale.
void normalise_backward_sums(Queue&, Matrix gradient, Matrix x, Normalisation, float* sums);

// `inverse_count` is 1 / the rows behind the moments, or 0 if they were constants.
void normalise_backward_input(Queue&, Matrix gradient, Matrix x, Normalisation, const float* sums,
                              float inverse_count, Matrix x_gradient);

// truths: (images, capacity, kTruthValues). delta: like raw. statistics: (kHeadStatistics,).
void head_loss(Queue&, const HeadSetup&, int64_t images, const float* raw, const float* truths,
               int capacity, float* delta, float* statistics);

// The two passes of the fast recipe's loss. Ratings are (images, capacity); `earlier` may be null.
void rate_candidates(Queue&, const AlignedLoss&, int64_t images, const float* raw,
                     const float* truths, int capacity, const CandidateRating* earlier,
                     CandidateRating* ratings);

void aligned_loss(Queue&, const AlignedLoss&, int64_t images, const float* raw, const float* truths,
                  int capacity, const CandidateRating* ratings, float* delta, float* statistics);

// frames: (images, 4), see write_box. rows: (images, predictions, kRowHeader + classes).
void head_decode(Queue&, const HeadSetup&, int64_t images, const float* raw, const float* frames,
                 float threshold, float* rows);

// kept: (images, predictions, classes), the scores of `rows` with the suppressed ones zeroed.
// Rows without objectness are skipped, and of equal scores the earlier row wins.
void nms(Queue&, const float* rows, int64_t images, int64_t predictions, int64_t classes,
              float limit, float exponent, float* kept);

void momentum_update(Queue&, UpdateRule, int64_t count, float* weights, float* velocity,
                     float* gradient);

struct ImageShape {
  int height, width, channels;
};

// Both images are (height, width, channels).
void resize_image(Queue&, const uint8_t* source, ImageShape source_shape, Placement, float* target,
                  ImageShape target_shape);

}  // namespace kernels
}  // namespace darknetpy
