#include "cpu/plan/program.h"

#include <chrono>

namespace darknetpy::plan {

constexpr int64_t kSmallArena = 2 << 20;  // floats; each thread needs one

void Program::append(Instruction instruction) {
  scratch_.include(instruction.step->scratch);
  instructions_.push_back(std::move(instruction));
}

Buffer Program::take_arena() {
  const std::lock_guard lock(cpu::fork_safe_mutex());
  if (idle_arenas_.empty()) return Buffer(arena_floats);
  Buffer arena = std::move(idle_arenas_.back());
  idle_arenas_.pop_back();
  return arena;
}

void Program::run_image(Team& team, const std::vector<float*>& tensors, int64_t image, float* arena,
                        double* seconds) const {
  using Clock = std::chrono::steady_clock;
  const auto find = [&](Address at) -> float* {
    if (at.buffer == kNowhere) return nullptr;
    float* start =
        at.buffer == kArena ? arena : tensors[at.buffer] + image * tensor_floats[at.buffer];
    return reinterpret_cast<float*>(reinterpret_cast<char*>(start) + at.offset);
  };
  for (const Instruction& next : instructions_) {
    const auto began = seconds ? Clock::now() : Clock::time_point{};
    next.step->run(team, {find(next.in), find(next.out), find(next.residual)});
    if (seconds) *seconds++ += std::chrono::duration<double>(Clock::now() - began).count();
  }
}

void Program::run(const std::vector<float*>& tensors, int64_t images, int threads,
                  double* seconds) {
  const cpu::OwnThreads own(threads);
  // A small network's steps are too short to share well, so there each thread takes whole images.
  const bool apart = threads > 1 && !seconds && arena_floats <= kSmallArena;
  const int64_t alone = apart ? images / threads * threads : 0;
  std::vector<Buffer> arenas(alone ? threads : 1);
  for (Buffer& arena : arenas) arena = take_arena();
  Team team(scratch_, alone > 0);
  team.parallel_for(alone, [&](int64_t image, Worker& worker) {
    Team one(worker);
    run_image(one, tensors, image, arenas[worker.rank].data(), nullptr);
  });
  for (int64_t image = alone; image < images; ++image) {
    run_image(team, tensors, image, arenas[0].data(), seconds);
  }
  const std::lock_guard lock(cpu::fork_safe_mutex());
  for (Buffer& arena : arenas) idle_arenas_.push_back(std::move(arena));
}

}  // namespace darknetpy::plan
