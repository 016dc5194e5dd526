#include "cpu/plan/team.h"

#include <sys/mman.h>

#include <new>
#include <vector>

#ifdef _OPENMP
#include <omp.h>
#else
static int omp_get_thread_num() { return 0; }
static int omp_get_num_threads() { return 1; }
static int omp_get_max_threads() { return 1; }
#endif
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace darknetpy::plan {
namespace {

constexpr int64_t kHugePage = 2 << 20;
constexpr std::align_val_t kCacheLine{64};

// Trained weights hold denormal numbers, each of which costs some CPUs a hundred cycles.
class FlushDenormals {
#if defined(__x86_64__)
 public:
  FlushDenormals() { _mm_setcsr(before_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(before_); }

 private:
  const unsigned before_ = _mm_getcsr();
#endif
};

}  // namespace

Buffer::Buffer(int64_t floats) : size_(floats) {
  const int64_t bytes = (floats * int64_t{sizeof(float)} + 4095) / 4096 * 4096;
  if (bytes < kHugePage) {
    data_ = {static_cast<float*>(operator new(bytes, kCacheLine)), Release{bytes}};
    return;
  }
  // Mapped, so that the system gets it back at once; with room to start on a huge page.
  void* mapped =
      mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const int64_t skipped = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  char* start = static_cast<char*>(mapped) + skipped;
  if (skipped) munmap(mapped, skipped);
  munmap(start + bytes, kHugePage - skipped);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes, MADV_HUGEPAGE);
#endif
  data_ = {reinterpret_cast<float*>(start), Release{bytes}};
}

void Buffer::Release::operator()(float* data) const {
  if (bytes < kHugePage) return operator delete(data, kCacheLine);
  munmap(data, bytes);
}

int thread_count() { return omp_get_max_threads(); }

void run_team(int threads, Scratch scratch, const std::function<void(Team&)>& body) {
  // Kept between calls, since fresh pages cost more than a small layer does.
  thread_local Buffer kept;
  const int64_t local = (scratch.local + 1023) / 1024 * 1024;
  if (kept.size() < local * threads + scratch.shared) {
    kept = {};
    kept = Buffer(local * threads + scratch.shared);
  }
  float* memory = kept.data();
  std::vector<Team::Progress> progress(threads);
#pragma omp parallel num_threads(threads)
  {
    [[maybe_unused]] const FlushDenormals flushing;
    const int rank = omp_get_thread_num();
    Team team(rank, omp_get_num_threads(), memory + rank * local, memory + threads * local,
              progress.data());
    body(team);
  }
}

}  // namespace darknetpy::plan
