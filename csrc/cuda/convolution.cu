// A convolution as an implicit GEMM on tensor cores: (pixels, taps x channels) times the transpose
// of (filters, taps x channels), with the epilogue applied to the sums while they are in registers.
//
// Both operands pass through shared memory in slabs that are four 16-byte packs deep, several
// slabs ahead of the multiplication. In packs, float32 and 16-bit types have the same layout.
#include "cuda/common.cuh"
#include "cuda/inference.h"

namespace darknetpy::kernels {

using namespace cuda;

namespace {

constexpr int kSlabPacks = 4;
constexpr int kRun = 8;  // neighbouring filters that one thread finishes

// Each warp computes 16 * Down pixels by 32 filters.
template <int WarpsDown, int WarpsAcross, int Down, int Stages>
struct BlockShape {
  static constexpr int kWarpsAcross = WarpsAcross, kDown = Down, kStages = Stages;
  static constexpr int kPixels = WarpsDown * Down * 16, kFilters = WarpsAcross * 32;
  static constexpr int kBlockThreads = WarpsDown * WarpsAcross * kWarp;
  static constexpr int kRowsAtOnce = kBlockThreads / kSlabPacks;
  static constexpr int kStagePacks = (kPixels + kFilters) * kSlabPacks;
};

struct Problem {
  Matrix x;
  const uint4* weights;
  ConvolutionShape shape;
  Epilogue epilogue;
  bool packed_output;
  int pixel_packs, filter_packs;  // in one pixel of x, and in one filter
  int slabs_per_split;
  float* partials;  // (splits, pixels, runs, kRun), or null without splits
  int64_t runs;
};

// Swizzled, so that eight rows of one pack lie in different banks.
DK_DEVICE int slot(int row, int pack) { return row * kSlabPacks + (pack ^ (row >> 1 & 3)); }

// A thread gets columns 2t and 2t + 1 of each of four 8-column tiles. Filters are staged in the
// order that makes those filters 8t to 8t + 7, so that it can store whole packs.
DK_DEVICE int filter_in_row(int row) {
  return (row & ~31) + (row >> 1 & 3) * kRun + (row >> 3 & 3) * 2 + (row & 1);
}

// One thread's part in copying slab after slab: the same pack of a few pixels and filters.
template <class T, class Tiles>
class SlabLoader {
 public:
  DK_DEVICE SlabLoader(const Problem& problem, int first_slab) {
    const ConvolutionShape& shape = problem.shape;
    depth_ = first_slab * kSlabPacks + threadIdx.x % kSlabPacks;
    pack_ = depth_ % problem.pixel_packs;
    tap_x_ = depth_ / problem.pixel_packs % shape.size;
    tap_y_ = depth_ / problem.pixel_packs / shape.size;
#pragma unroll
    for (int i = 0; i < kOwnPixels; ++i) {
      // Pixels past the end repeat the last; their sums are never stored.
      const int64_t wanted = int64_t{blockIdx.x} * Tiles::kPixels + own_row(i);
      const int pixel = int(wanted < problem.epilogue.y.rows ? wanted : problem.epilogue.y.rows - 1);
      const int line = pixel / shape.out_width;
      left_[i] = pixel % shape.out_width * shape.stride_across - shape.padding;
      top_[i] = line % shape.out_height * shape.stride_down - shape.padding;
      first_line_[i] = line / shape.out_height * shape.height;
    }
  }

  DK_DEVICE void load_next(const Problem& problem, uint4* stage) {
    const ConvolutionShape& shape = problem.shape;
    const bool in_depth = depth_ < problem.filter_packs;
    const int own_pack = threadIdx.x % kSlabPacks;
#pragma unroll
    for (int i = 0; i < kOwnPixels; ++i) {
      const int x = left_[i] + tap_x_ * shape.dilation, y = top_[i] + tap_y_ * shape.dilation;
      const bool real = in_depth && x >= 0 && x < shape.width && y >= 0 && y < shape.height;
      const int pixel = real ? (first_line_[i] + y) * shape.width + x : 0;
      const T* source = element<T>(problem.x, pixel, pack_ * int(kPackBytes / sizeof(T)));
      start_copy(stage + slot(own_row(i), own_pack), source, real);
    }
#pragma unroll
    for (int i = 0; i < Tiles::kFilters / Tiles::kRowsAtOnce; ++i) {
      const int64_t filter = blockIdx.y * Tiles::kFilters + filter_in_row(own_row(i));
      const bool real = in_depth && filter < problem.epilogue.y.columns;
      const uint4* source = problem.weights + (real ? filter * problem.filter_packs + depth_ : 0);
      start_copy(stage + slot(Tiles::kPixels + own_row(i), own_pack), source, real);
    }
    depth_ += kSlabPacks;
    for (pack_ += kSlabPacks; pack_ >= problem.pixel_packs; pack_ -= problem.pixel_packs) {
      if (++tap_x_ == shape.size) tap_x_ = 0, ++tap_y_;
    }
  }

 private:
  static constexpr int kOwnPixels = Tiles::kPixels / Tiles::kRowsAtOnce;
  static DK_DEVICE int own_row(int i) { return threadIdx.x / kSlabPacks + i * Tiles::kRowsAtOnce; }

  int depth_, pack_, tap_x_, tap_y_;
  int left_[kOwnPixels], top_[kOwnPixels], first_line_[kOwnPixels];
};

template <class T>
DK_DEVICE void load_operand(uint32_t (&words)[4], const uint4* row) {
  load_matrices(words, row);
  if constexpr (std::is_same_v<T, float>) {
#pragma unroll
    for (int i = 0; i < 4; ++i) words[i] = round_to_tf32(words[i]);
  }
}

// `pixels` and `filters` are the rows of the stage at which this warp's begin.
template <class T, int Down>
DK_DEVICE void multiply_slab(const uint4* stage, int pixels, int filters, float (&sums)[Down][4][4]) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int pack = 0; pack < kSlabPacks; pack += 2) {
    uint32_t a[4], b[2][4];
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      const int row = filters + 16 * pair + lane / 16 * 8 + lane % 8;
      load_operand<T>(b[pair], stage + slot(row, pack + lane / 8 % 2));
    }
#pragma unroll
    for (int down = 0; down < Down; ++down) {
      load_operand<T>(a, stage + slot(pixels + 16 * down + lane % 16, pack + lane / 16));
#pragma unroll
      for (int tile = 0; tile < 4; ++tile) {
        multiply_tile<T>(sums[down][tile], a, b[tile / 2][tile % 2 * 2], b[tile / 2][tile % 2 * 2 + 1]);
      }
    }
  }
}

// Reads or writes the first `count` values of a run, in packs where the matrices allow it.
template <bool Write, class T>
DK_DEVICE void move_run(T* memory, float (&values)[kRun], int count, bool packed) {
  constexpr int kValues = kPackBytes / sizeof(T);
  if (packed) {
#pragma unroll
    for (int i = 0; i < kRun; i += kValues) {
      if (i >= count) break;
      Write ? Pack<T, kValues>::write(values + i, memory + i)
            : Pack<T, kValues>::read(memory + i, values + i);
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < kRun; ++i) {
    if (i >= count) break;
    Write ? Pack<T, 1>::write(values + i, memory + i) : Pack<T, 1>::read(memory + i, values + i);
  }
}

template <class T>
DK_DEVICE void finish_run(const Problem& problem, int64_t pixel, int64_t filter, float (&run)[kRun]) {
  const Epilogue& epilogue = problem.epilogue;
  const int count = epilogue.y.columns - filter < kRun ? int(epilogue.y.columns - filter) : kRun;
#pragma unroll
  for (int i = 0; i < kRun; ++i) run[i] += i < count ? epilogue.bias[filter + i] : 0.f;
  transform<T>(epilogue.first, run);
  if (epilogue.shortcut.data) {
    float added[kRun] = {};
    move_run<false>(element<T>(epilogue.shortcut, pixel, filter), added, count, problem.packed_output);
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] += added[i];
    transform<T>(epilogue.last, run);
  }
  move_run<true>(element<T>(epilogue.y, pixel, filter), run, count, problem.packed_output);
}

DK_DEVICE float* partial_run(const Problem& problem, int split, int64_t pixel, int64_t filter) {
  return problem.partials + (split * problem.epilogue.y.rows + pixel) * problem.runs * kRun + filter;
}

// Picks one row's sums with constant indices, which keeps them in registers while the loop over
// rows, and with it the code of all the activations, is not unrolled.
template <int Down>
DK_DEVICE void select_run(const float (&sums)[Down][4][4], int wanted, float (&run)[kRun]) {
#pragma unroll
  for (int row = 0; row < 2 * Down; ++row) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const float sum = sums[row / 2][i / 2][row % 2 * 2 + i % 2];
      run[i] = row == 0 || row == wanted ? sum : run[i];
    }
  }
}

template <class T, class Tiles>
__global__ void __launch_bounds__(Tiles::kBlockThreads) convolve_tiles(Problem problem) {
  constexpr int kStages = Tiles::kStages;
  uint4* stages = static_cast<uint4*>(block_memory());
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  const int warp_pixel = warp / Tiles::kWarpsAcross * Tiles::kDown * 16;
  const int warp_filter = warp % Tiles::kWarpsAcross * 32;

  const int slabs = problem.slabs_per_split;  // those past the filter's end are zeros
  SlabLoader<T, Tiles> loader(problem, blockIdx.z * slabs);
  float sums[Tiles::kDown][4][4] = {};
  for (int slab = 0; slab < kStages - 1; ++slab) {
    if (slab < slabs) loader.load_next(problem, stages + slab * Tiles::kStagePacks);
    close_copy_group();
  }
  for (int slab = 0; slab < slabs; ++slab) {
    await_copies<kStages - 2>();
    __syncthreads();  // this slab has arrived, and the stage of the one before is free
    const int ahead = slab + kStages - 1;
    if (ahead < slabs) loader.load_next(problem, stages + ahead % kStages * Tiles::kStagePacks);
    close_copy_group();
    multiply_slab<T>(stages + slab % kStages * Tiles::kStagePacks, warp_pixel,
                     Tiles::kPixels + warp_filter, sums);
  }

  const int64_t filter = blockIdx.y * Tiles::kFilters + warp_filter + lane % 4 * kRun;
  if (filter >= problem.epilogue.y.columns) return;
#pragma unroll 1
  for (int row = 0; row < 2 * Tiles::kDown; ++row) {
    const int64_t pixel = int64_t{blockIdx.x} * Tiles::kPixels + warp_pixel + 8 * row + lane / 4;
    if (pixel >= problem.epilogue.y.rows) return;
    float run[kRun];
    select_run(sums, row, run);
    if (problem.partials) {
      move_run<true>(partial_run(problem, blockIdx.z, pixel, filter), run, kRun, true);
    } else {
      finish_run<T>(problem, pixel, filter, run);
    }
  }
}

template <class T>
__global__ void __launch_bounds__(kThreads) finish_splits(Problem problem, int splits) {
  const int64_t pixel = thread_in_grid() / problem.runs;
  const int64_t filter = thread_in_grid() % problem.runs * kRun;
  if (pixel >= problem.epilogue.y.rows) return;
  float run[kRun] = {};
  for (int split = 0; split < splits; ++split) {
    float part[kRun];
    move_run<false>(partial_run(problem, split, pixel, filter), part, kRun, true);
#pragma unroll
    for (int i = 0; i < kRun; ++i) run[i] += part[i];
  }
  finish_run<T>(problem, pixel, filter, run);
}

template <class T, class Tiles>
void convolve(Queue& queue, const Problem& problem, int splits) {
  const Matrix& y = problem.epilogue.y;
  Launch shape{ceil_div(y.rows, Tiles::kPixels), Tiles::kBlockThreads,
               Tiles::kStages * Tiles::kStagePacks * sizeof(uint4)};
  shape.blocks[1] = ceil_div(y.columns, Tiles::kFilters);
  shape.blocks[2] = splits;
  launch(queue, convolve_tiles<T, Tiles>, shape, problem);
  if (splits == 1) return;
  launch(queue, finish_splits<T>, {ceil_div(y.rows * problem.runs, kThreads), kThreads}, problem,
         splits);
}

}  // namespace

void tensor_core_convolution(Queue& queue, Matrix x, const void* weights, ConvolutionShape shape,
                             Epilogue epilogue, Tile tile, int splits) {
  if (!is_packed(x) || !is_aligned(weights)) {
    throw std::invalid_argument("tensor cores need channels in aligned packs of 16 bytes");
  }
  const Matrix& y = epilogue.y;
  const int pixel_packs = int(x.columns / values_in_pack(x.dtype));
  const int filter_packs = pixel_packs * shape.size * shape.size;
  const int64_t runs = ceil_div(y.columns, kRun);
  const Problem problem{
      x, static_cast<const uint4*>(weights), shape, epilogue,
      is_packed(y) && is_packed(epilogue.shortcut), pixel_packs, filter_packs,
      int(ceil_div(filter_packs, kSlabPacks * splits)),
      splits > 1 ? scratch<float>(queue, splits * y.rows * runs * kRun) : nullptr, runs};
  with_type(x.dtype, [&](auto value) {
    using T = decltype(value);
    if (tile == Tile::t64x64) return convolve<T, BlockShape<2, 2, 2, 4>>(queue, problem, splits);
    if (tile == Tile::t128x32) return convolve<T, BlockShape<4, 1, 2, 4>>(queue, problem, splits);
    convolve<T, BlockShape<2, 4, 4, 3>>(queue, problem, splits);
  });
}

}  // namespace darknetpy::kernels
