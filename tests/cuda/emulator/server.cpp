// Takes calls of ops on its standard input and answers with every tensor as the op left it.
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <string>

#include "scheduler.h"
#include "stand_in.h"

namespace {

// Beyond this, memory is only reserved, which lets a few rows lie billions of values apart.
constexpr int64_t kMostFilled = 1 << 28;
constexpr char kUnset = '\xff';

void read_exactly(void* target, size_t bytes) {
  if (bytes && fread(target, 1, bytes, stdin) != bytes) exit(0);
}

int64_t width_of(torch::stable::ScalarType type) {
  constexpr int64_t kWidths[] = {4, 2, 2, 4, 1};
  return kWidths[int(type)];
}

std::map<std::string, void (*)()>& ops() {
  static std::map<std::string, void (*)()> all;
  return all;
}

std::vector<torch::stable::Tensor> received;

}  // namespace

namespace torch::stable {

Tensor::Tensor(ScalarType type, std::vector<int64_t> sizes, std::vector<int64_t> strides,
               int64_t offset)
    : type_(type), sizes_(sizes), strides_(strides), offset_(offset) {
  int64_t extent = 1;
  for (int axis = 0; axis < dim(); ++axis) extent += (sizes[axis] - 1) * strides[axis];
  const int64_t bytes = bytes_ = offset + (numel() ? extent : 0) * width_of(type);
  if (bytes <= kMostFilled) {
    memory_.reset(static_cast<char*>(memset(malloc(bytes), kUnset, bytes)), free);
    return;
  }
  void* reserved = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (reserved == MAP_FAILED) emulator::fail("cannot reserve memory");
  memory_.reset(static_cast<char*>(reserved), [bytes](char* start) { munmap(start, bytes); });
}

Tensor::~Tensor() = default;

int64_t Tensor::numel() const {
  int64_t count = 1;
  for (const int64_t size : sizes_) count *= size;
  return count;
}

bool Tensor::is_contiguous() const {
  int64_t expected = 1;
  for (int axis = dim() - 1; axis >= 0; expected *= sizes_[axis--]) {
    if (sizes_[axis] != 1 && strides_[axis] != expected) return numel() == 0;
  }
  return true;
}

template <class Body>
void Tensor::for_each_run(Body body) const {
  const int64_t run = is_contiguous() ? numel() : strides_.back() == 1 ? sizes_.back() : 1;
  for (int64_t first = 0; first < numel(); first += run) {
    int64_t place = 0, rest = first;
    for (int axis = dim() - 1; axis >= 0; rest /= sizes_[axis--]) {
      place += rest % sizes_[axis] * strides_[axis];
    }
    body(static_cast<char*>(data_ptr()) + place * width_of(type_), run * width_of(type_));
  }
}

void Tensor::receive() { for_each_run(read_exactly); }

void Tensor::send() {
  for_each_run([](char* run, size_t bytes) { fwrite(run, 1, bytes, stdout); });
  if (bytes_ > kMostFilled || (is_contiguous() && !offset_)) return;
  for_each_run([](char* run, size_t bytes) { memset(run, kUnset, bytes); });
  if (std::count(memory_.get(), memory_.get() + bytes_, kUnset) != bytes_) {
    emulator::fail("a kernel wrote between a matrix's rows");
  }
}

Tensor new_empty(const Tensor&, std::initializer_list<int64_t> length, ScalarType type) {
  return Tensor(type, length, {1}, 0);
}

}  // namespace torch::stable

namespace emulator {

using torch::stable::Tensor;

void Library::impl(const char* name, void (*op)()) { ops()[name] = op; }

template <class T>
T receive() {
  T value{};
  if constexpr (std::is_arithmetic_v<T>) {
    read_exactly(&value, sizeof value);
  } else {
    value.resize(receive<int64_t>());
    read_exactly(value.data(), value.size() * sizeof value[0]);
  }
  return value;
}

template int64_t receive();
template double receive();
template std::vector<int64_t> receive();
template std::vector<double> receive();

template <>
Tensor receive() {
  if (const int64_t same = receive<int64_t>(); same >= 0) return received.at(same);
  const auto type = torch::stable::ScalarType(receive<int64_t>());
  const auto sizes = receive<std::vector<int64_t>>(), strides = receive<std::vector<int64_t>>();
  received.emplace_back(type, sizes, strides, receive<int64_t>());
  received.back().receive();
  return received.back();
}

template <>
std::optional<Tensor> receive() {
  return receive<int64_t>() ? std::optional(receive<Tensor>()) : std::nullopt;
}

}  // namespace emulator

int main() {
  for (;; received.clear()) {
    const auto name = emulator::receive<std::string>();
    emulator::backwards = emulator::receive<int64_t>();
    std::string refusal;
    try {
      ops().at(name)();
    } catch (const std::exception& error) {
      refusal = error.what();
    }
    printf("%s\n", refusal.c_str());
    for (auto& tensor : received) tensor.send();
    puts("end");
    fflush(stdout);
  }
}
