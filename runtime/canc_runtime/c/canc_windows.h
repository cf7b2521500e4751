/* For pools and depthwise convolutions, whose vectors are as wide as their channels allow. The macros take any width. */
#ifndef CANC_WINDOWS_H
#define CANC_WINDOWS_H

#include "canc_tiles.h"

typedef float canc_floats1 __attribute__((vector_size(4), aligned(4), may_alias));

#define CANC_ALL(type, x) ((x) - (type){0.0f})

#if defined(__clang__) && CANC_FUSES_VECTORS
#define CANC_ADD_PRODUCT(sum, a, b) sum = __builtin_elementwise_fma(a, b, sum)
#else
#define CANC_ADD_PRODUCT(sum, a, b)                                                          \
  do {                                                                                       \
    const __typeof__(sum) left = a, right = b;                                               \
    CANC_PRAGMA(GCC unroll 1)                                                                \
    for (unsigned n = 0; n < sizeof sum / 4; ++n) sum[n] = canc_fmaf(left[n], right[n], sum[n]); \
  } while (0)
#endif

#define CANC_TAKE_IF(value, condition, other)                                                           \
  do {                                                                                                  \
    const __typeof__(condition) mask = condition;                                                       \
    value = (__typeof__(value))((mask & (__typeof__(mask))(other)) | (~mask & (__typeof__(mask))value)); \
  } while (0)

/* The maximum passes over a NaN. The probe, a sum of squares, becomes one only from another. */
#define CANC_RAISE(top, probe, x)    \
  CANC_TAKE_IF(top, (x) > top, x);   \
  CANC_ADD_PRODUCT(probe, x, x)

/* to[column][row] = from[row][column], for at least four of each. Squares at the edges overlap their neighbours. */
__attribute__((always_inline)) static inline void canc_transpose(float *to, intptr_t to_pitch, const float *from,
                                                                 intptr_t from_pitch, int32_t rows, int32_t columns) {
  CANC_PRAGMA(GCC unroll 1)
  for (int32_t down = 0; down < rows; down += 4) {
    CANC_PRAGMA(GCC unroll 8)
    for (int32_t across = 0; across < columns; across += 4) {
      const int32_t row = down + 4 <= rows ? down : rows - 4, column = across + 4 <= columns ? across : columns - 4;
      const float *in = from + row * from_pitch + column;
      float *out = to + column * to_pitch + row;
      const canc_floats4 a = *(const canc_floats4 *)in, b = *(const canc_floats4 *)(in + from_pitch);
      const canc_floats4 c = *(const canc_floats4 *)(in + 2 * from_pitch), d = *(const canc_floats4 *)(in + 3 * from_pitch);
      const canc_floats4 ab0 = __builtin_shufflevector(a, b, 0, 4, 1, 5), ab1 = __builtin_shufflevector(a, b, 2, 6, 3, 7);
      const canc_floats4 cd0 = __builtin_shufflevector(c, d, 0, 4, 1, 5), cd1 = __builtin_shufflevector(c, d, 2, 6, 3, 7);
      *(canc_floats4 *)out = __builtin_shufflevector(ab0, cd0, 0, 1, 4, 5);
      *(canc_floats4 *)(out + to_pitch) = __builtin_shufflevector(ab0, cd0, 2, 3, 6, 7);
      *(canc_floats4 *)(out + 2 * to_pitch) = __builtin_shufflevector(ab1, cd1, 0, 1, 4, 5);
      *(canc_floats4 *)(out + 3 * to_pitch) = __builtin_shufflevector(ab1, cd1, 2, 3, 6, 7);
    }
  }
}

#endif
