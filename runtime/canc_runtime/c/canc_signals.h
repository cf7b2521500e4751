/* Follows signals from frame to frame, for the rules in canc_plausibility.h.
 *
 * A learned field may lack top bits that never changed in training. So the rules look at how far a signal has moved,
 * which a carry out of the field does not upset, and hardly ever at where it stands. */
#ifndef CANC_SIGNALS_H
#define CANC_SIGNALS_H

#include "canc_finding.h"

/* canc_plausibility_probe.h defines these, to measure how near each check comes to its limit. */
#ifndef CANC_MEASURE
#define CANC_PEAK(name)
#define CANC_MEASURE(peak, observed, scale, patience) ((void)0)
#define CANC_LONE_LIMIT(signal) ((signal)->lone_jump)
#endif

/* Expanded where it is called, a function reads its constant tables at compile time, which halves its instructions.
 * The probe has hundreds of signals, and would only take longer to compile. */
#if defined(__GNUC__) && !defined(CANC_PLAUSIBILITY_PROBE_H)
#define CANC_EXPANDED static inline __attribute__((always_inline))
#else
#define CANC_EXPANDED static CANC_SELDOM
#endif

#define CANC_WORD_BYTES 4u
#define CANC_MOST_ERROR 0x10000000 /* sums of a few such fit an int32_t */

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
  int32_t notable;       /* no shorter step reaches any of the next three limits */
  int32_t stir;          /* a longer step is rare, and shows that something is happening to the vehicle */
  int32_t jump;          /* the longest step, beyond its pace */
  int32_t lone_jump;     /* the longest while nothing else stirs, beyond three times the steps around it */
  int32_t slew;          /* how far it can go in about a second */
  uint16_t first_freeze; /* its freeze checks */
  uint16_t pause;        /* the frames without a change after which it is standing */
  uint16_t patience;     /* and after which it can be called frozen */
  uint16_t beat_detail;
  uint8_t freezes;
  uint8_t beat;          /* if not 0, it changes only in every so many frames */
  uint8_t beat_slack;
  uint8_t unused_bits;   /* 32 less the signal's own bits */
  bool wraps;            /* it goes from its top to its bottom the short way */
  bool circles;          /* and did so in training, as an odometer does */
  bool snaps;            /* it may jump to and from its rests */
} canc_signal;

/* The places in canc_track.progress. All three wrap. */
enum { CANC_POSITION, CANC_MOVES, CANC_FRAMES };

typedef struct {
  uint32_t reading;
  uint32_t progress[3];            /* the sum of its steps, how many were not zero, and how many there were */
  uint32_t moved_in, earlier_move; /* the last two frames in which it changed */
  int32_t pace;                    /* the longest recent step, fading */
  int32_t displacement;            /* from its last believable reading, or 0 */
  int32_t around;                  /* the longest step near a suspected jump */
  uint32_t displaced_at;
  uint32_t missed_in;              /* the last frame in which it changed off its beat */
  uint8_t last_miss;
  bool suspected;                  /* the displacement is not yet known to be a lone jump */
  bool has_moved;                  /* since it was displaced */
  CANC_PEAK(peak)
  CANC_PEAK(lone_peak)
  CANC_PEAK(beat_peak)
} canc_track;

static inline int32_t canc_clamp(int32_t value, int32_t most) {
  return value > most ? most : value < -most ? -most : value;
}

CANC_EXPANDED uint32_t canc_read_field(const canc_field *field, const uint8_t *data) {
  const uint8_t *const bytes = &data[field->byte];
  uint32_t word = bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
  if (field->big_endian) {
    word = word << 24 | (word & 0xFF00u) << 8 | (word >> 8 & 0xFF00u) | word >> 24;
  }
  return word >> field->shift & field->mask;
}

/* The payload, or a copy in `spare` if it is too short to read a word from. */
static inline const uint8_t *canc_padded(const canc_frame *frame, uint8_t spare[CANC_WORD_BYTES]) {
  if (frame->length >= CANC_WORD_BYTES) {
    return frame->data;
  }
  for (uint32_t byte = 0u; byte < CANC_WORD_BYTES; byte++) {
    spare[byte] = byte < frame->length ? frame->data[byte] : 0u;
  }
  return spare;
}

/* A change in the spare bits is a carry or a neighbouring flag. Either way the signal went the short way round. */
CANC_EXPANDED int32_t canc_step(const canc_signal *signal, uint32_t from, uint32_t to) {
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

/* After a long step or a gap, the short way round may have been the wrong one. */
static inline void canc_anchor(const canc_signal *signal, canc_track *track, uint32_t reading) {
  if (!signal->circles && canc_is_familiar(signal, reading)) {
    track->progress[CANC_POSITION] = reading;
  }
}

CANC_EXPANDED bool canc_is_rest(const canc_signal *signal, uint32_t reading) {
  return reading == signal->rests[0] || reading == signal->rests[1] || reading == signal->rests[2];
}

#endif
