/* Counts the matches of shadow signatures in step, and turns them into status events in poll.
 *
 * They use no episode, no place in the queue and none of the limiter's allowance, so they cannot crowd out an alarm.
 * A table gives at most four such events a second, and a signature one a round. What waits is counted, not lost. */
#ifndef CANC_SHADOW_H
#define CANC_SHADOW_H

#include "canc_alarms.h"

#define CANC_SHADOW_GAP 250000u

/* One for each signature. Step writes the frame only while poll has nothing to read. */
typedef struct {
  volatile uint64_t time_us;
  volatile uint32_t id;
  volatile uint32_t matches; /* step writes this */
  volatile uint32_t told;    /* poll writes this */
  volatile uint8_t bus, flags;
} canc_trial;

/* Only poll touches this. It visits the trials in rounds, which start at least a second apart. */
typedef struct {
  uint32_t looked_at, started_at;
  uint32_t visited;
} canc_shadow_round;

/* `signature` counts from 1, and is 0 for none. */
CANC_SELDOM static void canc_note_shadow(canc_trial *trials, uint32_t count, uint32_t signature,
                                         const canc_frame *frame) {
  if (signature - 1u >= count) {
    return;
  }
  canc_trial *const trial = &trials[signature - 1u];
  const uint32_t matches = trial->matches;
  if (matches == trial->told) {
    trial->time_us = frame->time_us;
    trial->id = frame->id;
    trial->bus = frame->bus;
    trial->flags = frame->flags;
  }
  trial->matches = matches + 1u;
}

/* True if a trial from `first` on has matches to tell, which are then in `out`. */
static inline bool canc_take_shadow(canc_trial *trials, uint32_t count, uint8_t stage, uint32_t first,
                                    canc_event *out) {
  for (uint32_t place = 0u; place < count; place++) {
    canc_trial *const trial = &trials[place];
    const uint32_t matches = trial->matches, told = trial->told;
    if (matches != told && place >= first) {
      const uint64_t time_us = trial->time_us;
      *out = canc_status(time_us, CANC_RULE_SHADOW, trial->bus, 0u, 0u);
      out->id = trial->id;
      out->flags = trial->flags;
      out->frames = matches - told;
      out->stage = stage;
      out->detail = (uint16_t)(place + 1u);
      trial->told = matches;
      return true;
    }
  }
  return false;
}

static inline bool canc_shadow_poll(canc_shadow_round *round, canc_trial *trials, uint32_t count, uint8_t stage,
                                    uint64_t now_us, canc_event *out) {
  const uint32_t now = (uint32_t)now_us;
  if (!CANC_RARELY(!canc_within(now, round->looked_at, CANC_SHADOW_GAP))) {
    return false;
  }
  round->looked_at = now;
  if (round->visited >= count) {
    if (canc_within(now, round->started_at, CANC_SECOND)) {
      return false;
    }
    round->started_at = now;
    round->visited = 0u;
  }
  const bool has_event = canc_take_shadow(trials, count, stage, round->visited, out);
  round->visited = has_event ? out->detail : count;
  return has_event;
}

#endif
