/* The parts that all self-tests share. */
#ifndef CANC_GOLDEN_H
#define CANC_GOLDEN_H

#include <stdbool.h>

#include "canc_build.h"
#include "canc_words.h"

/* Results are compared by their FNV-1a digest, which a change to any one of them always alters. */
#define CANC_EMPTY_DIGEST 2166136261u

static inline uint32_t canc_digest(uint32_t digest, uint32_t word) { return (digest ^ word) * 16777619u; }

/* Byte by byte, or flipped signs in two words would cancel. */
static inline uint32_t canc_digest_word(uint32_t start, uint32_t word) {
  uint32_t digest = start;
  for (uint32_t shift = 0u; shift < 32u; shift += 8u) {
    digest = canc_digest(digest, (word >> shift) & 0xFFu);
  }
  return digest;
}

/* The list ends with a count of 0. */
static inline uint32_t canc_digest_constants(uint32_t start, const canc_constants *list) {
  uint32_t digest = start;
  for (uint32_t entry = 0u; list[entry].count != 0u; entry++) {
    const volatile uint8_t *const first = (const volatile uint8_t *)list[entry].first;
    for (uint32_t run = 0u; run < list[entry].count; run++) {
      for (uint32_t index = 0u; index < list[entry].bytes; index++) {
        digest = canc_digest(digest, first[(run * list[entry].stride) + index]);
      }
    }
  }
  return digest;
}

/* A model's input is a stretch of a pool, which repeats if the input is the longer. */
static inline void canc_golden_input(float *input, uint32_t floats, const uint32_t *pool, uint32_t size, uint32_t at) {
  for (uint32_t index = 0u; index < floats; index++) {
    input[index] = canc_float_of(pool[(at + index) % size]);
  }
}

static inline uint32_t canc_digest_floats(const float *values, uint32_t count) {
  uint32_t digest = CANC_EMPTY_DIGEST;
  for (uint32_t index = 0u; index < count; index++) {
    digest = canc_digest_word(digest, canc_bits_of(values[index]));
  }
  return digest;
}

static inline bool canc_arithmetic_is_standard(void) {
#ifdef __SOFTFP__
  return true; /* software has no modes, and nothing to fuse with */
#else
  volatile float smallest_normal = 0x1p-126f;
  volatile float subnormal = smallest_normal * 0.5f;
  volatile float one = 1.0f;
  volatile float root = 0x1.001p0f; /* its square is half way between two floats */
  const uint32_t restored = canc_bits_of(subnormal * 2.0f);
  const uint32_t rounded = canc_bits_of(one + 0x1.8p-24f);
  const float factor = root;
  const uint32_t unfused = canc_bits_of((factor * factor) - 0x1.002p0f);
  return (restored == 0x00800000u) && (rounded == 0x3F800001u) && (unfused == 0u);
#endif
}

#endif
