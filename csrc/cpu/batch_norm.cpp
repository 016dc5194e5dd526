// Batch norm fused with its activation, over channels-last rows.
#include <vector>

#include "cpu/isa.h"
#include "kernels.h"

namespace darknetpy::kernels {
namespace {

using cpu::count_blocks;
using cpu::for_each_block;
using cpu::vectorised;

// Short enough for float32 sums to stay accurate; blocks are merged in double.
constexpr int64_t kBlockRows = 256;

float* row_of(const Matrix& matrix, int64_t row) {
  return static_cast<float*>(matrix.data) + row * matrix.stride;
}

std::vector<float> inverse_deviations(const Normalisation& norm, int64_t columns) {
  std::vector<float> inverse(columns);
  for (int64_t c = 0; c < columns; ++c) inverse[c] = 1.f / sqrtf(norm.variance[c] + kNormEpsilon);
  return inverse;
}

// Calls body(block, row, activation as a type) for every row, threaded and vectorised.
template <class Body>
void for_each_row(int64_t rows, Activation activation, const Body& body) {
  with_activation(activation, [&](auto kind) {
    for_each_block(rows, kBlockRows, [&](int64_t block, int64_t begin, int64_t end) {
      vectorised([&] {
        for (int64_t row = begin; row < end; ++row) body(block, row, kind);
      });
    });
  });
}

}  // namespace

void channel_moments(Queue&, Matrix x, float* moments) {
  const int64_t columns = x.columns, blocks = count_blocks(x.rows, kBlockRows);
  std::vector<float> partial(blocks * 2 * columns);
  for_each_block(x.rows, kBlockRows, [&](int64_t block, int64_t begin, int64_t end) {
    vectorised([&] {
      // Measured from the block's first row, so that a large mean does not swamp the variance.
      const float* origin = row_of(x, begin);
      float *sum = &partial[block * 2 * columns], *squares = sum + columns;
      for (int64_t row = begin + 1; row < end; ++row) {
        const float* in = row_of(x, row);
#pragma omp simd
        for (int64_t c = 0; c < columns; ++c) {
          const float value = in[c] - origin[c];
          sum[c] += value;
          squares[c] += value * value;
        }
      }
    });
  });

  std::vector<double> sum(columns), squares(columns);
  const float* first = row_of(x, 0);
  for (int64_t block = 0; block < blocks; ++block) {
    const double rows = std::min(kBlockRows, x.rows - block * kBlockRows);
    const float *origin = row_of(x, block * kBlockRows), *own = &partial[block * 2 * columns];
    for (int64_t c = 0; c < columns; ++c) {
      const double shift = double{origin[c]} - first[c];
      sum[c] += own[c] + rows * shift;
      squares[c] += own[columns + c] + shift * (2.0 * own[c] + rows * shift);
    }
  }
  for (int64_t c = 0; c < columns; ++c) {
    const double mean = sum[c] / x.rows;
    moments[c] = first[c] + mean;
    moments[columns + c] = at_least(squares[c] / x.rows - mean * mean, 0.f);
  }
}

void normalise_activate(Queue&, Matrix x, Normalisation norm, Matrix y) {
  const std::vector<float> inverses = inverse_deviations(norm, x.columns);
  for_each_row(x.rows, norm.activation, [=, inverse = inverses.data()](int64_t, int64_t row, auto kind) {
    const float* in = row_of(x, row);
    float* out = row_of(y, row);
#pragma omp simd
    for (int64_t c = 0; c < x.columns; ++c) {
      const float unit = (in[c] - norm.mean[c]) * inverse[c];
      out[c] = activate<kind.value>(unit * norm.scale[c] + norm.bias[c]);
    }
  });
}

void normalise_backward_sums(Queue&, Matrix gradient, Matrix x, Normalisation norm, float* sums) {
  const int64_t columns = x.columns, blocks = count_blocks(x.rows, kBlockRows);
  const std::vector<float> inverses = inverse_deviations(norm, columns);
  std::vector<float> partials(blocks * 2 * columns);
  for_each_row(x.rows, norm.activation,
               [=, inverse = inverses.data(), partial = partials.data()](int64_t block, int64_t row, auto kind) {
    const float *in = row_of(x, row), *incoming = row_of(gradient, row);
    float *of_bias = partial + block * 2 * columns, *of_scale = of_bias + columns;
#pragma omp simd
    for (int64_t c = 0; c < columns; ++c) {
      const float unit = (in[c] - norm.mean[c]) * inverse[c];
      const float inner = incoming[c] * slope<kind.value>(unit * norm.scale[c] + norm.bias[c]);
      of_bias[c] += inner;
      of_scale[c] += inner * unit;
    }
  });
  std::vector<double> totals(2 * columns);
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t c = 0; c < 2 * columns; ++c) totals[c] += partials[block * 2 * columns + c];
  }
  std::copy(totals.begin(), totals.end(), sums);
}

void normalise_backward_input(Queue&, Matrix gradient, Matrix x, Normalisation norm,
                              const float* sums, float share, Matrix x_gradient) {
  const std::vector<float> inverses = inverse_deviations(norm, x.columns);
  for_each_row(x.rows, norm.activation, [=, inverse = inverses.data()](int64_t, int64_t row, auto kind) {
    const float *in = row_of(x, row), *incoming = row_of(gradient, row);
    float* out = row_of(x_gradient, row);
#pragma omp simd
    for (int64_t c = 0; c < x.columns; ++c) {
      const float unit = (in[c] - norm.mean[c]) * inverse[c];
      const float inner = incoming[c] * slope<kind.value>(unit * norm.scale[c] + norm.bias[c]);
      out[c] = (inner - share * (sums[c] + unit * sums[x.columns + c])) * (norm.scale[c] * inverse[c]);
    }
  });
}

}  // namespace darknetpy::kernels
