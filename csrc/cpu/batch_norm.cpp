// Batch norm fused with its activation, over channels-last rows.
#include "cpu/batch_norm.h"

#include "cpu/isa.h"

namespace darknetpy::cpu {
namespace {

// Rows of a few channels would spend their time on starting loops. Where they adjoin, several are
// taken as one long row, in which each channel has as many columns.
constexpr int64_t kLongRow = 96;

float* row_of(const Matrix& matrix, int64_t row) {
  return static_cast<float*>(matrix.data) + row * matrix.stride;
}

}  // namespace

Normaliser::Normaliser(const Normalisation& norm, int64_t channels)
    : channels_(channels), period_(1), activation_(norm.activation) {
  while (channels * period_ < kLongRow) period_ *= 2;
  for (auto* columns : {&mean_, &inverse_, &scale_, &bias_}) columns->resize(channels * period_);
  for (int64_t c = 0; c < channels; ++c) {
    const float inverse = 1.f / sqrtf(norm.variance[c] + kNormEpsilon);
    for (int64_t i = c; i < channels * period_; i += channels) {
      mean_[i] = norm.mean[c], inverse_[i] = inverse, scale_[i] = norm.scale[c], bias_[i] = norm.bias[c];
    }
  }
}

void Normaliser::operator()(const float* from, int64_t from_pixel, int64_t pixels, float* to,
                            int64_t to_pixel) const {
  const int64_t channels = channels_, step = from_pixel == channels && to_pixel == channels ? period_ : 1;
  with_activation(activation_, [&](auto kind) {
    vectorised([&] {
      const float *const mean = mean_.data(), *const inverse = inverse_.data();
      const float *const scale = scale_.data(), *const bias = bias_.data();
      for (int64_t pixel = 0; pixel < pixels; pixel += step) {
        const float* const in = from + pixel * from_pixel;
        float* const out = to + pixel * to_pixel;
        const int64_t columns = std::min(step, pixels - pixel) * channels;
        fetch(in + kFloatsAhead, columns);
#pragma omp simd
        for (int64_t c = 0; c < columns; ++c) {
          out[c] = activate<kind.value>((in[c] - mean[c]) * inverse[c] * scale[c] + bias[c]);
        }
      }
    });
  });
}

NormGradient::NormGradient(Matrix gradient, Matrix x, const Normalisation& norm, const float* sums,
                           float inverse_count)
    : gradient_(gradient), x_(x), norm_(norm, x.columns), of_bias_(norm_.mean_.size()), of_scale_(of_bias_) {
  for (int64_t c = 0; c < x.columns; ++c) {
    for (size_t i = c; i < of_bias_.size(); i += x.columns) {
      of_bias_[i] = inverse_count * sums[c], of_scale_[i] = inverse_count * sums[x.columns + c];
    }
  }
}

void NormGradient::operator()(int64_t first_pixel, int64_t pixels, float* to, int64_t to_pixel) const {
  const int64_t channels = x_.columns;
  const bool adjoin = gradient_.stride == channels && x_.stride == channels && to_pixel == channels;
  const int64_t step = adjoin ? norm_.period_ : 1;
  with_activation(norm_.activation_, [&](auto kind) {
    vectorised([&] {
      const float *const mean = norm_.mean_.data(), *const inverse = norm_.inverse_.data();
      const float *const scale = norm_.scale_.data(), *const bias = norm_.bias_.data();
      const float *const of_bias = of_bias_.data(), *const of_scale = of_scale_.data();
      for (int64_t pixel = 0; pixel < pixels; pixel += step) {
        const float* const in = row_of(x_, first_pixel + pixel);
        const float* const incoming = row_of(gradient_, first_pixel + pixel);
        float* const out = to + pixel * to_pixel;
        const int64_t columns = std::min(step, pixels - pixel) * channels;
        fetch(in + kFloatsAhead, columns), fetch(incoming + kFloatsAhead, columns);
#pragma omp simd
        for (int64_t c = 0; c < columns; ++c) {
          const float unit = (in[c] - mean[c]) * inverse[c];
          const float inner = incoming[c] * derivative<kind.value>(unit * scale[c] + bias[c]);
          out[c] = (inner - (of_bias[c] + unit * of_scale[c])) * (scale[c] * inverse[c]);
        }
      }
    });
  });
}

}  // namespace darknetpy::cpu

namespace darknetpy::kernels {
namespace {

using cpu::fetch;
using cpu::for_each_block;
using cpu::kFloatsAhead;
using cpu::kLongRow;
using cpu::row_of;
using cpu::vectorised;

// Short enough for float32 sums to stay accurate; blocks are merged in double.
constexpr int64_t kBlockRows = 256;

// Turns matrices of short rows that adjoin into ones of long rows.
class Folding {
 public:
  explicit Folding(std::initializer_list<Matrix*> matrices) : channels_((*matrices.begin())->columns) {
    const auto adjoin = [](const Matrix* matrix) { return matrix->stride == matrix->columns; };
    if (!std::all_of(matrices.begin(), matrices.end(), adjoin)) return;
    while ((*matrices.begin())->rows % (2 * rows_) == 0 && channels_ * rows_ < kLongRow) rows_ *= 2;
    for (Matrix* matrix : matrices) matrix->rows /= rows_, matrix->columns = matrix->stride *= rows_;
  }

  // Returns a value for each column, given one for each channel. It lasts as long as this does.
  float* repeated(const float* values) {
    std::vector<float>& columns = kept_.emplace_back(channels_ * rows_);
    for (int64_t i = 0; i < rows_; ++i) std::copy_n(values, channels_, &columns[i * channels_]);
    return columns.data();
  }

  // Makes `norm` one of the columns, and returns their inverse deviations.
  const float* spread(Normalisation& norm) {
    float* const inverse = repeated(norm.variance);
    for (int64_t c = 0; c < channels_ * rows_; ++c) inverse[c] = 1.f / sqrtf(inverse[c] + kNormEpsilon);
    norm = {repeated(norm.mean), nullptr, repeated(norm.scale), repeated(norm.bias), norm.activation};
    return inverse;
  }

  // Writes each channel's total over its columns, times `factor`.
  template <class T>
  void add_up(const double* columns, T* totals, double factor = 1) const {
    for (int64_t c = 0; c < channels_; ++c) {
      double total = 0;
      for (int64_t i = 0; i < rows_; ++i) total += columns[i * channels_ + c];
      totals[c] = T(total * factor);
    }
  }

 private:
  int64_t channels_, rows_ = 1;
  std::vector<std::vector<float>> kept_;
};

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
  const int64_t channels = x.columns, pixels = x.rows;
  Folding folding({&x});
  const int64_t columns = x.columns, blocks = ceil_div(x.rows, kBlockRows);
  std::vector<float> partial(blocks * 2 * columns);
  for_each_block(x.rows, kBlockRows, [&](int64_t block, int64_t begin, int64_t end) {
    vectorised([&] {
      // Measured from the block's first row, so that a large mean does not swamp the variance.
      const float* origin = row_of(x, begin);
      float *sum = &partial[block * 2 * columns], *squares = sum + columns;
      for (int64_t row = begin + 1; row < end; ++row) {
        const float* in = row_of(x, row);
        fetch(in + kFloatsAhead, columns);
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
  const float* first = folding.repeated(row_of(x, 0));
  for (int64_t block = 0; block < blocks; ++block) {
    const double rows = std::min(kBlockRows, x.rows - block * kBlockRows);
    const float *origin = row_of(x, block * kBlockRows), *own = &partial[block * 2 * columns];
    for (int64_t c = 0; c < columns; ++c) {
      const double shift = double{origin[c]} - first[c];
      sum[c] += own[c] + rows * shift;
      squares[c] += own[columns + c] + shift * (2.0 * own[c] + rows * shift);
    }
  }
  std::vector<double> mean(channels), mean_square(channels);
  folding.add_up(sum.data(), mean.data(), 1. / pixels);
  folding.add_up(squares.data(), mean_square.data(), 1. / pixels);
  for (int64_t c = 0; c < channels; ++c) {
    moments[c] = first[c] + mean[c];
    moments[channels + c] = at_least(mean_square[c] - mean[c] * mean[c], 0.f);
  }
}

void normalise_activate(Queue&, Matrix x, Normalisation norm, Matrix y) {
  const cpu::Normaliser normalise(norm, x.columns);
  const int64_t block = kBlockRows * ceil_div(kLongRow, x.columns);
  for_each_block(x.rows, block, [&](int64_t, int64_t begin, int64_t end) {
    normalise(row_of(x, begin), x.stride, end - begin, row_of(y, begin), y.stride);
  });
}

void normalise_backward_sums(Queue&, Matrix gradient, Matrix x, Normalisation norm, float* sums) {
  const int64_t channels = x.columns;
  Folding folding({&gradient, &x});
  const int64_t columns = x.columns, blocks = ceil_div(x.rows, kBlockRows);
  const float* const inverse = folding.spread(norm);
  std::vector<float> partials(blocks * 2 * columns);
  for_each_row(x.rows, norm.activation,
               [=, partial = partials.data()](int64_t block, int64_t row, auto kind) {
    const float *in = row_of(x, row), *incoming = row_of(gradient, row);
    float *of_bias = partial + block * 2 * columns, *of_scale = of_bias + columns;
    fetch(in + kFloatsAhead, columns), fetch(incoming + kFloatsAhead, columns);
#pragma omp simd
    for (int64_t c = 0; c < columns; ++c) {
      const float unit = (in[c] - norm.mean[c]) * inverse[c];
      const float inner = incoming[c] * derivative<kind.value>(unit * norm.scale[c] + norm.bias[c]);
      of_bias[c] += inner;
      of_scale[c] += inner * unit;
    }
  });
  std::vector<double> totals(2 * columns);
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t c = 0; c < 2 * columns; ++c) totals[c] += partials[block * 2 * columns + c];
  }
  folding.add_up(totals.data(), sums);
  folding.add_up(totals.data() + columns, sums + channels);
}

void normalise_backward_input(Queue&, Matrix gradient, Matrix x, Normalisation norm,
                              const float* sums, float inverse_count, Matrix x_gradient) {
  const cpu::NormGradient write(gradient, x, norm, sums, inverse_count);
  const int64_t block = kBlockRows * ceil_div(kLongRow, x.columns);
  for_each_block(x.rows, block, [&](int64_t, int64_t begin, int64_t end) {
    write(begin, end - begin, row_of(x_gradient, begin), x_gradient.stride);
  });
}

}  // namespace darknetpy::kernels
