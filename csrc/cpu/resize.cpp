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
    for (int y = begin; y < end; ++y) {
      const Taps down = row_taps(y, place.height, from.height);
      const uint8_t *upper = source + down.first * source_row, *lower = source + down.second * source_row;
      float* out = target + (place.top + y) * target_row + place.left * channels;
      for (const Taps across : columns) {
        for (int c = 0; c < channels; ++c) *out++ = blend(upper + c, lower + c, channels, across, down);
      }
    }
  });
}

}  // namespace darknetpy::kernels
