#include "cpu/training/conv_norm.h"

#include "cpu/plan/training/depthwise.h"
#include "cpu/plan/training/grouped.h"
#include "cpu/plan/training/pointwise.h"

namespace darknetpy::cpu {
namespace {

// A dense matrix of another's shape, in `memory` or else in scratch memory.
Matrix dense_like(Queue& queue, const Matrix& like, float* memory = nullptr) {
  void* const data = memory ? memory : queue.scratch(like.rows * like.columns * sizeof(float));
  return {data, like.rows, like.columns, like.columns, like.dtype};
}

plan::Geometry with_dense_input(plan::Geometry g) {
  g.in = g.in.with_pixel(g.in.channels);
  return g;
}

// The convolution's input, and the geometry that goes with it. A deferred one is normalised by the
// kernel as it reads, where that can; else here, into `spare` or scratch memory.
struct Input {
  std::optional<Normaliser> normalise;
  plan::Geometry geometry;
  float* data;

  Input(Queue& queue, const ConvNorm& layer, float* spare = nullptr)
      : geometry(layer.geometry), data(static_cast<float*>(layer.x.data)) {
    if (!layer.x_norm) return;
    const bool pointwise = layer.weights.height == 1 && layer.weights.channels == layer.x.columns;
    if (pointwise || plan::grouped::is_depthwise(geometry, layer.weights)) {
      geometry.normalise = &normalise.emplace(*layer.x_norm, layer.x.columns);
      return;
    }
    const Matrix input = dense_like(queue, layer.x, spare);
    kernels::normalise_activate(queue, layer.x, *layer.x_norm, input);
    geometry = with_dense_input(geometry), data = static_cast<float*>(input.data);
  }
  Input(const Input&) = delete;
};

}  // namespace

void conv_norm_forward(Queue& queue, const ConvNorm& layer, float* mean, float* variance, float rate,
                       float* rolling_mean, float* rolling_variance) {
  const Input input(queue, layer);
  plan::grouped::convolve(input.geometry, input.data, layer.weights, nullptr, static_cast<float*>(layer.y.data));
  const int64_t pixels = layer.y.rows, channels = layer.y.columns;
  std::vector<float> moments(2 * channels);
  kernels::channel_moments(queue, layer.y, moments.data());
  const float unbiased = float(double(pixels) / std::max<int64_t>(pixels - 1, 1));
  for (int64_t c = 0; c < channels; ++c) {
    mean[c] = moments[c], variance[c] = moments[channels + c];
    rolling_mean[c] += rate * (mean[c] - rolling_mean[c]);
    rolling_variance[c] += rate * (variance[c] * unbiased - rolling_variance[c]);
  }
}

void conv_norm_backward(Queue& queue, const ConvNorm& layer, Normalisation norm, Matrix gradient,
                        float* sums, const plan::WeightView& weight_gradient, float* x_gradient) {
  const float inverse_count = float(1. / layer.y.rows);
  kernels::normalise_backward_sums(queue, gradient, layer.y, norm, sums);
  // These two kinds do so little arithmetic that the gradient of `y` is not worth writing.
  const bool depthwise = plan::grouped::is_depthwise(layer.geometry, layer.weights);
  if (depthwise || plan::pointwise::suits(layer.geometry, layer.weights)) {
    const Input input(queue, layer);
    const auto both_gradients = depthwise ? plan::depthwise::both_gradients : plan::pointwise::both_gradients;
    return both_gradients(input.geometry, input.data, NormGradient(gradient, layer.y, norm, sums, inverse_count),
                          layer.weights, weight_gradient, x_gradient);
  }
  const Matrix of_y = dense_like(queue, layer.y);
  float* const y_gradient = static_cast<float*>(of_y.data);
  kernels::normalise_backward_input(queue, gradient, layer.y, norm, sums, inverse_count, of_y);
  const Input input(queue, layer, x_gradient);  // whose memory is free until the end
  plan::grouped::weight_gradient(input.geometry, input.data, y_gradient, weight_gradient);
  if (!x_gradient) return;
  plan::grouped::input_gradient(with_dense_input(layer.geometry), y_gradient, layer.weights, x_gradient);
}

}  // namespace darknetpy::cpu
