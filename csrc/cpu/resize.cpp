#include "cpu/isa.h"
#include "kernels.h"

namespace darknetpy::kernels {

void resize_image(Queue&, const uint8_t* source, ImageShape from, Placement place, float* target,
                  ImageShape to) {
  const int channels = from.channels;
  const int64_t source_row = int64_t{from.width} * channels, target_row = int64_t{to.width} * channels;
  if (place.width != to.width || place.height != to.height) {
    std::fill_n(target, to.height * target_row, kLetterBoxGrey);
  }
  std::vector<Taps> columns(place.width);
  for (int x = 0; x < place.width; ++x) columns[x] = column_taps(x, place.width, from.width);
  cpu::for_each_block(place.height, 32, [&](int64_t, int64_t begin, int64_t end) {
    std::vector<float> line(source_row);
    for (int y = begin; y < end; ++y) {
      const Taps down = row_taps(y, place.height, from.height);
      const uint8_t *upper = source + down.first * source_row, *lower = source + down.second * source_row;
      float* out = target + (place.top + y) * target_row + place.left * channels;
      // `blend` with the rows mixed first, since that half of it runs on whole vectors.
      cpu::vectorised([=, mixed = line.data()] {
#pragma omp simd
        for (int64_t i = 0; i < source_row; ++i) {
          mixed[i] = (down.first_weight * upper[i] + down.second_weight * lower[i]) * (1.f / 255.f);
        }
      });
      const auto mix_columns = [&](auto count) {
        for (const Taps across : columns) {
          const float *left = &line[across.first * count], *right = &line[across.second * count];
          for (int c = 0; c < count; ++c) {
            *out++ = across.first_weight * left[c] + across.second_weight * right[c];
          }
        }
      };
      channels == 3 ? mix_columns(std::integral_constant<int, 3>{}) : mix_columns(channels);
    }
  });
}

}  // namespace darknetpy::kernels
