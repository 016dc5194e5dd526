#include "cpu/plan/program.h"

#include <chrono>

namespace darknetpy::plan {

void Program::append(Instruction instruction) {
  scratch_.include(instruction.step->scratch);
  instructions_.push_back(std::move(instruction));
}

Buffer Program::take_arena() {
  const std::lock_guard lock(mutex_);
  if (idle_arenas_.empty()) return Buffer(arena_floats);
  Buffer arena = std::move(idle_arenas_.back());
  idle_arenas_.pop_back();
  return arena;
}

void Program::run(const std::vector<float*>& tensors, int64_t images, int threads,
                  double* seconds) {
  using Clock = std::chrono::steady_clock;
  Buffer arena = take_arena();
  run_team(threads, scratch_, [&](Team& team) {
    const bool timed = seconds && team.rank == 0;
    for (int64_t image = 0; image < images; ++image) {
      const auto find = [&](Address at) -> float* {
        if (at.buffer == kNowhere) return nullptr;
        if (at.buffer == kArena) return arena.data() + at.offset;
        return tensors[at.buffer] + image * tensor_floats[at.buffer] + at.offset;
      };
      for (size_t i = 0; i < instructions_.size(); ++i) {
        const Instruction& next = instructions_[i];
        const auto began = timed ? Clock::now() : Clock::time_point{};
        next.step->run(team, {find(next.in), find(next.out), find(next.residual)});
        if (timed) seconds[i] += std::chrono::duration<double>(Clock::now() - began).count();
      }
    }
  });
  const std::lock_guard lock(mutex_);
  idle_arenas_.push_back(std::move(arena));
}

}  // namespace darknetpy::plan
