// Checked views of torch tensors, through torch's stable ABI: one build serves every release.
#pragma once

#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/ops.h>
#include <torch/csrc/stable/tensor.h>

#include <algorithm>
#include <cstdio>
#include <initializer_list>
#include <stdexcept>
#include <vector>

#include "kernels.h"

#ifdef USE_CUDA
#include <torch/csrc/stable/accelerator.h>
#define DK_OPS(library) STABLE_TORCH_LIBRARY_IMPL(darknetpy_native, CUDA, library)
#else
#define DK_OPS(library) STABLE_TORCH_LIBRARY_IMPL(darknetpy_native, CPU, library)
#endif

#if defined(_LIBCPP_VERSION) && !defined(__APPLE__)
// Pip's clang brings a C++ runtime of its own, whose exceptions torch's cannot catch.
template <void (*boxed)(StableIValue*, uint64_t, uint64_t)>
void with_torch_errors(StableIValue* stack, uint64_t inputs, uint64_t outputs) {
  char message[512];
  try {
    return boxed(stack, inputs, outputs);
  } catch (const std::exception& error) {
    std::snprintf(message, sizeof message, "%s", error.what());
  }
  aoti_torch_check(false, __func__, __FILE__, __LINE__, message);
}
#define DK_BOX(op) with_torch_errors<TORCH_BOX(op)>
#else
#define DK_BOX(op) TORCH_BOX(op)
#endif

namespace darknetpy::bind {

using torch::headeronly::ScalarType;
using torch::stable::Tensor;

constexpr int64_t kMaxIndex = INT32_MAX;

inline Activation activation_of(int64_t index) {
  STD_TORCH_CHECK(index >= 0 && index < int64_t(Activation::count), "unknown activation");
  return Activation(index);
}

// One call of an op, on the device and current stream of its first tensor.
class Call final : public Queue {
 public:
  explicit Call(const Tensor& first)
      : first_(first)
#ifdef USE_CUDA
      , guard_(first.get_device_index())
#endif
  {
  }

  void* stream() const override {
    void* stream = nullptr;
#ifdef USE_CUDA
    TORCH_ERROR_CODE_CHECK(aoti_torch_get_current_cuda_stream(first_.get_device_index(), &stream));
#endif
    return stream;
  }

  void* scratch(int64_t bytes) override {
    try {
      scratch_.push_back(torch::stable::new_empty(first_, {bytes}, ScalarType::Byte));
    } catch (const std::exception& error) {  // The stable ABI loses its type; registry.py restores it.
      throw std::runtime_error(std::string("out of memory for a kernel's scratch space: ") + error.what());
    }
    return scratch_.back().data_ptr();
  }

  // The data of a contiguous tensor of exactly this shape and type.
  template <class T = float>
  T* dense(const Tensor& tensor, std::initializer_list<int64_t> shape) const {
    constexpr ScalarType type = std::is_same_v<T, float>     ? ScalarType::Float
                                : std::is_same_v<T, int32_t> ? ScalarType::Int
                                                             : ScalarType::Byte;
    check_device(tensor);
    const auto sizes = tensor.sizes();
    STD_TORCH_CHECK(std::equal(shape.begin(), shape.end(), sizes.begin(), sizes.end()),
                    "a tensor has the wrong shape");
    STD_TORCH_CHECK(tensor.scalar_type() == type, "a tensor has the wrong type");
    STD_TORCH_CHECK(tensor.is_contiguous(), "a tensor is not contiguous");
    return static_cast<T*>(tensor.data_ptr());
  }

  // A matrix with the first tensor's shape and type.
  Matrix matrix(const Tensor& tensor) const {
    const Matrix found = any_matrix(tensor);
    STD_TORCH_CHECK(found.rows == first_.size(0) && found.columns == first_.size(1),
                    "the matrices differ in shape");
    return found;
  }

  // A matrix with the first tensor's type.
  Matrix any_matrix(const Tensor& tensor) const {
    const Dtype dtype = checked_type(tensor);
    STD_TORCH_CHECK(tensor.dim() == 2 && tensor.numel() > 0, "expected a matrix with values");
    const int64_t rows = tensor.size(0), columns = tensor.size(1);
    STD_TORCH_CHECK(columns == 1 || tensor.stride(1) == 1, "a matrix's rows are not contiguous");
    return {tensor.data_ptr(), rows, columns, tensor.stride(0), dtype};
  }

  // The type of a tensor, which must be the first tensor's, on the same device.
  Dtype checked_type(const Tensor& tensor) const {
    check_device(tensor);
    STD_TORCH_CHECK(tensor.scalar_type() == first_.scalar_type(), "the tensors differ in type");
    return dtype_of(tensor);
  }

 private:
  void check_device(const Tensor& tensor) const {
    STD_TORCH_CHECK(tensor.device() == first_.device(), "the tensors are on different devices");
  }

  static Dtype dtype_of(const Tensor& tensor) {
#ifdef USE_CUDA
    if (tensor.scalar_type() == ScalarType::Half) return Dtype::float16;
    if (tensor.scalar_type() == ScalarType::BFloat16) return Dtype::bfloat16;
#endif
    STD_TORCH_CHECK(tensor.scalar_type() == ScalarType::Float, "no kernel for this type");
    return Dtype::float32;
  }

  const Tensor& first_;
#ifdef USE_CUDA
  torch::stable::accelerator::DeviceGuard guard_;
#endif
  std::vector<Tensor> scratch_;
};

inline Normalisation normalisation(const Call& call, int64_t columns, const Tensor& mean,
                                   const Tensor& variance, const Tensor& scale, const Tensor& bias,
                                   int64_t activation) {
  return {call.dense(mean, {columns}), call.dense(variance, {columns}),
          call.dense(scale, {columns}), call.dense(bias, {columns}), activation_of(activation)};
}

}  // namespace darknetpy::bind
