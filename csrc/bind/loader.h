// Checks the arguments of the training loader's functions.
#pragma once

#include <pybind11/stl.h>

#include <climits>

#include "bind/module.h"
#include "cpu/augment/render.h"

namespace darknetpy::bind {

using Fill = std::array<uint8_t, 4>;
// The named tuples of these names in data/augment/views.py.
using Mixing = std::tuple<int, int64_t>;
using ViewRanges = std::tuple<float, float, bool, bool, double, double, double>;

inline cpu::Rectangle checked(cpu::Rectangle r) {
  for (const int value : {r.left, r.top, r.width, r.height}) {
    require(value > -kMaxCoordinate && value < kMaxCoordinate, "a rectangle is too large");
  }
  require(r.width > 0 && r.height > 0, "a rectangle has no area");
  return r;
}

inline void check_view(const cpu::View& view, cpu::Size size) {
  checked(view.window);
  for (const cpu::Rectangle r : {view.part, {view.left, view.top, view.part.width, view.part.height}}) {
    checked(r);
    require(r.left >= 0 && r.top >= 0 && r.left + r.width <= size.width && r.top + r.height <= size.height,
            "the part lies outside the result");
  }
}

inline cpu::Pixels pixels_of(const Array<uint8_t>& image) {
  require(image.ndim() == 3 && image.size() > 0 && (image.shape(2) == 1 || image.shape(2) == 3) &&
              std::max(image.shape(0), image.shape(1)) < kMaxCoordinate,
          "expected an image as (height, width, channels), with 1 or 3 channels");
  return {image.data(), int(image.shape(0)), int(image.shape(1)), int(image.shape(2))};
}

inline const cpu::Truth* truths_of(const Array<float>& rows) {
  require(rows.ndim() == 2 && rows.shape(1) == 5, "expected rows of x, y, w, h, class");
  return reinterpret_cast<const cpu::Truth*>(rows.data());
}

inline cpu::Mixing mixing_of(Mixing mixing, int64_t images) {
  const auto [views, batch] = mixing;
  require(images > 0 && images <= INT_MAX && batch > 0 && views > 0 && views <= cpu::kMosaicViews,
          "nothing to choose");
  return {views, batch};
}

inline std::vector<cpu::Size> sizes_of(const std::vector<std::array<int, 2>>& sides) {
  std::vector<cpu::Size> sizes;
  for (const auto [width, height] : sides) {
    checked({0, 0, width, height});
    sizes.push_back({width, height});
  }
  return sizes;
}

inline cpu::ViewRanges ranges_of(ViewRanges ranges) {
  return std::apply([](auto... each) { return cpu::ViewRanges{each...}; }, ranges);
}

}  // namespace darknetpy::bind
