// Memory is counted, and is address space that nothing touches. Copies move almost no values.
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <vector>

#include "card.h"

namespace null_gpu {
namespace {

constexpr int kHost = -1;
constexpr size_t kLargestKeptUpload = 4 << 20;

struct Block {
  size_t bytes;
  int card;
};

auto& blocks = *new std::map<const char*, Block>;
size_t used[kMostCards];

const void* upload_address;
auto& upload = *new std::vector<char>;

void* map_block(size_t bytes, int card) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* start = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE, flags, -1, 0);
  blocks[static_cast<char*>(start)] = {bytes, card};
  return start;
}

// Zeros, except that a single byte is `true`, and the last upload comes back as it was.
void download(void* target, const void* source, size_t bytes) {
  if (source == upload_address && bytes == upload.size()) {
    memcpy(target, upload.data(), bytes);
  } else {
    memset(target, bytes == 1, bytes);
  }
}

}  // namespace

size_t card_bytes() { return setting("NULL_MB", 14900) << 20; }

void forget_upload() { upload_address = nullptr; }

void scale_upload(const void* address, float factor) {
  if (address != upload_address) return;
  auto* values = reinterpret_cast<float*>(upload.data());
  for (size_t i = 0; i < upload.size() / sizeof(float); ++i) values[i] *= factor;
}

CUDA_API cudaMemGetInfo(size_t* free, size_t* total) {
  const auto held = lock();
  const size_t taken = used[current_card()] + (setting("NULL_TAKEN_MB", 0) << 20);
  *total = card_bytes();
  *free = taken > *total ? 0 : *total - taken;
  return cudaSuccess;
}

CUDA_API cudaMalloc(void** address, size_t bytes) {
  const auto held = lock();
  if (capture_forbids()) return spoil_capture("cudaMalloc");
  const int card = current_card();
  const long more = setting("NULL_SPILL_MB", 0) - setting("NULL_TAKEN_MB", 0);
  if (used[card] + bytes > card_bytes() + more * (1 << 20)) return fail(cudaErrorMemoryAllocation);
  cudaSetDevice(card);
  trace("malloc", used[card] += bytes);
  *address = map_block(bytes, card);
  return cudaSuccess;
}

CUDA_API cudaHostAlloc(void** address, size_t bytes, unsigned) {
  const auto held = lock();
  if (capture_forbids()) return spoil_capture("cudaHostAlloc");
  trace("pin", bytes);
  *address = map_block(bytes, kHost);
  return cudaSuccess;
}

CUDA_API cudaFree(void* address) {
  const auto held = lock();
  if (!address) return cudaSuccess;
  if (const cudaError_t error = cudaDeviceSynchronize()) return error;  // as a real one does
  const auto found = blocks.find(static_cast<char*>(address));
  if (found == blocks.end()) return fail(cudaErrorInvalidValue);
  const auto [bytes, card] = found->second;
  if (card != kHost) used[card] -= bytes;
  munmap(address, bytes + 1);
  blocks.erase(found);
  return cudaSuccess;
}

CUDA_API cudaFreeHost(void* address) { return cudaFree(address); }

CUDA_API cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void* address) {
  const auto held = lock();
  *attributes = {};
  auto found = blocks.upper_bound(static_cast<const char*>(address));
  if (found == blocks.begin()) return cudaSuccess;
  const auto& [start, block] = *--found;
  if (address < start + block.bytes) {
    attributes->type = block.card == kHost ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
    attributes->device = block.card == kHost ? 0 : block.card;
  }
  return cudaSuccess;
}

CUDA_API cudaMemcpyAsync(void* target, const void* source, size_t bytes, cudaMemcpyKind kind,
                         cudaStream_t stream) {
  const auto held = lock();
  if (kind == cudaMemcpyDeviceToHost) {
    download(target, source, bytes);
    return enqueue(stream, "download", bytes);
  }
  forget_upload();
  if (kind != cudaMemcpyHostToDevice) return enqueue(stream);
  if (bytes <= kLargestKeptUpload) {
    upload.assign(static_cast<const char*>(source), static_cast<const char*>(source) + bytes);
    upload_address = target;
  }
  return enqueue(stream, "upload", bytes);
}

CUDA_API cudaMemcpy(void* target, const void* source, size_t bytes, cudaMemcpyKind kind) {
  const cudaError_t error = cudaMemcpyAsync(target, source, bytes, kind, nullptr);
  return error ? error : cudaStreamSynchronize(nullptr);
}

CUDA_API cudaMemcpyPeerAsync(void*, int, const void*, int, size_t, cudaStream_t stream) {
  return enqueue(stream);
}

CUDA_API cudaMemsetAsync(void*, int, size_t, cudaStream_t stream) { return run_kernel(stream); }

}  // namespace null_gpu
