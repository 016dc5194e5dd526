// cuDNN, cuBLAS and NCCL: each call is one launch. Arguments that nothing reads are left out.
#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include "card.h"

namespace null_gpu {
namespace {

using Handle = void*;

// From cudnn_graph.h, which the compiler's toolkit does not have.
constexpr int kHeuristicsResults = 202, kKnobChoices = 302, kWorkspaceSize = 402;
constexpr int kOperationCount = 802, kKnobInfo = 1302, kNumericalNotes = 1303;
constexpr int kBehaviourNotes = 1305, kInt64 = 3, kExecutionFailed = 5000;
constexpr long kEngines = 2;

thread_local cudaStream_t cudnn_stream, cublas_stream;

int create(Handle* handle) {
  *handle = malloc(1);
  return 0;
}

int destroy(Handle handle) {
  free(handle);
  return 0;
}

int run_cudnn() { return run_kernel(cudnn_stream) ? kExecutionFailed : 0; }

int no_bytes(size_t* bytes) { return *bytes = 0; }

bool nccl_is(const char* fault) {
  const char* chosen = getenv("NULL_NCCL");
  return chosen && !strcmp(chosen, fault);
}

struct NcclId {
  char bytes[128];
};

struct Communicator {
  int ranks;
};

}  // namespace

// cuDNN

LIBRARY_API cudnnCreate(Handle* handle) { return create(handle); }
LIBRARY_API cudnnCreateTensorDescriptor(Handle* descriptor) { return create(descriptor); }
LIBRARY_API cudnnDestroyTensorDescriptor(Handle descriptor) { return destroy(descriptor); }
LIBRARY_API cudnnSetTensorNdDescriptor() { return 0; }
LIBRARY_API cudnnBackendCreateDescriptor(int, Handle* descriptor) { return create(descriptor); }
LIBRARY_API cudnnBackendDestroyDescriptor(Handle descriptor) { return destroy(descriptor); }
LIBRARY_API cudnnBackendSetAttribute() { return 0; }
LIBRARY_API cudnnBackendFinalize() { return 0; }
LIBRARY_API cudnnBackendExecute() { return run_cudnn(); }
LIBRARY_API cudnnBatchNormalizationForwardTrainingEx() { return run_cudnn(); }
LIBRARY_API cudnnBatchNormalizationForwardInference() { return run_cudnn(); }
LIBRARY_API cudnnBatchNormalizationBackwardEx() { return run_cudnn(); }

LIBRARY_API cudnnSetStream(Handle, cudaStream_t stream) {
  cudnn_stream = stream;
  return 0;
}

LIBRARY_API cudnnGetStream(Handle, cudaStream_t* stream) {
  *stream = cudnn_stream;
  return 0;
}

// Every convolution has two engines, without knobs or notes, that want NULL_WORKSPACE_MB.
LIBRARY_API cudnnBackendGetAttribute(Handle, int name, int type, int64_t asked, int64_t* count,
                                     void* values) {
  int64_t found = 1;
  if (name == kHeuristicsResults) {
    found = asked ? std::min<int64_t>(asked, kEngines) : kEngines;
    if (!asked) trace("search");
  } else if (name == kKnobChoices || name == kKnobInfo || name == kNumericalNotes ||
             name == kBehaviourNotes) {
    found = 0;
  }
  if (count) *count = found;
  if (values && type == kInt64) {
    const int64_t workspace = setting("NULL_WORKSPACE_MB", 0) << 20;
    *static_cast<int64_t*>(values) = name == kWorkspaceSize    ? workspace
                                     : name == kOperationCount ? 2
                                                               : 0;
  }
  return 0;
}

LIBRARY_API cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
    Handle, int, int, Handle, Handle, Handle, Handle, Handle, size_t* bytes) {
  return no_bytes(bytes);
}

LIBRARY_API cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Handle, int, int, Handle, Handle,
                                                                 size_t* bytes) {
  return no_bytes(bytes);
}

LIBRARY_API cudnnGetBatchNormalizationBackwardExWorkspaceSize(
    Handle, int, int, Handle, Handle, Handle, Handle, Handle, Handle, Handle, size_t* bytes) {
  return no_bytes(bytes);
}

// cuBLAS

LIBRARY_API cublasCreate_v2(Handle* handle) { return create(handle); }
LIBRARY_API cublasSetWorkspace_v2() { return 0; }
LIBRARY_API cublasSetMathMode() { return 0; }
LIBRARY_API cublasSgemm_v2() { return run_kernel(cublas_stream); }
LIBRARY_API cublasSgemmStridedBatched() { return run_kernel(cublas_stream); }

LIBRARY_API cublasSetStream_v2(Handle, cudaStream_t stream) {
  cublas_stream = stream;
  return 0;
}

// NCCL. Nothing passes between the processes.

LIBRARY_API ncclGroupStart() { return 0; }
LIBRARY_API ncclGroupEnd() { return 0; }

LIBRARY_API ncclGetUniqueId(NcclId* id) {
  memset(id, 1, sizeof *id);
  return 0;
}

LIBRARY_API ncclCommInitRankConfig(Communicator** communicator, int ranks, NcclId) {
  *communicator = new Communicator{ranks};
  return 0;
}

LIBRARY_API ncclCommGetAsyncError(Communicator*, int* error) { return *error = 0; }

LIBRARY_API ncclCommAbort(Communicator*) {
  set_hanging(nccl_is("stuck"));
  return 0;
}

// Sums as if every rank had this one's values.
LIBRARY_API ncclAllReduce(const void* values, void*, size_t count, int, int,
                          Communicator* communicator, cudaStream_t stream) {
  const auto held = lock();
  scale_upload(values, nccl_is("zeros") ? 0 : communicator->ranks);
  set_hanging(nccl_is("hangs") || nccl_is("stuck"));
  return enqueue(stream, "all-reduce", count);
}

LIBRARY_API ncclBcast(void*, size_t count, int, int, Communicator*, cudaStream_t stream) {
  return enqueue(stream, "broadcast", count);
}

LIBRARY_API ncclBroadcast(void*, void*, size_t count, int, int, Communicator*,
                          cudaStream_t stream) {
  return enqueue(stream, "broadcast", count);
}

}  // namespace null_gpu
