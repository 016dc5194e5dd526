// Batch norm for kernels that apply it to their input as they read it.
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
  int64_t channels_, period_;  // the columns hold the channels' values so many times
  Activation activation_;
  std::vector<float> mean_, inverse_, scale_, bias_;
};

}  // namespace darknetpy::cpu
