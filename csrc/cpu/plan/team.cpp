#include "cpu/plan/team.h"

#include <new>

#ifndef _WIN32
#include <sys/mman.h>
#include <unistd.h>
#endif

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace darknetpy::plan {
namespace {

constexpr std::align_val_t kCacheLine{64};

}  // namespace

#ifdef _WIN32  // whose heap gives large blocks straight back, and whose huge pages need a privilege
Buffer::Buffer(int64_t floats) : size_(floats) {
  const int64_t bytes = ceil_div(floats, int64_t{1024}) * 4096;
  data_ = {static_cast<float*>(operator new(bytes, kCacheLine)), Release{bytes}};
}

void Buffer::Release::operator()(float* data) const { operator delete(data, kCacheLine); }
#else
constexpr int64_t kHugePage = 2 << 20;

Buffer::Buffer(int64_t floats) : size_(floats) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t bytes = ceil_div(floats * int64_t{sizeof(float)}, page) * page;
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
#endif

#if defined(__x86_64__)
FlushDenormals::FlushDenormals() : before_(_mm_getcsr()) { _mm_setcsr(before_ | 0x8040); }
FlushDenormals::~FlushDenormals() { _mm_setcsr(before_); }
#else
FlushDenormals::FlushDenormals() {}
FlushDenormals::~FlushDenormals() {}
#endif

KeptMemory& kept_memory() {
  thread_local KeptMemory kept;
  return kept;
}

Team::Team(Scratch scratch, bool divisible) {
  Buffer& kept = kept_memory().scratch;
  const auto whole_pages = [](int64_t floats) { return (floats + 1023) / 1024 * 1024; };
  const int threads = cpu::thread_count();
  const int64_t local = whole_pages(scratch.local), common = whole_pages(scratch.shared);
  const int64_t floats = threads * local + (divisible ? threads : 1) * common;
  if (kept.size() < floats) {
    kept = {};
    kept = Buffer(floats);
  }
  shared = kept.data() + threads * local;
  for (int rank = 0; rank < threads; ++rank) {
    workers_.push_back(
        {rank, kept.data() + rank * local, divisible ? shared + rank * common : nullptr, -1});
  }
}

}  // namespace darknetpy::plan
