// Greedy per-class non-maximum suppression, for any number of boxes and with no word from the host.
// One kernel lists each class's candidates; in the next, one block sorts and settles each list.
#include "cuda/common.cuh"

namespace darknetpy::cuda {
namespace {

// A score's bits above its inverted row: the larger key wins, no two are equal, and none is 0.
using Key = unsigned long long;
constexpr Key kDropped = 0;
constexpr int64_t kMostKeys = 1 << 23;  // 64 MB; a larger batch is taken in parts

DK_DEVICE Key make_key(float score, int64_t row) {
  return Key{__float_as_uint(score)} << 32 | ~uint32_t(row);
}
DK_DEVICE float score_of(Key key) { return __uint_as_float(uint32_t(key >> 32)); }
DK_DEVICE int64_t row_of(Key key) { return ~uint32_t(key); }

struct Lists {
  const float* rows;
  float* kept;
  int64_t predictions, classes;
  Key* keys;    // (images, classes, predictions)
  int* counts;  // (images, classes)
};

// The order within a list is left to chance; the sort removes it.
__global__ void __launch_bounds__(kThreads) list_candidates(Lists lists, int64_t scores) {
  const int64_t index = thread_in_grid();
  if (index >= scores) return;
  lists.kept[index] = 0.f;
  const int64_t row = index / lists.classes, class_id = index % lists.classes;
  const float* values = lists.rows + row * (kRowHeader + lists.classes);
  if (!(values[4] > 0.f && values[kRowHeader + class_id] > 0.f)) return;
  const int64_t list = row / lists.predictions * lists.classes + class_id;
  const int place = atomicAdd(lists.counts + list, 1);
  lists.keys[list * lists.predictions + place] =
      make_key(values[kRowHeader + class_id], row % lists.predictions);
}

// A bitonic network whose comparisons all point one way, so that any count will do.
DK_DEVICE void sort_descending(Key* keys, int64_t count) {
  for (int64_t run = 2; run / 2 < count; run *= 2) {
    for (int64_t gap = run / 2; gap > 0; gap /= 2) {
      for (int64_t pair = threadIdx.x;; pair += kThreads) {
        const int64_t low = 2 * pair - (pair & (gap - 1));
        const int64_t high = low ^ (2 * gap == run ? run - 1 : gap);
        if (low >= count) break;
        if (high >= count) continue;
        const Key first = keys[low], second = keys[high];
        if (first < second) keys[low] = second, keys[high] = first;
      }
      __syncthreads();
    }
  }
}

// The 32 best candidates that are not settled yet.
struct Group {
  Box boxes[kWarp];
  unsigned survivors;
};

// Run by one warp, a lane a candidate. Returns a bit for each that stays.
DK_DEVICE unsigned suppress_in_warp(const Group& group, bool standing, float limit, float exponent) {
  const int lane = threadIdx.x;
  unsigned threats = 0;
  for (int better = 0; standing && better < lane; ++better) {
    threats |= unsigned{suppresses(group.boxes[better], group.boxes[lane], limit, exponent)} << better;
  }
  // Each round settles at least the next lane, and usually all of them in a few.
  unsigned alive = __ballot_sync(kWholeWarp, standing), before;
  do {
    before = alive;
    alive = __ballot_sync(kWholeWarp, standing && !(threats & before));
  } while (alive != before);
  return alive;
}

__global__ void __launch_bounds__(kThreads) settle_lists(Lists lists, float limit, float exponent) {
  const int64_t list = blockIdx.x, count = lists.counts[list], width = kRowHeader + lists.classes;
  const int64_t first_row = list / lists.classes * lists.predictions;
  const float* rows = lists.rows + first_row * width;
  float* kept = lists.kept + first_row * lists.classes + list % lists.classes;
  Key* keys = lists.keys + list * lists.predictions;
  Group& group = *static_cast<Group*>(block_memory());

  sort_descending(keys, count);
  for (int64_t first = 0; first < count; first += kWarp) {
    if (threadIdx.x < kWarp) {
      const int lane = threadIdx.x;
      const Key key = first + lane < count ? keys[first + lane] : kDropped;
      group.boxes[lane] = key == kDropped ? Box{} : box_at(rows + row_of(key) * width);
      __syncwarp();
      const unsigned survivors = suppress_in_warp(group, key != kDropped, limit, exponent);
      if (survivors >> lane & 1) kept[row_of(key) * lists.classes] = score_of(key);
      if (lane == 0) group.survivors = survivors;
    }
    __syncthreads();  // the group is settled
    for (int64_t later = first + kWarp + threadIdx.x; later < count; later += kThreads) {
      if (keys[later] == kDropped) continue;
      const Box box = box_at(rows + row_of(keys[later]) * width);
      for (unsigned left = group.survivors; left; left &= left - 1) {
        if (!suppresses(group.boxes[__ffs(left) - 1], box, limit, exponent)) continue;
        keys[later] = kDropped;
        break;
      }
    }
    __syncthreads();  // its victims are marked
  }
}

}  // namespace
}  // namespace darknetpy::cuda

namespace darknetpy::kernels {

using namespace cuda;

void nms(Queue& queue, const float* rows, int64_t images, int64_t predictions, int64_t classes,
              float limit, float exponent, float* kept) {
  const int64_t each = predictions * classes;
  if (images * each == 0) return;
  const int64_t at_once = std::clamp<int64_t>(kMostKeys / each, 1, images);
  Key* keys = scratch<Key>(queue, at_once * each);
  int* counts = scratch<int>(queue, at_once * classes);
  for (int64_t first = 0; first < images; first += at_once) {
    const int64_t part = std::min(at_once, images - first);
    const Lists lists{rows + first * predictions * (kRowHeader + classes), kept + first * each,
                      predictions, classes, keys, counts};
    fill_with_zeros(counts, part * classes * sizeof(int), queue.stream());
    launch(queue, list_candidates, {ceil_div(part * each, kThreads), kThreads}, lists, part * each);
    launch(queue, settle_lists, {part * classes, kThreads, sizeof(Group)}, lists, limit, exponent);
  }
}

}  // namespace darknetpy::kernels
