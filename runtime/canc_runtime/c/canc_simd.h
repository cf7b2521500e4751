/* Vectors as wide as the x86-64 processor that the file is compiled for allows. They are aligned as floats only. */
#ifndef CANC_SIMD_H
#define CANC_SIMD_H

#include "canc_float.h"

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

static inline canc_vector canc_vector_fma(canc_vector a, canc_vector b, canc_vector c) {
#if CANC_LANES == 4
  for (int lane = 0; lane < CANC_LANES; ++lane) c[lane] = canc_fmaf(a[lane], b[lane], c[lane]);
  return c;
#elif defined(__clang__)
  return __builtin_elementwise_fma(a, b, c);
#elif CANC_LANES == 16
  return __builtin_ia32_vfmaddps512_mask(a, b, c, 0xFFFF, 4); /* 4: the current rounding */
#else
  return __builtin_ia32_vfmaddps256(a, b, c);
#endif
}

#endif
