// The steps of a network for one input size, and the memory that they share.
#pragma once

#include "cpu/plan/step.h"

namespace darknetpy::plan {

constexpr int kArena = -1, kNowhere = -2;

// Within one image's part of a tensor that the caller brings, or within the arena.
struct Address {
  int buffer = kNowhere;
  int64_t offset = 0;  // in bytes
};

class Program {
 public:
  struct Instruction {
    std::unique_ptr<Step> step;
    Address in, out, residual;
  };

  // `tensor_floats` has the size of one image in each tensor.
  Program(int64_t arena_floats, std::vector<int64_t> tensor_floats)
      : arena_floats(arena_floats), tensor_floats(std::move(tensor_floats)) {}

  void append(Instruction);
  const std::vector<Instruction>& instructions() const { return instructions_; }

  // Image by image, so that the arena stays in the cache and no result depends on its
  // batch. Adds each step's time to `seconds` unless that is null. Threads may call it at once.
  void run(const std::vector<float*>& tensors, int64_t images, int threads, double* seconds);

  const int64_t arena_floats;
  const std::vector<int64_t> tensor_floats;

 private:
  Buffer take_arena();
  void run_image(Team&, const std::vector<float*>& tensors, int64_t image, float* arena,
                 double* seconds) const;

  std::vector<Instruction> instructions_;
  Scratch scratch_;
  std::vector<Buffer> idle_arenas_;  // under cpu::fork_safe_mutex()
};

}  // namespace darknetpy::plan
