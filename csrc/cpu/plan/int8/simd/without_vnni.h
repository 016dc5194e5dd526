// The dot products, where the CPU has no instruction for them.

constexpr float kWordsCost = 1.65f;

DK_INLINE Ints dot_words(Ints sum, Ints a, Ints b) {
  return Ints(Lanes(sum) + Lanes(multiply_pairs(a, b)));
}

// Four products meet in 16 bits before they are widened, which the weights' limit makes exact.
DK_INLINE Ints dot_bytes(Ints sum, Ints a, Ints b, Ints next_a, Ints next_b) {
  const Words fours = Words(multiply_byte_pairs(a, b)) + Words(multiply_byte_pairs(next_a, next_b));
  return dot_words(sum, Ints(fours), Ints(Words{} + 1));
}
