// The Python module of the CPU library: native code that works on numpy arrays, not tensors.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "bind/module.h"
#include "cpu/isa.h"
#include "cpu/match.h"

namespace py = pybind11;

namespace darknetpy::bind {
namespace {

template <class T>
using Array = py::array_t<T, py::array::c_style | py::array::forcecast>;

constexpr int kMaxCoordinate = 1 << 28;

Truths truths_of(const Array<float>& rows) {
  require(rows.ndim() == 2 && rows.shape(1) == kTruthValues && rows.shape(0) < kMaxCoordinate,
          "expected rows of x, y, w, h, class");
  return {rows.data(), int(rows.shape(0))};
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
  module.def("match_truths", &match_truths);
  bind_detection(module);
  bind_loader(module);
  bind_plan(module);
}

}  // namespace darknetpy::bind
