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
    const float* b = p.b;
    const int32_t *offset = p.offsets, *end = offset + p.depth;
    do {
      Vector filters[Vectors];
      DK_UNROLL for (int j = 0; j < Vectors; ++j) filters[j] = load(b + j * kLanes);
      _mm_prefetch(next, _MM_HINT_T1);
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

template <int Rows = kTileRows, int Vectors = kTileVectors, class... Arguments>
DK_INLINE void multiply_tiles_of(int rows, int vectors, Arguments&... arguments) {
  if constexpr (Rows > 1) {
    if (rows < Rows) return multiply_tiles_of<Rows - 1, Vectors>(rows, vectors, arguments...);
  }
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiply_tiles_of<Rows, Vectors - 1>(rows, vectors, arguments...);
  }
  multiply_tiles<Rows, Vectors>(arguments...);
}

void multiply(const Product& p) {
  // Tiles of nearly equal height: a last one of a row or two would leave the units idle.
  const uint32_t tiles = (uint32_t(p.rows) + kTileRows - 1) / kTileRows;
  const int rows = uint32_t(p.rows) / tiles, vectors = (p.columns + kLanes - 1) / kLanes;
  const int64_t tall = p.rows - int64_t{rows} * tiles, low = tiles - tall;
  const int64_t first_tall = 0, first_low = tall * (rows + 1);
  const char* ahead = reinterpret_cast<const char*>(p.ahead.floats ? p.ahead.data : p.b);
  const float bytes_a_step = float(p.ahead.floats * 4) / float(tiles * p.depth);
  const int64_t step = p.ahead.floats ? std::min<int64_t>(bytes_a_step + 0.99f, 64) : 0;
  if (tall) multiply_tiles_of(rows + 1, vectors, p, first_tall, tall, ahead, step);
  multiply_tiles_of(rows, vectors, p, first_low, low, ahead, step);
}
