/* Finds steps that a signal cannot make, and follows it for as long as it stays displaced.
 *
 * Real jumps come in company: a gear change or a fuel cut shakes several signals at once. So a step that stands alone,
 * with calm before it, after it and in every other signal, has a much lower limit. It is judged a moment later. */
#ifndef CANC_JUMPS_H
#define CANC_JUMPS_H

#include "canc_signals.h"

#define CANC_CALM_FACTOR 3

/* When signals last made rare steps. */
typedef struct {
  const canc_signal *latest;
  uint32_t latest_at;
  uint32_t other_at; /* for any signal but `latest` */
} canc_stirs;

static inline void canc_note_stir(canc_stirs *stirs, const canc_signal *signal, uint32_t now) {
  if (stirs->latest != signal) {
    stirs->latest = signal;
    stirs->other_at = stirs->latest_at;
  }
  stirs->latest_at = now;
}

static inline bool canc_may_jump(const canc_signal *signal, uint32_t from, uint32_t to) {
  const bool leaves = canc_is_rest(signal, from), arrives = canc_is_rest(signal, to);
  return !canc_is_familiar(signal, from) || canc_is_absent(signal, from) || canc_is_absent(signal, to) ||
         (signal->snaps ? leaves || arrives : leaves && arrives);
}

static inline void canc_displace(canc_track *track, int32_t step, uint32_t now, bool suspected) {
  track->displacement = step;
  track->displaced_at = now;
  track->around = track->pace;
  track->suspected = suspected;
  track->has_moved = false;
}

/* A step that is notable, or any step of a displaced signal. `track` still has the reading before it. */
static inline void canc_judge_step(const canc_signal *signal, canc_track *track, canc_stirs *stirs, uint32_t reading,
                                   int32_t step, uint32_t now) {
  const int32_t size = canc_abs(step), was = track->displacement;
  if (size > signal->stir) {
    canc_note_stir(stirs, signal, now);
  }
  if (was != 0 && !track->suspected) {
    track->displacement = canc_clamp(was + step, CANC_MOST_ERROR);
    track->has_moved = true;
    if (size > canc_abs(was) / 4 + track->around && canc_abs(track->displacement) < canc_abs(was)) {
      track->displacement = 0; /* it jumped back, to wherever the truth has gone meanwhile */
    }
    return;
  }
  if (!canc_may_jump(signal, track->reading, reading)) {
    CANC_MEASURE(track->peak, size - track->pace, 1, 1);
    const bool impossible = size - track->pace > signal->jump;
    const bool lone = size - CANC_CALM_FACTOR * track->pace > CANC_LONE_LIMIT(signal) && size > canc_abs(was);
    if (impossible || lone) {
      canc_displace(track, step, now, !impossible);
      return;
    }
  }
  track->has_moved = true;
  track->around = size > track->around ? size : track->around;
}

/* Whether a suspected jump turned out to be alone, `wait` before it and since. */
static inline bool canc_confirm_jump(const canc_signal *signal, canc_track *track, const canc_stirs *stirs,
                                     uint32_t wait, uint32_t now) {
  const uint32_t stirred_at = stirs->latest == signal ? stirs->other_at : stirs->latest_at;
  if (canc_within(now, stirred_at, now - track->displaced_at + wait)) {
    return false;
  }
  const int32_t excess = canc_abs(track->displacement) - CANC_CALM_FACTOR * track->around;
  CANC_MEASURE(track->lone_peak, excess, 1, 1);
  return excess > signal->lone_jump;
}

/* A signal stays displaced until it jumps back, or until it is moving and has had time to get where it is. */
static inline bool canc_is_displaced(const canc_signal *signal, canc_track *track, const canc_stirs *stirs,
                                     uint32_t reading, uint32_t wait, uint32_t hold, uint32_t now) {
  const uint32_t elapsed = now - track->displaced_at;
  bool displaced;
  if (track->suspected) {
    if (elapsed < wait) {
      return false;
    }
    track->suspected = false;
    displaced = canc_confirm_jump(signal, track, stirs, wait, now);
  } else {
    const bool stuck = !track->has_moved && !canc_is_rest(signal, reading);
    const int64_t reach = (int64_t)((uint64_t)(uint32_t)signal->slew * elapsed >> 20);
    displaced = elapsed <= hold && (stuck || canc_abs(track->displacement) > reach);
  }
  if (!displaced) {
    track->displacement = 0;
  }
  return displaced;
}

#endif
