// Runs a grid on the CPU: block after block, with each CUDA thread as a fiber.
#pragma once

#include <cstddef>
#include <cstdint>

struct dim3 {
  unsigned x = 1, y = 1, z = 1;
};

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

// Blocks, warps and lanes take their turns from last to first.
extern bool backwards;

void run_grid(dim3 grid, int threads, size_t shared_bytes, void (*body)(void*), void* context);

// Fresh for each block, of exactly the size asked for, and filled with NaN.
void* block_memory();

// `line` is where the caller stands: all who meet must stand at the same one.
void block_barrier(int line);
void warp_barrier(int line);

struct Offer {
  uint64_t words[6];
};

// Waits for the whole warp and returns each lane's offer. It orders no memory.
const Offer* exchange(const Offer& own, int line);

// A copy of 16 bytes lands as late as the rules allow. Until then its target holds NaN.
struct Copies {
  static constexpr int kMost = 64;
  struct {
    void* target;
    const void* source;  // null for zeros
    int group;
  } waiting[kMost];
  int started, landed, groups;
};

Copies& own_copies();

[[noreturn]] void fail(const char* why);

}  // namespace emulator
