/* Quantised arithmetic in vectors, on any processor. See canc_integer_dsp.h for what the calls mean.
 * Loads of levels always read a whole vector, so tensors of levels have room to spare after their end. */
#ifndef CANC_INTEGER_SIMD_H
#define CANC_INTEGER_SIMD_H

#include "canc_vector_math.h"

#if CANC_LANES == 16 && defined(__AVX512VNNI__)
#define CANC_MULTIPLIES_BYTES 1
#else
#define CANC_MULTIPLIES_BYTES 0
#endif
#define CANC_SUM_LANES CANC_LANES
#define CANC_LEVEL_LANES CANC_LANES
#define CANC_LEVEL_CALL __attribute__((always_inline)) static inline
#define CANC_PACKED(bytes_a_lane) __attribute__((vector_size((bytes_a_lane) * CANC_LANES), aligned(1), may_alias))

typedef int16_t canc_level __attribute__((may_alias));
typedef int32_t canc_level_pair __attribute__((aligned(1), may_alias));
typedef int16_t canc_levels CANC_PACKED(2);
typedef int16_t canc_pairs CANC_PACKED(4);
typedef int8_t canc_byte_pairs CANC_PACKED(2);
typedef uint32_t canc_wrapping_sums CANC_PACKED(4);
typedef uint64_t canc_longs CANC_PACKED(4);
typedef canc_int_vector canc_sums;
typedef canc_vector canc_reals;

CANC_LEVEL_CALL canc_sums canc_all_sums(int32_t x) { return x + (canc_sums){0}; }
CANC_LEVEL_CALL canc_levels canc_all_levels(int32_t x) { return (int16_t)x + (canc_levels){0}; }
CANC_LEVEL_CALL canc_sums canc_shift_up(canc_sums x, int by) { return (canc_sums)((canc_wrapping_sums)x << by); }
CANC_LEVEL_CALL canc_reals canc_reals_of(canc_sums x) { return __builtin_convertvector(x, canc_reals); }
CANC_LEVEL_CALL canc_reals canc_reals_from_bits(canc_sums x) { return (canc_reals)x; }
CANC_LEVEL_CALL canc_reals canc_reals_fma(canc_reals a, canc_reals b, canc_reals c) { return canc_vector_fma(a, b, c); }
CANC_LEVEL_CALL canc_reals canc_reals_tanh(canc_reals x) { return canc_vector_tanh(x); }
CANC_LEVEL_CALL canc_reals canc_reals_sigmoid(canc_reals x) { return canc_vector_sigmoid(x); }

CANC_LEVEL_CALL canc_reals canc_reals_leaky(canc_reals x, float slope) {
  return (canc_reals)canc_vector_choose(x < 0.0f, (canc_sums)(x * slope), (canc_sums)x);
}

CANC_LEVEL_CALL canc_sums canc_widen_part(canc_levels x, int32_t part) {
  return (void)part, __builtin_convertvector(x, canc_sums);
}

CANC_LEVEL_CALL canc_levels canc_add_levels(canc_levels a, canc_levels b) {
  typedef uint16_t wrapping CANC_PACKED(2);
  return (canc_levels)((wrapping)a + (wrapping)b);
}

CANC_LEVEL_CALL canc_sums canc_widen(const canc_level *from) {
  return __builtin_convertvector(*(const canc_levels *)from, canc_sums);
}

CANC_LEVEL_CALL canc_reals canc_load_reals(const float *from, int32_t count) {
  canc_reals x = {0.0f};
  if (count >= CANC_LANES) return *(const canc_reals *)from;
#if CANC_LANES == 16
  x = __builtin_ia32_loadups512_mask(from, x, (uint16_t)((1u << count) - 1));
#else
  for (int32_t lane = 0; lane < count; ++lane) x[lane] = from[lane];
#endif
  return x;
}

/* The first lanes of a vector, in pieces whose sizes the compiler knows. */
CANC_LEVEL_CALL void canc_store_lanes(void *to, const void *vector, int32_t lane_bytes, int32_t count) {
  int32_t at = 0;
  if (count <= 0) return;
#define CANC_PIECE(lanes)                                                                    \
  if ((lanes) < CANC_LANES && (count & (lanes))) {                                           \
    __builtin_memcpy((char *)to + at, (const char *)vector + at, (lanes) * (uint32_t)lane_bytes); \
    at += (lanes) * lane_bytes;                                                              \
  }
  CANC_PIECE(8) CANC_PIECE(4) CANC_PIECE(2) CANC_PIECE(1)
#undef CANC_PIECE
}

CANC_LEVEL_CALL void canc_store_reals(float *to, canc_reals x, int32_t count) {
  if (count >= CANC_LANES) *(canc_reals *)to = x;
  else canc_store_lanes(to, &x, 4, count);
}

CANC_LEVEL_CALL void canc_store_sums(canc_level *to, canc_sums x, int32_t count) {
  const canc_levels levels = __builtin_convertvector(x, canc_levels);
  if (count >= CANC_LANES) *(canc_levels *)to = levels;
  else canc_store_lanes(to, &levels, 2, count);
}

CANC_LEVEL_CALL canc_levels canc_larger_levels(canc_levels a, canc_levels b) {
  const canc_levels mask = a > b;
  return (mask & a) | (~mask & b);
}

/* Transposes eight levels from each of `lines` lines. Each of the eight stores writes eight levels. */
CANC_LEVEL_CALL void canc_turn(canc_level *to, int32_t to_step, const canc_level *from, int32_t step, int32_t lines) {
  typedef int16_t eight __attribute__((vector_size(16), aligned(2), may_alias));
  eight x[4][8];
#pragma GCC unroll 8
  for (int32_t i = 0; i < 8; ++i) x[0][i] = *(const eight *)(from + i % lines * step);
#pragma GCC unroll 12
  for (int32_t zip = 0; zip < 12; ++zip) { /* three rounds of perfect shuffles */
    const eight a = x[zip / 4][zip % 4], b = x[zip / 4][zip % 4 + 4];
    x[zip / 4 + 1][zip % 4 * 2] = __builtin_shufflevector(a, b, 0, 8, 1, 9, 2, 10, 3, 11);
    x[zip / 4 + 1][zip % 4 * 2 + 1] = __builtin_shufflevector(a, b, 4, 12, 5, 13, 6, 14, 7, 15);
  }
#pragma GCC unroll 8
  for (int32_t i = 0; i < 8; ++i) *(eight *)(to + i * to_step) = x[3][i];
}

/* In each lane, the sum of two products. No weight is -32768, so it fits. */
CANC_LEVEL_CALL canc_wrapping_sums canc_products(canc_pairs x, canc_pairs weights) {
#if CANC_LANES == 16 && defined(__clang__)
  return (canc_wrapping_sums)__builtin_ia32_pmaddwd512(x, weights);
#elif CANC_LANES == 16
  return (canc_wrapping_sums)__builtin_ia32_pmaddwd512_mask(x, weights, (canc_sums){0}, (uint16_t)-1);
#elif CANC_LANES == 8
  return (canc_wrapping_sums)__builtin_ia32_pmaddwd256(x, weights);
#elif defined(__SSE2__)
  return (canc_wrapping_sums)__builtin_ia32_pmaddwd128(x, weights);
#else
  canc_sums sums = {0};
  for (int i = 0; i < CANC_LANES; ++i) sums[i] = x[2 * i] * weights[2 * i] + x[2 * i + 1] * weights[2 * i + 1];
  return (canc_wrapping_sums)sums;
#endif
}

CANC_LEVEL_CALL canc_pairs canc_widen_weights(const void *from) {
  return __builtin_convertvector(*(const canc_byte_pairs *)from, canc_pairs);
}

/* One instruction can multiply and add, but a sum then waits for the multiplier unless there are others to work on. */
CANC_LEVEL_CALL canc_wrapping_sums canc_add_pairs(canc_wrapping_sums sums, canc_pairs x, canc_pairs w, int is_busy) {
  canc_wrapping_sums products = canc_products(x, w);
#if CANC_MULTIPLIES_BYTES
  if (is_busy) {
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(x), "v"(w));
    return sums;
  }
  __asm__("" : "+v"(products));
#endif
  return (void)is_busy, sums + products;
}

/* A wide sum is upper * 65536 + low. Carrying in time keeps `low` from overflowing. */
CANC_LEVEL_CALL void canc_carry(canc_wrapping_sums *low, canc_wrapping_sums *upper) {
  *upper += (canc_wrapping_sums)((canc_sums)*low >> 16);
  *low &= 0xFFFFu;
}

#if CANC_MULTIPLIES_BYTES
/* Four products a lane, of unsigned inputs and signed weights. */
CANC_LEVEL_CALL canc_wrapping_sums canc_add_bytes(canc_wrapping_sums sums, canc_pairs x, canc_pairs w, int is_busy) {
  canc_wrapping_sums total = {0};
  if (is_busy) total = sums;
  __asm__("vpdpbusd %2, %1, %0" : "+v"(total) : "v"(x), "v"(w));
  if (!is_busy) total += sums;
  return total;
}

CANC_LEVEL_CALL void canc_narrow(uint8_t *to, const canc_level *from, int32_t count) {
  for (int32_t i = 0; i < count; i += 32) {
    *(canc_byte_pairs *)(to + i) = __builtin_convertvector(*(const canc_pairs *)(from + i), canc_byte_pairs) ^ -128;
  }
}
#endif

CANC_LEVEL_CALL int32_t canc_total(canc_wrapping_sums sums, int32_t start) {
  uint32_t total = (uint32_t)start;
#ifdef __clang__
  total += __builtin_reduce_add(sums);
#else
  for (int lane = 0; lane < CANC_LANES; ++lane) total += sums[lane];
#endif
  return (int32_t)total;
}

/* Of the even lanes. */
CANC_LEVEL_CALL canc_longs canc_long_products(canc_sums a, canc_sums b) {
#if CANC_LANES > 4 /* clang does not always find this instruction */
  __asm__("vpmuldq %2, %1, %0" : "=v"(a) : "v"(a), "v"(b));
  return (canc_longs)a;
#else
  typedef int64_t longs CANC_PACKED(4);
  return (canc_longs)(((longs)((canc_longs)a << 32) >> 32) * ((longs)((canc_longs)b << 32) >> 32));
#endif
}

CANC_LEVEL_CALL canc_sums canc_rescale(canc_sums x, canc_sums multiplier, int32_t zero) {
  const uint64_t addend = ((uint64_t)zero << 32) + 0x80000000u;
  const canc_sums odd_x = (canc_sums)((canc_longs)x >> 32), odd_multiplier = (canc_sums)((canc_longs)multiplier >> 32);
  const canc_longs even = canc_long_products(x, multiplier) + addend;
  return (canc_sums)(even >> 32 | ((canc_long_products(odd_x, odd_multiplier) + addend) & 0xFFFFFFFF00000000u));
}

CANC_LEVEL_CALL canc_sums canc_limit(canc_sums x, int32_t low, int32_t high) {
  x = canc_vector_choose(x > low, x, canc_all_sums(low));
  return canc_vector_choose(x < high, x, canc_all_sums(high));
}

CANC_LEVEL_CALL canc_sums canc_round_to_level(canc_reals steps, int32_t zero, int32_t low, int32_t high) {
  const canc_reals least = canc_broadcast((float)(low - zero)), most = canc_broadcast((float)(high - zero));
  const canc_float_bits rounder = {.value = 12582912.0f}; /* so large that a sum with it has no fraction */
  steps = (canc_reals)((canc_sums)steps & (steps == steps));
  steps = (canc_reals)canc_vector_choose(steps > least, (canc_sums)steps, (canc_sums)least);
  steps = (canc_reals)canc_vector_choose(steps < most, (canc_sums)steps, (canc_sums)most);
  return (canc_sums)(steps + rounder.value) + (zero - (int32_t)rounder.bits);
}

/* A 48-bit sum, just after a carry. */
CANC_LEVEL_CALL canc_reals canc_reals_of_wide(canc_sums low, canc_wrapping_sums upper) {
  return canc_vector_fma(canc_reals_of((canc_sums)upper), canc_broadcast(65536.0f), canc_reals_of(low));
}

CANC_LEVEL_CALL void canc_look_up(canc_level *to, const canc_level *from, const int8_t *table, int32_t count) {
#if defined(__AVX512VBMI__) && defined(__clang__)
  typedef char bytes CANC_PACKED(4);
  typedef uint16_t halves CANC_PACKED(4);
  const bytes *part = (const bytes *)table;
  for (int32_t i = 0; i < count; i += 32) { /* may write past the end, into the room to spare */
    const canc_pairs levels = *(const canc_pairs *)(from + i), mask = levels < 0;
    const canc_pairs below = (canc_pairs)__builtin_ia32_vpermi2varqi512(part[0], (bytes)levels, part[1]);
    const canc_pairs above = (canc_pairs)__builtin_ia32_vpermi2varqi512(part[2], (bytes)levels, part[3]);
    *(canc_pairs *)(to + i) = (canc_pairs)((halves)((mask & below) | (~mask & above)) << 8) >> 8;
  }
#else
  for (int32_t i = 0; i < count; ++i) to[i] = table[from[i] + 128];
#endif
}

#endif
