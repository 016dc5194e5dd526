// The CPU's inference plan, which darknetpy/infer/backends/cpu.py assembles. Every step is checked
// against its buffers as it is added, so that running needs no checks.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <optional>

#include "bind/module.h"
#include "cpu/plan/program.h"
#include "cpu/plan/steps.h"

namespace py = pybind11;

namespace darknetpy::bind {
namespace {

using namespace plan;
using View = std::array<int64_t, 7>;  // as in darknetpy/infer/backends/cpu_memory.py
using Window = std::array<int, 4>;    // an Axis

std::shared_ptr<Filters> pack(py::array_t<float> weights,
                              py::array_t<float, py::array::c_style> biases, int threads) {
  require(weights.ndim() == 4 && weights.size() > 0 && weights.size() <= INT32_MAX &&
              biases.size() == weights.shape(0) && threads > 0,
          "expected weights as (filters, channels, height, width), and a bias a filter");
  const auto size = [&](int axis) { return int(weights.shape(axis)); };
  const auto stride = [&](int axis) { return int64_t(weights.strides(axis) / weights.itemsize()); };
  const WeightView view{const_cast<float*>(weights.data()),
                        size(0),
                        size(1),
                        size(2),
                        size(3),
                        stride(0),
                        stride(1),
                        stride(2),
                        stride(3)};
  const cpu::OwnThreads own(threads);
  return std::make_shared<Filters>(view, biases.data());
}

Axis axis_of(Window window) {
  const auto [size, stride, padding, dilation] = window;
  require(size > 0 && stride > 0 && padding >= 0 && dilation > 0, "a window is empty");
  return {size, stride, padding, dilation};
}

Activation activation_of(int number) {
  require(number >= 0 && number < int(Activation::count), "unknown activation");
  return Activation(number);
}

bool same_shape(const Layout& a, const Layout& b) {
  return a.height == b.height && a.width == b.width && a.channels == b.channels;
}

class CheckedProgram {
 public:
  CheckedProgram(int64_t arena, std::vector<int64_t> tensors)
      : program_(arena, std::move(tensors)) {}

  size_t steps() const { return program_.instructions().size(); }

  void convolve(View in, View out, Window down, Window across, std::shared_ptr<Filters> filters,
                std::optional<View> residual, int activation, int after) {
    const bool dense = filters->channels == in[2];
    const Geometry g{layout(in, dense), layout(out), axis_of(down), axis_of(across)};
    const Epilogue epilogue{activation_of(activation), activation_of(after),
                            residual ? layout(*residual) : Layout{}};
    require(filters->count == g.out.channels && filters->height == g.down.size &&
                filters->width == g.across.size &&
                (!residual || same_shape(epilogue.residual, g.out)),
            "the filters or the residual do not suit the convolution");
    const int size = g.down.size, stride = g.down.stride;
    require(
        dense || (filters->channels == 1 && g.in.channels == g.out.channels && stride <= 2 &&
                  (size == 3 || size == 5) && g.down.is(size, stride) && g.across.is(size, stride)),
        "there is no kernel for these groups");
    append((dense ? convolution : depthwise_convolution)(g, *filters, epilogue), in, out, residual);
    filters_.push_back(filters);
  }

  void pool(View in, View out, Window down, Window across) {
    const Geometry g{layout(in), layout(out), axis_of(down), axis_of(across)};
    require(pools_pixels(g), "a pool's window is empty or not square");
    append(max_pool(g), in, out);
  }

  void repeat(View in, View out, int side) {
    const Geometry g{layout(in), layout(out), axis_of({1, side, 0, 1}), axis_of({1, side, 0, 1})};
    require(g.in.channels == g.out.channels && in[3] * side == out[3] && in[4] * side == out[4],
            "the result has the wrong shape");
    append(upsample(g), in, out);
  }

  void add(View in, View out, View addend, int activation) {
    const Geometry g{layout(in), layout(out)};
    const Epilogue epilogue{Activation::linear, activation_of(activation), layout(addend)};
    require(same_shape(g.in, g.out) && same_shape(g.in, epilogue.residual), "the shapes differ");
    append(activate_and_add(g, epilogue), in, out, addend);
  }

  // Each step's method and seconds, if `timed`.
  py::list run(std::vector<py::array> arrays, int threads, bool timed) {
    require(!arrays.empty() && arrays.size() == program_.tensor_floats.size() && threads > 0,
            "the program takes other tensors");
    const int64_t images = arrays[0].shape(0);
    std::vector<float*> tensors;
    for (const py::array& array : arrays) {
      require(py::isinstance<py::array_t<float, py::array::c_style>>(array) &&
                  array.size() == images * program_.tensor_floats[tensors.size()],
              "a tensor has the wrong size or type, or is not contiguous");
      tensors.push_back(static_cast<float*>(const_cast<void*>(array.data())));
    }
    std::vector<double> seconds(timed ? steps() : 0);
    {
      py::gil_scoped_release unlocked;
      program_.run(tensors, images, threads, timed ? seconds.data() : nullptr);
    }
    py::list times;
    for (size_t i = 0; i < seconds.size(); ++i) {
      times.append(py::make_tuple(program_.instructions()[i].step->method, seconds[i]));
    }
    return times;
  }

 private:
  Layout layout(View view, bool may_be_planar = false) const {
    const auto [buffer, offset, channels, height, width, pixel, channel] = view;
    require(buffer >= kArena && buffer < int64_t(program_.tensor_floats.size()), "no such buffer");
    require(offset >= 0 && std::min({channels, height, width, pixel, channel}) > 0 &&
                std::max({channels, height, width, pixel, channel, height * width}) <= INT32_MAX &&
                (channel == 1 || may_be_planar),
            "a view has a wrong size or stride");
    const int64_t room = buffer == kArena ? program_.arena_floats : program_.tensor_floats[buffer];
    require((height * width - 1) * pixel + (channels - 1) * channel < room - offset,
            "a view reaches past its buffer");
    return {1, int(height), int(width), int(channels), 0, width * pixel, pixel, channel};
  }

  void append(std::unique_ptr<Step> step, View in, View out, std::optional<View> residual = {}) {
    const auto address = [](View view) { return Address{int(view[0]), view[1]}; };
    program_.append(
        {std::move(step), address(in), address(out), residual ? address(*residual) : Address{}});
  }

  std::vector<std::shared_ptr<Filters>> filters_;  // which the steps refer to
  Program program_;
};

}  // namespace

void bind_plan(py::module_& module) {
  py::class_<Filters, std::shared_ptr<Filters>>(module, "Filters", py::module_local())
      .def(py::init(&pack));
  py::class_<CheckedProgram>(module, "Program", py::module_local())
      .def(py::init<int64_t, std::vector<int64_t>>())
      .def("__len__", &CheckedProgram::steps)
      .def("convolve", &CheckedProgram::convolve)
      .def("pool", &CheckedProgram::pool)
      .def("repeat", &CheckedProgram::repeat)
      .def("add", &CheckedProgram::add)
      .def("run", &CheckedProgram::run);
}

}  // namespace darknetpy::bind
