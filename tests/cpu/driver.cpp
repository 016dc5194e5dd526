// Runs the CPU's steps without Python, for builds that only an emulator can execute.
// Each case comes on standard input as a Case and its arrays; the results go to standard output.
#include <cstdio>
#include <cstdlib>

#include "cpu/plan/int8/steps.h"
#include "cpu/plan/steps.h"
#include "cpu/plan/training/dense.h"

using namespace darknetpy;
using namespace darknetpy::plan;

namespace {

enum Kind { kDense, kDepthwise, kPool, kGradients, kInt8ToFloats, kInt8ToBytes };

struct Case {
  int kind, channels, height, width, filters, size, stride, padding, activation, planar;
};

constexpr int kZero = 17;  // the zero point of every 8-bit value, whose scales are 1

template <class Number = float>
std::vector<Number> receive(size_t count) {
  std::vector<Number> values(count);
  if (fread(values.data(), sizeof(Number), count, stdin) != count) exit(2);
  return values;
}

template <class Number>
void send(const std::vector<Number>& values) {
  const std::vector<float> floats(values.begin(), values.end());
  fwrite(floats.data(), sizeof(float), floats.size(), stdout);
}

Layout layout(int channels, int height, int width, bool planar = false) {
  const int64_t pixel = planar ? 1 : channels, image = int64_t{height} * width * channels;
  return {1, height, width, channels, image, width * pixel, pixel, planar ? height * width : 1};
}

void run(const std::unique_ptr<Step>& step, void* in, void* out) {
  fprintf(stderr, "%s\n", step->method);
  Team team(step->scratch);
  step->run(team, {static_cast<float*>(in), static_cast<float*>(out)});
}

void run_int8(const Case& c, const Geometry& g, const Epilogue& epilogue, float* x) {
  const auto weights = receive<int8_t>(c.filters * c.channels * c.size * c.size);
  const auto scales = receive(c.filters), biases = receive(c.filters);
  const int8::Filters filters(*int8::kernels_for(c.filters), weights.data(),
                              {c.filters, c.channels, c.size, c.size}, scales.data(), biases.data());
  fprintf(stderr, "%s\n", filters.kernels.name);
  const int8::QuantParams levels{1.f, kZero};
  const auto convolve = [&](auto y, int8::QuantParams out) {
    run(int8::convolution({g, filters, epilogue, levels, out, true}), x, y.data());
    send(y);
  };
  c.kind == kInt8ToBytes ? convolve(std::vector<uint8_t>(g.out.image), levels)
                         : convolve(std::vector<float>(g.out.image), {});
}

void run(const Case& c) {
  const auto outputs = [&](int inputs) { return (inputs + 2 * c.padding - c.size) / c.stride + 1; };
  const Axis axis{c.size, c.stride, c.padding, 1};
  const Geometry g{layout(c.channels, c.height, c.width, c.planar),
                   layout(c.filters, outputs(c.height), outputs(c.width)), axis, axis};
  const Epilogue epilogue{Activation(c.activation)};
  std::vector<float> x = receive(g.in.image), y(g.out.image);
  if (c.kind >= kInt8ToFloats) return run_int8(c, g, epilogue, x.data());
  if (c.kind == kPool) return run(max_pool(g), x.data(), y.data()), send(y);
  const int channels = c.kind == kDepthwise ? 1 : c.channels, taps = c.size * c.size;
  std::vector<float> weights = receive(c.filters * channels * taps);
  const WeightView view{weights.data(),  c.filters, channels, c.size, c.size,
                        channels * taps, taps,      c.size,   1};
  if (c.kind == kGradients) {
    y = receive(g.out.image);
    std::vector<float> x_gradient(x.size());
    input_gradient(g, y.data(), view, x_gradient.data());
    weight_gradient(g, x.data(), y.data(), view);
    return send(x_gradient), send(weights);
  }
  const Filters filters(view, receive(c.filters).data());
  run((c.kind == kDense ? convolution : depthwise_convolution)(g, filters, epilogue), x.data(), y.data());
  send(y);
}

}  // namespace

#ifdef DK_EMULATED_VECTORS
// In place of cpu/isa.cpp, the CPU is what the environment says. Floats stay with AVX2.
cpu::Isa cpu::active_isa() { return getenv("WIDE") ? Isa::avx512 : Isa::avx2; }
bool cpu::has_vnni(Isa) { return getenv("VNNI"); }
const Kernels& plan::avx512_kernels() { return avx2_kernels(); }
#endif

int main() {
  const cpu::OwnThreads threads(3);
  for (Case next; fread(&next, sizeof next, 1, stdin) == 1;) run(next);
}
