// Between sums, floats and bytes.

// A panel's Scaling, in registers.
struct Scaler {
  Vector scale[2], bias[2], slope;

  DK_INLINE explicit Scaler(const Scaling& s)
      : scale{load(s.scale), load(s.scale + kLanes)},
        bias{load(s.bias), load(s.bias + kLanes)},
        slope(broadcast(s.slope)) {}

  DK_INLINE Vector operator()(const int32_t* sums, int half) const {
    const Vector sum = __builtin_convertvector(load_whole<SignedLanes>(sums + half * kLanes), Vector);
    const Vector value = multiply_add(sum, scale[half], bias[half]);
    return larger(value * slope, value);
  }
};

void to_floats(const int32_t* sums, int64_t pixels, int columns, const Scaling& scaling, Run out) {
  const Scaler scaled(scaling);
  for (; pixels > 0; --pixels, sums += kPanel, out.data += out.stride) {
    store(out.data, scaled(sums, 0), columns);
    if (columns > kLanes) store(out.data + kLanes, scaled(sums, 1), columns - kLanes);
  }
}

// Rounding makes every float past 2^31 the most negative integer, so large ones are lowered first.
DK_INLINE Ints to_level(Vector value) { return rounded(smaller(value, broadcast(255.f))); }

void to_bytes(const int32_t* sums, int64_t pixels, int columns, const Scaling& scaling, int zero,
              ByteRun out) {
  const Scaler scaled(scaling);
  const auto convert = [&](auto count) __attribute__((always_inline)) {
    for (; pixels > 0; --pixels, sums += kPanel, out.data += out.stride) {
      store_narrowed(out.data, to_level(scaled(sums, 0)), to_level(scaled(sums, 1)), zero, count);
    }
  };
  columns == kPanel ? convert(std::integral_constant<int, kPanel>{}) : convert(columns);
}

void quantise(Run in, int64_t pixels, int channels, QuantParams levels, ByteRun out) {
  int64_t length = channels;
  if (in.stride == channels && out.stride == channels) length *= pixels, pixels = 1;
  const Vector factor = broadcast(1.f / levels.scale);
  for (; pixels > 0; --pixels, in.data += in.stride, out.data += out.stride) {
    int64_t c = 0;
    for (; c + kPanel <= length; c += kPanel) {
      store_narrowed(out.data + c, to_level(load(in.data + c) * factor),
                     to_level(load(in.data + c + kLanes) * factor), levels.zero, kPanel);
    }
    if (const int rest = int(length - c)) {
      const Vector high = rest > kLanes ? load(in.data + c + kLanes, rest - kLanes) : Vector{};
      store_narrowed(out.data + c, to_level(load(in.data + c, rest) * factor),
                     to_level(high * factor), levels.zero, rest);
    }
  }
}

void quantise_planes(const float* in, int64_t plane, int pixels, int channels, QuantParams levels,
                     uint8_t* out) {
  const Vector factor = broadcast(1.f / levels.scale);
  const Vector lowest = broadcast(-levels.zero), highest = broadcast(255 - levels.zero);
  for (int x = 0; x < pixels; x += kLanes) {
    Lanes packed{};
    for (int c = channels - 1; c >= 0; --c) {
      const Vector value = load(in + c * plane + x, pixels - x) * factor;
      const Ints level = rounded(larger(smaller(value, highest), lowest));
      packed = packed << 8 | (Lanes(level) + uint32_t(levels.zero));
    }
    store_whole(out + 4 * x, packed);
  }
}
