/* Holds the latest value of each watched signal, and says when a row of them is due.
 *
 * A held value would hide a sender that has stopped, or one that floods. So a signal in either state reads outside its
 * range, below for silence and above for a flood. It climbs there as a sawtooth, so that a model that looks only at
 * changes sees it for as long as it lasts. */
#ifndef CANC_SAMPLER_H
#define CANC_SAMPLER_H

#include "canc_clock.h"
#include "canc_signals.h"

/* A value and this many spans are still exact as a float. */
#define CANC_LARGEST_HELD 0x100000
#define CANC_SAWTOOTH_ROWS 8
/* Rows wait no longer than this for a signal's first frame. */
#define CANC_LONGEST_FIRST_WAIT (2u * CANC_SECOND)

typedef struct {
  canc_clock clock;  /* of all buses together */
  uint32_t now;      /* in which a silence of all the buses lasts one period at most */
  uint32_t phase;
  bool due, waiting; /* for a row, and for a signal's first frame */
  bool started;
  bool settled;      /* the first wait is over */
} canc_sampler;

typedef struct {
  int32_t value;
  uint32_t seen_at;
  uint32_t debt; /* in microseconds: frames add to it, and time pays it off */
  int8_t spans;  /* how far out of its range it reads */
  bool seen, flooded;
} canc_held;

static inline bool canc_is_stream(const canc_frame *frame, uint32_t bus, uint32_t extended, uint32_t id) {
  return frame->id == id && frame->bus == bus && (frame->flags & (CANC_EXTENDED | CANC_REMOTE)) == extended;
}

static inline void canc_sampler_advance(canc_sampler *sampler, uint64_t time_us, uint32_t period) {
  if (CANC_RARELY(!sampler->started)) {
    canc_clock_start(&sampler->clock, time_us);
    sampler->started = true;
  }
  canc_clock_advance(&sampler->clock, time_us);
  const uint32_t gap = sampler->clock.gap < period ? sampler->clock.gap : period;
  sampler->now += gap;
  sampler->phase += gap;
  sampler->due = sampler->phase >= period;
  if (sampler->due) {
    sampler->phase -= period;
    sampler->waiting = false;
    sampler->settled = sampler->settled || sampler->now >= CANC_LONGEST_FIRST_WAIT;
  }
}

/* How far a reading is from `origin`, without its lowest bits. */
static inline int32_t canc_fit_held(uint64_t reading, uint64_t origin, uint32_t dropped) {
  const bool below = reading < origin;
  const uint64_t distance = (below ? origin - reading : reading - origin) >> dropped;
  const int32_t size = distance < (uint64_t)CANC_LARGEST_HELD ? (int32_t)distance : CANC_LARGEST_HELD;
  return below ? -size : size;
}

static inline void canc_hold(canc_held *held, uint32_t now, uint32_t cost, uint32_t most_debt, int32_t value) {
  const uint32_t paid = now - held->seen_at;
  const uint32_t debt = (held->debt > paid ? held->debt - paid : 0u) + cost;
  held->flooded = held->flooded || debt > most_debt;
  held->debt = debt < most_debt ? debt : most_debt;
  held->seen_at = now;
  held->seen = true;
  held->value = value;
}

/* Call once for each row that is due. */
static inline void canc_judge_held(canc_held *held, canc_sampler *sampler, uint32_t longest_silence) {
  const bool silent = sampler->now - held->seen_at > longest_silence;
  if (silent) {
    held->seen_at = sampler->now - longest_silence - 1u; /* or the clock would come round to it */
  } else if (!held->seen && !sampler->settled) {
    sampler->waiting = true;
  }
  const int32_t tooth = (held->spans < 0 ? -held->spans : held->spans) % CANC_SAWTOOTH_ROWS + 1;
  held->spans = (int8_t)(silent ? -tooth : held->flooded ? tooth : 0);
  held->flooded = false;
}

static inline float canc_held_feature(const canc_held *held, int32_t usual, int32_t span) {
  return (float)((held->seen ? held->value : usual) + held->spans * span);
}

#endif
