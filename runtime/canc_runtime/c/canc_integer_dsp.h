/* Quantised arithmetic with Arm's DSP extension, or else in plain C. canc_integer_simd.h has the same calls and bits.
 * A level is a quantised value. A count says how many lanes are left, and may exceed those of one call. */
#ifndef CANC_INTEGER_DSP_H
#define CANC_INTEGER_DSP_H

#include "canc_math.h"

#define CANC_SUM_LANES 1
#define CANC_LEVEL_LANES 2
#define CANC_LEVEL_CALL __attribute__((always_inline)) static inline

typedef int16_t canc_level __attribute__((may_alias));
typedef uint32_t canc_levels __attribute__((aligned(2), may_alias));
typedef int32_t canc_sums;
typedef float canc_reals;

CANC_LEVEL_CALL canc_sums canc_all_sums(int32_t x) { return x; }
CANC_LEVEL_CALL canc_levels canc_all_levels(int32_t x) { return (uint16_t)x * 0x10001u; }
CANC_LEVEL_CALL canc_sums canc_widen(const canc_level *from) { return *from; }
CANC_LEVEL_CALL canc_sums canc_shift_up(canc_sums x, int32_t bits) { return (int32_t)((uint32_t)x << bits); }
CANC_LEVEL_CALL canc_reals canc_reals_of(canc_sums x) { return (float)x; }
CANC_LEVEL_CALL canc_reals canc_reals_from_bits(canc_sums x) { return (canc_float_bits){.bits = (uint32_t)x}.value; }
CANC_LEVEL_CALL canc_reals canc_reals_fma(canc_reals a, canc_reals b, canc_reals c) { return canc_fmaf(a, b, c); }
CANC_LEVEL_CALL canc_reals canc_reals_tanh(canc_reals x) { return canc_quick_tanhf(x); }
CANC_LEVEL_CALL canc_reals canc_reals_sigmoid(canc_reals x) { return canc_quick_sigmoidf(x); }
CANC_LEVEL_CALL canc_reals canc_reals_leaky(canc_reals x, float slope) { return x < 0.0f ? x * slope : x; }
CANC_LEVEL_CALL canc_sums canc_widen_part(canc_levels x, int32_t part) { return (int16_t)(x >> 16 * part); }
CANC_LEVEL_CALL canc_reals canc_load_reals(const float *from, int32_t count) { return (void)count, *from; }
CANC_LEVEL_CALL void canc_store_reals(float *to, canc_reals x, int32_t count) { (void)count, *to = x; }
CANC_LEVEL_CALL void canc_store_sums(canc_level *to, canc_sums x, int32_t count) { (void)count, *to = (int16_t)x; }

#if defined(__ARM_FEATURE_DSP) && defined(__ARM_FP)

CANC_LEVEL_CALL canc_levels canc_add_levels(canc_levels a, canc_levels b) {
  __asm__("sadd16 %0, %1, %2" : "=r"(a) : "r"(a), "r"(b) : "cc");
  return a;
}

CANC_LEVEL_CALL canc_levels canc_larger_levels(canc_levels a, canc_levels b) {
  canc_levels larger;
  __asm__("ssub16 %0, %1, %2; sel %0, %1, %2" : "=&r"(larger) : "r"(a), "r"(b) : "cc");
  return larger;
}

/* x * multiplier / 2^32 + zero, with halves rounded up. `volatile` keeps the caller's order, which hides latencies. */
CANC_LEVEL_CALL canc_sums canc_rescale(canc_sums x, canc_sums multiplier, int32_t zero) {
  __asm__ volatile("smmlar %0, %1, %2, %3" : "=r"(x) : "r"(x), "r"(multiplier), "r"(zero));
  return x;
}

CANC_LEVEL_CALL canc_sums canc_limit(canc_sums x, int32_t low, int32_t high) {
  const int32_t end = low >= -128 && high <= 127 ? 128 : 32768, floor = low == 0 ? 0 : -end;
  if (end == 128 && floor != 0) __asm__ volatile("ssat %0, #8, %1" : "=r"(x) : "r"(x));
  else if (end == 128) __asm__ volatile("usat %0, #7, %1" : "=r"(x) : "r"(x));
  else if (floor != 0) __asm__ volatile("ssat %0, #16, %1" : "=r"(x) : "r"(x));
  else __asm__ volatile("usat %0, #15, %1" : "=r"(x) : "r"(x));
  if (low > floor && x < low) x = low;
  return high < end - 1 && x > high ? high : x;
}

/* Halves go to the even integer, and NaN gives the zero point. */
CANC_LEVEL_CALL canc_sums canc_round_to_level(canc_reals steps, int32_t zero, int32_t low, int32_t high) {
  canc_float_bits whole;
  __asm__("vcvtr.s32.f32 %0, %1" : "=t"(whole.value) : "t"(steps));
  canc_sums x = (int32_t)whole.bits;
  if (zero != 0) __asm__("qadd %0, %1, %2" : "=r"(x) : "r"(x), "r"(zero));
  return canc_limit(x, low, high);
}

/* The same for four, in an order in which none waits for another. */
CANC_LEVEL_CALL void canc_round_four(canc_level *to, int32_t stride, const float *steps, int32_t zero, int32_t low,
                                       int32_t high) {
  int32_t a, b, c, d;
  __asm__("vcvtr.s32.f32 s0, %4; vcvtr.s32.f32 s1, %5; vcvtr.s32.f32 s2, %6; vcvtr.s32.f32 s3, %7\n"
          "vmov %0, %1, s0, s1; vmov %2, %3, s2, s3"
          : "=r"(a), "=r"(b), "=r"(c), "=r"(d)
          : "t"(steps[0]), "t"(steps[1]), "t"(steps[2]), "t"(steps[3])
          : "s0", "s1", "s2", "s3");
  if (zero != 0) {
    __asm__("qadd %0, %0, %4; qadd %1, %1, %4; qadd %2, %2, %4; qadd %3, %3, %4"
            : "+&r"(a), "+&r"(b), "+&r"(c), "+&r"(d)
            : "r"(zero));
  }
  a = canc_limit(a, low, high), b = canc_limit(b, low, high);
  c = canc_limit(c, low, high), d = canc_limit(d, low, high);
  to[0] = (int16_t)a, to[stride] = (int16_t)b, to[2 * stride] = (int16_t)c, to[3 * stride] = (int16_t)d;
}

#else

CANC_LEVEL_CALL canc_levels canc_add_levels(canc_levels a, canc_levels b) {
  return ((a + b) & 0xFFFFu) | ((a & 0xFFFF0000u) + (b & 0xFFFF0000u));
}

CANC_LEVEL_CALL canc_levels canc_larger_levels(canc_levels a, canc_levels b) {
  const uint32_t low = canc_widen_part(a, 0) > canc_widen_part(b, 0) ? a : b;
  const uint32_t high = canc_widen_part(a, 1) > canc_widen_part(b, 1) ? a : b;
  return (low & 0xFFFFu) | (high & 0xFFFF0000u);
}

CANC_LEVEL_CALL canc_sums canc_rescale(canc_sums x, canc_sums multiplier, int32_t zero) {
  return (int32_t)((uint32_t)(((uint64_t)((int64_t)x * multiplier) + 0x80000000u) >> 32) + (uint32_t)zero);
}

CANC_LEVEL_CALL canc_sums canc_limit(canc_sums x, int32_t low, int32_t high) {
  return x < low ? low : x > high ? high : x;
}

CANC_SELDOM static canc_sums canc_round_to_level(canc_reals steps, int32_t zero, int32_t low, int32_t high) {
  canc_float_bits whole = {steps};
  const uint32_t size = whole.bits & 0x7FFFFFFFu;
  if (size > 0x7F800000u) return canc_limit(zero, low, high);
  if (size > 0x48000000u) return whole.bits == size ? high : low; /* 2^17 is beyond every level */
  whole.value += 0x1.8p23f;                                       /* leaves the nearest integer in the low bits */
  return canc_limit((int32_t)whole.bits - 0x4B400000 + zero, low, high);
}

CANC_LEVEL_CALL void canc_round_four(canc_level *to, int32_t stride, const float *steps, int32_t zero, int32_t low,
                                     int32_t high) {
  for (int32_t i = 0; i < 4; ++i) to[i * stride] = (int16_t)canc_round_to_level(steps[i], zero, low, high);
}

#endif

/* A 48-bit sum, given as its two words. */
CANC_LEVEL_CALL canc_reals canc_reals_of_wide(uint32_t low, uint32_t high) {
  return canc_fmaf((float)(int32_t)(high << 16 | low >> 16), 65536.0f, (float)(int32_t)(low & 0xFFFFu));
}

/* The table has an entry for each level from -128 to 127. */
CANC_LEVEL_CALL void canc_look_up(canc_level *to, const canc_level *from, const int8_t *table, int32_t count) {
  const int8_t *middle = table + 128;
  __asm__("" : "+r"(middle)); /* or the compiler adds the 128 to every index */
#pragma GCC unroll 4
  for (int32_t i = 0; i < count; ++i) to[i] = middle[from[i]];
}

#endif
