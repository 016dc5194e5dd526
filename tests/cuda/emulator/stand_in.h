// As much of torch's stable ABI as csrc/bind uses, so that the bindings too run under the
// sanitizers, in a program without torch. Arguments come from tests/cuda/emulation.py.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <tuple>
#include <vector>

namespace torch::headeronly {
// In the order of TYPES in emulation.py.
enum class ScalarType { Float, Half, BFloat16, Int, Byte };
}  // namespace torch::headeronly

namespace torch::stable {

using headeronly::ScalarType;

class Tensor {
 public:
  // Memory of exactly the tensor's extent, filled with NaN, `offset` bytes off alignment.
  Tensor(ScalarType type, std::vector<int64_t> sizes, std::vector<int64_t> strides, int64_t offset);
  ~Tensor();

  ScalarType scalar_type() const { return type_; }
  const std::vector<int64_t>& sizes() const { return sizes_; }
  int64_t dim() const { return sizes_.size(); }
  int64_t size(int axis) const { return sizes_.at(axis); }
  int64_t stride(int axis) const { return strides_.at(axis); }
  int64_t numel() const;
  bool is_contiguous() const;
  void* data_ptr() const { return memory_.get() + offset_; }
  int device() const { return 0; }
  int get_device_index() const { return 0; }

  void receive();
  void send();  // also checks that nothing was written between the rows

 private:
  template <class Body>
  void for_each_run(Body body) const;

  ScalarType type_;
  std::vector<int64_t> sizes_, strides_;
  int64_t offset_, bytes_;
  std::shared_ptr<char> memory_;
};

Tensor new_empty(const Tensor&, std::initializer_list<int64_t> length, ScalarType type);

namespace accelerator {
struct DeviceGuard {
  explicit DeviceGuard(int) {}
};
}  // namespace accelerator

}  // namespace torch::stable

namespace emulator {

template <class T>
T receive();

template <class... Parameters>
void call_with_received(void (*op)(Parameters...)) {
  // Braces, because they evaluate in order.
  std::apply(op, std::tuple<Parameters...>{receive<Parameters>()...});
}

struct Library {
  void impl(const char* name, void (*op)());
};

}  // namespace emulator

inline int aoti_torch_get_current_cuda_stream(int, void**) { return 0; }

#define TORCH_ERROR_CODE_CHECK(call) (call)
#define STD_TORCH_CHECK(condition, message) \
  if (!(condition)) throw std::invalid_argument(message)
#define TORCH_BOX(op) [] { emulator::call_with_received(op); }
#define STABLE_TORCH_LIBRARY_IMPL(space, key, library)                            \
  static void register_ops(emulator::Library);                                    \
  [[maybe_unused]] static const bool registered = (register_ops({}), true);       \
  static void register_ops(emulator::Library library)
