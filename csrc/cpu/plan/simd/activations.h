// The activations of math/activation.h on several vectors at once, by the same arithmetic.
// Left to the compiler, the clamps become chains of masks, and each vector waits for the one before
// it: mish then takes up to twice as long.

#define DK_EACH DK_UNROLL for (int i = 0; i < Count; ++i)

// `bounded_exp` of values that are within its bounds.
template <int Count>
DK_INLINE void exp_of_each(Vector (&x)[Count]) {
  typedef uint32_t Bits __attribute__((vector_size(sizeof(Vector))));
  Vector shifted[Count], r[Count];
  DK_EACH shifted[i] = multiply_add(x[i], broadcast(kLog2OfE), broadcast(kRounder));
  DK_EACH {
    const Vector power = shifted[i] - broadcast(kRounder);
    r[i] = multiply_add(power, broadcast(kLogOf2Rest), multiply_add(power, broadcast(-kLogOf2), x[i]));
    x[i] = broadcast(1.f / 5040);
  }
  constexpr float kSeries[] = {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f};
  DK_UNROLL for (const float coefficient : kSeries) {
    DK_EACH x[i] = multiply_add(x[i], r[i], broadcast(coefficient));
  }
  DK_EACH {
    Bits bits;
    memcpy(&bits, &shifted[i], sizeof bits);
    bits = (bits + 127) << 23;
    Vector scale;
    memcpy(&scale, &bits, sizeof scale);
    x[i] = x[i] * scale;
  }
}

// With the value second, a NaN passes through.
DK_INLINE Vector clamped(Vector value, float low, float high) {
  return smaller(broadcast(high), larger(broadcast(low), value));
}

template <Activation Kind, int Count>
DK_INLINE void activate_each(Vector (&x)[Count]) {
  [[maybe_unused]] Vector e[Count];
  if constexpr (Kind == Activation::mish) {
    DK_EACH e[i] = clamped(x[i], -kExpBound, kMishSaturation);
    exp_of_each(e);
    DK_EACH e[i] = e[i] * (e[i] + broadcast(2.f));
    DK_EACH x[i] = x[i] * (e[i] / (e[i] + broadcast(2.f)));
  } else if constexpr (Kind == Activation::logistic || Kind == Activation::swish) {
    DK_EACH e[i] = clamped(-1.f * x[i], -kExpBound, kExpBound);
    exp_of_each(e);
    DK_EACH x[i] = (Kind == Activation::swish ? x[i] : broadcast(1.f)) / (broadcast(1.f) + e[i]);
  } else {  // the compiler does well with short formulas
    alignas(64) float values[Count * kLanes];
    DK_EACH store(values + i * kLanes, x[i]);
#pragma omp simd simdlen(Count* kLanes)
    for (int i = 0; i < Count * kLanes; ++i) values[i] = activate<Kind>(values[i]);
    DK_EACH x[i] = load(values + i * kLanes);
  }
}

#undef DK_EACH
