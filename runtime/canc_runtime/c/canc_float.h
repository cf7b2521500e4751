/* Exactly rounded float operations that some processors have no instruction for. */
#ifndef CANC_FLOAT_H
#define CANC_FLOAT_H

#include "canc_words.h"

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
  const uint32_t overshot = (error < 0.0) != (sum.value < 0.0) ? 1u : 0u;
  if (error < 0.0 || error > 0.0) sum.bits = (sum.bits - overshot) | 1u;
  return (float)sum.value;
}

/* x >> count, made odd if any bit is lost, so that it still rounds as the exact value does. */
static inline uint64_t canc_sticky_shift(uint64_t x, int32_t count) {
  const uint64_t kept = count < 64 ? x >> count : 0u;
  return kept | (uint64_t)((count < 64 ? kept << count : 0u) != x);
}

/* The 24 bits of a finite size that is not 0, with the top one set. A subnormal's exponent goes below 1. */
static inline uint32_t canc_significand(uint32_t size, int32_t *exponent) {
  *exponent = (int32_t)(size >> 23);
  if (size >= 0x800000u) return (size & 0x7FFFFFu) | 0x800000u;
#pragma GCC unroll 1
  for (int32_t shift = 0; shift < 23; ++shift) {
    if (size >= 0x800000u) break;
    size <<= 1;
    *exponent = -shift;
  }
  return size;
}

/* Bit 62 of `sum`, which is not 0, stands for 2^(exponent - 127). */
static inline float canc_nearest_float(uint32_t sign, int32_t exponent, uint64_t sum) {
  canc_float_bits result;
  uint32_t top;
#pragma GCC unroll 1
  for (int32_t shift = 0; shift < 62; ++shift) {
    if ((sum >> 62) != 0u) break;
    sum <<= 1;
    --exponent;
  }
  if (exponent < 1) {
    sum = canc_sticky_shift(sum, 1 - exponent);
    exponent = 1;
  }
  top = (uint32_t)canc_sticky_shift(sum, 32);
  top = (top + 0x3Fu + ((top >> 7) & 1u)) >> 7; /* halves go to even, and a carry raises the exponent */
  result.bits = sign | (exponent > 254 ? 0x7F800000u : ((uint32_t)(exponent - 1) << 23) + top);
  return result.value;
}

/* The same as canc_soft_fmaf, for a core whose doubles are software too. */
__attribute__((const, noinline, unused)) static float canc_integer_fmaf(float a, float b, float c) {
  const canc_float_bits x = {a}, y = {b}, z = {c};
  const uint32_t infinity = 0x7F800000u, all_but_sign = 0x7FFFFFFFu;
  const uint32_t x_size = x.bits & all_but_sign, y_size = y.bits & all_but_sign, z_size = z.bits & all_but_sign;
  uint32_t sign = (x.bits ^ y.bits) & ~all_but_sign;
  int32_t exponent, other;
  uint64_t sum, addend;
  canc_float_bits result;
  if (x_size >= infinity || y_size >= infinity) return a * b + c;
  if (z_size >= infinity) return c;
  if (x_size == 0u || y_size == 0u) {
    result.bits = z_size != 0u ? z.bits : z.bits & sign;
    return result.value;
  }
  if (z_size == 0u) return a * b;

  /* In both terms, bit 60 stands for 1. They lose bits only when they are too far apart to cancel. */
  sum = (uint64_t)(canc_significand(x_size, &exponent) << 7) * (canc_significand(y_size, &other) << 7);
  exponent += other - 127;
  addend = (uint64_t)canc_significand(z_size, &other) << 37;
  if (other > exponent) {
    sum = canc_sticky_shift(sum, other - exponent);
    exponent = other;
  } else {
    addend = canc_sticky_shift(addend, exponent - other);
  }
  if (sign == (z.bits & ~all_but_sign)) {
    sum += addend;
  } else if (sum > addend) {
    sum -= addend;
  } else {
    sum = addend - sum;
    sign = z.bits & ~all_but_sign;
  }
  if (sum == 0u) return 0.0f;
  return canc_nearest_float(sign, exponent + 2, sum);
}

/* Bit by bit. No root lies halfway between two floats, so one more bit settles the rounding. */
__attribute__((const, noinline, unused)) static float canc_soft_sqrtf(float x) {
  canc_float_bits split = {x};
  int32_t exponent;
  uint32_t rest, root = 0u;
  if (split.bits - 1u >= 0x7F7FFFFFu) return split.bits > 0x80000000u ? __builtin_nanf("") : x;
  rest = canc_significand(split.bits, &exponent);
  rest <<= 1u + ((uint32_t)(exponent + 127) & 1u);
#pragma GCC unroll 1
  for (int32_t place = 24; place >= 0; --place) {
    const uint32_t bit = 1u << place, trial = 2u * root + bit;
    if (rest >= trial) {
      rest -= trial;
      root += bit;
    }
    rest <<= 1;
  }
  split.bits = ((((uint32_t)(exponent + 127) >> 1) - 1u) << 23) + ((root + 1u) >> 1);
  return split.value;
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

#if (defined(__FMA__) || defined(__ARM_FEATURE_FMA)) && defined(__clang__) && !defined(__NO_MATH_ERRNO__)
/* Here clang's usual builtin would call libm, to set errno. */
static inline float canc_fmaf(float a, float b, float c) { return __builtin_elementwise_fma(a, b, c); }
#elif defined(__FMA__) || defined(__ARM_FEATURE_FMA)
static inline float canc_fmaf(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
#elif defined(__arm__)
static inline float canc_fmaf(float a, float b, float c) { return canc_integer_fmaf(a, b, c); }
#else
static inline float canc_fmaf(float a, float b, float c) { return canc_soft_fmaf(a, b, c); }
#endif

#if defined(__arm__) && !defined(__ARM_FP)
static inline float canc_sqrtf(float x) { return canc_soft_sqrtf(x); }
#elif defined(__clang__) && defined(__NO_MATH_ERRNO__)
static inline float canc_sqrtf(float x) { return __builtin_sqrtf(x); }
#else
/* Here the builtin would call libm, to set errno. */
static inline float canc_sqrtf(float x) {
  float root;
#if defined(__AVX__)
  __asm__("vsqrtss %1, %1, %0" : "=x"(root) : "x"(x));
#elif defined(__SSE2__)
  __asm__("sqrtss %1, %0" : "=x"(root) : "x"(x));
#elif defined(__aarch64__)
  __asm__("fsqrt %s0, %s1" : "=w"(root) : "w"(x));
#elif defined(__ARM_FP)
  __asm__("vsqrt.f32 %0, %1" : "=t"(root) : "t"(x));
#else
  root = canc_soft_sqrtf(x);
#endif
  return root;
}
#endif

/* gcc has no macro for a Cortex-M's FPv5, but only that unit has doubles. On x86, it calls libm at some levels. */
#if (defined(__SSE4_1__) && defined(__clang__)) || defined(__aarch64__) || defined(__ARM_FPV5__) || \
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
