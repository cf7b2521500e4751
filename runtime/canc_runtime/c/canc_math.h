/* Float functions without libm. They use only correctly rounded operations in a fixed order, so with
 * -ffp-contract=off every target returns the same bits. None has a loop or a table, so callers' loops vectorise.
 *
 *   canc_expf      within 2 ulp; 0 from -104 down, infinity from 88.73 up
 *   canc_tanhf     within 4 ulp; exactly -1 or 1 beyond 10
 *   canc_sigmoidf  within 4 ulp above -87, and within 2e-38 below; 0 and 1 at the infinities
 *
 * Each returns a NaN unchanged.
 */
#ifndef CANC_MATH_H
#define CANC_MATH_H

#include <stdint.h>

typedef union {
  float value;
  uint32_t bits;
} canc_float_bits;

/* A NaN in x survives. The bound must not be one. */
static inline float canc_at_least(float x, float bound) { return x < bound ? bound : x; }
static inline float canc_at_most(float x, float bound) { return x > bound ? bound : x; }

/* A NaN on either side survives, as in ONNX and unlike fmaxf. */
static inline float canc_maxf(float a, float b) { return b != b ? b : canc_at_least(a, b); }
static inline float canc_minf(float a, float b) { return b != b ? b : canc_at_most(a, b); }

/* x86 and Arm give the NaNs that they make different signs and payloads. */
static inline float canc_canonical(float x) { return x != x ? __builtin_nanf("") : x; }

/* 2^n, for n from -126 to 127. Exponents are unsigned so that those of a NaN wrap harmlessly. */
static inline float canc_power_of_two(uint32_t n) {
  canc_float_bits power;
  power.bits = (n + 127u) << 23;
  return power.value;
}

/* Returns f and sets n such that e^x = 2^n (1 + f), for x between -104 and 104. */
static inline float canc_exp_reduce(float x, uint32_t *n) {
  const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
  canc_float_bits rounded;
  float whole, r, series;
  rounded.value = __builtin_fmaf(x, 0x1.715476p0f, rounder);
  *n = rounded.bits - 0x4B400000u;
  whole = rounded.value - rounder;
  r = __builtin_fmaf(whole, -0x1.62e43p-1f, x); /* ln 2 in two parts, as one float is too coarse */
  r = __builtin_fmaf(whole, 0x1.05c61p-29f, r);
  series = __builtin_fmaf(r, 1.0f / 5040.0f, 1.0f / 720.0f);
  series = __builtin_fmaf(r, series, 1.0f / 120.0f);
  series = __builtin_fmaf(r, series, 1.0f / 24.0f);
  series = __builtin_fmaf(r, series, 1.0f / 6.0f);
  series = __builtin_fmaf(r, series, 0.5f);
  return __builtin_fmaf(r * r, series, r);
}

static inline float canc_expf(float x) {
  uint32_t n;
  const float fraction = canc_exp_reduce(canc_at_most(canc_at_least(x, -104.0f), 89.0f), &n);
  const uint32_t half = ((n + 256u) >> 1) - 128u; /* 2^n alone can overflow or be subnormal */
  const float result = (1.0f + fraction) * canc_power_of_two(half) * canc_power_of_two(n - half);
  return x != x ? x : result;
}

static inline float canc_tanhf(float x) {
  uint32_t n;
  const float fraction = canc_exp_reduce(2.0f * canc_at_most(__builtin_fabsf(x), 10.0f), &n);
  const float power = canc_power_of_two(n);
  const float growth = __builtin_fmaf(power, fraction, power - 1.0f); /* e^2x - 1, precise near zero */
  return x != x ? x : __builtin_copysignf(growth / (growth + 2.0f), x);
}

static inline float canc_sigmoidf(float x) {
  const float result = 1.0f / (1.0f + canc_expf(-x));
  return x != x ? x : result;
}

#endif
