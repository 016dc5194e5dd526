// The tensor ops that only the CPU has: training's input, convolutions, pools and dropout.
// Results come last.
#include "bind/ops/tensors.h"
#include "cpu/training/conv_norm.h"
#include "cpu/training/dropout.h"
#include "cpu/pixels.h"
#include "cpu/plan/steps.h"
#include "cpu/plan/training/grouped.h"
#include "cpu/training/pool.h"

namespace darknetpy::bind {
namespace {

using plan::Axis;
using plan::Geometry;
using plan::Layout;
using Pair = std::vector<int64_t>;  // down, across
using Optional = std::optional<Tensor>;

constexpr int64_t kMaxReach = 1 << 10;

float* floats(const Tensor& tensor) {
  STD_TORCH_CHECK(tensor.is_cpu() && tensor.scalar_type() == ScalarType::Float,
                  "expected float32 on the CPU");
  return static_cast<float*>(tensor.data_ptr());
}

std::array<int, 4> sizes_of(const Tensor& tensor) {
  STD_TORCH_CHECK(tensor.dim() == 4 && tensor.numel() > 0, "expected four axes, with values");
  std::array<int, 4> sizes;
  for (int axis = 0; axis < 4; ++axis) {
    STD_TORCH_CHECK(tensor.size(axis) <= INT32_MAX / kMaxReach, "a tensor is too large");
    sizes[axis] = int(tensor.size(axis));
  }
  return sizes;
}

Layout layout_of(const Tensor& tensor) {
  const auto [images, channels, height, width] = sizes_of(tensor);
  STD_TORCH_CHECK(channels == 1 || tensor.stride(1) == 1, "a tensor is not channels-last");
  return {images, height, width, channels, tensor.stride(0), tensor.stride(2), tensor.stride(3)};
}

// The stride of an axis of length 1 means nothing.
bool is_dense(const Layout& l) {
  const Layout dense = l.with_pixel(l.channels);
  return (l.width == 1 || l.pixel == dense.pixel) && (l.height == 1 || l.row == dense.row) &&
         (l.images == 1 || l.image == dense.image);
}

plan::WeightView weights_of(const Tensor& tensor) {
  const auto [filters, channels, height, width] = sizes_of(tensor);
  return {floats(tensor),   filters,          channels,         height,          width,
          tensor.stride(0), tensor.stride(1), tensor.stride(2), tensor.stride(3)};
}

Geometry geometry(const Layout& in, const Layout& out, int64_t size, const Pair& stride,
                  int64_t padding, int64_t dilation) {
  STD_TORCH_CHECK(stride.size() == 2 &&
                      std::min({size, stride[0], stride[1], padding + 1, dilation}) > 0 &&
                      std::max({size, stride[0], stride[1], padding, dilation}) < kMaxReach,
                  "a window is empty or too large");
  const auto axis = [&](int64_t step) {
    return Axis{int(size), int(step), int(padding), int(dilation)};
  };
  const Geometry g{in, out, axis(stride[0]), axis(stride[1])};
  STD_TORCH_CHECK(g.in.images == g.out.images, "the batches differ");
  return g;
}

Geometry convolution(const Layout& in, const Layout& out, const plan::WeightView& weights,
                     const Pair& stride, int64_t padding, int64_t dilation, int64_t groups) {
  const Geometry g = geometry(in, out, weights.height, stride, padding, dilation);
  STD_TORCH_CHECK(weights.width == weights.height && g.in.channels % weights.channels == 0 &&
                      g.in.channels / weights.channels == groups &&
                      weights.filters == g.out.channels && weights.filters % groups == 0,
                  "the weights do not suit the tensors");
  STD_TORCH_CHECK(g.out.height == g.down.outputs(g.in.height) && g.out.width == g.across.outputs(g.in.width),
                  "the output has the wrong size");
  return g;
}

void check_input_gradient(const Geometry& g, const plan::WeightView& weights) {
  STD_TORCH_CHECK(plan::grouped::is_depthwise(g, weights) ||
                      std::max(g.down.stride, g.across.stride) <= (g.down.dilation == 1 ? weights.height : 1),
                  "the stride is too long");
}

void convolve(Tensor x, Tensor weight, std::optional<Tensor> bias, Pair stride, int64_t padding,
              int64_t dilation, int64_t groups, Tensor y) {
  const auto weights = weights_of(weight);
  plan::grouped::convolve(convolution(layout_of(x), layout_of(y), weights, stride, padding, dilation, groups),
                          floats(x), weights, bias ? Call(x).dense(*bias, {weights.filters}) : nullptr, floats(y));
}

void convolve_input_gradient(Tensor gradient, Tensor weight, Pair /* size */, Pair stride,
                             int64_t padding, int64_t dilation, int64_t groups, Tensor x_gradient) {
  const auto weights = weights_of(weight);
  const Geometry g =
      convolution(layout_of(x_gradient), layout_of(gradient), weights, stride, padding, dilation, groups);
  check_input_gradient(g, weights);
  plan::grouped::input_gradient(g, floats(gradient), weights, floats(x_gradient));
}

void convolve_weight_gradient(Tensor gradient, Tensor x, int64_t /* size */, Pair stride,
                              int64_t padding, int64_t dilation, int64_t groups, Tensor weight_gradient) {
  const auto weights = weights_of(weight_gradient);
  const Geometry g = convolution(layout_of(x), layout_of(gradient), weights, stride, padding, dilation, groups);
  plan::grouped::weight_gradient(g, floats(x), floats(gradient), weights);
}

// The arguments with which both of a layer's ops begin: _LAYER in darknetpy/ops/conv_norm_cpu.py.
#define DK_LAYER_PARAMETERS                                                                       \
  Tensor x, Optional x_mean, Optional x_variance, Optional x_scale, Optional x_bias,              \
      int64_t x_activation, std::vector<int64_t> shape, Tensor weight, Pair stride, int64_t padding, \
      int64_t dilation, int64_t groups
#define DK_LAYER_ARGUMENTS \
  x, x_mean, x_variance, x_scale, x_bias, x_activation, shape, weight, stride, padding, dilation, groups

cpu::ConvNorm conv_norm(const Call& call, const Tensor& y, DK_LAYER_PARAMETERS) {
  const Matrix in = call.any_matrix(x), out = call.any_matrix(y);
  const auto weights = weights_of(weight);
  const auto fits = [](int64_t size) { return size > 0 && size <= INT32_MAX / kMaxReach; };
  STD_TORCH_CHECK(shape.size() == 4 && std::all_of(shape.begin(), shape.end(), fits) && shape[1] == in.columns &&
                      shape[0] * shape[2] * shape[3] == in.rows,
                  "the input does not have that shape");
  const Layout from = Layout{int(shape[0]), int(shape[2]), int(shape[3]), int(shape[1])}.with_pixel(in.stride);
  const Geometry window = geometry(from, from, weights.height, stride, padding, dilation);
  const Layout to = Layout{from.images, int(window.down.outputs(from.height)),
                           int(window.across.outputs(from.width)), weights.filters}.with_pixel(weights.filters);
  STD_TORCH_CHECK(to.height > 0 && to.width > 0, "the window is larger than the input");
  call.dense(y, {to.images * to.pixels(), to.channels});
  cpu::ConvNorm layer{convolution(from, to, weights, stride, padding, dilation, groups), in, out, {}, weights};
  layer.y.stride = to.channels;  // torch leaves that of a single row open
  if (x_mean) {
    layer.x_norm = normalisation(call, in.columns, *x_mean, x_variance.value(), x_scale.value(),
                                 x_bias.value(), x_activation);
  }
  return layer;
}

void conv_norm_forward(DK_LAYER_PARAMETERS, Tensor rolling_mean, Tensor rolling_variance, double rate,
                       Tensor y, Tensor mean, Tensor variance) {
  Call call(x);
  const cpu::ConvNorm layer = conv_norm(call, y, DK_LAYER_ARGUMENTS);
  const auto each = [&](const Tensor& values) { return call.dense(values, {layer.y.columns}); };
  cpu::conv_norm_forward(call, layer, each(mean), each(variance), float(rate), each(rolling_mean),
                         each(rolling_variance));
}

void conv_norm_backward(DK_LAYER_PARAMETERS, Tensor gradient, Tensor y, Tensor mean, Tensor variance,
                        Tensor scale, Tensor bias, int64_t activation, bool of_x, Tensor x_gradient,
                        Tensor weight_gradient, Tensor sums) {
  Call call(y);
  const cpu::ConvNorm layer = conv_norm(call, y, DK_LAYER_ARGUMENTS);
  STD_TORCH_CHECK(sizes_of(weight_gradient) == sizes_of(weight), "the weights' gradient has the wrong shape");
  if (of_x) {
    check_input_gradient(layer.geometry, layer.weights);
    const auto sizes = sizes_of(x_gradient);
    STD_TORCH_CHECK(std::equal(sizes.begin(), sizes.end(), shape.begin()) && is_dense(layout_of(x_gradient)),
                    "the input's gradient has the wrong shape, or gaps");
  }
  const int64_t channels = layer.y.columns;
  cpu::conv_norm_backward(call, layer, normalisation(call, channels, mean, variance, scale, bias, activation),
                          call.matrix(gradient), call.dense(sums, {2, channels}), weights_of(weight_gradient),
                          of_x ? floats(x_gradient) : nullptr);
}

Geometry pool(const Tensor& in, const Tensor& out, const Tensor& winners, int64_t size,
              const Pair& stride, int64_t padding) {
  const Geometry g = geometry(layout_of(in), layout_of(out), size, stride, padding / 2, 1);
  STD_TORCH_CHECK(size <= cpu::kMaxPoolSize && plan::pools_pixels(g),
                  "a window is empty or too large");
  Call(in).dense<uint8_t>(winners, {g.out.images, g.out.height, g.out.width, g.out.channels});
  return g;
}

void pool_with_winners(Tensor x, int64_t size, Pair stride, int64_t padding, Tensor y,
                       Tensor winners) {
  cpu::pool_with_winners(pool(x, y, winners, size, stride, padding), floats(x), floats(y),
                         static_cast<uint8_t*>(winners.data_ptr()));
}

void pool_gradient(Tensor gradient, Tensor winners, Pair /* sides */, int64_t size, Pair stride,
                   int64_t padding, Tensor x_gradient) {
  cpu::pool_gradient(pool(x_gradient, gradient, winners, size, stride, padding), floats(gradient),
                     static_cast<uint8_t*>(winners.data_ptr()), floats(x_gradient));
}

void drop_out(Tensor x, Tensor keys, double probability, Tensor y) {
  const Call call(x);
  STD_TORCH_CHECK(x.dim() == 2 && probability >= 0 && probability < 1, "expected a matrix, and a chance under 1");
  const int64_t images = x.size(0), values = x.size(1);
  cpu::drop_out(call.dense(x, {images, values}), images, values, call.dense<int32_t>(keys, {images, 2}),
                probability, call.dense(y, {images, values}));
}

void scale_pixels(Tensor images, Tensor scaled) {
  STD_TORCH_CHECK(images.is_cpu() && images.scalar_type() == ScalarType::Byte && images.is_contiguous() &&
                      scaled.is_contiguous() && scaled.numel() == images.numel(),
                  "expected contiguous 8-bit pixels");
  cpu::scale_pixels(static_cast<const uint8_t*>(images.data_ptr()), images.numel(), floats(scaled));
}

}  // namespace

DK_OPS(library) {
  cpu::set_thread_count_source([] {
    uint32_t threads = 1;
    torch_get_num_threads(&threads);
    return int(threads);
  });
  library.impl("convolve", DK_BOX(&convolve));
  library.impl("convolve_input_gradient", DK_BOX(&convolve_input_gradient));
  library.impl("convolve_weight_gradient", DK_BOX(&convolve_weight_gradient));
  library.impl("conv_norm_forward", DK_BOX(&conv_norm_forward));
  library.impl("conv_norm_backward", DK_BOX(&conv_norm_backward));
  library.impl("drop_out", DK_BOX(&drop_out));
  library.impl("scale_pixels", DK_BOX(&scale_pixels));
  library.impl("pool_with_winners", DK_BOX(&pool_with_winners));
  library.impl("pool_gradient", DK_BOX(&pool_gradient));
}

}  // namespace darknetpy::bind
