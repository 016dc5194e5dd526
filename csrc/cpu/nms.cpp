// Greedy per-class non-maximum suppression.
#include "cpu/isa.h"
#include "kernels.h"

namespace darknetpy::kernels {
namespace {

struct Candidate {
  float score;
  int64_t row;
  Box box;
};

// Survivors by coordinate, so that a candidate is measured against many of them at once.
class Survivors {
 public:
  bool overlap(Box box, float limit, float exponent) const {
    constexpr size_t kRun = 64;
    for (size_t begin = 0; begin < x_.size(); begin += kRun) {
      const size_t end = std::min(begin + kRun, x_.size());
      int near = 0;
      for (size_t i = begin; i < end; ++i) {
        // A little wider than IoU > limit, and with no division.
        const BoxPair pair(at(i), box);
        near |= pair.intersection >= 0.999f * limit * pair.united;
      }
      for (size_t i = begin; near && i < end; ++i) {
        if (suppresses(at(i), box, limit, exponent)) return true;
      }
    }
    return false;
  }

  void add(Box box) {
    x_.push_back(box.x), y_.push_back(box.y), w_.push_back(box.w), h_.push_back(box.h);
  }

 private:
  Box at(size_t i) const { return {x_[i], y_[i], w_[i], h_[i]}; }

  std::vector<float> x_, y_, w_, h_;
};

}  // namespace

void nms(Queue&, const float* rows, int64_t images, int64_t predictions, int64_t classes,
              float limit, float exponent, float* kept) {
  const int64_t width = kRowHeader + classes;
  std::fill_n(kept, images * predictions * classes, 0.f);
  for (int64_t image = 0; image < images; ++image) {
    std::vector<int64_t> live;
    for (int64_t row = image * predictions; row < (image + 1) * predictions; ++row) {
      if (rows[row * width + 4] > 0.f) live.push_back(row);
    }
    const int64_t classes_per_block = 1 + 4096 / (live.size() + 1);
    cpu::for_each_block(classes, classes_per_block, [&](int64_t, int64_t begin, int64_t end) {
      std::vector<Candidate> candidates;
      for (int64_t class_id = begin; class_id < end; ++class_id) {
        candidates.clear();
        for (const int64_t row : live) {
          const float score = rows[row * width + kRowHeader + class_id];
          if (score > 0.f) candidates.push_back({score, row, box_at(rows + row * width)});
        }
        std::stable_sort(candidates.begin(), candidates.end(),
                         [](const Candidate& a, const Candidate& b) { return a.score > b.score; });
        Survivors survivors;
        for (const Candidate& candidate : candidates) {
          bool dropped = false;
          cpu::vectorised([&] { dropped = survivors.overlap(candidate.box, limit, exponent); });
          if (dropped) continue;
          survivors.add(candidate.box);
          kept[candidate.row * classes + class_id] = candidate.score;
        }
      }
    });
  }
}

}  // namespace darknetpy::kernels
