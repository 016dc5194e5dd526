// The tensor ops that only the CPU has: training's input, convolutions and pools. Results come last.
#include "bind/ops/tensors.h"
#include "cpu/pixels.h"
#include "cpu/plan/steps.h"
#include "cpu/plan/training/grouped.h"
#include "cpu/pool.h"

namespace darknetpy::bind {
namespace {

using plan::Axis;
using plan::Geometry;
using plan::Layout;
using Pair = std::vector<int64_t>;  // down, across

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

plan::WeightView weights_of(const Tensor& tensor) {
  const auto [filters, channels, height, width] = sizes_of(tensor);
  return {floats(tensor),   filters,          channels,         height,          width,
          tensor.stride(0), tensor.stride(1), tensor.stride(2), tensor.stride(3)};
}

Geometry geometry(const Tensor& in, const Tensor& out, int64_t size, const Pair& stride,
                  int64_t padding, int64_t dilation) {
  STD_TORCH_CHECK(stride.size() == 2 &&
                      std::min({size, stride[0], stride[1], padding + 1, dilation}) > 0 &&
                      std::max({size, stride[0], stride[1], padding, dilation}) < kMaxReach,
                  "a window is empty or too large");
  const auto axis = [&](int64_t step) {
    return Axis{int(size), int(step), int(padding), int(dilation)};
  };
  const Geometry g{layout_of(in), layout_of(out), axis(stride[0]), axis(stride[1])};
  STD_TORCH_CHECK(g.in.images == g.out.images, "the batches differ");
  return g;
}

Geometry convolution(const Tensor& in, const Tensor& out, const plan::WeightView& weights,
                     const Pair& stride, int64_t padding, int64_t dilation, int64_t groups) {
  const Geometry g = geometry(in, out, weights.height, stride, padding, dilation);
  STD_TORCH_CHECK(weights.width == weights.height && g.in.channels % weights.channels == 0 &&
                      g.in.channels / weights.channels == groups &&
                      weights.filters == g.out.channels && weights.filters % groups == 0,
                  "the weights do not suit the tensors");
  return g;
}

void convolve(Tensor x, Tensor weight, std::optional<Tensor> bias, Pair stride, int64_t padding,
              int64_t dilation, int64_t groups, Tensor y) {
  const auto weights = weights_of(weight);
  plan::grouped::convolve(convolution(x, y, weights, stride, padding, dilation, groups), floats(x),
                          weights, bias ? Call(x).dense(*bias, {weights.filters}) : nullptr, floats(y));
}

void convolve_input_gradient(Tensor gradient, Tensor weight, Pair /* size */, Pair stride,
                             int64_t padding, int64_t dilation, int64_t groups, Tensor x_gradient) {
  const auto weights = weights_of(weight);
  const Geometry g = convolution(x_gradient, gradient, weights, stride, padding, dilation, groups);
  STD_TORCH_CHECK(plan::grouped::is_depthwise(g, weights) ||
                      std::max(stride[0], stride[1]) <= (dilation == 1 ? weights.height : 1),
                  "the stride is too long");
  plan::grouped::input_gradient(g, floats(gradient), weights, floats(x_gradient));
}

void convolve_weight_gradient(Tensor gradient, Tensor x, int64_t /* size */, Pair stride,
                              int64_t padding, int64_t dilation, int64_t groups, Tensor weight_gradient) {
  const auto weights = weights_of(weight_gradient);
  plan::grouped::weight_gradient(convolution(x, gradient, weights, stride, padding, dilation, groups),
                                 floats(x), floats(gradient), weights);
}

Geometry pool(const Tensor& in, const Tensor& out, const Tensor& winners, int64_t size,
              const Pair& stride, int64_t padding) {
  const Geometry g = geometry(in, out, size, stride, padding / 2, 1);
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
  library.impl("convolve", TORCH_BOX(&convolve));
  library.impl("convolve_input_gradient", TORCH_BOX(&convolve_input_gradient));
  library.impl("convolve_weight_gradient", TORCH_BOX(&convolve_weight_gradient));
  library.impl("scale_pixels", TORCH_BOX(&scale_pixels));
  library.impl("pool_with_winners", TORCH_BOX(&pool_with_winners));
  library.impl("pool_gradient", TORCH_BOX(&pool_gradient));
}

}  // namespace darknetpy::bind
