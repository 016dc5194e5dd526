// Winograd's transforms. The loops over coefficients unroll, and leave only the terms that count.

// A sum starts from -0, which the compiler may drop; +0 it would have to add.
DK_INLINE Vector empty_sum() { return broadcast(-0.f); }

DK_INLINE Vector add_term(Vector sum, float coefficient, Vector value) {
  return coefficient == 0.f ? sum : sum + coefficient * value;
}

// out = matrix . in
template <const Matrices& All, Coefficients Matrices::* Which>
struct Expand {
  static constexpr Coefficients m = All.*Which;
  static constexpr int kIn = m.columns, kOut = m.rows;

  static DK_INLINE void apply(const Vector (&in)[kIn], Vector (&out)[kOut]) {
    DK_UNROLL for (int i = 0; i < kOut; ++i) {
      if (i > 0 && m.paired[i - 1]) continue;
      Vector same = empty_sum(), opposite = empty_sum();
      DK_UNROLL for (int j = kIn - 1; j >= 0; --j) {
        if (m.paired[i] && m.at[i][j] != m.at[i + 1][j]) {
          opposite = add_term(opposite, m.at[i][j], in[j]);
        } else {
          same = add_term(same, m.at[i][j], in[j]);
        }
      }
      out[i] = same + opposite;
      if (m.paired[i]) out[i + 1] = same - opposite;
    }
  }
};

// out = matrix^T . in
template <const Matrices& All, Coefficients Matrices::* Which>
struct Reduce {
  static constexpr Coefficients m = All.*Which;
  static constexpr int kIn = m.rows, kOut = m.columns;

  static DK_INLINE void apply(const Vector (&in)[kIn], Vector (&out)[kOut]) {
    DK_UNROLL for (int j = 0; j < kOut; ++j) {
      out[j] = empty_sum();
      DK_UNROLL for (int i = 0; i < kIn; ++i) {
        if (i > 0 && m.paired[i - 1]) continue;
        Vector term = in[i];
        if (m.paired[i]) term = m.at[i][j] == m.at[i + 1][j] ? term + in[i + 1] : term - in[i + 1];
        out[j] = add_term(out[j], m.at[i][j], term);
      }
    }
  }
};

// The values of a square, one after another at equal distances.
struct Spaced {
  float* data;
  int64_t spacing;

  template <int Side>
  DK_INLINE void read_column(int x, Vector (&values)[Side]) const {
    const float* from = data + x * spacing;
    DK_UNROLL for (int y = 0; y < Side; ++y) values[y] = load(from + y * Side * spacing);
  }

  template <int Side>
  DK_INLINE void write_row(int y, const Vector (&values)[Side]) const {
    float* to = data + y * Side * spacing;
    DK_UNROLL for (int x = 0; x < Side; ++x) store(to + x * spacing, values[x]);
  }
};

struct AddedTo {
  float* taps;

  DK_INLINE void write_row(int y, const Vector (&values)[3]) const {
    float* to = taps + y * 3 * kPanel;
    DK_UNROLL for (int x = 0; x < 3; ++x) store(to + x * kPanel, load(to + x * kPanel) + values[x]);
  }
};

// One vector of channels of a patch. Pixels that do not exist read as 0 and are not written.
struct InPatch {
  const Patch& patch;
  int channel;
  Vector bias = {}, slope = {};

  template <int Side>
  DK_INLINE void read_column(int x, Vector (&values)[Side]) const {
    int64_t at = patch.origin + x * patch.pixel + channel;
    const bool inside = x >= patch.left && x < patch.right;
    if (inside && patch.top == 0 && patch.bottom == Side) {
      DK_UNROLL for (int y = 0; y < Side; ++y, at += patch.row) {
        values[y] = load(patch.data + at);
        fetch_soon(patch.data + at + patch.next);
      }
      return;
    }
    DK_UNROLL for (int y = 0; y < Side; ++y, at += patch.row) {
      values[y] = inside && y >= patch.top && y < patch.bottom ? load(patch.data + at) : Vector{};
    }
  }

  template <int Side>
  DK_INLINE void write_row(int y, const Vector (&values)[Side]) const {
    if (y >= patch.bottom) return;
    float* to = patch.data + (patch.origin + y * patch.row + channel);
    DK_UNROLL for (int x = 0; x < Side; ++x) {
      if (x < patch.right) store(to + x * patch.pixel, leak(values[x] + bias, slope));
      fetch_soon(to + x * patch.pixel + patch.next);
    }
  }
};

template <class Pass, class Source, class Target>
DK_INLINE void transform(const Source& source, const Target& target) {
  Vector halfway[Pass::kOut][Pass::kIn], in[Pass::kIn], out[Pass::kOut];
#pragma GCC unroll 3
  for (int x = 0; x < Pass::kIn; ++x) {
    source.read_column(x, in);
    Pass::apply(in, out);
    DK_UNROLL for (int y = 0; y < Pass::kOut; ++y) halfway[y][x] = out[y];
  }
#pragma GCC unroll 3
  for (int y = 0; y < Pass::kOut; ++y) {
    Pass::apply(halfway[y], out);
    target.write_row(y, out);
  }
}

template <class Pass>
void expand_patch(const Patch& from, int channels, float* to, int64_t spacing) {
  const Patch patch = from;
  for (int c = 0; c < channels; c += kLanes) {
    transform<Pass>(InPatch{patch, c}, Spaced{to + c, spacing});
  }
}

template <class Pass>
void reduce_to_patch(const float* from, int64_t spacing, int channels, const float* bias,
                     float slope, const Patch& to) {
  const Patch patch = to;
  for (int c = 0; c < channels; c += kLanes) {
    transform<Pass>(Spaced{const_cast<float*>(from) + c, spacing},
                    InPatch{patch, c, load(bias + c), broadcast(slope)});
  }
}

template <class Pass>
void expand_filters(const float* panel, int depth, float* to, int64_t spacing) {
  for (int at = 0; at < depth * kPanel; at += kLanes) {
    float* taps = const_cast<float*>(panel) + at / kPanel * 9 * kPanel + at % kPanel;
    transform<Pass>(Spaced{taps, kPanel}, Spaced{to + at, spacing});
  }
}

template <class Pass>
void reduce_filters(const float* from, int64_t spacing, int depth, float* panel) {
  for (int at = 0; at < depth * kPanel; at += kLanes) {
    float* taps = panel + at / kPanel * 9 * kPanel + at % kPanel;
    transform<Pass>(Spaced{const_cast<float*>(from) + at, spacing}, AddedTo{taps});
  }
}

template <const Matrices& M>
constexpr WinogradVariant tiling() {
  return {M.stride,
          M.output.columns,
          M.input.columns,
          M.input.rows * M.input.rows,
          expand_patch<Expand<M, &Matrices::input>>,
          expand_filters<Expand<M, &Matrices::filter>>,
          reduce_to_patch<Reduce<M, &Matrices::output>>,
          expand_patch<Expand<M, &Matrices::output>>,
          reduce_filters<Reduce<M, &Matrices::filter>>};
}
