// Turns a convolution's integer sums into its output.
#pragma once

#include "cpu/plan/int8/steps.h"

namespace darknetpy::plan::int8 {

class Results {
 public:
  explicit Results(const Convolution& c)
      : c_(c),
        floats_(plan::kernels_for(c.g.out.channels)),
        scales_(c.filters.panels() * c.filters.kernels.panel),
        biases_(scales_.size()) {
    const Epilogue& epilogue = c.epilogue;
    // Leaking commutes with scaling, so then one product leads from a sum to the output's levels.
    in_one_pass_ = c.out && epilogue.activation <= Activation::leaky &&
                   epilogue.after == Activation::linear && !epilogue.residual.images;
    const double unit = in_one_pass_ ? c.out.scale : 1;
    for (int i = 0; i < c.filters.count; ++i) {
      const double scale = double(c.filters.scales[i]) * c.in.scale;
      scales_[i] = float(scale / unit);
      biases_[i] = float((c.filters.biases[i] - scale * c.in.zero * c.filters.totals[i]) / unit);
    }
  }

  // `sums` has one panel for each pixel of a run that starts at (n, y, x). It is spoilt.
  void write(int32_t* sums, const Operands& operands, std::array<int64_t, 3> start, int64_t pixels,
             int64_t panel) const {
    const auto [n, y, x] = start;
    const Kernels& kernels = c_.filters.kernels;
    const Layout& out = c_.g.out;
    const int64_t first = panel * kernels.panel, at = out.at(n, y, x) + first;
    const int columns = c_.filters.columns(panel);
    const Scaling scaling{&scales_[first], &biases_[first], c_.epilogue.slope()};
    const ByteRun bytes{as_bytes(operands.out) + at, out.pixel};
    if (in_one_pass_) return kernels.to_bytes(sums, pixels, columns, scaling, c_.out.zero, bytes);
    const Run floats = c_.out ? Run{reinterpret_cast<float*>(sums), kernels.panel}
                              : Run{operands.out + at, out.pixel};
    kernels.to_floats(sums, pixels, columns, scaling, floats);
    finish_run(floats_, c_.epilogue, floats, operands, {n, y, x, first}, pixels, columns);
    if (c_.out) kernels.quantise(floats, pixels, columns, c_.out, bytes);
  }

 private:
  const Convolution c_;
  const plan::Kernels& floats_;
  std::vector<float> scales_, biases_;
  bool in_one_pass_;
};

}  // namespace darknetpy::plan::int8
