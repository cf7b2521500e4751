/* Vectors as wide as the processor that the file is compiled for allows, and of four lanes where it has none.
 * They are aligned as floats only. */
#ifndef CANC_SIMD_H
#define CANC_SIMD_H

#include "canc_float.h"

#if defined(__aarch64__) && !defined(__clang__)
#include <arm_neon.h>
#endif

#if defined(__AVX512F__)
#define CANC_LANES 16
#elif defined(__AVX2__) && defined(__FMA__)
#define CANC_LANES 8
#else
#define CANC_LANES 4
#endif

typedef float canc_vector __attribute__((vector_size(4 * CANC_LANES), aligned(4), may_alias));
typedef int32_t canc_int_vector __attribute__((vector_size(4 * CANC_LANES), aligned(4), may_alias));

static inline canc_vector canc_broadcast(float x) { return x - (canc_vector){0.0f}; }

#if CANC_LANES > 4 || defined(__aarch64__)
#define CANC_FUSES_VECTORS 1
#else
#define CANC_FUSES_VECTORS 0
#endif

#if CANC_LANES == 4 && defined(__SSE2__)
/* A sum in doubles rounds to the right float, unless it lies halfway between two floats or among the subnormals. */
__attribute__((const, noinline, unused))
static canc_vector canc_vector_fma(canc_vector a, canc_vector b, canc_vector c) {
  typedef double doubles __attribute__((vector_size(32)));
  typedef int64_t longs __attribute__((vector_size(32)));
  const doubles sum = __builtin_convertvector(a, doubles) * __builtin_convertvector(b, doubles) +
                      __builtin_convertvector(c, doubles);
  const canc_vector rounded = __builtin_convertvector(sum, canc_vector);
  const canc_int_vector dropped = __builtin_convertvector((longs)sum, canc_int_vector) & 0x1FFFFFFF;
  const canc_int_vector size = (canc_int_vector)rounded & INT32_MAX;
  const canc_int_vector doubtful = (dropped == 0x10000000) | ((size > 0) & (size <= 0x800000));
  if (!__builtin_ia32_movmskps((canc_vector)doubtful)) return rounded;
  for (int lane = 0; lane < CANC_LANES; ++lane) c[lane] = canc_fmaf(a[lane], b[lane], c[lane]);
  return c;
}
#elif !CANC_FUSES_VECTORS
__attribute__((const, noinline, unused))
static canc_vector canc_vector_fma(canc_vector a, canc_vector b, canc_vector c) {
  for (int lane = 0; lane < CANC_LANES; ++lane) c[lane] = canc_fmaf(a[lane], b[lane], c[lane]);
  return c;
}
#else
static inline canc_vector canc_vector_fma(canc_vector a, canc_vector b, canc_vector c) {
#if defined(__clang__)
  return __builtin_elementwise_fma(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#elif CANC_LANES == 16
  return __builtin_ia32_vfmaddps512_mask(a, b, c, -1, 4); /* every lane, and the current rounding */
#else
  return __builtin_ia32_vfmaddps256(a, b, c);
#endif
}
#endif

#endif
