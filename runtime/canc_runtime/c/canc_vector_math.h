/* The quick activations of canc_math.h on whole vectors, with the same bits in every lane. */
#ifndef CANC_VECTOR_MATH_H
#define CANC_VECTOR_MATH_H

#include "canc_math.h"
#include "canc_simd.h"

#define CANC_PRAGMA(text) _Pragma(#text)
#if defined(__clang__) && CANC_LANES > 4
#define CANC_ONE_VECTOR(lanes) CANC_PRAGMA(clang loop vectorize_width(lanes) interleave_count(1) unroll(disable))
#else
#define CANC_ONE_VECTOR(lanes)
#endif

#define CANC_IN_EVERY_LANE(name, function)                                         \
  __attribute__((always_inline)) static inline canc_vector name(canc_vector x) {   \
    union {                                                                        \
      canc_vector whole;                                                           \
      float lanes[CANC_LANES];                                                     \
    } y = {x};                                                                     \
    CANC_ONE_VECTOR(CANC_LANES)                                                    \
    for (int i = 0; i < CANC_LANES; ++i) y.lanes[i] = function(y.lanes[i]);        \
    return y.whole;                                                                \
  }

CANC_IN_EVERY_LANE(canc_vector_exp, canc_quick_expf)
CANC_IN_EVERY_LANE(canc_vector_sigmoid, canc_quick_sigmoidf)
CANC_IN_EVERY_LANE(canc_vector_tanh, canc_quick_tanhf)

#endif
