// The CPU's inference plan, which darknetpy/infer/backends/cpu.py assembles. Every step is checked
// against its buffers as it is added, so that running needs no checks.
#include <pybind11/stl.h>

#include <optional>

#include "bind/module.h"
#include "cpu/plan/int8/steps.h"
#include "cpu/plan/program.h"
#include "cpu/plan/steps.h"

namespace darknetpy::bind {
namespace {

using namespace plan;
using namespace py::literals;
using View = std::array<int64_t, 7>;  // as in darknetpy/infer/backends/cpu_memory.py
using AxisTuple = std::array<int, 4>;    // an Axis
using QuantParams = std::pair<float, int>;  // scale and zero point

// The bytes in one of a value's numbers, which is the unit of its view.
constexpr int kByte = 1, kFloat = sizeof(float);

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

std::shared_ptr<int8::Filters> pack_int8(py::array_t<int8_t, py::array::c_style> weights,
                                         py::array_t<float, py::array::c_style> scales,
                                         py::array_t<float, py::array::c_style> biases) {
  require(weights.ndim() == 4 && weights.size() > 0 && weights.size() <= INT32_MAX &&
              scales.size() == weights.shape(0) && biases.size() == weights.shape(0),
          "expected weights as (filters, channels, height, width), and a scale and a bias a filter");
  const auto size = [&](int axis) { return int(weights.shape(axis)); };
  const int8::Kernels* kernels = int8::kernels_for(size(0));
  require(kernels, "there are no 8-bit kernels for this instruction set");
  return std::make_shared<int8::Filters>(*kernels, weights.data(),
                                         std::array{size(0), size(1), size(2), size(3)},
                                         scales.data(), biases.data());
}

int8::QuantParams checked(QuantParams levels) {
  const auto [scale, zero] = levels;
  require(scale > 0 && std::isnormal(scale) && zero >= 0 && zero <= 255,
          "a scale or a zero point is out of range");
  return {scale, zero};
}

Axis axis_of(AxisTuple window) {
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

  void convolve(View in, View out, AxisTuple down, AxisTuple across, std::shared_ptr<Filters> filters,
                std::optional<View> residual, int activation, int after) {
    require(bool(filters), "expected filters");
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

  void convolve_and_pool(View in, View out, std::shared_ptr<Filters> filters, int activation) {
    require(bool(filters), "expected filters");
    const Geometry g{layout(in), layout(out)};
    require(filters->count == g.out.channels && filters->channels == g.in.channels &&
                filters->height == 1 && filters->width == 1 &&
                g.out.height == ceil_div(g.in.height, 2) && g.out.width == ceil_div(g.in.width, 2),
            "the filters or the result do not suit a pooled 1x1 convolution");
    append(pooled_product(g, *filters, activation_of(activation)), in, out);
    filters_.push_back(filters);
  }

  // The input is bytes unless `reads_floats`, and the result is if it has levels.
  void convolve_int8(View in, View out, AxisTuple down, AxisTuple across,
                     std::shared_ptr<int8::Filters> filters, std::optional<View> residual,
                     int activation, int after, QuantParams in_levels, bool reads_floats,
                     std::optional<QuantParams> out_levels) {
    require(bool(filters), "expected filters");
    const int in_unit = reads_floats ? kFloat : kByte, out_unit = out_levels ? kByte : kFloat;
    const Geometry g{layout(in, reads_floats && in[2] <= 4 && in[5] == 1, in_unit),
                     layout(out, false, out_unit), axis_of(down), axis_of(across)};
    const Epilogue epilogue{activation_of(activation), activation_of(after),
                            residual ? layout(*residual) : Layout{}};
    require(filters->count == g.out.channels && filters->channels == g.in.channels &&
                filters->height == g.down.size && filters->width == g.across.size &&
                (!residual || same_shape(epilogue.residual, g.out)),
            "the filters or the residual do not suit the convolution");
    append(int8::convolution({g, *filters, epilogue, checked(in_levels),
                              out_levels ? checked(*out_levels) : int8::QuantParams{}, reads_floats}),
           in, out, residual, in_unit, out_unit);
    filters_.push_back(filters);
  }

  void pool(View in, View out, AxisTuple down, AxisTuple across, bool bytes) {
    const int unit = bytes ? kByte : kFloat;
    const Geometry g{layout(in, false, unit), layout(out, false, unit), axis_of(down),
                     axis_of(across)};
    require(pools_pixels(g), "a pool's window is empty or not square");
    append(bytes ? int8::max_pool(g) : max_pool(g), in, out, {}, unit, unit);
  }

  void upsample(View in, View out, int side, bool bytes) {
    const int unit = bytes ? kByte : kFloat;
    const Axis axis = axis_of({1, side, 0, 1});
    const Geometry g{layout(in, false, unit), layout(out, false, unit), axis, axis};
    require(g.in.channels == g.out.channels && in[3] * side == out[3] && in[4] * side == out[4],
            "the result has the wrong shape");
    append(bytes ? int8::upsample(g) : plan::upsample(g), in, out, {}, unit, unit);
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
      const Unlocked unlocked;
      program_.run(tensors, images, threads, timed ? seconds.data() : nullptr);
    }
    py::list times;
    for (size_t i = 0; i < seconds.size(); ++i) {
      times.append(py::make_tuple(program_.instructions()[i].step->method, seconds[i]));
    }
    return times;
  }

 private:
  Layout layout(View view, bool may_be_planar = false, int unit = kFloat) const {
    const auto [buffer, offset, channels, height, width, pixel, channel] = view;
    require(buffer >= kArena && buffer < int64_t(program_.tensor_floats.size()), "no such buffer");
    require(offset >= 0 && std::min({channels, height, width, pixel, channel}) > 0 &&
                std::max({channels, height, width, pixel, channel, height * width}) <= INT32_MAX &&
                (channel == 1 || may_be_planar),
            "a view has a wrong size or stride");
    const int64_t room = kFloat / unit *
                         (buffer == kArena ? program_.arena_floats : program_.tensor_floats[buffer]);
    require((height * width - 1) * pixel + (channels - 1) * channel < room - offset,
            "a view reaches past its buffer");
    return {1, int(height), int(width), int(channels), 0, width * pixel, pixel, channel};
  }

  void append(std::unique_ptr<Step> step, View in, View out, std::optional<View> residual = {},
              int in_unit = kFloat, int out_unit = kFloat) {
    const auto address = [](View view, int unit) { return Address{int(view[0]), view[1] * unit}; };
    program_.append({std::move(step), address(in, in_unit), address(out, out_unit),
                     residual ? address(*residual, kFloat) : Address{}});
  }

  std::vector<std::shared_ptr<void>> filters_;  // which the steps refer to
  Program program_;
};

}  // namespace

void bind_plan(py::module_& module) {
  py::class_<Filters, std::shared_ptr<Filters>>(module, "Filters", py::module_local())
      .def(py::init(&pack));
  py::class_<int8::Filters, std::shared_ptr<int8::Filters>>(module, "Int8Filters", py::module_local())
      .def(py::init(&pack_int8));
  module.def("int8_kernels", [] {  // their name, or None
    const int8::Kernels* kernels = int8::kernels_for(INT32_MAX);
    return kernels ? kernels->name : nullptr;
  });
  module.def("release_kept_memory", [] { kept_memory() = {}; });
  py::class_<CheckedProgram>(module, "Program", py::module_local())
      .def(py::init<int64_t, std::vector<int64_t>>())
      .def("__len__", &CheckedProgram::steps)
      .def("convolve", &CheckedProgram::convolve)
      .def("convolve_and_pool", &CheckedProgram::convolve_and_pool)
      .def("convolve_int8", &CheckedProgram::convolve_int8)
      .def("pool", &CheckedProgram::pool, "in"_a, "out"_a, "down"_a, "across"_a, "bytes"_a = false)
      .def("upsample", &CheckedProgram::upsample, "in"_a, "out"_a, "side"_a, "bytes"_a = false)
      .def("add", &CheckedProgram::add)
      .def("run", &CheckedProgram::run);
}

}  // namespace darknetpy::bind
