// Winograd's F(4x4, 3x3) at the points 0, 1, -1, 2, -2 and infinity, in integers and exact.
//
// The transforms enlarge inputs at most 100 times and filters 49 times, so both fit 16 bits. The
// fractions are left out, which makes each result 576 = 9 * 64 times too large, modulo 2^32. The
// inverse of 9 and a shift recover any sum below 2^25, whatever wrapped around on the way.

DK_INLINE void expand_six(const Words (&d)[6], Words (&out)[6]) {
  const Words even = d[4] - d[2], odd = d[3] - d[1];
  const Words near_even = d[4] - d[2] * 4, near_odd = d[3] - d[1] * 4;
  out[0] = (d[0] - d[2]) * 4 + even;
  out[1] = near_even + near_odd, out[2] = near_even - near_odd;
  out[3] = even + (odd + odd), out[4] = even - (odd + odd);
  out[5] = d[5] - d[3] - odd * 4;
}

void expand_input(const uint8_t* const* pixels, int first, int channels, int32_t* to,
                  int64_t spacing) {
  for (int c = first; c < first + channels; c += kPanel, to += kLanes) {
    Words halfway[6][6], in[6], out[6];
#pragma GCC unroll 2
    for (int x = 0; x < 6; ++x) {
      DK_UNROLL for (int y = 0; y < 6; ++y) in[y] = Words(load_widened(pixels[6 * y + x] + c));
      expand_six(in, out);
      DK_UNROLL for (int y = 0; y < 6; ++y) halfway[y][x] = out[y];
    }
    int32_t* position = to;
#pragma GCC unroll 2
    for (int y = 0; y < 6; ++y) {
      expand_six(halfway[y], out);
      DK_UNROLL for (int x = 0; x < 6; ++x, position += spacing) store_whole(position, out[x]);
    }
  }
}

template <int Point>
DK_INLINE Words at_point(const Words (&g)[3]) {
  if constexpr (Point == 0 || Point == 5) return g[Point ? 2 : 0] * 6;
  const Words ends = g[0] + (Point < 3 ? g[2] : g[2] * 4), middle = Point < 3 ? g[1] : g[1] + g[1];
  return Point % 2 ? ends + middle : ends - middle;
}

// A filter's four bytes become two pairs of words: channels 0 and 2, then 1 and 3.
template <int Row>
void expand_filters(const int8_t* panel, int channels, int32_t* to, int64_t spacing) {
  constexpr int kTap = 8 * kPanel;  // bytes
  for (int c = 0; c < channels; c += 8, panel += 9 * kTap, to += 4 * kPanel) {
    for (int part = 0; part < 4; ++part) {
      DK_UNROLL for (int odd = 0; odd < 2; ++odd) {
        Words row[3];
        DK_UNROLL for (int x = 0; x < 3; ++x) {
          Words column[3];
          DK_UNROLL for (int y = 0; y < 3; ++y) {
            const Words bytes = load_whole<Words>(panel + (3 * y + x) * kTap + part * sizeof(Words));
            column[y] = (odd ? bytes : bytes << 8) >> 8;
          }
          row[x] = at_point<Row>(column);
        }
        int32_t* first = to + (part / 2 * 2 + odd) * kPanel + part % 2 * kLanes;
        const Words out[6] = {at_point<0>(row), at_point<1>(row), at_point<2>(row),
                              at_point<3>(row), at_point<4>(row), at_point<5>(row)};
        DK_UNROLL for (int x = 0; x < 6; ++x) store_whole(first + x * spacing, out[x]);
      }
    }
  }
}

DK_INLINE void reduce_six(const Lanes (&m)[6], Lanes (&out)[4]) {
  const Lanes near_sum = m[1] + m[2], near = m[1] - m[2];
  const Lanes far_sum = m[3] + m[4], far = (m[3] - m[4]) * 2;
  out[0] = m[0] + far_sum - near_sum * 4;
  out[1] = far - near * 4;
  out[2] = (far_sum - near_sum) * 4;
  out[3] = (m[5] + far - near) * 4;
}

void reduce_output(const int32_t* from, int64_t spacing, int32_t* to, int64_t row) {
  constexpr uint32_t kInverseOfNine = 0x38e38e39;
  for (int c = 0; c < kPanel; c += kLanes) {
    Lanes halfway[4][6], in[6], out[4];
#pragma GCC unroll 2
    for (int x = 0; x < 6; ++x) {
      DK_UNROLL for (int y = 0; y < 6; ++y) {
        in[y] = load_whole<Lanes>(from + (6 * y + x) * spacing + c);
      }
      reduce_six(in, out);
      DK_UNROLL for (int y = 0; y < 4; ++y) halfway[y][x] = out[y];
    }
    DK_UNROLL for (int y = 0; y < 4; ++y) {
      reduce_six(halfway[y], out);
      DK_UNROLL for (int x = 0; x < 4; ++x) {
        store_whole(to + y * row + x * kPanel + c, SignedLanes(out[x] * kInverseOfNine) >> 6);
      }
    }
  }
}
