/* The quick activations of canc_math.h and canc_tanh_table.h on whole vectors, with the same bits in every lane. */
#ifndef CANC_VECTOR_MATH_H
#define CANC_VECTOR_MATH_H

#include "canc_math.h"
#include "canc_simd.h"
#include "canc_tanh_table.h"

#define CANC_PRAGMA(text) _Pragma(#text)
#if defined(__clang__) && CANC_FUSES_VECTORS
#define CANC_ONE_VECTOR(lanes) CANC_PRAGMA(clang loop vectorize_width(lanes) interleave_count(1) unroll(disable))
#else
#define CANC_ONE_VECTOR(lanes)
#endif

/* Replaces each lane of a vector of any width. */
#define CANC_APPLY(function, vector, width)                                  \
  do {                                                                       \
    union {                                                                  \
      __typeof__(vector) whole;                                              \
      float lanes[width];                                                    \
    } all = {vector};                                                        \
    CANC_ONE_VECTOR(width)                                                   \
    for (int i = 0; i < width; ++i) all.lanes[i] = function(all.lanes[i]);   \
    vector = all.whole;                                                      \
  } while (0)

#define CANC_IN_EVERY_LANE(name, function)                                       \
  __attribute__((always_inline)) static inline canc_vector name(canc_vector x) { \
    CANC_APPLY(function, x, CANC_LANES);                                         \
    return x;                                                                    \
  }

CANC_IN_EVERY_LANE(canc_vector_sigmoid, canc_quick_sigmoidf)
CANC_IN_EVERY_LANE(canc_vector_tanh, canc_quick_tanhf)

static inline canc_int_vector canc_vector_choose(canc_int_vector mask, canc_int_vector chosen, canc_int_vector other) {
  return (mask & chosen) | (~mask & other);
}

static inline canc_vector canc_vector_relu(canc_vector x) { return (canc_vector)((canc_int_vector)x & ~(x < 0.0f)); }

/* The lanes from `first` on, of `count` vectors laid end to end. With constants it is one shuffle, where a load would
 * wait for the stores that it straddles. Lanes past the end are unspecified. */
__attribute__((always_inline)) static inline canc_vector canc_lanes_from(const canc_vector *all, int count, int first) {
  const int low = first / CANC_LANES < count ? first / CANC_LANES : 0, high = low + 1 < count ? low + 1 : low;
  const canc_vector a = all[low], b = all[high];
  canc_vector lanes = a;
  CANC_PRAGMA(GCC unroll 16)
  for (int i = 0; i < CANC_LANES; ++i) {
    const int at = first % CANC_LANES + i;
    lanes[i] = at < CANC_LANES ? a[at % CANC_LANES] : b[at % CANC_LANES];
  }
  return lanes;
}

#if CANC_LANES == 4
CANC_IN_EVERY_LANE(canc_vector_table_tanh, canc_table_tanhf)
#else
/* One coefficient of the pieces from `first` on, chosen by each lane's low bits. */
__attribute__((always_inline)) static inline canc_vector canc_permuted(int first, int power, canc_int_vector piece) {
  canc_vector table = {0.0f};
  CANC_PRAGMA(GCC unroll 16)
  for (int i = 0; i < CANC_LANES; ++i) table[i] = canc_tanh_pieces[CANC_MIDDLE_PIECE + first + i][power];
#if !defined(__clang__)
  return __builtin_shuffle(table, piece);
#elif CANC_LANES == 16
  return __builtin_ia32_permvarsf512(table, piece);
#else
  return __builtin_ia32_permvarsf256(table, piece);
#endif
}

__attribute__((always_inline)) static inline canc_vector canc_coefficient(int power, canc_int_vector piece) {
#if CANC_LANES == 16
  return canc_permuted(0, power, piece);
#else
  return (canc_vector)canc_vector_choose((piece & 8) != 0, (canc_int_vector)canc_permuted(8, power, piece),
                                         (canc_int_vector)canc_permuted(0, power, piece));
#endif
}

/* Only the positive pieces fit in a register. The others mirror them exactly. */
__attribute__((always_inline)) static inline canc_vector canc_vector_table_tanh(canc_vector z) {
  const canc_int_vector sign = (canc_int_vector)z & INT32_MIN, last = (canc_int_vector)canc_broadcast(15.0f);
  const canc_int_vector size = (canc_int_vector)z ^ sign;
  const canc_int_vector piece = (canc_int_vector)((canc_vector)canc_vector_choose(size < last, size, last) + 0x1p23f);
  canc_vector sum = canc_coefficient(5, piece);
  CANC_PRAGMA(GCC unroll 5)
  for (int power = 4; power >= 0; --power) sum = canc_vector_fma(sum, (canc_vector)size, canc_coefficient(power, piece));
  return (canc_vector)((canc_int_vector)sum ^ sign);
}
#endif

#endif
