// Batch norm for kernels that apply it, or its gradient, as they read.
#pragma once

#include <vector>

#include "kernels.h"

namespace darknetpy::cpu {

// Does what kernels::normalise_activate does, for a run of pixels and on the calling thread.
class Normaliser {
 public:
  Normaliser(const Normalisation&, int64_t channels);
  void operator()(const float* from, int64_t from_pixel, int64_t pixels, float* to, int64_t to_pixel) const;

 private:
  friend class NormGradient;

  int64_t channels_, period_;  // the columns hold the channels' values so many times
  Activation activation_;
  std::vector<float> mean_, inverse_, scale_, bias_;
};

// Does the same for kernels::normalise_backward_input. The matrices must outlive it.
class NormGradient {
 public:
  NormGradient(Matrix gradient, Matrix x, const Normalisation&, const float* sums, float inverse_count);
  void operator()(int64_t first_pixel, int64_t pixels, float* to, int64_t to_pixel) const;

 private:
  Matrix gradient_, x_;
  Normaliser norm_;
  std::vector<float> of_bias_, of_scale_;  // the sums' means, as columns
};

}  // namespace darknetpy::cpu
