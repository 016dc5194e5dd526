// Checks the tensors of the ops that only the CUDA library has; see darknetpy/ops/cuda/convolution.py.
#include <optional>

#include "bind/ops/tensors.h"
#include "cuda/inference.h"

namespace darknetpy::bind {
namespace {

// `call` is that of y.
kernels::Epilogue epilogue(const Call& call, const Tensor& bias, int64_t first,
                           const std::optional<Tensor>& shortcut, int64_t last, const Tensor& y) {
  const Matrix out = call.matrix(y);
  return {call.dense(bias, {out.columns}), activation_of(first),
          shortcut ? call.matrix(*shortcut) : Matrix{}, activation_of(last), out};
}

void finish_convolution(Tensor sums, Tensor bias, int64_t first, std::optional<Tensor> shortcut,
                        int64_t last, Tensor y) {
  Call call(y);
  kernels::finish_convolution(call, call.matrix(sums), epilogue(call, bias, first, shortcut, last, y));
}

// Small enough for the kernel's sums and products of two of them to fit an int.
constexpr int64_t kMaxExtent = 1 << 14;

kernels::ConvolutionShape convolution_shape(const std::vector<int64_t>& window) {
  STD_TORCH_CHECK(window.size() == 7, "expected the seven numbers of a window");
  for (size_t index = 0; index < window.size(); ++index) {
    const bool is_padding = index == 5;
    STD_TORCH_CHECK(window[index] >= !is_padding && window[index] <= kMaxExtent,
                    "a window is out of range");
  }
  const int height = window[0], width = window[1], size = window[2], down = window[3];
  const int across = window[4], padding = window[5], dilation = window[6];
  const int spare = 2 * padding - (dilation * (size - 1) + 1);
  STD_TORCH_CHECK(height + spare >= 0 && width + spare >= 0, "the filter is larger than the map");
  return {height, width, (height + spare) / down + 1, (width + spare) / across + 1,
          size,   down,  across, padding, dilation};
}

void tensor_core_convolution(Tensor x, Tensor weights, std::vector<int64_t> window, int64_t tile,
                             int64_t splits, Tensor bias, int64_t first,
                             std::optional<Tensor> shortcut, int64_t last, Tensor y) {
  Call call(y);
  const kernels::Epilogue after = epilogue(call, bias, first, shortcut, last, y);
  const Matrix in = call.any_matrix(x), filters = call.any_matrix(weights);
  const kernels::ConvolutionShape shape = convolution_shape(window);
  STD_TORCH_CHECK(std::max(in.rows, after.y.rows) <= kMaxIndex / 2 &&
                      std::max(in.columns, filters.columns) <= kMaxIndex / 2,
                  "the convolution is too large");
  const int64_t pixels = int64_t{shape.height} * shape.width, images = in.rows / pixels;
  STD_TORCH_CHECK(in.rows == images * pixels &&
                      after.y.rows == images * shape.out_height * shape.out_width,
                  "the pixels do not match the window");
  STD_TORCH_CHECK(weights.is_contiguous() && filters.rows == after.y.columns &&
                      filters.columns == in.columns * shape.size * shape.size,
                  "the weights do not match the channels");
  STD_TORCH_CHECK(tile >= 0 && tile < int64_t(kernels::Tile::count) && splits > 0 && splits <= 64,
                  "unknown tiling");
  kernels::tensor_core_convolution(call, in, filters.data, shape, after, kernels::Tile(tile), splits);
}

}  // namespace

DK_OPS(library) {
  library.impl("finish_convolution", DK_BOX(&finish_convolution));
  library.impl("tensor_core_convolution", DK_BOX(&tensor_core_convolution));
}

}  // namespace darknetpy::bind
