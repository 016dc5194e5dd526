// The kernels that keep channels apart: activations, pools and depthwise convolutions.

template <Activation Kind>
void activate_add_as(Run in, Run addend, int64_t pixels, int channels, Run out) {
  constexpr int kTogether = Kind < Activation::logistic ? 1 : 4;  // more hide a long formula's waits
  for (int64_t first = 0; first < pixels; first += kTogether) {
    for (int c = 0; c < channels; c += kLanes) {
      Vector values[kTogether];
      DK_UNROLL for (int i = 0; i < kTogether; ++i) {
        values[i] = load(in.data + std::min(first + i, pixels - 1) * in.stride + c, channels - c);
      }
      activate_each<Kind>(values);
      DK_UNROLL for (int i = 0; i < kTogether; ++i) {
        if (first + i >= pixels) break;
        Vector value = values[i];
        if (addend.data) {
          const float* other = addend.data + (first + i) * addend.stride + c;
          value += load(other, channels - c);
          fetch_soon(other + 16 * addend.stride);  // a shortcut's source is long out of the cache
        }
        store(out.data + (first + i) * out.stride + c, value, channels - c);
      }
    }
  }
}

void activate_add(Activation activation, Run in, Run addend, int64_t pixels, int channels,
                  Run out) {
  // Pixels that are narrower than a vector and adjoin go through it several at a time.
  const bool adjoin = in.stride == channels && out.stride == channels &&
                      (!addend.data || addend.stride == channels);
  if (adjoin && channels < kLanes && kLanes % channels == 0) {
    const int64_t vectors = pixels * channels / kLanes, done = vectors * kLanes;
    activate_add(activation, {in.data, kLanes}, {addend.data, kLanes}, vectors, kLanes,
                 {out.data, kLanes});
    pixels -= done / channels, in.data += done, out.data += done;
    if (addend.data) addend.data += done;
  }
  with_activation(activation, [&](auto kind) {
    activate_add_as<kind.value>(in, addend, pixels, channels, out);
  });
}

void maximum(const Patch& window, int channels, float* out) {
  const Patch in = window;
  const float* corner = in.data + (in.origin + in.top * in.row + in.left * in.pixel);
  for (int c = 0; c < channels; c += kLanes) {
    Vector best = load(corner + c, channels - c);
    for (int y = 0; y < in.bottom - in.top; ++y) {
      for (int x = 0; x < in.right - in.left; ++x) {
        best = larger(load(corner + y * in.row + x * in.pixel + c, channels - c), best);
      }
    }
    store(out + c, best, channels - c);
  }
}

constexpr int kNeighbours = 5;

// The channels [first, end) of the outputs from x on, made together so that each input is loaded
// once for all of them. `Inside` promises that no column is padding and every output exists.
template <int Size, int Stride, bool Inside, bool WholeVectors>
DK_INLINE void depthwise_block(const DepthwiseRow& p, int x, int first, int end) {
  constexpr int kColumns = (kNeighbours - 1) * Stride + Size;
  const int left = x * Stride - p.padding;
  const int64_t pixel = p.pixel, out_stride = p.out.stride;
  for (unsigned c = first; c < unsigned(end); c += kLanes) {
    const int count = WholeVectors ? kLanes : end - c;
    const float* weights = p.weights + c / kPanel * (Size * Size * kPanel) + c % kPanel;
    Vector sums[kNeighbours];
    DK_UNROLL for (int i = 0; i < kNeighbours; ++i) sums[i] = load(p.bias + c);
#pragma GCC unroll 3
    for (int y = 0; y < Size; ++y, weights += Size * kPanel) {
      if (!p.rows[y]) continue;
      Vector taps[Size];
      DK_UNROLL for (int k = 0; k < Size; ++k) taps[k] = load(weights + k * kPanel);
      const float* from = p.rows[y] + (left * pixel + c);
      DK_UNROLL for (int column = 0; column < kColumns; ++column, from += pixel) {
        asm("" : "+r"(from));  // or the compiler keeps every address, on the stack
        if (!Inside && unsigned(left + column) >= unsigned(p.width)) continue;
        const Vector value = load(from, count);
        DK_UNROLL for (int i = 0; i < kNeighbours; ++i) {
          const int k = column - i * Stride;
          if (k >= 0 && k < Size) sums[i] = multiply_add(value, taps[k], sums[i]);
        }
      }
    }
    const Vector slope = broadcast(p.slope);
    float* to = p.out.data + (x * out_stride + c);
    DK_UNROLL for (int i = 0; i < kNeighbours; ++i, to += out_stride) {
      if (Inside || x + i < p.outputs) store(to, leak(sums[i], slope), count);
    }
  }
}

template <int Size, int Stride>
void depthwise(const DepthwiseRow& row) {
  const DepthwiseRow p = row;
  const int whole = p.channels / kLanes * kLanes;
  for (int x = 0; x < p.outputs; x += kNeighbours) {
    const int end = x + kNeighbours;
    if (x * Stride >= p.padding && end <= p.outputs &&
        (end - 1) * Stride + Size - p.padding <= p.width) {
      depthwise_block<Size, Stride, true, true>(p, x, 0, whole);
    } else {
      depthwise_block<Size, Stride, false, true>(p, x, 0, whole);
    }
    depthwise_block<Size, Stride, false, false>(p, x, whole, p.channels);
  }
}
