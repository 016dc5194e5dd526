// Checks the tensors of the CUDA library's pools; see darknetpy/ops/pool.py and cuda/pooled_norm.py.
#include <optional>

#include "bind/ops/tensors.h"
#include "cuda/training.h"

namespace darknetpy::bind {
namespace {

using kernels::Maps;
using Pair = std::vector<int64_t>;  // down, across

// `call` is that of x.
kernels::PooledNorm pooled_norm(const Call& call, const Tensor& x, const Tensor& mean,
                                const Tensor& variance, const Tensor& scale, const Tensor& bias,
                                int64_t width) {
  const Matrix in = call.matrix(x);
  STD_TORCH_CHECK(width > 0 && width <= in.rows && width % 2 == 0 && in.rows % (2 * width) == 0,
                  "the maps do not have even sides");
  return {in, width,
          normalisation(call, in.columns, mean, variance, scale, bias, int(Activation::leaky))};
}

Matrix quarter(const Call& call, const Matrix& x, const Tensor& tensor) {
  const Matrix found = call.any_matrix(tensor);
  STD_TORCH_CHECK(4 * found.rows == x.rows && found.columns == x.columns,
                  "the pooled matrix has the wrong shape");
  return found;
}

void normalise_pool(Tensor x, Tensor mean, Tensor variance, Tensor scale, Tensor bias, int64_t width,
                    Tensor y) {
  Call call(x);
  const auto job = pooled_norm(call, x, mean, variance, scale, bias, width);
  kernels::normalise_pool(call, job, quarter(call, job.x, y));
}

void pooled_backward_sums(Tensor pooled, std::optional<Tensor> gradient, Tensor x, Tensor mean,
                          Tensor variance, Tensor scale, Tensor bias, int64_t width, Tensor sums) {
  Call call(x);
  const auto job = pooled_norm(call, x, mean, variance, scale, bias, width);
  kernels::pooled_backward_sums(call, job, quarter(call, job.x, pooled),
                                gradient ? call.matrix(*gradient) : Matrix{},
                                call.dense(sums, {2, job.x.columns}));
}

void pooled_backward_input(Tensor pooled, std::optional<Tensor> gradient, Tensor x, Tensor mean,
                           Tensor variance, Tensor scale, Tensor bias, int64_t width, Tensor sums,
                           double inverse_count, Tensor x_gradient) {
  Call call(x);
  const auto job = pooled_norm(call, x, mean, variance, scale, bias, width);
  kernels::pooled_backward_input(call, job, quarter(call, job.x, pooled),
                                 gradient ? call.matrix(*gradient) : Matrix{},
                                 call.dense(sums, {2, job.x.columns}), inverse_count,
                                 call.matrix(x_gradient));
}

Maps maps_of(const Call& call, const Tensor& tensor) {
  STD_TORCH_CHECK(tensor.dim() == 4 && tensor.numel() > 0, "expected four axes, with values");
  const int64_t images = tensor.size(0), channels = tensor.size(1);
  const int64_t height = tensor.size(2), width = tensor.size(3);
  STD_TORCH_CHECK(std::max(images * height, width * channels) <= kMaxIndex / 2,
                  "a tensor is too large");
  STD_TORCH_CHECK(channels == 1 || tensor.stride(1) == 1, "a tensor is not channels-last");
  return {tensor.data_ptr(), call.checked_type(tensor), int(images),      int(height),     int(width),
          int(channels),     tensor.stride(0),          tensor.stride(2), tensor.stride(3)};
}

// Every window must hold a pixel. `padding` is the total along an axis.
kernels::PoolWindow window_of(const Maps& in, const Maps& out, int64_t size, const Pair& stride,
                              int64_t padding) {
  STD_TORCH_CHECK(stride.size() == 2 && std::min({size, stride[0], stride[1], padding + 1}) > 0 &&
                      std::max({size, stride[0], stride[1]}) <= kernels::kMaxPoolSize &&
                      padding <= 2 * (size - 1),
                  "a window is empty or too large");
  const auto fits = [&](int side, int64_t step, int outputs) {
    return side + padding >= size && (side + padding - size) / step + 1 == outputs;
  };
  STD_TORCH_CHECK(in.images == out.images && in.channels == out.channels &&
                      fits(in.height, stride[0], out.height) && fits(in.width, stride[1], out.width),
                  "the maps do not match the window");
  return {int(size), int(stride[0]), int(stride[1]), int(padding / 2)};
}

uint8_t* winners_of(const Call& call, const Maps& out, const Tensor& winners) {
  return call.dense<uint8_t>(winners, {out.images, out.height, out.width, out.channels});
}

void pool_with_winners(Tensor x, int64_t size, Pair stride, int64_t padding, Tensor y,
                       Tensor winners) {
  Call call(x);
  const Maps in = maps_of(call, x), out = maps_of(call, y);
  kernels::pool_with_winners(call, in, window_of(in, out, size, stride, padding), out,
                             winners_of(call, out, winners));
}

void pool_gradient(Tensor gradient, Tensor winners, Pair /* sides */, int64_t size, Pair stride,
                   int64_t padding, Tensor x_gradient) {
  Call call(gradient);
  const Maps in = maps_of(call, x_gradient), out = maps_of(call, gradient);
  kernels::pool_gradient(call, out, winners_of(call, out, winners),
                         window_of(in, out, size, stride, padding), in);
}

}  // namespace

DK_OPS(library) {
  library.impl("normalise_pool", DK_BOX(&normalise_pool));
  library.impl("pooled_backward_sums", DK_BOX(&pooled_backward_sums));
  library.impl("pooled_backward_input", DK_BOX(&pooled_backward_input));
  library.impl("pool_with_winners", DK_BOX(&pool_with_winners));
  library.impl("pool_gradient", DK_BOX(&pool_gradient));
}

}  // namespace darknetpy::bind
