// A 1x1 convolution whose results are pooled while they are in the cache, and are never stored.
#include "cpu/plan/steps.h"

namespace darknetpy::plan {
namespace {

// A task is one row of the output, from two of the input.
class PooledProduct final : public Step {
 public:
  PooledProduct(const Geometry& g, const Filters& filters, const Epilogue& epilogue)
      : g_(g), filters_(filters), epilogue_(epilogue), offsets_(evenly_spaced(g.in.channels)) {
    method = "product and pool";
    scratch.local = int64_t{2} * g.in.width * filters.kernels.panel;
  }

  void run(Team& team, const Operands& operands) const override {
    const Kernels& kernels = filters_.kernels;
    team.parallel_for(int64_t{g_.out.images} * g_.out.height, [&](int64_t task, Worker& worker) {
      const int64_t n = task / g_.out.height, y = task % g_.out.height;
      const int rows = std::min<int>(2, g_.in.height - 2 * y);
      const Layout unpooled = Layout{1, rows, g_.in.width}.with_pixel(kernels.panel);
      const float* in = operands.in + g_.in.at(n, 2 * y);
      const Prefetch next{in + 2 * g_.in.row, 2 * g_.in.row};
      for (int64_t panel = 0; panel < filters_.panels(); ++panel) {
        const int64_t c = panel * kernels.panel;
        const int columns = filters_.columns(panel);
        kernels.multiply({unpooled.pixels(), filters_.depth(), columns, in, g_.in.pixel,
                          offsets_.data(), filters_.panel(panel), worker.local, kernels.panel,
                          filters_.bias.data() + c, 0, epilogue_.slope(),
                          next.part(panel, filters_.panels())});
        finish_run(kernels, epilogue_, {worker.local, kernels.panel}, operands, {},
                   unpooled.pixels(), columns);
        for (int x = 0; x < g_.out.width; ++x) {
          kernels.maximum(unpooled.patch(worker.local, 0, 0, 2 * x, 2), columns,
                          operands.out + g_.out.at(n, y, x) + c);
        }
      }
    });
  }

 private:
  const Geometry g_;
  const Filters& filters_;
  const Epilogue epilogue_;
  const std::vector<int32_t> offsets_;
};

}  // namespace

std::unique_ptr<Step> pooled_product(const Geometry& g, const Filters& filters,
                                     Activation activation) {
  return std::make_unique<PooledProduct>(g, filters, Epilogue{activation});
}

}  // namespace darknetpy::plan
