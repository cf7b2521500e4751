/* Batches with rows in lanes. Each float of one inference becomes CANC_ROWS floats side by side, one from each row. */
#ifndef CANC_LANES_H
#define CANC_LANES_H

#include "canc_tiles.h"

#if CANC_LANES == 16 /* with 32 registers, each weight that is loaded can serve two vectors */
#define CANC_PARTS 2
#define CANC_RETURN_PARTS(value) \
  canc_rows result;              \
  int p = 0;                     \
  result.part[0] = value;        \
  p = 1;                         \
  result.part[1] = value;        \
  return result
#else
#define CANC_PARTS 1
#define CANC_RETURN_PARTS(value) \
  enum { p };                    \
  return (canc_rows) { {value} }
#endif

#define CANC_ROWS (CANC_PARTS * CANC_LANES)
#define CANC_ROWS_INLINE __attribute__((always_inline)) static inline

typedef struct __attribute__((may_alias)) {
  canc_vector part[CANC_PARTS];
} canc_rows;

#define CANC_FOR_LANES _Pragma("GCC unroll 1") for (int32_t lane = 0; lane < CANC_ROWS; ++lane)
#define CANC_LANE(rows) ((float *)&(rows))[lane]

CANC_ROWS_INLINE canc_rows canc_rows_of(float x) { CANC_RETURN_PARTS(((void)p, canc_broadcast(x))); }
CANC_ROWS_INLINE canc_rows canc_rows_add(canc_rows a, canc_rows b) { CANC_RETURN_PARTS(a.part[p] + b.part[p]); }
CANC_ROWS_INLINE canc_rows canc_rows_scale(canc_rows x, float factor) { CANC_RETURN_PARTS(x.part[p] * factor); }
CANC_ROWS_INLINE canc_rows canc_rows_fma(canc_rows x, float weight, canc_rows sum) {
  CANC_RETURN_PARTS(canc_vector_fma(x.part[p], canc_broadcast(weight), sum.part[p]));
}
CANC_ROWS_INLINE canc_rows canc_rows_larger(canc_rows a, canc_rows b) {
  CANC_RETURN_PARTS(canc_larger(a.part[p], b.part[p]));
}
CANC_ROWS_INLINE canc_rows canc_rows_smaller(canc_rows a, canc_rows b) {
  CANC_RETURN_PARTS(canc_smaller(a.part[p], b.part[p]));
}
CANC_ROWS_INLINE canc_rows canc_rows_at_least(canc_rows x, float low) {
  CANC_RETURN_PARTS(canc_where(canc_broadcast(low) >= x.part[p], canc_broadcast(low), x.part[p]));
}
CANC_ROWS_INLINE canc_rows canc_rows_max(canc_rows top, canc_rows x) { /* a NaN in either survives */
  CANC_RETURN_PARTS(canc_where(x.part[p] != x.part[p], x.part[p], canc_larger(x.part[p], top.part[p])));
}

/* A vector is made of quads of floats, each from another row. Shuffles within a quad are the cheap ones. */
#if CANC_LANES == 16
#define CANC_IN_QUADS(a, b, c, d) \
  a, b, c, d, a + 4, b + 4, c + 4, d + 4, a + 8, b + 8, c + 8, d + 8, a + 12, b + 12, c + 12, d + 12
#elif CANC_LANES == 8
#define CANC_IN_QUADS(a, b, c, d) a, b, c, d, a + 4, b + 4, c + 4, d + 4
#else
#define CANC_IN_QUADS(a, b, c, d) a, b, c, d
#endif

typedef union {
  canc_vector whole;
  canc_floats4 quads[CANC_LANES / 4];
} canc_quads;

CANC_ROWS_INLINE void canc_transpose_quads(canc_quads *v) {
  enum { y = CANC_LANES }; /* where the second vector's lanes are counted from */
  const canc_vector low01 = __builtin_shufflevector(v[0].whole, v[1].whole, CANC_IN_QUADS(0, y, 1, y + 1));
  const canc_vector low23 = __builtin_shufflevector(v[2].whole, v[3].whole, CANC_IN_QUADS(0, y, 1, y + 1));
  const canc_vector high01 = __builtin_shufflevector(v[0].whole, v[1].whole, CANC_IN_QUADS(2, y + 2, 3, y + 3));
  const canc_vector high23 = __builtin_shufflevector(v[2].whole, v[3].whole, CANC_IN_QUADS(2, y + 2, 3, y + 3));
  v[0].whole = __builtin_shufflevector(low01, low23, CANC_IN_QUADS(0, 1, y, y + 1));
  v[1].whole = __builtin_shufflevector(low01, low23, CANC_IN_QUADS(2, 3, y + 2, y + 3));
  v[2].whole = __builtin_shufflevector(high01, high23, CANC_IN_QUADS(0, 1, y, y + 1));
  v[3].whole = __builtin_shufflevector(high01, high23, CANC_IN_QUADS(2, 3, y + 2, y + 3));
}

#define CANC_SHORT_LOOP(index, count) _Pragma("GCC unroll 4") for (intptr_t index = 0; index < count; ++index)
#define CANC_LONG_LOOP(index, count) _Pragma("GCC unroll 1") for (intptr_t index = 0; index < count; ++index)

/* Where the nth four of `count` things start. The last four step back over those before, and spare ones repeat them. */
static inline intptr_t canc_nth_four(intptr_t n, intptr_t count) { return 4 * n + 4 <= count ? 4 * n : count - 4; }

static inline intptr_t canc_row_of(intptr_t lane, intptr_t count) {
  return count < 4 ? (lane < count ? lane : 0) : canc_nth_four(lane / 4, count) + lane % 4;
}

/* Takes `width` floats from each of `count` rows that lie `pitch` apart. Every lane gets some row. */
CANC_ROWS_INLINE void canc_into_lanes(canc_rows *restrict lanes, const float *restrict rows, int32_t count,
                                      int32_t width, intptr_t pitch) {
  if (count < 4 || width < 4) {
    CANC_FOR_LANES {
      const float *const row = rows + canc_row_of(lane, count) * pitch;
      for (int32_t i = 0; i < width; ++i) CANC_LANE(lanes[i]) = row[i];
    }
    return;
  }
  CANC_LONG_LOOP(p, CANC_PARTS) CANC_LONG_LOOP(n, (width + 3) / 4) {
    const intptr_t i = canc_nth_four(n, width);
    canc_quads v[4];
    CANC_SHORT_LOOP(j, 4) CANC_SHORT_LOOP(q, CANC_LANES / 4) {
      v[j].quads[q] = *(const canc_floats4 *)(rows + (canc_nth_four(p * CANC_LANES / 4 + q, count) + j) * pitch + i);
    }
    canc_transpose_quads(v);
    CANC_SHORT_LOOP(j, 4) lanes[i + j].part[p] = v[j].whole;
  }
}

CANC_ROWS_INLINE void canc_out_of_lanes(const canc_rows *restrict lanes, float *restrict rows, int32_t count,
                                        int32_t width, intptr_t pitch) {
  if (count == CANC_ROWS && width < 4) {
    for (int32_t lane = 0; lane < CANC_ROWS; ++lane) {
      for (int32_t i = 0; i < width; ++i) rows[lane * pitch + i] = CANC_LANE(lanes[i]);
    }
    return;
  }
  if (count < 4 || width < 4) {
    CANC_FOR_LANES {
      float *const row = rows + canc_row_of(lane, count) * pitch;
      for (int32_t i = 0; i < width; ++i) row[i] = CANC_LANE(lanes[i]);
    }
    return;
  }
  CANC_LONG_LOOP(p, CANC_PARTS) CANC_LONG_LOOP(n, (width + 3) / 4) {
    const intptr_t i = canc_nth_four(n, width);
    canc_quads v[4];
    CANC_SHORT_LOOP(j, 4) v[j].whole = lanes[i + j].part[p];
    canc_transpose_quads(v);
    CANC_SHORT_LOOP(j, 4) CANC_SHORT_LOOP(q, CANC_LANES / 4) {
      *(canc_floats4 *)(rows + (canc_nth_four(p * CANC_LANES / 4 + q, count) + j) * pitch + i) = v[j].quads[q];
    }
  }
}

/* The first float at or after `scratch` that starts a cache line. */
static inline canc_rows *canc_line_start(float *scratch) {
  return (canc_rows *)(scratch + (0u - (uintptr_t)scratch) % 64u / 4u);
}

#endif
