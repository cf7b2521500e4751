/* Float functions without libm. They use only correctly rounded operations in a fixed order, so with
 * -ffp-contract=off every target returns the same bits. None has a loop or a table, so callers' loops vectorise.
 *
 *   canc_expf      within 2 ulp; 0 from -104 down, infinity from 88.73 up
 *   canc_sigmoidf  within 4 ulp above -87, and within 2e-38 below; 0 and 1 at the infinities
 *   canc_logf      within 2 ulp
 *   canc_powf      within 3 (1 + |y ln x|) ulp; zeros, infinities and negative bases as in C's powf
 *
 * Networks use the quick forms, which take about half the instructions:
 *
 *   canc_quick_expf      within 1e-6 of its value; 0 below -86.6, infinity above 88.72
 *   canc_quick_sigmoidf  within 1e-6 of its value; 0 below -85
 *   canc_quick_eluf      within 1e-6 alpha
 *   canc_quick_tanhf     within 2e-6, and within 3e-6 of its value; exactly -1 or 1 beyond 7
 *   canc_quick_erff      within 3e-6, and within 4e-6 of its value; exactly -1 or 1 beyond 3.45
 *
 * Each returns a NaN for a NaN, and only canc_canonical fixes its bits.
 */
#ifndef CANC_MATH_H
#define CANC_MATH_H

#include "canc_compiler.h"
#include "canc_float.h"

/* A NaN in x survives. The bound must not be one. */
static inline float canc_at_least(float x, float bound) { return x < bound ? bound : x; }
static inline float canc_at_most(float x, float bound) { return x > bound ? bound : x; }
static inline float canc_relu(float x) { return canc_at_least(x, 0.0f); }

/* A NaN on either side survives, as in ONNX and unlike fmaxf. */
static inline float canc_maxf(float a, float b) {
  return __builtin_isunordered(a, b) ? __builtin_nanf("") : canc_at_least(a, b);
}
static inline float canc_minf(float a, float b) {
  return __builtin_isunordered(a, b) ? __builtin_nanf("") : canc_at_most(a, b);
}

/* One instruction. Targets differ on which side a NaN or a pair of zeros gives. */
#if defined(__ARM_FP) && (defined(__ARM_FEATURE_NUMERIC_MAXMIN) || defined(__ARM_FPV5__))
static inline float canc_larger_number(float a, float b) { return __builtin_fmaxf(a, b); }
#else
static inline float canc_larger_number(float a, float b) { return a > b ? a : b; }
#endif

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
  rounded.value = canc_fmaf(x, 0x1.715476p0f, rounder);
  *n = rounded.bits - 0x4B400000u;
  whole = rounded.value - rounder;
  r = canc_fmaf(whole, -0x1.62e43p-1f, x); /* ln 2 in two parts, as one float is too coarse */
  r = canc_fmaf(whole, 0x1.05c61p-29f, r);
  series = canc_fmaf(r, 1.0f / 5040.0f, 1.0f / 720.0f);
  series = canc_fmaf(r, series, 1.0f / 120.0f);
  series = canc_fmaf(r, series, 1.0f / 24.0f);
  series = canc_fmaf(r, series, 1.0f / 6.0f);
  series = canc_fmaf(r, series, 0.5f);
  return canc_fmaf(r * r, series, r);
}

static inline float canc_expf(float x) {
  uint32_t n;
  const float fraction = canc_exp_reduce(canc_at_most(canc_at_least(x, -104.0f), 89.0f), &n);
  const uint32_t half = ((n + 256u) >> 1) - 128u; /* 2^n alone can overflow or be subnormal */
  return (1.0f + fraction) * canc_power_of_two(half) * canc_power_of_two(n - half);
}

static inline float canc_sigmoidf(float x) {
  uint32_t n; /* at most 128, where the power is infinite */
  const float fraction = canc_exp_reduce(-canc_at_most(canc_at_least(x, -89.0f), 20.0f), &n);
  return 1.0f / canc_fmaf(1.0f + fraction, canc_power_of_two(n), 1.0f);
}

static inline float canc_logf(float x) {
  const uint32_t root_half = 0x3F3504F3u;
  const int subnormal = x < 0x1p-126f;
  canc_float_bits split;
  float exponent, f, s, square, series, result;
  split.value = subnormal ? x * 0x1p24f : x; /* becomes 2^exponent (1 + f), with 1 + f within a factor of root 2 of 1 */
  split.bits += 0x3F800000u - root_half;
  exponent = (float)((int32_t)(split.bits >> 23) - (subnormal ? 151 : 127));
  split.bits = (split.bits & 0x7FFFFFu) + root_half;
  f = split.value - 1.0f;
  s = f / (2.0f + f); /* ln(1 + f) = 2 atanh(s), and 2 s = f - s f */
  square = s * s;
  series = canc_fmaf(square, 2.0f / 9.0f, 2.0f / 7.0f);
  series = canc_fmaf(square, series, 2.0f / 5.0f);
  series = canc_fmaf(square, series, 2.0f / 3.0f);
  result = canc_fmaf(s, canc_fmaf(square, series, -f), f);
  result = canc_fmaf(exponent, 0x1.62e43p-1f, canc_fmaf(exponent, -0x1.05c61p-29f, result));
  result = x < __builtin_inff() ? result : x;
  return x == 0.0f ? -__builtin_inff() : x < 0.0f ? __builtin_nanf("") : result;
}

static inline float canc_powf(float x, float y) {
  const float base = __builtin_fabsf(x), half = 0.5f * y;
  const float size = y == 0.0f || base == 1.0f ? 1.0f : canc_expf(y * canc_logf(base));
  if (canc_truncf(y) != y) return x < 0.0f && base < __builtin_inff() ? __builtin_nanf("") : size;
  return canc_truncf(half) != half ? __builtin_copysignf(size, x) : size;
}

/* e^x = 2^n above / below, where `exponent` is n in the place that it has in a float. */
typedef struct {
  float above, below;
  uint32_t exponent;
} canc_exp_ratio;

static inline canc_exp_ratio canc_exp_as_ratio(float x) {
  const float rounder = 0x1.8p23f;
  const canc_float_bits rounded = {x * 0x1.715476p0f + rounder};
  const float r = canc_fmaf(rounded.value - rounder, -0x1.62e43p-1f, x);
  const float even = r * r + 12.030136f, odd = 6.0150304f * r; /* Pade's 12 and 6, moved to level the error */
  const canc_exp_ratio ratio = {even + odd, even - odd, rounded.bits << 23};
  return ratio;
}

static inline float canc_add_exponent(float x, uint32_t exponent) {
  canc_float_bits scaled = {x};
  scaled.bits += exponent;
  return scaled.value;
}

static inline float canc_quick_expf(float x) {
  const canc_exp_ratio ratio = canc_exp_as_ratio(x);
  const float result = canc_add_exponent(ratio.above / ratio.below, ratio.exponent);
  return CANC_RARELY(!(__builtin_fabsf(x - 1.06f) <= 87.66f)) ? (x < 0.0f ? 0.0f : x * __builtin_inff()) : result;
}

/* canc_quick_expf for x of at most 0, with a shorter test. */
static inline float canc_decayf(float x) {
  const canc_exp_ratio ratio = canc_exp_as_ratio(x);
  const float result = canc_add_exponent(ratio.above, ratio.exponent) / ratio.below;
  return CANC_RARELY(x < -86.6f) ? 0.0f : result;
}

static inline float canc_quick_eluf(float x, float alpha) { return x > 0.0f ? x : alpha * (canc_decayf(x) - 1.0f); }

static inline float canc_quick_sigmoidf(float x) {
  const canc_exp_ratio ratio = canc_exp_as_ratio(x);
  const float above = canc_add_exponent(ratio.above, ratio.exponent), result = above / (above + ratio.below);
  return CANC_RARELY(__builtin_fabsf(x) > 85.0f) ? (x < 0.0f ? 0.0f : 1.0f) : result;
}

/* x times a ratio of cubics in x^2. As a continued fraction, the two cubics share most of their work.
 * canc_targets/products/vldm.py has the same steps in assembly. */
static inline float canc_quick_tanhf(float x) {
  const float square = x * x, linear = square + 14.648103f;
  const float quadratic = canc_fmaf(square + 50.29173f, linear, -165.25752f);
  const float cubic = canc_fmaf(linear, -2739.528f, (square + 82.43928f) * quadratic);
  const float result = x * canc_fmaf(quadratic, 11.874587f, 0.027690237f * cubic) / cubic;
  return CANC_RARELY(square > 49.0f) ? __builtin_copysignf(1.0f, x) : result;
}

static inline float canc_quick_erff(float x) {
  const float square = x * x;
  float below = canc_fmaf(square, square - 83.487336f, 4815.3735f), result;
  below = canc_fmaf(square, canc_fmaf(square, canc_fmaf(square, below, 53446.555f), 280038.76f), 623445.73f);
  result = 25450.77f * x * canc_fmaf(square, square + 3.2007176f, 27.640978f) / below;
  return CANC_RARELY(square > 11.9f) ? __builtin_copysignf(1.0f, x) : result;
}

/* A whole float as an index into `size` elements. Negative ones count from the end, as in ONNX. Any that is still
 * outside gives the nearest element, and a NaN the first. */
static inline int32_t canc_index(float x, int32_t size) {
  if (x >= 0.0f) return x < (float)size ? (int32_t)x : size - 1;
  return x > -(float)size && x <= -1.0f ? size + (int32_t)x : 0;
}

#endif
