// This file is compiled without the sanitizers' checks and tells them about its fibers instead.
// To ThreadSanitizer, nothing but a barrier orders the threads of a block.
#include "scheduler.h"

#include <sanitizer/common_interface_defs.h>
#include <sanitizer/tsan_interface.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

dim3 threadIdx, blockIdx, blockDim, gridDim;

// Saves the callee's registers on this stack and continues on another (x86-64, System V).
extern "C" void swap_stacks(void** own, void* other);
asm(R"(
  .text
swap_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
)");

namespace emulator {

bool backwards = false;

namespace {

constexpr int kWarp = 32, kMostThreads = 256;
constexpr size_t kStackBytes = 1 << 17, kMostSharedBytes = 48 << 10;

enum class State { ready, at_warp, at_block, done };

struct Fiber {
  void* top = nullptr;
  const void* stack = nullptr;
  size_t stack_bytes = 0;
  void* sanitizer = nullptr;
  State state;
  int line, exchanges;
  Copies copies;
};

Fiber host, fibers[kMostThreads], *current = &host;
// Two sets, since a lane may offer again before the others have read the last offers.
Offer offers[kMostThreads / kWarp][2][kWarp];
void (*kernel_body)(void*);
void *kernel_context, *shared;
// Addresses that stand for the barriers. Two each, for the same reason.
char block_start, block_end, block_gates[2], warp_gates[kMostThreads / kWarp][2];
int barriers_passed;

#ifdef WITH_TSAN
void release(void* gate) { __tsan_release(gate); }
void acquire(void* gate) { __tsan_acquire(gate); }
#else
void release(void*) {}
void acquire(void*) {}
#endif

void arrived() {
#ifdef WITH_ASAN
  const bool learns_of_host = current != &host;
  __sanitizer_finish_switch_fiber(nullptr, learns_of_host ? &host.stack : nullptr,
                                  learns_of_host ? &host.stack_bytes : nullptr);
#endif
}

void switch_to(Fiber& next) {
  Fiber& own = *current;
  current = &next;
#ifdef WITH_ASAN
  void* unused;
  __sanitizer_start_switch_fiber(&unused, next.stack, next.stack_bytes);
#endif
#ifdef WITH_TSAN
  __tsan_switch_to_fiber(next.sanitizer, __tsan_switch_to_fiber_no_sync);
#endif
  swap_stacks(&own.top, next.top);
  arrived();
}

void wait_as(State state, int line) {
  current->state = state;
  current->line = line;
  switch_to(host);
}

[[noreturn]] void live() {
  arrived();
  for (;;) {
    acquire(&block_start);
    kernel_body(kernel_context);
    if (current->copies.landed != current->copies.started) fail("a copy was never awaited");
    release(&block_end);
    wait_as(State::done, 0);
  }
}

void create(Fiber& fiber) {
  char* stack = static_cast<char*>(aligned_alloc(64, kStackBytes));
  void** top = reinterpret_cast<void**>(stack + kStackBytes) - 8;  // six registers, live, no caller
  for (int slot = 0; slot < 8; ++slot) top[slot] = slot == 6 ? reinterpret_cast<void*>(live) : nullptr;
  fiber.top = top, fiber.stack = stack, fiber.stack_bytes = kStackBytes;
#ifdef WITH_TSAN
  host.sanitizer = __tsan_get_current_fiber();
  fiber.sanitizer = __tsan_create_fiber(0);
#endif
}

unsigned in_turn(unsigned index, unsigned count) { return backwards ? count - 1 - index : index; }

// Lets all go on if all wait in this state at one line. Returns false if none does.
bool open_barrier(Fiber* group, int count, State state) {
  int waiting = 0;
  for (int index = 0; index < count; ++index) waiting += group[index].state == state;
  if (!waiting) return false;
  for (int index = 0; index < count; ++index) {
    if (group[index].state != state || group[index].line != group[0].line) {
      fail("some threads wait at a barrier or shuffle that others do not reach");
    }
    group[index].state = State::ready;
  }
  return true;
}

// Each warp runs as far as it can, so that a missing barrier shows.
void run_block(int threads) {
  for (int index = 0; index < threads; ++index) {
    Fiber& fiber = fibers[index];
    if (!fiber.top) create(fiber);
    fiber.state = State::ready;
    fiber.exchanges = fiber.copies.started = fiber.copies.landed = fiber.copies.groups = 0;
  }
  release(&block_start);
  do {
    for (int turn = 0; turn < threads / kWarp; ++turn) {
      const int first = in_turn(turn, threads / kWarp) * kWarp;
      do {
        for (int lane = 0; lane < kWarp; ++lane) {
          threadIdx = {first + in_turn(lane, kWarp), 0, 0};
          if (fibers[threadIdx.x].state == State::ready) switch_to(fibers[threadIdx.x]);
        }
      } while (open_barrier(fibers + first, kWarp, State::at_warp));
    }
    ++barriers_passed;
  } while (open_barrier(fibers, threads, State::at_block));
  acquire(&block_end);
}

void meet(void* gate, State state, int line) {
  release(gate);
  wait_as(state, line);
  acquire(gate);
}

}  // namespace

void run_grid(dim3 grid, int threads, size_t shared_bytes, void (*body)(void*), void* context) {
  if (!grid.x || !grid.y || !grid.z || grid.y > 65535 || grid.z > 65535 || threads < kWarp ||
      threads > kMostThreads || threads % kWarp || shared_bytes > kMostSharedBytes) {
    fail("invalid launch configuration");
  }
  gridDim = grid, blockDim = {unsigned(threads), 1, 1};
  kernel_body = body, kernel_context = context;
  const unsigned blocks = grid.x * grid.y * grid.z;
  for (unsigned turn = 0; turn < blocks; ++turn) {
    const unsigned block = in_turn(turn, blocks);
    blockIdx = {block % grid.x, block / grid.x % grid.y, block / grid.x / grid.y};
    shared = memset(malloc(shared_bytes), 0xff, shared_bytes);
    run_block(threads);
    free(shared);
  }
}

void* block_memory() { return shared; }

void block_barrier(int line) { meet(&block_gates[barriers_passed % 2], State::at_block, line); }

void warp_barrier(int line) {
  meet(&warp_gates[threadIdx.x / kWarp][current->exchanges++ % 2], State::at_warp, line);
}

const Offer* exchange(const Offer& own, int line) {
  Offer* all = offers[threadIdx.x / kWarp][current->exchanges++ % 2];
  for (int word = 0; word < 6; ++word) all[threadIdx.x % kWarp].words[word] = own.words[word];
  wait_as(State::at_warp, line);
  return all;
}

Copies& own_copies() { return current->copies; }

void fail(const char* why) {
  fprintf(stderr, "emulator: %s (block %u, %u, %u)\n", why, blockIdx.x, blockIdx.y, blockIdx.z);
  _Exit(1);
}

}  // namespace emulator
