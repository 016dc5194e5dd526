// The table of detection heads. A head listed here runs on the CPU and on CUDA alike.
#pragma once

#include <stdexcept>
#include <vector>

#include "math/gaussian_yolo.h"
#include "math/region.h"
#include "math/yolo.h"

namespace darknetpy {

// In the order of HEADS in darknetpy/ops/heads/dispatch.py.
enum class HeadKind { yolo, region, gaussian_yolo };

struct HeadSetup {
  HeadKind kind;
  HeadGrid grid;
  std::vector<float> options;
};

template <class Head>
Head make_head(const HeadSetup& setup) {
  Head head{setup.grid, {}};
  if (setup.options.size() * sizeof(float) != sizeof head.options) {
    throw std::invalid_argument("wrong number of head options");
  }
  memcpy(&head.options, setup.options.data(), sizeof head.options);
  return head;
}

template <class Body>
void with_head(const HeadSetup& setup, Body&& body) {
  switch (setup.kind) {
    case HeadKind::yolo:
      return body(make_head<YoloHead>(setup));
    case HeadKind::region:
      return body(make_head<RegionHead>(setup));
    case HeadKind::gaussian_yolo:
      return body(make_head<GaussianYoloHead>(setup));
  }
  throw std::invalid_argument("unknown kind of head");
}

}  // namespace darknetpy
