/* What the register tiles of dense and convolution layers need beyond canc_simd.h. With gcc, it needs version 12. */
#ifndef CANC_TILES_H
#define CANC_TILES_H

#include "canc_vector_math.h"

typedef float canc_floats2 __attribute__((vector_size(8), aligned(4), may_alias));
typedef float canc_floats4 __attribute__((vector_size(16), aligned(4), may_alias));
typedef float canc_floats8 __attribute__((vector_size(32), aligned(4), may_alias));
typedef float canc_floats16 __attribute__((vector_size(64), aligned(4), may_alias));

/* f(lane, n) for every lane. */
#define CANC_FOUR(f, n, i) f(i, n), f(i + 1, n), f(i + 2, n), f(i + 3, n)
#if CANC_LANES == 16
#define CANC_EACH_LANE(f, n) CANC_FOUR(f, n, 0), CANC_FOUR(f, n, 4), CANC_FOUR(f, n, 8), CANC_FOUR(f, n, 12)
#elif CANC_LANES == 8
#define CANC_EACH_LANE(f, n) CANC_FOUR(f, n, 0), CANC_FOUR(f, n, 4)
#else
#define CANC_EACH_LANE(f, n) CANC_FOUR(f, n, 0)
#endif
#define CANC_REMAINDER(lane, n) (lane) % n
#define CANC_ALTERNATE(lane, n) 2 * (lane) + n

/* A short vector of n floats, as often as it fits in a whole one. */
#define CANC_REPEATED(n, ...) __builtin_shufflevector(__VA_ARGS__, (canc_floats##n){0}, CANC_EACH_LANE(CANC_REMAINDER, n))

#if CANC_LANES == 16
/* Some processors run twice as many half vectors in a cycle. */
#define CANC_LOWER_HALF(...) __builtin_shufflevector(__VA_ARGS__, (canc_vector){0}, 0, 1, 2, 3, 4, 5, 6, 7)
#define CANC_WIDENED(half) __builtin_shufflevector(half, (canc_floats8){0}, CANC_EACH_LANE(CANC_REMAINDER, 16))

static inline canc_floats8 canc_half_fma(canc_floats8 a, canc_floats8 b, canc_floats8 c) {
#ifdef __clang__
  return __builtin_elementwise_fma(a, b, c);
#else
  return __builtin_ia32_vfmaddps256(a, b, c);
#endif
}
#endif

/* Lists where the floats that are not +0 are, and returns how many. No branch depends on them. */
static inline intptr_t canc_list_nonzero(uint16_t *restrict places, const float *restrict x, intptr_t count) {
  intptr_t listed = 0;
#pragma GCC unroll 8
  for (intptr_t i = 0; i < count; ++i) {
    const canc_float_bits value = {x[i]};
    places[listed] = (uint16_t)i;
    listed += value.bits != 0u;
  }
  return listed;
}

/* The sums of neighbouring lanes: those of a, then those of b. */
static inline canc_vector canc_pair_sums(canc_vector a, canc_vector b) {
  return __builtin_shufflevector(a, b, CANC_EACH_LANE(CANC_ALTERNATE, 0)) +
         __builtin_shufflevector(a, b, CANC_EACH_LANE(CANC_ALTERNATE, 1));
}

static inline canc_vector canc_where(canc_int_vector condition, canc_vector chosen, canc_vector other) {
  return (canc_vector)((condition & (canc_int_vector)chosen) | (~condition & (canc_int_vector)other));
}

/* Each is one instruction, and gives b if either is a NaN. */
static inline canc_vector canc_larger(canc_vector a, canc_vector b) { return canc_where(a > b, a, b); }
static inline canc_vector canc_smaller(canc_vector a, canc_vector b) { return canc_where(a < b, a, b); }

/* x, but a NaN in each of the chosen lanes where the source has one. */
static inline canc_vector canc_with_nan_of(canc_vector x, canc_vector source, canc_int_vector lanes) {
  return canc_where(lanes & (source != source), source, x);
}

#endif
