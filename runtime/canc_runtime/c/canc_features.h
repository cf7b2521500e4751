/* Frame features. Each is an integer small enough for a float to hold exactly, so all targets agree on it. */
#ifndef CANC_FEATURES_H
#define CANC_FEATURES_H

#include "canc.h"
#include "canc_words.h"

#define CANC_LARGEST_EXACT 16777216

static inline float canc_missing(void) { return canc_float_of(0x7FC00000u); }

static inline float canc_exact(int32_t value) {
  return (float)(value > CANC_LARGEST_EXACT    ? CANC_LARGEST_EXACT
                 : value < -CANC_LARGEST_EXACT ? -CANC_LARGEST_EXACT
                                               : value);
}

static inline float canc_base_id(const canc_frame *frame) {
  return (float)(((frame->flags & CANC_EXTENDED) != 0u ? frame->id >> 18 : frame->id) & 0xFFFFu);
}

/* -1 for an 11-bit ID. */
static inline float canc_id_extension(const canc_frame *frame) {
  return (frame->flags & CANC_EXTENDED) != 0u ? (float)(frame->id & 0x3FFFFu) : -1.0f;
}

static inline float canc_byte(const canc_frame *frame, uint32_t index) {
  return index < frame->length && (frame->flags & CANC_REMOTE) == 0u ? (float)frame->data[index] : canc_missing();
}

/* The 29 bits of an ID in their order on the wire. An 11-bit ID has no extension, which leaves 18 zeros. */
static inline uint32_t canc_wire_id(const canc_frame *frame) {
  return (frame->flags & CANC_EXTENDED) != 0u ? frame->id & 0x1FFFFFFFu : (frame->id & 0x7FFu) << 18;
}

static inline uint32_t canc_gap_counts(uint32_t gap, uint32_t unit) {
  const uint32_t counts = (gap + unit / 2u) / unit;
  return counts > 0xFFFFu ? 0xFFFFu : counts;
}

static inline uint32_t canc_four_bytes(const canc_frame *frame, uint32_t first) {
  const uint32_t length = (frame->flags & CANC_REMOTE) == 0u ? frame->length : 0u;
  uint32_t word = 0u;
  for (uint32_t index = first; index < first + 4u; index++) {
    word = word << 8 | (index < length ? frame->data[index] : 0u);
  }
  return word;
}

/* Writes the low `count` bits of `word` as zeros and ones, the most significant first. */
static inline void canc_spread_bits(uint32_t word, uint32_t count, float *features) {
  for (uint32_t index = 0u; index < count; index++) {
    features[index] = (float)((word >> (count - 1u - index)) & 1u);
  }
}

/* Thousandths of `whole`, held within 16 wholes either way. Missing if there is no whole. */
static inline float canc_permille(int32_t part, int32_t whole) {
  if (whole == 0) {
    return canc_missing();
  }
  const float ratio = (float)part / (float)whole;
  return (float)(int32_t)((ratio > 16.0f ? 16.0f : ratio < -16.0f ? -16.0f : ratio) * 1000.0f);
}

/* 1 - P(normal). A NaN, as from inputs that overflow a network, would be above no threshold, so it counts as 1. */
static inline float canc_attack_score(const float *probabilities) {
  return probabilities[0] >= 0.0f ? 1.0f - probabilities[0] : 1.0f;
}

/* The likeliest class other than the first, which is normal. */
static inline uint32_t canc_likeliest_attack(const float *probabilities, uint32_t count) {
  uint32_t best = 1u;
  for (uint32_t index = 2u; index < count; index++) {
    best = probabilities[index] > probabilities[best] ? index : best;
  }
  return best;
}

#endif
