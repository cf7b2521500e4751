/* Follows signals from frame to frame, for the rules in canc_plausibility.h.
 *
 * A learned field may lack top bits that never changed in training. So the rules look at how far a signal has moved,
 * which a carry out of the field does not upset, and hardly ever at where it stands. */
#ifndef CANC_SIGNALS_H
#define CANC_SIGNALS_H

#include "canc_finding.h"

/* canc_plausibility_probe.h defines these, to measure how near each check comes to its limit. */
#ifndef CANC_MEASURE
#define CANC_PEAK
#define CANC_MEASURE(state, observed, scale, patience) ((void)0)
#endif

#define CANC_WORD_BYTES 4u

/* Bits inside four bytes of a payload. */
typedef struct {
  uint32_t mask;
  uint8_t byte, shift;
  bool big_endian;
} canc_field;

typedef struct {
  canc_field field;      /* the signal and a few spare bits above it, which were constant in training */
  uint32_t sign;         /* the sign bit, flipped so that readings are in order */
  uint32_t low, high;    /* the lowest and highest reading in training */
  uint32_t rests[3];     /* readings at which it stands for long: zero, idle, a stop */
  int32_t jump;          /* the longest step, beyond what its recent steps explain */
  int32_t slew;          /* how far it can go in about a second */
  uint16_t first_freeze; /* its freeze checks */
  uint8_t freezes;
  uint8_t unused_bits;   /* 32 less the signal's own bits */
  bool wraps;            /* it goes from its top to its bottom the short way */
  bool snaps;            /* it may jump to and from its rests */
} canc_signal;

/* The places in canc_track.progress. All three wrap. */
enum { CANC_POSITION, CANC_MOVES, CANC_FRAMES };

typedef struct {
  uint32_t reading;
  uint32_t progress[3]; /* the sum of its steps, how many were not zero, and how many there were */
  int32_t pace;         /* the longest recent step, fading */
  uint32_t moved_in, earlier_move; /* the last two frames in which it changed */
  int32_t displacement; /* from its last believable reading, or 0 */
  uint32_t displaced_at, moves_then;
  CANC_PEAK
} canc_track;

static inline uint32_t canc_read_field(const canc_field *field, const uint8_t *data) {
  const uint8_t *const bytes = &data[field->byte];
  uint32_t word = bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
  if (field->big_endian) {
    word = word << 24 | (word & 0xFF00u) << 8 | (word >> 8 & 0xFF00u) | word >> 24;
  }
  return word >> field->shift & field->mask;
}

/* A change in the spare bits is a carry or a neighbouring flag. Either way the signal went the short way round. */
static inline int32_t canc_step(const canc_signal *signal, uint32_t from, uint32_t to) {
  const uint32_t own = UINT32_MAX >> signal->unused_bits;
  if (signal->wraps || (from ^ to) > own) {
    return (int32_t)((to - from) << signal->unused_bits) >> signal->unused_bits;
  }
  return (int32_t)(to - from);
}

/* Senders say "not available" with all zeros or all ones. Either counts so where it is no ordinary value. */
static inline bool canc_is_absent(const canc_signal *signal, uint32_t reading) {
  const uint32_t bits = reading ^ signal->sign;
  return (bits == 0u || bits == signal->field.mask) && (reading < signal->low || reading > signal->high);
}

/* Whether training saw the signal near here. Nothing is known of how others follow it elsewhere. */
static inline bool canc_is_familiar(const canc_signal *signal, uint32_t reading) {
  const uint32_t span = signal->high - signal->low, slack = span >> 3;
  return reading - signal->low + slack <= span + 2u * slack;
}

static inline bool canc_is_rest(const canc_signal *signal, uint32_t reading) {
  return reading == signal->rests[0] || reading == signal->rests[1] || reading == signal->rests[2];
}

#endif
