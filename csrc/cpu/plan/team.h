// The threads that run a series of steps together, and the scratch memory that they use.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

namespace darknetpy::plan {

// Uninitialised floats on a cache line's boundary; on huge pages where there are many.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t floats);
  float* data() const { return data_.get(); }
  int64_t size() const { return size_; }

 private:
  struct Release {
    int64_t bytes;
    void operator()(float* data) const;
  };
  std::unique_ptr<float, Release> data_;
  int64_t size_ = 0;
};

// In floats.
struct Scratch {
  int64_t local = 0, shared = 0;

  void include(Scratch other) {
    local = std::max(local, other.local), shared = std::max(shared, other.shared);
  }
};

// One thread's view of its team.
class Team {
 public:
  struct alignas(128) Progress {
    std::atomic<int64_t> taken[2] = {};  // of a thread's tasks, in even and in odd rounds
  };

  const int rank, size;
  float *const local, *const shared;

  Team(int rank, int size, float* local, float* shared, Progress* progress)
      : rank(rank), size(size), local(local), shared(shared), progress_(progress) {}

  // Calls body(task) for each task, and returns when all are done; every member must call it.
  // Each starts on its own stretch, where the last layer left its cache warm, then helps others.
  template <class Body>
  void share(int64_t tasks, const Body& body) {
    odd_ = !odd_;
    progress_[rank].taken[!odd_].store(0, std::memory_order_relaxed);
    for (int turn = 0; turn < size; ++turn) {
      const int owner = (rank + turn) % size;
      const int64_t first = tasks * owner / size, count = tasks * (owner + 1) / size - first;
      std::atomic<int64_t>& taken = progress_[owner].taken[odd_];
      while (taken.load(std::memory_order_relaxed) < count) {
        const int64_t index = taken.fetch_add(1, std::memory_order_relaxed);
        if (index < count) body(first + index);
      }
    }
    if (size > 1) {
#pragma omp barrier
    }
  }

 private:
  Progress* progress_;
  bool odd_ = false;
};

// As many as torch.set_num_threads allows.
int thread_count();

// Runs `body`, which must not throw, on each of up to `threads` of torch's OpenMP threads.
void run_team(int threads, Scratch, const std::function<void(Team&)>& body);

}  // namespace darknetpy::plan
