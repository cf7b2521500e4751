/* Reading rows of look-up tables, a vector at a time where the processor has vectors and else a value at a time. */
#ifndef CANC_LOOKUP_H
#define CANC_LOOKUP_H

#include <stdint.h>

#include "canc_math.h"

typedef uint32_t canc_bits_word __attribute__((aligned(1), may_alias));
typedef int16_t canc_row_level __attribute__((may_alias));
typedef int32_t canc_row_place __attribute__((may_alias));

/* Up to 4 bytes that are 0 or 1 as one number, the first lowest. The product moves each bit to its place at the top. */
static inline uint32_t canc_pack_bits(const uint8_t *bytes, int count) {
  if (count == 1) return *bytes;
  return (*(const canc_bits_word *)bytes * (0x10204080u << (4 - count))) >> (32 - count);
}

#if defined(__SSE2__) || defined(__aarch64__)

#include "canc_simd.h"

#define CANC_ROW_LANES CANC_LANES
typedef canc_vector canc_row_floats;
typedef canc_int_vector canc_row_integers;
typedef int16_t canc_row_halves __attribute__((vector_size(2 * CANC_LANES), aligned(2), may_alias));
#define CANC_ROW_LANE(row, lane) (row)[lane]
#define CANC_ROW_CONVERT(row, type) __builtin_convertvector(row, type)
#define CANC_ROW_CHOOSE(test, a, b) \
  (__typeof__(a))(((test) & (canc_int_vector)(a)) | (~(test) & (canc_int_vector)(b)))

#else

#define CANC_ROW_LANES 1
typedef float canc_row_floats;
typedef int32_t canc_row_integers;
typedef canc_row_level canc_row_halves;
#define CANC_ROW_LANE(row, lane) (row)
#define CANC_ROW_CONVERT(row, type) (type)(row)
#define CANC_ROW_CHOOSE(test, a, b) ((test) ? (a) : (b))

#endif

#define CANC_ROW_PARTS(count) (((count) + CANC_ROW_LANES - 1) / CANC_ROW_LANES)

static inline canc_row_floats canc_load_float32_row(const float *row) { return *(const canc_row_floats *)row; }
static inline canc_row_integers canc_load_int32_row(const int32_t *row) { return *(const canc_row_integers *)row; }
static inline canc_row_integers canc_load_int16_row(const int16_t *row) {
  return CANC_ROW_CONVERT(*(const canc_row_halves *)row, canc_row_integers);
}

/* No table holds a NaN or a negative zero. */
static inline canc_row_floats canc_larger_floats(canc_row_floats a, canc_row_floats b) {
#if CANC_ROW_LANES == 1
  return canc_larger_number(a, b);
#else
  return CANC_ROW_CHOOSE(a > b, a, b);
#endif
}
static inline canc_row_floats canc_smaller_floats(canc_row_floats a, canc_row_floats b) {
  return CANC_ROW_CHOOSE(a < b, a, b);
}
static inline canc_row_integers canc_larger_integers(canc_row_integers a, canc_row_integers b) {
  return CANC_ROW_CHOOSE(a > b, a, b);
}
static inline canc_row_integers canc_smaller_integers(canc_row_integers a, canc_row_integers b) {
  return CANC_ROW_CHOOSE(a < b, a, b);
}

/* Each writes at most `count` values. */
static inline void canc_store_row_floats(float *to, canc_row_floats row, int32_t count) {
  if (count >= CANC_ROW_LANES) {
    *(canc_row_floats *)to = row;
  } else {
    for (int32_t lane = 0; lane < count; ++lane) to[lane] = CANC_ROW_LANE(row, lane);
  }
}
static inline void canc_store_row_integers(canc_row_level *to, canc_row_integers row, int32_t count) {
  const canc_row_halves levels = CANC_ROW_CONVERT(row, canc_row_halves);
  if (count >= CANC_ROW_LANES) {
    *(canc_row_halves *)to = levels;
  } else {
    for (int32_t lane = 0; lane < count; ++lane) to[lane] = CANC_ROW_LANE(levels, lane);
  }
}

#endif
