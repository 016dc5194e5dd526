// The steps on 8-bit values. The Layout of such a value counts bytes, not floats.
#pragma once

#include "cpu/plan/int8/filters.h"

namespace darknetpy::plan::int8 {

struct Convolution {
  Geometry g;
  const Filters& filters;
  Epilogue epilogue;  // whose residual is floats
  QuantParams in, out;     // `out` is empty for a result in floats
  bool reads_floats;  // and rounds them to `in` itself; up to four channels may then be planar
};

// By the algorithm that should be fastest for this shape.
std::unique_ptr<Step> convolution(const Convolution&);

std::unique_ptr<Step> direct_convolution(const Convolution&);
std::unique_ptr<Step> winograd_convolution(const Convolution&);

// Whether Winograd's algorithm gives the exact sums here.
bool suits_winograd(const Convolution&);

std::unique_ptr<Step> max_pool(const Geometry&);
std::unique_ptr<Step> upsample(const Geometry&);

inline uint8_t* as_bytes(float* data) { return reinterpret_cast<uint8_t*>(data); }

}  // namespace darknetpy::plan::int8
