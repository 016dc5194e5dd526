// Streams, events, kernel launches and graphs, with CUDA's rules on what a capture forbids.
// The card is always one launch behind the host, unless the host has waited for it.
#include <atomic>
#include <chrono>
#include <cstdio>
#include <set>
#include <thread>

#include "card.h"

namespace null_gpu {

struct Capture {
  unsigned long long id;
  cudaStreamCaptureMode mode;
  std::thread::id owner = std::this_thread::get_id();
  bool spoilt = false;
  size_t nodes = 0;
};

}  // namespace null_gpu

struct CUstream_st {
  null_gpu::Capture* capture = nullptr;
};

struct CUevent_st {
  null_gpu::Capture* capture = nullptr;
  long time = -1;  // of its recording, by `card_time`
};

struct CUgraph_st {
  size_t nodes;
};

namespace null_gpu {
namespace {

constexpr int kOldestArchitecture = 75;  // of those that torch's builds for CUDA 13 have code for

CUstream_st legacy_stream;
auto& streams = *new std::set<CUstream_st*>;
Capture* active;
thread_local cudaStreamCaptureMode this_threads_mode = cudaStreamCaptureModeGlobal;
long card_time;  // kernels and waits so far
std::atomic<bool> hangs;

struct LaunchConfiguration {
  dim3 grid, block;
  size_t shared_bytes;
  void* stream;
};
thread_local LaunchConfiguration pushed;

// CUDA's default streams are small numbers, and not addresses.
CUstream_st* resolve(cudaStream_t stream) {
  return reinterpret_cast<size_t>(stream) < 16 ? &legacy_stream : stream;
}

cudaError_t launch(dim3 grid, dim3 block, cudaStream_t stream) {
  if (architecture(current_card()) < kOldestArchitecture) {
    return fail(cudaErrorNoKernelImageForDevice);
  }
  const bool fits = grid.y <= 65535 && grid.z <= 65535 && block.x * block.y * block.z <= 1024;
  if (!fits || !grid.x || !grid.y || !grid.z) return fail(cudaErrorInvalidConfiguration);
  return run_kernel(stream);
}

// The host waits until the card has nothing left to do.
cudaError_t drain(std::unique_lock<std::recursive_mutex> held) {
  trace("wait");
  ++card_time;
  held.unlock();
  while (hangs) std::this_thread::sleep_for(std::chrono::milliseconds(10));
  return cudaSuccess;
}

}  // namespace

void set_hanging(bool hanging) { hangs = hanging; }

bool capture_forbids() {
  if (!active || this_threads_mode == cudaStreamCaptureModeRelaxed) return false;
  const bool own = active->owner == std::this_thread::get_id();
  return active->mode == cudaStreamCaptureModeGlobal ||
         (own && active->mode == cudaStreamCaptureModeThreadLocal);
}

cudaError_t spoil_capture(const char* call) {
  fprintf(stderr, "null GPU: %s during a capture\n", call);
  trace("breach");
  active->spoilt = true;
  return fail(cudaErrorStreamCaptureUnsupported);
}

cudaError_t enqueue(cudaStream_t stream, const char* event, size_t bytes) {
  const auto held = lock();
  if (Capture* capture = resolve(stream)->capture) {
    if (capture->spoilt) return fail(cudaErrorStreamCaptureInvalidated);
    ++capture->nodes;
    return cudaSuccess;
  }
  if (active) trace("stray");  // work that the graph will lack, unless it is another thread's
  trace(event, bytes);
  return cudaSuccess;
}

cudaError_t run_kernel(cudaStream_t stream) {
  const auto held = lock();
  forget_upload();
  ++card_time;
  return enqueue(stream);
}

// Streams

CUDA_API cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) {
  const auto held = lock();
  streams.insert(*stream = new CUstream_st);
  return cudaSuccess;
}

CUDA_API cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

CUDA_API cudaStreamGetPriority(cudaStream_t, int* priority) {
  *priority = 0;
  return cudaSuccess;
}

CUDA_API cudaStreamSynchronize(cudaStream_t stream) {
  auto held = lock();
  if (resolve(stream)->capture || capture_forbids()) return spoil_capture("cudaStreamSynchronize");
  return drain(std::move(held));
}

CUDA_API cudaStreamQuery(cudaStream_t stream) {
  const auto held = lock();
  if (resolve(stream)->capture) return spoil_capture("cudaStreamQuery");
  return hangs ? cudaErrorNotReady : cudaSuccess;
}

CUDA_API cudaDeviceSynchronize() {
  auto held = lock();
  return active ? spoil_capture("cudaDeviceSynchronize") : drain(std::move(held));
}

// Events

CUDA_API cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

CUDA_API cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

CUDA_API cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

CUDA_API cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto held = lock();
  *event = {resolve(stream)->capture, card_time};
  return cudaSuccess;
}

CUDA_API cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}

CUDA_API cudaEventQuery(cudaEvent_t event) {
  const auto held = lock();
  if (active && (event->capture == active || capture_forbids())) {
    return spoil_capture("cudaEventQuery");
  }
  if (event->capture) return fail(cudaErrorCapturedEvent);
  return hangs || event->time == card_time ? cudaErrorNotReady : cudaSuccess;
}

CUDA_API cudaEventSynchronize(cudaEvent_t event) {
  auto held = lock();
  const cudaError_t state = cudaEventQuery(event);
  if (state == cudaErrorNotReady) return drain(std::move(held));
  trace("wait-behind");  // for earlier work, while the card has more
  return state;
}

// Each timing is a little longer than the one before, or shorter with NULL_PLANAR.
CUDA_API cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) {
  static std::atomic<long> timings;
  trace("timing");
  *milliseconds = 1000.f + (setting("NULL_PLANAR", 0) ? -1e-3f : 1e-3f) * timings++;
  return cudaSuccess;
}

CUDA_API cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  const auto held = lock();
  CUstream_st* waiter = resolve(stream);
  if (active && event->capture == active) {
    if (waiter == &legacy_stream) return spoil_capture("the default stream's wait for its event");
    waiter->capture = active;
  } else if (waiter->capture) {
    return spoil_capture("a wait for work outside it");
  }
  return cudaSuccess;
}

// Graphs

CUDA_API cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, this_threads_mode);
  return cudaSuccess;
}

CUDA_API cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode) {
  static unsigned long long captures;
  const auto held = lock();
  trace("capture");
  resolve(stream)->capture = active = new Capture{++captures, mode};
  return cudaSuccess;
}

CUDA_API cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto held = lock();
  const Capture* capture = resolve(stream)->capture;
  active = nullptr;
  *graph = nullptr;
  for (CUstream_st* joined : streams) joined->capture = nullptr;
  if (!capture) return fail(cudaErrorIllegalState);
  if (capture->spoilt) return fail(cudaErrorStreamCaptureInvalidated);
  *graph = new CUgraph_st{capture->nodes};
  return cudaSuccess;
}

CUDA_API cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const auto held = lock();
  const Capture* capture = resolve(stream)->capture;
  *status = !capture          ? cudaStreamCaptureStatusNone
            : capture->spoilt ? cudaStreamCaptureStatusInvalidated
                              : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}

CUDA_API cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status,
                                  unsigned long long* id, cudaGraph_t* graph,
                                  const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                  const cudaGraphEdgeData**,
#endif
                                  size_t* dependencies) {
  const auto held = lock();
  Capture* capture = resolve(stream)->capture;
  if (id && capture) *id = capture->id;
  if (graph) *graph = reinterpret_cast<cudaGraph_t>(capture);
  if (dependencies) *dependencies = 0;
  return cudaStreamIsCapturing(stream, status);
}

CUDA_API cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  *count = graph->nodes;
  return cudaSuccess;
}

CUDA_API cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                       unsigned long long) {
  *executable = reinterpret_cast<cudaGraphExec_t>(graph);
  return cudaSuccess;
}

CUDA_API cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto held = lock();
  forget_upload();
  ++card_time;
  return enqueue(stream, "replay", reinterpret_cast<cudaGraph_t>(executable)->nodes);
}

CUDA_API cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }

CUDA_API cudaGraphExecDestroy(cudaGraphExec_t) { return cudaSuccess; }

// Kernels

CUDA_API cudaFuncGetAttributes(cudaFuncAttributes* attributes, const void*) {
  *attributes = {};
  attributes->ptxVersion = attributes->binaryVersion = kOldestArchitecture;
  attributes->maxThreadsPerBlock = 1024;
  attributes->numRegs = 32;
  return cudaSuccess;
}

CUDA_API cudaFuncSetAttribute(const void*, cudaFuncAttribute, int) { return cudaSuccess; }

CUDA_API cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                size_t, unsigned) {
  *blocks = 2;
  return cudaSuccess;
}

CUDA_API cudaLaunchKernel(const void*, dim3 grid, dim3 block, void**, size_t, cudaStream_t stream) {
  return launch(grid, block, stream);
}

CUDA_API cudaLaunchKernelExC(const cudaLaunchConfig_t* how, const void*, void**) {
  return launch(how->gridDim, how->blockDim, how->stream);
}

// What nvcc makes of <<<...>>>.

extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_bytes,
                                                void* stream) {
  pushed = {grid, block, shared_bytes, stream};
  return 0;
}

CUDA_API __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void** stream) {
  *grid = pushed.grid;
  *block = pushed.block;
  *shared_bytes = pushed.shared_bytes;
  *stream = pushed.stream;
  return cudaSuccess;
}

CUDA_API __cudaGetKernel(const void** kernel, const void* function) {
  *kernel = function;
  return cudaSuccess;
}

CUDA_API __cudaLaunchKernel(void*, dim3 grid, dim3 block, void**, size_t, cudaStream_t stream) {
  return launch(grid, block, stream);
}

// The kernels that torch compiles as it runs.

LIBRARY_API cuModuleLoadData(void** module, const void*) {
  *module = &legacy_stream;  // any address will do
  return 0;
}

LIBRARY_API cuModuleGetFunction(void** function, void* module, const char*) {
  *function = module;
  return 0;
}

LIBRARY_API cuLaunchKernel(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                           unsigned, cudaStream_t stream, void**, void**) {
  return run_kernel(stream);
}

}  // namespace null_gpu
