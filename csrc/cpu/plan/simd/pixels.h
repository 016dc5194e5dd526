// The kernels that keep channels apart: activations, pools and depthwise convolutions.

// The compiler vectorises the formula that training uses. It is a long chain of dependent steps,
// so several vectors go through it side by side.
template <Activation Kind>
void activate_add_as(Run in, Run addend, int64_t pixels, int channels, Run out) {
  constexpr int kTogether = Kind < Activation::logistic ? 1 : 4;
  for (int64_t first = 0; first < pixels; first += kTogether) {
    for (int c = 0; c < channels; c += kLanes) {
      const Mask mask = first_lanes(channels - c);
      alignas(64) float values[kTogether * kLanes];
      DK_UNROLL for (int i = 0; i < kTogether; ++i) {
        store(values + i * kLanes,
              load(in.data + std::min(first + i, pixels - 1) * in.stride + c, mask));
      }
#pragma omp simd simdlen(kTogether* kLanes)
      for (int i = 0; i < kTogether * kLanes; ++i) values[i] = activate<Kind>(values[i]);
      DK_UNROLL for (int i = 0; i < kTogether; ++i) {
        if (first + i >= pixels) break;
        Vector value = load(values + i * kLanes);
        if (addend.data) value += load(addend.data + (first + i) * addend.stride + c, mask);
        store(out.data + (first + i) * out.stride + c, value, channels - c);
      }
    }
  }
}

void activate_add(Activation activation, Run in, Run addend, int64_t pixels, int channels,
                  Run out) {
  with_activation(activation, [&](auto kind) {
    activate_add_as<kind.value>(in, addend, pixels, channels, out);
  });
}

void maximum(const Patch& window, int channels, float* out) {
  const Patch in = window;
  const float* corner = in.data + (in.origin + in.top * in.row + in.left * in.pixel);
  for (int c = 0; c < channels; c += kLanes) {
    const Mask mask = first_lanes(channels - c);
    Vector best = load(corner + c, mask);
    for (int y = 0; y < in.bottom - in.top; ++y) {
      for (int x = 0; x < in.right - in.left; ++x) {
        best = larger(load(corner + y * in.row + x * in.pixel + c, mask), best);
      }
    }
    store(out + c, best, channels - c);
  }
}

// Neighbouring outputs are made together, so that each input is loaded once for all of them.
template <int Size, int Stride>
void depthwise(const DepthwiseRow& row) {
  constexpr int kOutputs = 5, kColumns = (kOutputs - 1) * Stride + Size;
  const DepthwiseRow p = row;
  const Vector slope = broadcast(p.slope);
  for (int x = 0; x < p.outputs; x += kOutputs) {
    const int left = x * Stride - p.padding;
    for (int c = 0; c < p.channels; c += kLanes) {
      const Mask mask = first_lanes(p.channels - c);
      const float* weights = p.weights + c / kPanel * (Size * Size * kPanel) + c % kPanel;
      Vector sums[kOutputs];
      DK_UNROLL for (int i = 0; i < kOutputs; ++i) sums[i] = load(p.bias + c);
      for (int y = 0; y < Size; ++y, weights += Size * kPanel) {
        if (!p.rows[y]) continue;
        Vector taps[Size];
        DK_UNROLL for (int k = 0; k < Size; ++k) taps[k] = load(weights + k * kPanel);
        DK_UNROLL for (int column = 0; column < kColumns; ++column) {
          if (unsigned(left + column) >= unsigned(p.width)) continue;
          const Vector value = load(p.rows[y] + (left + column) * p.pixel + c, mask);
          DK_UNROLL for (int i = 0; i < kOutputs; ++i) {
            const int k = column - i * Stride;
            if (k >= 0 && k < Size) sums[i] = multiply_add(value, taps[k], sums[i]);
          }
        }
      }
      DK_UNROLL for (int i = 0; i < kOutputs; ++i) {
        if (x + i >= p.outputs) break;
        store(p.out.data + (x + i) * p.out.stride + c, leak(sums[i], slope), p.channels - c);
      }
    }
  }
}
