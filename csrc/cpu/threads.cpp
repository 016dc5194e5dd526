#include "cpu/threads.h"

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <thread>
#include <vector>

#ifndef _WIN32
#include <pthread.h>
#include <signal.h>
#endif
#ifdef _OPENMP
#include <omp.h>
#endif

namespace darknetpy::cpu {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// Long enough to bridge the uneven end of a layer, since waking a thread takes tens of microseconds.
constexpr auto kSpin = 300us;

// The tasks [next, end) that wait for one thread. Both are in one word, so that whoever takes a
// task knows that it belongs to the job now running, however long that thread was away.
class alignas(128) TaskRange {
 public:
  void assign(int64_t tasks, int rank, int threads) {
    range_ = uint64_t(tasks * (rank + 1) / threads) << 32 | uint64_t(tasks * rank / threads);
  }

  bool has_tasks() const { return is_open(range_.load()); }

  // Returns -1 if there is none.
  int64_t take() {
    uint64_t range = range_.load(std::memory_order_relaxed);
    while (is_open(range)) {
      if (range_.compare_exchange_weak(range, range + 1)) return uint32_t(range);
    }
    return -1;
  }

 private:
  static bool is_open(uint64_t range) { return uint32_t(range) < range >> 32; }

  std::atomic<uint64_t> range_{0};
};

// Runs tasks until none waits, and returns how many. It reads `job` only while it holds a task.
int64_t drain(std::vector<TaskRange>& ranges, const Job& job, int rank) {
  int64_t done = 0;
  for (size_t turn = 0; turn < ranges.size(); ++turn) {
    TaskRange& range = ranges[(rank + turn) % ranges.size()];
    for (int64_t task; (task = range.take()) >= 0; ++done) job.call(job.body, task, rank);
  }
  return done;
}

void run_alone(const Job& job) {
  for (int64_t task = 0; task < job.tasks; ++task) job.call(job.body, task, 0);
}

// Threads started meanwhile inherit the mask, and so leave signals to the program's own threads.
struct SignalsBlocked {
#ifndef _WIN32
  SignalsBlocked() {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before, nullptr); }
  sigset_t before;
#endif
};

// Where threads wait for a condition on atomic variables: first spinning, then asleep.
class alignas(128) SpinWait {
 public:
  template <class Condition>
  void wait(const Condition& holds) {
    for (const auto until = Clock::now() + kSpin; Clock::now() < until;) {
      for (int i = 0; i < 16; ++i) {
        if (holds()) return;
#if defined(__x86_64__)
        __builtin_ia32_pause();
#elif defined(__aarch64__)
        asm volatile("yield");
#endif
      }
    }
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait(lock, holds);
    --sleepers_;
  }

  void notify() {
    if (!sleepers_) return;
    mutex_.lock(), mutex_.unlock();  // a thread that has counted itself is now truly waiting
    changed_.notify_all();
  }

 private:
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable changed_;
};

// A helper that loses its core in the middle of a task holds up the caller for a whole time slice.
// This weighs that against the time that helpers save, and rests them while they do not pay.
class Backoff {
 public:
  bool resting(Clock::time_point now) const { return now < rest_until_; }

  void record(Clock::duration saved, Clock::duration waited, Clock::time_point now) {
    balance_ = std::min(balance_ + saved - waited, kMostCredit);
    if (balance_ == kMostCredit) rest_ = kShortestRest;
    if (balance_ > -kMostDebt) return;
    balance_ = {};
    rest_until_ = now + rest_;
    rest_ = std::min(2 * rest_, kLongestRest);
  }

 private:
  static constexpr Clock::duration kMostCredit = 20ms, kMostDebt = 2ms;
  static constexpr Clock::duration kShortestRest = 20ms, kLongestRest = 320ms;

  Clock::duration balance_{}, rest_ = kShortestRest;
  Clock::time_point rest_until_;
};

}  // namespace

// Helper threads, which serve one caller at a time. The caller works too, and waits only for tasks
// that a helper has begun. A pool lasts as long as the process, so nothing is joined at exit.
class ThreadPool {
 public:
  explicit ThreadPool(int threads) : ranges_(threads) {}

  // Starts the helpers that are missing. Those that the system refuses leave their tasks to the others.
  void start_helpers() {
    if (started_ == size()) return;
    [[maybe_unused]] const SignalsBlocked blocked;
    try {
      for (; started_ < size(); ++started_) std::thread([this, rank = started_] { help(rank); }).detach();
    } catch (const std::exception&) {
    }
  }

  int size() const { return int(ranges_.size()); }

  void run(const Job& job) {
    const auto began = Clock::now();
    if (size() == 1 || backoff_.resting(began)) return run_alone(job);
    job_ = job;
    helped_.store(0, std::memory_order_relaxed);
    helpers_time_.store(0, std::memory_order_relaxed);
    for (int rank = size() - 1; rank >= 0; --rank) ranges_[rank].assign(job.tasks, rank, size());
    work_.notify();
    const int64_t own = drain(ranges_, job, 0), others = job.tasks - own;
    const auto drained = Clock::now();
    done_.wait([&] { return helped_ == others; });
    const auto ended = Clock::now();
    // Either estimate is too high if its thread lost its core meanwhile.
    const auto saved = std::min(Clock::duration(helpers_time_.load(std::memory_order_relaxed)),
                                (drained - began) * others / std::max<int64_t>(own, 1));
    backoff_.record(saved, ended - drained, ended);
  }

  ThreadPool* next_idle = nullptr;

 private:
  void help(int rank) {
    for (;;) {
      work_.wait([&] { return ranges_[rank].has_tasks(); });
      const auto began = Clock::now();
      if (const int64_t done = drain(ranges_, job_, rank)) {
        helpers_time_.fetch_add((Clock::now() - began).count(), std::memory_order_relaxed);
        helped_ += done;
        done_.notify();
      }
    }
  }

  std::vector<TaskRange> ranges_;
  int started_ = 1;  // the caller counts
  alignas(128) Job job_{};
  alignas(128) std::atomic<int64_t> helped_{0}, helpers_time_{0};
  SpinWait work_, done_;
  Backoff backoff_;
};

namespace {

std::mutex process_mutex;
ThreadPool* idle_pools = nullptr;
thread_local ThreadPool* own_pool = nullptr;
std::atomic<int (*)()> thread_count_source{[] { return 1; }};

#ifndef _WIN32
// A child has none of its parent's threads, so it forgets their pools and starts new ones.
[[maybe_unused]] const int fork_handlers =
    pthread_atfork([] { process_mutex.lock(); }, [] { process_mutex.unlock(); },
                   [] { idle_pools = nullptr, process_mutex.unlock(); });
#endif

ThreadPool* take_pool(int threads) {
  {
    const std::lock_guard lock(process_mutex);
    for (ThreadPool** link = &idle_pools; *link; link = &(*link)->next_idle) {
      if (ThreadPool* pool = *link; pool->size() == threads) return *link = pool->next_idle, pool;
    }
  }
  return new ThreadPool(threads);
}

}  // namespace

OwnThreads::OwnThreads(int count) : before_(own_pool) {
  own_pool = take_pool(std::max(count, 1));
  own_pool->start_helpers();
}

OwnThreads::~OwnThreads() {
  const std::lock_guard lock(process_mutex);
  own_pool->next_idle = idle_pools;
  idle_pools = own_pool;
  own_pool = before_;
}

std::mutex& fork_safe_mutex() { return process_mutex; }

void set_thread_count_source(int (*source)()) { thread_count_source = source; }

int thread_count() {
  if (own_pool) return own_pool->size();
  return thread_count_source.load()();
}

namespace {

void run_together(const Job& job, int threads) {
  if (own_pool && own_pool->size() == threads) return own_pool->run(job);
#ifdef _OPENMP
  if (!own_pool) {
    std::vector<TaskRange> ranges(threads);
    for (int rank = 0; rank < threads; ++rank) ranges[rank].assign(job.tasks, rank, threads);
#pragma omp parallel num_threads(threads)
    drain(ranges, job, omp_get_thread_num());
    return;
  }
#endif
  const OwnThreads own(threads);
  own_pool->run(job);
}

}  // namespace

void run_job(const Job& job, int most_threads) {
  const int threads = job.tasks > 1 ? std::min(thread_count(), most_threads) : 1;
  if (threads <= 1) return run_alone(job);
  // An exception must neither leave a helper, nor unwind the stack that helpers are still using.
  std::atomic<bool> failed{false};
  std::exception_ptr failure;
  const auto guarded = [&](int64_t task, int rank) {
    try {
      job.call(job.body, task, rank);
    } catch (...) {
      if (!failed.exchange(true)) failure = std::current_exception();
    }
  };
  run_together(job_of(job.tasks, guarded), threads);
  if (failure) std::rethrow_exception(failure);
}

}  // namespace darknetpy::cpu
