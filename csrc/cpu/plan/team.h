// The threads that run a series of steps together, and the scratch memory that they use.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <vector>

#include "cpu/threads.h"

namespace darknetpy::plan {

// Uninitialised floats on a cache line's boundary; on huge pages where there are many.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t floats);
  float* data() const { return data_.get(); }
  int64_t size() const { return data_ ? size_ : 0; }

 private:
  struct Release {
    int64_t bytes;
    void operator()(float* data) const;
  };
  std::unique_ptr<float, Release> data_;
  int64_t size_ = 0;
};

// Memory that the calling thread keeps between calls, since fresh pages cost more than a small
// layer does.
struct KeptMemory {
  Buffer scratch;
  std::vector<Buffer> filters;
};
KeptMemory& kept_memory();

// In floats.
struct Scratch {
  int64_t local = 0, shared = 0;

  void include(Scratch other) {
    local = std::max(local, other.local), shared = std::max(shared, other.shared);
  }
};

// Trained weights hold denormal numbers, each of which costs some CPUs a hundred cycles.
class FlushDenormals {
 public:
  FlushDenormals();
  ~FlushDenormals();

 private:
  [[maybe_unused]] unsigned before_ = 0;
};

// One thread's part of a team.
struct alignas(128) Worker {
  int rank;
  float *local, *shared;  // its scratch memory; `shared` is for when it runs a whole step alone
  int64_t held;  // for a step to note what it left in `local`; -1 at the start of each `parallel_for`
};

// The calling thread's threads (see cpu/threads.h), with scratch memory. It makes one at a time.
class Team {
 public:
  // If `divisible`, each worker may also act as a team of one.
  explicit Team(Scratch, bool divisible = false);
  explicit Team(const Worker& alone) : shared(alone.shared), workers_{alone} {}

  // Calls body(task, worker) for each task, and returns when all are done.
  template <class Body>
  void parallel_for(int64_t tasks, const Body& body) {
    for (Worker& worker : workers_) {
      if (worker.held != -1) worker.held = -1;  // a needless write would move its cache line
    }
    if (workers_.size() == 1) {
      const FlushDenormals flushing;
      for (int64_t task = 0; task < tasks; ++task) body(task, workers_[0]);
      return;
    }
    cpu::parallel_for(tasks, [&](int64_t task, int rank) {
      const FlushDenormals flushing;
      body(task, workers_[rank]);
    }, int(workers_.size()));
  }

  float* shared;

 private:
  std::vector<Worker> workers_;
};

}  // namespace darknetpy::plan
