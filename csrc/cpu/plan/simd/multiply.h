// The matrix product behind every dense convolution, in tiles that stay in registers.

template <int Rows, int Vectors>
void multiply_tiles(const Product& p, int64_t first_row, int64_t tiles, const char*& ahead,
                    int64_t ahead_step) {
  const char* next = ahead;
  const int64_t a_stride = p.a_stride, c_stride = p.c_stride;
  const int last_columns = p.columns - (Vectors - 1) * kLanes;
  for (int64_t row = first_row; tiles > 0; --tiles, row += Rows) {
    Vector sums[Rows][Vectors];
    const float* a[Rows];
    const float* start = p.start ? p.start + row * p.start_stride : kZeros;
    DK_UNROLL for (int i = 0; i < Rows; ++i, start += p.start_stride) {
      a[i] = p.a + (row + i) * a_stride;
      asm("" : "+r"(a[i]));  // a register each, or the compiler recomputes them in the loop
      DK_UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j] = load(start + j * kLanes);
    }
    if (p.start && !p.start_stride &&
        p.depth > 24) {  // with a bias, `c` is a layer's output and seldom cached
      // (A shallow product would spend longer asking for it than it could gain.)
      const float* later = p.c + (row + 2 * Rows) * c_stride;
      DK_UNROLL for (int i = 0; i < Rows; ++i, later += c_stride) {
        DK_UNROLL for (int j = 0; j < Vectors * kLanes; j += 16) fetch_soon(later + j);
      }
    }
    const float* b = p.b;
    const int32_t *offset = p.offsets, *end = offset + p.depth;
    do {
      Vector filters[Vectors];
      DK_UNROLL for (int j = 0; j < Vectors; ++j) filters[j] = load(b + j * kLanes);
      fetch_soon(next);
      DK_UNROLL for (int i = 0; i < Rows; ++i) {
        const Vector value = broadcast(a[i][*offset]);
        DK_UNROLL for (int j = 0; j < Vectors; ++j) {
          sums[i][j] = multiply_add(value, filters[j], sums[i][j]);
        }
      }
      b += kPanel;
      next += ahead_step;
    } while (++offset != end);
    if (p.slope != 1.f) {
      const Vector slope = broadcast(p.slope);
      DK_UNROLL for (int i = 0; i < Rows; ++i) {
        DK_UNROLL for (int j = 0; j < Vectors; ++j) sums[i][j] = leak(sums[i][j], slope);
      }
    }
    float* c = p.c + row * c_stride;
    DK_UNROLL for (int i = 0; i < Rows; ++i, c += c_stride) {
      DK_UNROLL for (int j = 0; j + 1 < Vectors; ++j) store(c + j * kLanes, sums[i][j]);
      store(c + (Vectors - 1) * kLanes, sums[i][Vectors - 1], last_columns);
    }
  }
  ahead = next;
}

template <int Rows, int Vectors, class... Arguments>
DK_INLINE void multiply_tiles_of(int rows, Arguments&... arguments) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tiles_of<Rows - 1, Vectors>(rows, arguments...);
  }
  multiply_tiles<Rows, Vectors>(arguments...);
}

template <int MostRows, int Vectors>
void multiply_as(const Product& p) {
  // Tiles of nearly equal height: a last one of a row or two would leave the units idle.
  const uint32_t tiles = (uint32_t(p.rows) + MostRows - 1) / MostRows;
  const int rows = uint32_t(p.rows) / tiles;
  const int64_t tall = p.rows - int64_t{rows} * tiles, low = tiles - tall;
  const int64_t first_tall = 0, first_low = tall * (rows + 1);
  const char* ahead = reinterpret_cast<const char*>(p.ahead.floats ? p.ahead.data : p.b);
  const float bytes_a_step = float(p.ahead.floats * 4) / float(tiles * p.depth);
  const int64_t step = p.ahead.floats ? std::min<int64_t>(bytes_a_step + 0.99f, 64) : 0;
  if (tall) multiply_tiles_of<MostRows, Vectors>(rows + 1, p, first_tall, tall, ahead, step);
  multiply_tiles_of<MostRows, Vectors>(rows, p, first_low, low, ahead, step);
}

void multiply(const Product& p) {
  constexpr int kRowPointers = 9;  // as many as the general registers can hold
  p.columns > kLanes ? multiply_as<kTileRows, 2>(p) : multiply_as<kRowPointers, 1>(p);
}
