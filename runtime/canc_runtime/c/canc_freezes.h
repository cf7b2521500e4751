/* Finds a signal that stands still while its witness, which may be itself, makes progress. */
#ifndef CANC_FREEZES_H
#define CANC_FREEZES_H

#include "canc_signals.h"

typedef struct {
  int32_t limit;
  uint16_t witness, detail;
  uint8_t measure; /* a place in canc_track.progress */
} canc_freeze;

typedef struct {
  uint32_t mark; /* the witness's progress when the signal stopped */
  uint32_t raised_at;
  int32_t observed; /* 0 until the limit is passed */
  CANC_PEAK(peak)
} canc_stillness;

/* Only a signal that was lively can stop short. At the ends of what training saw, it may be against a stop. */
CANC_EXPANDED bool canc_stopped_short(const canc_signal *signal, const canc_track *track) {
  return track->reading > signal->low && track->reading < signal->high && !canc_is_rest(signal, track->reading) &&
         track->moved_in - track->earlier_move <= 2u * signal->pause;
}

/* Whether the freeze is broken, when its signal has stood for `frames`, which is at least its pause. */
static inline bool canc_is_frozen(const canc_freeze *freeze, canc_stillness *stillness, const canc_signal *signals,
                                  const canc_track *tracks, uint32_t frames, uint32_t pause, uint32_t hold,
                                  uint32_t now) {
  const canc_track *const witness = &tracks[freeze->witness];
  if (frames == pause) {
    stillness->mark = witness->progress[freeze->measure];
    stillness->observed = 0;
  }
  if (frames < 2u * pause) {
    return false;
  }
  if (canc_is_familiar(&signals[freeze->witness], witness->reading)) {
    const int32_t gone = canc_clamp((int32_t)(witness->progress[freeze->measure] - stillness->mark), CANC_MOST_ERROR);
    CANC_MEASURE(stillness->peak, canc_abs(gone), 1, 1);
    if (canc_abs(gone) > freeze->limit && canc_abs(gone) > stillness->observed) {
      stillness->raised_at = stillness->observed == 0 ? now : stillness->raised_at;
      stillness->observed = canc_abs(gone);
    }
  }
  return stillness->observed != 0 && now - stillness->raised_at <= hold;
}

#endif
