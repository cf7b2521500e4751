/* Many signals are computed less often than they are sent, so they can change only in every so many frames. */
#ifndef CANC_BEATS_H
#define CANC_BEATS_H

#include "canc_signals.h"

#define CANC_BEATS_REMEMBERED 40u

/* How many frames off the beat a change is, `spacing` frames after the last. A lost frame or a sender's restart moves
 * the beat once, so this gives the lesser of this miss and the one before it. */
static inline int32_t canc_miss_beat(const canc_signal *signal, canc_track *track, uint32_t spacing) {
  const uint32_t beat = signal->beat, late = spacing % beat;
  const uint32_t miss = spacing > CANC_BEATS_REMEMBERED * beat ? 0u : late < beat - late ? late : beat - late;
  if (miss == 0u) {
    return 0;
  }
  const uint32_t frame = track->progress[CANC_FRAMES];
  const uint32_t earlier = frame - track->missed_in <= CANC_BEATS_REMEMBERED * beat ? track->last_miss : 0u;
  track->missed_in = frame;
  track->last_miss = (uint8_t)miss;
  return (int32_t)(miss < earlier ? miss : earlier);
}

#endif
