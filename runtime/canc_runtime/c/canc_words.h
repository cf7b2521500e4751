/* A 32-bit word as four bytes, and as a float. */
#ifndef CANC_WORDS_H
#define CANC_WORDS_H

#include <stdint.h>

typedef union {
  float value;
  uint32_t bits;
} canc_float_bits;

/* The lowest byte first, at any address. */
static inline uint32_t canc_word(const uint8_t *bytes) {
  return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

static inline uint32_t canc_bits_of(float value) {
  canc_float_bits word;
  word.value = value;
  return word.bits;
}

static inline float canc_float_of(uint32_t bits) {
  canc_float_bits word;
  word.bits = bits;
  return word.value;
}

#endif
