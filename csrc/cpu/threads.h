// The threads that kernels share their work among.
//
// Training runs between torch's ops, so it borrows torch's OpenMP threads: a second pool would
// compete with their spinning. Inference has a pool of its own, which gives way to other processes
// and survives a fork. Where there is no OpenMP, training uses that pool too.
#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>

#include "math/common.h"

namespace darknetpy::cpu {

class ThreadPool;

// While this lives, kernels that the calling thread runs use `count` threads of our own.
class OwnThreads {
 public:
  explicit OwnThreads(int count);
  ~OwnThreads();
  OwnThreads(const OwnThreads&) = delete;

 private:
  ThreadPool* const before_;
};

// How many threads `parallel_for` may use.
int thread_count();

// Where to learn how many threads torch may use.
void set_thread_count_source(int (*source)());

// A lock for short sections, which a forked child never inherits locked.
std::mutex& fork_safe_mutex();

struct Job {
  int64_t tasks;
  void (*call)(const void* body, int64_t task, int rank);
  const void* body;
};

template <class Body>
Job job_of(int64_t tasks, const Body& body) {
  const auto call = [](const void* erased, int64_t task, int rank) {
    (*static_cast<const Body*>(erased))(task, rank);
  };
  return {tasks, call, &body};
}

void run_job(const Job&, int most_threads);

// Calls body(task, rank) for each task, and returns when all are done; then it throws what any
// threw. Each thread starts on its own range of the tasks, where the last layer left its cache warm,
// and then helps the others. The caller's rank is 0. `body` must not call this again.
template <class Body>
void parallel_for(int64_t tasks, const Body& body, int most_threads = INT32_MAX) {
  run_job(job_of(tasks, body), most_threads);
}

// Calls body(index, begin, end) for each block of [0, count). Blocks do not depend on the number
// of threads, so neither do sums that are merged in their order.
template <class Body>
void for_each_block(int64_t count, int64_t block, const Body& body) {
  parallel_for(ceil_div(count, block), [&](int64_t index, int) {
    body(index, index * block, std::min(count, (index + 1) * block));
  });
}

}  // namespace darknetpy::cpu
