// The activations that kernels fuse, and their derivatives. The others run in torch.
#pragma once

#include <stdexcept>
#include <type_traits>
#include <utility>

#include "math/common.h"

namespace darknetpy {

// In the order of FUSED_ACTIVATIONS in darknetpy/ops/support.py.
enum class Activation { linear, leaky, relu, relu6, logistic, mish, swish, count };

constexpr float kLeakySlope = 0.1f;

constexpr float kExpBound = 87.f, kLog2OfE = 1.44269504f;
constexpr float kLogOf2 = 0.693359375f, kLogOf2Rest = 2.12194440e-4f;  // log 2 is their difference
constexpr float kRounder = 12582912.f;  // 1.5 * 2^23: adding it leaves an integer in the low bits

// exp to 2 ulp, saturating at e^-87 and e^87. It has no call or branch, so its loops vectorise.
DK_INLINE float bounded_exp(float x) {
  x = clamp(x, -kExpBound, kExpBound);
#ifdef __CUDA_ARCH__
  return expf(x);
#else
  const float shifted = x * kLog2OfE + kRounder;
  const float power = shifted - kRounder;
  const float r = (x - power * kLogOf2) + power * kLogOf2Rest;
  float series = 1.f / 5040;
  series = series * r + 1.f / 720;
  series = series * r + 1.f / 120;
  series = series * r + 1.f / 24;
  series = series * r + 1.f / 6;
  series = series * r + 0.5f;
  series = (series * r + 1.f) * r + 1.f;
  uint32_t bits;
  memcpy(&bits, &shifted, sizeof bits);
  bits = (bits + 127) << 23;
  float scale;
  memcpy(&scale, &bits, sizeof scale);
  return series * scale;
#endif
}

// tanh(softplus(x)) is n / (n + 2) with n = e^x (e^x + 2); past this x it rounds to 1.
constexpr float kMishSaturation = 20.f;

template <Activation A>
DK_INLINE float activate(float x) {
  if constexpr (A == Activation::leaky) {
    return x > 0.f ? x : kLeakySlope * x;
  } else if constexpr (A == Activation::relu) {
    return at_least(x, 0.f);
  } else if constexpr (A == Activation::relu6) {
    return clamp(x, 0.f, 6.f);
  } else if constexpr (A == Activation::logistic) {
    return 1.f / (1.f + bounded_exp(-x));
  } else if constexpr (A == Activation::swish) {
    return x / (1.f + bounded_exp(-x));
  } else if constexpr (A == Activation::mish) {
    const float e = bounded_exp(at_most(x, kMishSaturation)), n = e * (e + 2.f);
    return x * (n / (n + 2.f));
  } else {
    static_assert(A == Activation::linear, "this activation has no formula");
    return x;
  }
}

// The derivative at the activation's input `x`.
template <Activation A>
DK_INLINE float derivative(float x) {
  if constexpr (A == Activation::leaky) {
    return x > 0.f ? 1.f : kLeakySlope;
  } else if constexpr (A == Activation::relu) {
    return x > 0.f ? 1.f : 0.f;
  } else if constexpr (A == Activation::relu6) {
    return ((x > 0.f) & (x < 6.f)) ? 1.f : 0.f;
  } else if constexpr (A == Activation::logistic) {
    const float y = activate<A>(x);
    return y * (1.f - y);
  } else if constexpr (A == Activation::swish) {
    const float gate = activate<Activation::logistic>(x);
    return gate * (1.f + x * (1.f - gate));
  } else if constexpr (A == Activation::mish) {
    x = at_most(x, kMishSaturation);
    const float e = bounded_exp(x), n = e * (e + 2.f), inverse = 1.f / (n + 2.f);
    return inverse * (n + 4.f * x * (e * inverse) * (e + 1.f));
  } else {
    static_assert(A == Activation::linear, "this activation has no derivative");
    return 1.f;
  }
}

// Calls `body` with the activation as a type, so that loops are compiled once for each.
template <class Body, int Number = 0>
void with_activation(Activation activation, Body&& body) {
  if constexpr (Number == int(Activation::count)) {
    throw std::invalid_argument("unknown activation");
  } else if (activation == Activation(Number)) {
    body(std::integral_constant<Activation, Activation(Number)>{});
  } else {
    with_activation<Body, Number + 1>(activation, std::forward<Body>(body));
  }
}

}  // namespace darknetpy
