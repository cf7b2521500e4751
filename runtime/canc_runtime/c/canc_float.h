/* Exactly rounded float operations that some processors have no instruction for. */
#ifndef CANC_FLOAT_H
#define CANC_FLOAT_H

#include <stdint.h>

typedef union {
  float value;
  uint32_t bits;
} canc_float_bits;

static inline float canc_fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
static inline float canc_floorf(float x) { return __builtin_floorf(x); }
static inline float canc_ceilf(float x) { return __builtin_ceilf(x); }
static inline float canc_truncf(float x) { return __builtin_truncf(x); }

#endif
