// The steps that keep channels apart.
#include "cpu/plan/steps.h"

namespace darknetpy::plan {

std::unique_ptr<Step> depthwise_convolution(const Geometry& g, const Filters& filters,
                                            const Epilogue& epilogue) {
  const auto kernel = filters.kernels.depthwise[g.down.size == 5][g.down.stride == 2];
  return by_rows("depthwise", g.out, [=, &filters](const Operands& operands, int64_t n, int y) {
    const float* rows[5];
    for (int k = 0; k < g.down.size; ++k) {
      const int row = y * g.down.stride - g.down.padding + k;
      rows[k] = row >= 0 && row < g.in.height ? operands.in + g.in.at(n, row) : nullptr;
    }
    kernel({rows,
            g.in.pixel,
            g.in.width,
            g.across.padding,
            g.out.channels,
            g.out.width,
            filters.panel(0),
            filters.bias.data(),
            epilogue.slope(),
            {operands.out + g.out.at(n, y), g.out.pixel}});
    finish(filters.kernels, epilogue, g.out, operands, {n, y, 0, 0}, g.out.width, g.out.channels);
  });
}

bool pools_pixels(const Geometry& g) {
  const auto fits = [](Axis axis, int64_t inputs, int64_t outputs) {
    return axis.padding < axis.size && (outputs - 1) * axis.stride - axis.padding < inputs;
  };
  return g.in.channels == g.out.channels && g.down.size == g.across.size &&
         fits(g.down, g.in.height, g.out.height) && fits(g.across, g.in.width, g.out.width);
}

std::unique_ptr<Step> max_pool(const Geometry& g) {
  const auto maximum = kernels_for(g.out.channels).maximum;
  return by_rows("pool", g.out, [=](const Operands& operands, int64_t n, int y) {
    for (int x = 0; x < g.out.width; ++x) {
      const Patch window = g.in.patch(operands.in, n, y * g.down.stride - g.down.padding,
                                      x * g.across.stride - g.across.padding, g.down.size);
      maximum(window, g.out.channels, operands.out + g.out.at(n, y, x));
    }
  });
}

std::unique_ptr<Step> upsample(const Geometry& g) {
  const auto copy = kernels_for(g.out.channels).activate_add;
  return by_rows("copy", g.out, [=](const Operands& operands, int64_t n, int y) {
    const Run in{operands.in + g.in.at(n, y / g.down.stride), g.in.pixel};
    for (int x = 0; x < g.across.stride; ++x) {
      const Run out{operands.out + g.out.at(n, y, x), g.out.pixel * g.across.stride};
      copy(Activation::linear, in, {}, g.in.width, g.in.channels, out);
    }
  });
}

std::unique_ptr<Step> activate_and_add(const Geometry& g, const Epilogue& epilogue) {
  const Kernels& kernels = kernels_for(g.out.channels);
  return by_rows("add", g.out, [=, &kernels](const Operands& operands, int64_t n, int y) {
    const Run in{operands.in + g.in.at(n, y), g.in.pixel};
    const Run out{operands.out + g.out.at(n, y), g.out.pixel};
    const Run addend{operands.residual ? operands.residual + epilogue.residual.at(n, y) : nullptr,
                     epilogue.residual.pixel};
    kernels.activate_add(epilogue.activation, in, addend, g.out.width, g.out.channels, out);
    if (epilogue.after != Activation::linear) {
      kernels.activate_add(epilogue.after, out, {}, g.out.width, g.out.channels, out);
    }
  });
}

}  // namespace darknetpy::plan
