// The matrix products in 8 and in 16 bits, in tiles that stay in registers.

DK_INLINE Ints broadcast_four(const uint8_t* from) {
  return Ints(Lanes{} + load_whole<uint32_t>(from));
}

// Keeps the compiler from reordering a tile's sums, which it would then have to spill.
DK_INLINE void pin_registers([[maybe_unused]] Ints (&sums)[2]) {
#ifndef DK_EMULATED_VECTORS
  asm("" : "+v"(sums[0]), "+v"(sums[1]));
#endif
}

template <bool Bytes, int Rows>
void multiply_tiles(const Product& p, int first_row, int tiles, const char*& ahead,
                    int64_t ahead_step) {
  const char* next = ahead;
  const int64_t a_stride = p.a_stride, depth = p.depth;
  const uint8_t* rows = p.a + first_row * a_stride;
  int32_t* c = p.sums + first_row * kPanel;
  for (; tiles > 0; --tiles, c += Rows * kPanel) {
    Ints sums[Rows][2];
    const uint8_t* a[Rows];
    DK_UNROLL for (int i = 0; i < Rows; ++i, rows += a_stride) {
      a[i] = rows;
      asm("" : "+r"(a[i]));  // a register each, or the compiler recomputes them in the loop
      DK_UNROLL for (int j = 0; j < 2; ++j) {
        sums[i][j] = !Bytes && p.adds ? load_whole(c + i * kPanel + j * kLanes) : Ints{};
      }
    }
    const int32_t* b = static_cast<const int32_t*>(p.b);
    int64_t k = 0;
    do {
      __builtin_prefetch(next, 0, 2);
      next += ahead_step;
      Ints filters[Bytes ? 4 : 2];
      DK_UNROLL for (Ints& vector : filters) vector = load_whole(b), b += kLanes;
      DK_UNROLL for (int i = 0; i < Rows; ++i) {
        if constexpr (Bytes) {
          const Ints first = broadcast_four(a[i] + p.offsets[k]);
          const Ints second = broadcast_four(a[i] + p.offsets[k + 1]);
          DK_UNROLL for (int j = 0; j < 2; ++j) {
            sums[i][j] = dot_bytes(sums[i][j], first, filters[j], second, filters[j + 2]);
          }
        } else {
          const Ints pair = broadcast_four(a[i] + 4 * k);
          DK_UNROLL for (int j = 0; j < 2; ++j) sums[i][j] = dot_words(sums[i][j], pair, filters[j]);
        }
        pin_registers(sums[i]);
      }
    } while ((k += Bytes ? 2 : 1) != depth);
    DK_UNROLL for (int i = 0; i < Rows; ++i) {
      DK_UNROLL for (int j = 0; j < 2; ++j) store_whole(c + i * kPanel + j * kLanes, sums[i][j]);
    }
  }
  ahead = next;
}

template <bool Bytes, int Rows, class... Arguments>
DK_INLINE void multiply_tiles_of(int rows, Arguments&... arguments) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tiles_of<Bytes, Rows - 1>(rows, arguments...);
  }
  multiply_tiles<Bytes, Rows>(arguments...);
}

template <bool Bytes, int MostRows>
void multiply(const Product& p) {
  // Tiles of nearly equal height: a last one of a row or two would leave the units idle.
  const int tiles = (unsigned(p.rows) + MostRows - 1) / MostRows, rows = unsigned(p.rows) / tiles;
  const int tall = p.rows - rows * tiles, low = tiles - tall;
  const int first_tall = 0, first_low = tall * (rows + 1);
  const char* ahead = static_cast<const char*>(p.ahead.floats ? p.ahead.data : p.b);
  const float bytes_a_step = float(p.ahead.floats * (Bytes ? 8 : 4)) / float(tiles * p.depth);
  const int64_t step = std::min<int64_t>(bytes_a_step + 0.99f, 64);
  if (tall) multiply_tiles_of<Bytes, MostRows>(rows + 1, p, first_tall, tall, ahead, step);
  multiply_tiles_of<Bytes, MostRows>(rows, p, first_low, low, ahead, step);
}
