// What the parts of the null GPU share. README.md says what it is for.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <mutex>

#define CUDA_API extern "C" cudaError_t
#define LIBRARY_API extern "C" int  // the driver, cuDNN, cuBLAS and NCCL, for which 0 is success

namespace null_gpu {

constexpr int kMostCards = 8;

// Held by every call that reads or changes the card's state.
std::unique_lock<std::recursive_mutex> lock();

// A variable of the environment. It is read at each use, so a test may change it as it runs.
long setting(const char* name, long usual);
// Appends a line to this process's file in the folder NULL_TRACE.
void trace(const char* event, size_t amount = 0);
// Returns the error, and keeps it for cudaGetLastError.
cudaError_t fail(cudaError_t error);

// device.cpp
int current_card();
int architecture(int card);

// memory.cpp
size_t card_bytes();
// A kernel may have written anywhere, so the last upload's values are no longer known.
void forget_upload();
// Multiplies the last upload's floats, if it lies at this address.
void scale_upload(const void* address, float factor);

// streams.cpp
// Queues one piece of work, or adds it to the graph that the stream is capturing.
cudaError_t enqueue(cudaStream_t stream, const char* event = "launch", size_t bytes = 0);
// The same for work that writes to memory.
cudaError_t run_kernel(cudaStream_t stream);
// Whether this thread may not now allocate or wait, because of a capture.
bool capture_forbids();
cudaError_t spoil_capture(const char* call);
// While the card hangs, nothing that is queued completes.
void set_hanging(bool hanging);

}  // namespace null_gpu
