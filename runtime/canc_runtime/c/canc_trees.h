/* What compiled tree ensembles share. A key is an integer that stands for an input in all of its tests. */
#ifndef CANC_TREES_H
#define CANC_TREES_H

#include "canc_math.h"

#define CANC_INFINITY_BITS 0x7F800000u
/* Below every other key of its kind as a signed number, and above them as an unsigned one. */
#define CANC_MISSING_KEY (-1)

/* Sorts as the floats do, with both zeros at 0. */
static inline int32_t canc_ordered_key(float x, int32_t missing) {
  const uint32_t bits = canc_bits_of(x);
  const int32_t size = (int32_t)(bits & 0x7FFFFFFFu);
  return size > (int32_t)CANC_INFINITY_BITS ? missing : bits >> 31 ? -size : size;
}

/* The float's own bits. They sort as signed numbers against a positive threshold, and backwards as unsigned ones
 * against a negative one. */
static inline int32_t canc_bits_key(float x, int32_t missing) {
  const uint32_t bits = canc_bits_of(x);
  return bits << 1 > CANC_INFINITY_BITS << 1 ? missing : (int32_t)bits;
}

/* The next three serve thresholds from zero up, so all negative inputs share the key 0. */
static inline int32_t canc_positive_key(float x) {
  const uint32_t bits = canc_bits_of(x);
  if (__builtin_expect(bits < 0x7F000000u, 1) != 0) return (int32_t)bits;
  return bits << 1 > CANC_INFINITY_BITS << 1 ? CANC_MISSING_KEY : bits >> 31 ? 0 : (int32_t)bits;
}

/* For inputs that are not from 0 to 2^17. */
static inline int32_t canc_outside_key(uint32_t bits) {
  return bits << 1 > CANC_INFINITY_BITS << 1 ? CANC_MISSING_KEY : bits >> 31 ? 0 : 1 << 20;
}

static inline int32_t canc_floor_key(float x, float scale) {
  const uint32_t bits = canc_bits_of(x);
  return __builtin_expect(bits <= 0x48000000u, 1) != 0 ? (int32_t)(x * scale) : canc_outside_key(bits);
}

static inline int32_t canc_ceiling_key(float x, float scale) {
  const uint32_t bits = canc_bits_of(x);
  return __builtin_expect(bits <= 0x48000000u, 1) != 0 ? (int32_t)canc_ceilf(x * scale) : canc_outside_key(bits);
}

/* How many of the sorted `thresholds`, which are ordered keys, lie below x. */
static inline int32_t canc_rank_key(float x, const int32_t *thresholds, uint32_t count) {
  const int32_t key = canc_ordered_key(x, 0);
  const int32_t *first = thresholds;
  if (x != x) return CANC_MISSING_KEY;
  for (; count > 1u; count -= count / 2u) {
    first += first[count / 2u] < key ? count / 2u : 0u;
  }
  return (int32_t)(first - thresholds) + (*first < key);
}

/* A threshold in a stream. */
static inline int32_t canc_key_at(const uint8_t *at) { return (int32_t)canc_word(at); }
static inline float canc_float_at(const uint8_t *at) { return canc_float_of(canc_word(at)); }

/* The first of the highest scores, and how far it is ahead of the next. */
static inline uint32_t canc_leader(const float *score, uint32_t count, float *lead) {
  uint32_t leader = 0u;
  float best = score[0], next = -__builtin_inff();
  for (uint32_t index = 1u; index < count; index++) {
    if (score[index] > next) {
      next = score[index];
      if (next > best) {
        next = best;
        best = score[index];
        leader = index;
      }
    }
  }
  *lead = best - next;
  return leader;
}

/* e^x for x up to 0, to about 13 digits, so that it all but always rounds to the nearest float. */
static inline float canc_nearest_expf(float x) {
  const double step = (double)canc_at_least(x, -128.0f) / 4096.0;
  double growth = 0.0;
  for (int32_t term = 8; term > 0; term--) growth = step / term * (1.0 + growth);
  for (int32_t halved = 0; halved < 12; halved++) growth *= 2.0 + growth;
  return (float)(1.0 + growth);
}

/* The first of the highest probabilities, as XGBoost rounds them: close scores can give equal ones. */
static inline uint32_t canc_softmax_leader(float *score, uint32_t count) {
  float lead;
  const uint32_t leader = canc_leader(score, count, &lead);
  const float top = score[leader];
  double total = 0.0;
  if (__builtin_expect(lead > 0x1p-22f, 1) != 0) return leader;
#pragma GCC unroll 1
  for (uint32_t index = 0u; index < count; index++) {
    score[index] = canc_nearest_expf(score[index] - top);
    total += (double)score[index];
  }
#pragma GCC unroll 1
  for (uint32_t index = 0u; index < leader; index++) {
    if (score[index] / (float)total == 1.0f / (float)total) return index;
  }
  return leader;
}

#endif
