// The cards and their properties, errors, settings and the trace.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#include "card.h"

namespace null_gpu {
namespace {

constexpr int kProcessors = 40, kThreads = 1024, kSharedBytes = 48 << 10, kLongestGrid = 0x7fffffff;

thread_local int this_threads_card;
thread_local cudaError_t last_error;
bool has_context[kMostCards];

}  // namespace

std::unique_lock<std::recursive_mutex> lock() {
  static auto* mutex = new std::recursive_mutex;  // torch still calls while the process exits
  return std::unique_lock(*mutex);
}

long setting(const char* name, long usual) {
  const char* value = getenv(name);
  return value ? atol(value) : usual;
}

void trace(const char* event, size_t amount) {
  static const int file = [] {
    const char* folder = getenv("NULL_TRACE");
    if (!folder) return -1;
    const std::string path = std::string(folder) + "/" + std::to_string(getpid());
    return open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  }();
  if (file >= 0) dprintf(file, "%s %zu\n", event, amount);
}

cudaError_t fail(cudaError_t error) { return last_error = error; }

int current_card() { return this_threads_card; }

int architecture(int card) {
  return setting(("NULL_SM" + std::to_string(card)).c_str(), setting("NULL_SM", 75));
}

CUDA_API cudaGetLastError() {
  const cudaError_t error = last_error;
  last_error = cudaSuccess;
  return error;
}

CUDA_API cudaPeekAtLastError() { return last_error; }

CUDA_API cudaDriverGetVersion(int* version) { return cudaRuntimeGetVersion(version); }

CUDA_API cudaRuntimeGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

CUDA_API cudaGetDeviceCount(int* count) {
  *count = setting("NULL_GPUS", 1);
  return cudaSuccess;
}

CUDA_API cudaGetDevice(int* card) {
  *card = this_threads_card;
  return cudaSuccess;
}

CUDA_API cudaSetDevice(int card) {
  if (card < 0 || card >= setting("NULL_GPUS", 1)) return fail(cudaErrorInvalidDevice);
  this_threads_card = card;
  has_context[card] = true;
  return cudaSuccess;
}

CUDA_API cudaGetDeviceProperties(cudaDeviceProp* properties, int card) {
  cudaDeviceProp& p = *properties = {};
  const int sm = architecture(card);
  snprintf(p.name, sizeof p.name, "Null sm_%d", sm);
  // No real card has this identity, so none inherits what is cached about this one.
  snprintf(p.uuid.bytes, sizeof p.uuid.bytes, "null%d-%d-%ld", card, sm, setting("NULL_PLANAR", 0));
  p.totalGlobalMem = card_bytes();
  p.major = sm / 10;
  p.minor = sm % 10;
  p.warpSize = 32;
  p.multiProcessorCount = kProcessors;
  p.maxBlocksPerMultiProcessor = 16;
  p.maxThreadsPerBlock = p.maxThreadsPerMultiProcessor = kThreads;
  p.maxThreadsDim[0] = p.maxThreadsDim[1] = kThreads;
  p.maxThreadsDim[2] = 64;
  p.maxGridSize[0] = kLongestGrid;
  p.maxGridSize[1] = p.maxGridSize[2] = 65535;
  p.sharedMemPerBlock = kSharedBytes;
  p.sharedMemPerBlockOptin = p.sharedMemPerMultiprocessor = 64 << 10;
  p.regsPerBlock = p.regsPerMultiprocessor = 64 << 10;
  p.l2CacheSize = 4 << 20;
  return cudaSuccess;
}

CUDA_API cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int card) {
  switch (attribute) {
    case cudaDevAttrMaxGridDimX: *value = kLongestGrid; break;
    case cudaDevAttrMultiProcessorCount: *value = kProcessors; break;
    case cudaDevAttrComputeCapabilityMajor: *value = architecture(card) / 10; break;
    case cudaDevAttrComputeCapabilityMinor: *value = architecture(card) % 10; break;
    case cudaDevAttrMaxSharedMemoryPerBlock: *value = kSharedBytes; break;
    default: *value = kThreads;
  }
  return cudaSuccess;
}

CUDA_API cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -3;
  return cudaSuccess;
}

CUDA_API cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return cudaSuccess;
}

CUDA_API cudaGetDriverEntryPointByVersion(const char*, void** function, unsigned, unsigned long long,
                                          cudaDriverEntryPointQueryResult* result) {
  *function = reinterpret_cast<void*>(+[] { return cudaErrorNotSupported; });
  if (result) *result = cudaDriverEntryPointSuccess;
  return cudaSuccess;
}

LIBRARY_API cuInit(unsigned) { return 0; }

// NVRTC asks for the driver's private functions, and does without them.
LIBRARY_API cuGetExportTable() { return cudaErrorNotSupported; }

LIBRARY_API cuDevicePrimaryCtxGetState(int card, unsigned* flags, int* active) {
  *flags = 0;
  *active = has_context[card] || card == this_threads_card;
  return 0;
}

LIBRARY_API cuCtxGetCurrent(void** context) {
  *context = &has_context[this_threads_card];
  return 0;
}

// Gloo sends through this call, so the trace shows when the host takes part in a collective.
extern "C" ssize_t writev(int file, const iovec* parts, int count) {
  static const auto real = reinterpret_cast<decltype(&writev)>(dlsym(RTLD_NEXT, "writev"));
  struct stat status;
  if (!fstat(file, &status) && S_ISSOCK(status.st_mode)) trace("socket");
  return real(file, parts, count);
}

}  // namespace null_gpu
