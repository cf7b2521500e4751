/* Exactly rounded float operations that some processors have no instruction for. */
#ifndef CANC_FLOAT_H
#define CANC_FLOAT_H

#include <stdint.h>

typedef union {
  float value;
  uint32_t bits;
} canc_float_bits;

/* a * b + c, rounded once. The product of two floats is exact as a double. An inexact sum is moved to whichever of its
 * two neighbouring doubles is odd, which is never a tie between floats, so rounding it again does no harm. */
__attribute__((const, noinline, unused)) static float canc_soft_fmaf(float a, float b, float c) {
  const double product = (double)a * (double)b, addend = (double)c;
  union {
    double value;
    uint64_t bits;
  } sum = {product + addend};
  const double added = sum.value - product;
  const double error = (product - (sum.value - added)) + (addend - added); /* exact, or else a NaN */
  if (error < 0.0 || error > 0.0) sum.bits = (sum.bits - ((error < 0.0) != (sum.value < 0.0))) | 1u;
  return (float)sum.value;
}

static inline float canc_soft_truncf(float x) {
  canc_float_bits whole = {x};
  const uint32_t exponent = whole.bits >> 23 & 0xFFu;
  if (exponent < 150u) whole.bits &= exponent < 127u ? 0x80000000u : 0xFFFFFFFFu << (150u - exponent);
  return whole.value;
}

static inline float canc_soft_floorf(float x) {
  const float whole = canc_soft_truncf(x);
  return whole > x ? whole - 1.0f : whole;
}

static inline float canc_soft_ceilf(float x) { return -canc_soft_floorf(-x); }

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
static inline float canc_fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
#else
static inline float canc_fmaf(float a, float b, float c) { return canc_soft_fmaf(a, b, c); }
#endif

/* gcc has no macro for a Cortex-M's FPv5, but only that unit has doubles. */
#if defined(__SSE4_1__) || defined(__aarch64__) || defined(__ARM_FPV5__) || \
    (defined(__ARM_FP) && (__ARM_FP & 8) && defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M')
static inline float canc_floorf(float x) { return __builtin_floorf(x); }
static inline float canc_ceilf(float x) { return __builtin_ceilf(x); }
static inline float canc_truncf(float x) { return __builtin_truncf(x); }
#else
static inline float canc_floorf(float x) { return canc_soft_floorf(x); }
static inline float canc_ceilf(float x) { return canc_soft_ceilf(x); }
static inline float canc_truncf(float x) { return canc_soft_truncf(x); }
#endif

#endif
