// The Python module of the CPU library: native code that works on numpy arrays, not tensors.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "bind/module.h"
#include "cpu/augment.h"
#include "cpu/isa.h"
#include "cpu/match.h"

namespace py = pybind11;

namespace darknetpy::bind {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;
using Four = std::array<int, 4>;

constexpr int kMaxCoordinate = 1 << 28;

cpu::Rectangle rectangle(Four values) {
  for (const int value : values) {
    require(value > -kMaxCoordinate && value < kMaxCoordinate, "a rectangle is too large");
  }
  require(values[2] > 0 && values[3] > 0, "a rectangle has no area");
  return {values[0], values[1], values[2], values[3]};
}

Truths truths_of(const Array<float>& rows) {
  require(rows.ndim() == 2 && rows.shape(1) == kTruthValues && rows.shape(0) < kMaxCoordinate,
          "expected rows of x, y, w, h, class");
  return {rows.data(), int(rows.shape(0))};
}

std::vector<cpu::Truth> to_vector(const Array<float>& rows) {
  std::vector<cpu::Truth> truths(truths_of(rows).count);
  if (!truths.empty()) memcpy(truths.data(), rows.data(), rows.nbytes());
  return truths;
}

Array<float> to_array(const std::vector<cpu::Truth>& truths) {
  Array<float> rows({py::ssize_t(truths.size()), py::ssize_t{kTruthValues}});
  if (!truths.empty()) memcpy(rows.mutable_data(), truths.data(), rows.nbytes());
  return rows;
}

Array<uint8_t> cut_window(Array<uint8_t> image, Four window, std::array<uint8_t, 4> fill, int width,
                          int height, bool mirror, Four part) {
  require(image.ndim() == 3 && image.size() > 0 && image.size() <= INT32_MAX && image.shape(2) <= 4,
          "expected an image as (height, width, channels)");
  const cpu::Rectangle source = rectangle(window), wanted = rectangle(part);
  require(wanted.left >= 0 && wanted.top >= 0 && wanted.left + wanted.width <= width &&
              wanted.top + wanted.height <= height, "the part lies outside the result");
  const cpu::Pixels pixels{image.data(), int(image.shape(0)), int(image.shape(1)), int(image.shape(2))};
  Array<uint8_t> out({wanted.height, wanted.width, pixels.channels});
  uint8_t* target = out.mutable_data();
  {
    py::gil_scoped_release unlocked;
    cpu::cut_window(pixels, source, fill, width, height, mirror, wanted, target);
  }
  return out;
}

void map_levels(py::array_t<uint8_t, py::array::c_style> image, Array<uint8_t> tables) {
  require(image.ndim() == 3 && image.shape(2) == 3 && tables.size() == 3 * 256,
          "expected an image of three channels, and a table of 256 levels for each");
  uint8_t* pixels = image.mutable_data();
  const py::gil_scoped_release unlocked;
  cpu::map_levels(pixels, image.size() / 3, tables.data());
}

Array<float> window_truths(Array<float> truths, int image_width, int image_height, Four window,
                           bool mirror, int width, int height) {
  return to_array(cpu::window_truths(to_vector(truths), image_width, image_height,
                                     rectangle(window), mirror, width, height));
}

Array<float> tile_truths(Array<float> truths, int right, int down, std::optional<Four> bound,
                         int width, int height) {
  rectangle({right, down, width, height});
  const cpu::Rectangle tile = bound ? rectangle(*bound) : cpu::Rectangle{};
  return to_array(
      cpu::tile_truths(to_vector(truths), right, down, bound ? &tile : nullptr, width, height));
}

py::tuple match_truths(Array<float> detections, Array<float> truths, float limit) {
  const Truths found = truths_of(detections);
  Array<int32_t> indices(found.count);
  Array<float> overlaps(found.count);
  cpu::match_truths(found, truths_of(truths), limit, indices.mutable_data(), overlaps.mutable_data());
  return py::make_tuple(indices, overlaps);
}

}  // namespace

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  module.def("active_isa", [] { return int(cpu::active_isa()); });
  module.def("limit_isa", [](int widest) { cpu::limit_isa(cpu::Isa(std::max(widest, 0))); });
  module.def("cut_window", &cut_window);
  module.def("map_levels", &map_levels, py::arg("image").noconvert(), py::arg("tables"));
  module.def("window_truths", &window_truths);
  module.def("tile_truths", &tile_truths);
  module.def("match_truths", &match_truths);
  bind_detection(module);
  bind_plan(module);
}

}  // namespace darknetpy::bind
