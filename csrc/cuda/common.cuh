// Launches, 16-byte packs of values, and activations chosen at run time.
#pragma once

#include <algorithm>

#include "cuda/hardware.cuh"
#include "kernels.h"

namespace darknetpy::cuda {

constexpr int kWarp = 32;
constexpr unsigned kWholeWarp = 0xffffffffu;
constexpr int kThreads = 256;
constexpr int kPackBytes = 16;

struct Launch {
  int64_t blocks[3];
  int threads;
  size_t shared_bytes;

  Launch(int64_t across, int threads, size_t shared_bytes = 0)
      : blocks{across, 1, 1}, threads(threads), shared_bytes(shared_bytes) {}
};

template <class... Parameters, class... Arguments>
void launch(Queue& queue, void (*kernel)(Parameters...), Launch shape, Arguments... arguments) {
  const int64_t* blocks = shape.blocks;
  if (blocks[0] == 0 || blocks[1] == 0 || blocks[2] == 0) return;
  if (blocks[0] > INT32_MAX || blocks[1] > 65535 || blocks[2] > 65535) {
    throw std::invalid_argument("a tensor is too large for a CUDA grid");
  }
  const dim3 grid{unsigned(blocks[0]), unsigned(blocks[1]), unsigned(blocks[2])};
  start_kernel<Parameters...>(kernel, grid, shape.threads, shape.shared_bytes, queue.stream(),
                              arguments...);
}

template <class T>
T* scratch(Queue& queue, int64_t count) {
  return static_cast<T*>(queue.scratch(count * int64_t{sizeof(T)}));
}

DK_DEVICE int64_t thread_in_grid() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

// In a max pool. NaN wins, so that it shows.
DK_DEVICE bool beats(float value, float best) { return value > best || value != value; }

DK_DEVICE float widen(float value) { return value; }
DK_DEVICE float widen(__half value) { return __half2float(value); }
DK_DEVICE float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
DK_DEVICE void narrow(float value, float& target) { target = value; }
DK_DEVICE void narrow(float value, __half& target) { target = __float2half_rn(value); }
DK_DEVICE void narrow(float value, __nv_bfloat16& target) { target = __float2bfloat16_rn(value); }

// Values that move to or from global memory in one access: one, or 16 bytes of them.
template <class T, int N>
struct alignas(sizeof(T) * N) Pack {
  using Value = T;
  static constexpr int kSize = N;

  T values[N];

  // A copy of the struct itself would be split into one access a value.
  using Bits = std::conditional_t<sizeof(T) * N == kPackBytes, uint4, T>;
  static_assert(sizeof(Bits) == sizeof(T) * N);

  DK_DEVICE void load(const T* source) {
    const Bits bits = *reinterpret_cast<const Bits*>(source);
    memcpy(values, &bits, sizeof bits);
  }

  DK_DEVICE void widen_to(float* floats) const {
#pragma unroll
    for (int i = 0; i < N; ++i) floats[i] = widen(values[i]);
  }

  static DK_DEVICE void read(const T* source, float* floats) {
    Pack pack;
    pack.load(source);
    pack.widen_to(floats);
  }

  static DK_DEVICE void write(const float* floats, T* target) {
    Pack pack;
#pragma unroll
    for (int i = 0; i < N; ++i) narrow(floats[i], pack.values[i]);
    if constexpr (N == 1) {
      *target = pack.values[0];
    } else {
      uint4 bits;
      memcpy(&bits, pack.values, sizeof bits);
      store(reinterpret_cast<uint4*>(target), bits);
    }
  }
};

template <class T>
DK_DEVICE T* element(const Matrix& matrix, int64_t row, int64_t column) {
  return static_cast<T*>(matrix.data) + row * matrix.stride + column;
}

inline bool is_aligned(const void* pointer) {
  return reinterpret_cast<uintptr_t>(pointer) % kPackBytes == 0;
}

inline int values_in_pack(Dtype dtype) { return dtype == Dtype::float32 ? 4 : 8; }

// Whether every row is made of whole, aligned packs. A matrix that is absent has no say.
inline bool is_packed(const Matrix& matrix) {
  const int values = values_in_pack(matrix.dtype);
  return !matrix.data || (is_aligned(matrix.data) && matrix.columns % values == 0 &&
                          (matrix.rows == 1 || matrix.stride % values == 0));
}

// Calls `body` with a value of the type.
template <class Body>
void with_type(Dtype dtype, const Body& body) {
  if (dtype == Dtype::float16) return body(__half{});
  if (dtype == Dtype::bfloat16) return body(__nv_bfloat16{});
  body(float{});
}

template <Activation A, bool Slope, int N>
DK_DEVICE void transform_as(float (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = Slope ? derivative<A>(values[i]) : activate<A>(values[i]);
}

// Mish by the hardware's approximate exp and division, which are good to about 1e-6. The exact ones
// take longer than the memory does to deliver 16-bit values, whose rounding is far coarser.
template <bool Slope, int N>
DK_DEVICE void transform_as_fast_mish(float (&values)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const float x = at_most(values[i], kMishSaturation);
    const float e = __expf(x), n = e * (e + 2.f), inverse = __fdividef(1.f, n + 2.f);
    values[i] = Slope ? inverse * (n + 4.f * x * (e * inverse) * (e + 1.f))
                      : values[i] * (n * inverse);
  }
}

// Replaces values by their activations, or by the slopes there. All threads take the same branch,
// which costs nothing beside the memory traffic and saves compiling each kernel seven times.
// T is the type that the values are stored in.
template <class T, bool Slope = false, int N>
DK_DEVICE void transform(Activation activation, float (&values)[N]) {
  static_assert(int(Activation::count) == 7, "add the new activation here");
  switch (activation) {
    case Activation::leaky: return transform_as<Activation::leaky, Slope>(values);
    case Activation::relu: return transform_as<Activation::relu, Slope>(values);
    case Activation::relu6: return transform_as<Activation::relu6, Slope>(values);
    case Activation::logistic: return transform_as<Activation::logistic, Slope>(values);
    case Activation::mish:
      if constexpr (sizeof(T) < sizeof(float)) return transform_as_fast_mish<Slope>(values);
      else return transform_as<Activation::mish, Slope>(values);
    case Activation::swish: return transform_as<Activation::swish, Slope>(values);
    default: return transform_as<Activation::linear, Slope>(values);
  }
}

}  // namespace darknetpy::cuda
