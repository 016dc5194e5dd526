// One register, as the compiler's operators see it.

using Lanes = uint32_t __attribute__((vector_size(sizeof(Ints))));  // whose sums wrap around
using SignedLanes = int32_t __attribute__((vector_size(sizeof(Ints))));
using Words = int16_t __attribute__((vector_size(sizeof(Ints))));

template <class T = Ints>
DK_INLINE T load_whole(const void* from) {
  T value;
  memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
DK_INLINE void store_whole(void* to, T value) {
  memcpy(to, &value, sizeof value);
}
