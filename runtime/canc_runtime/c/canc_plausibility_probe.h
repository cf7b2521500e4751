/* The plausibility rules, with each check recording the most that it has seen. Only training uses this. */
#ifndef CANC_PLAUSIBILITY_PROBE_H
#define CANC_PLAUSIBILITY_PROBE_H

#define CANC_LONGEST_PATIENCE 8

typedef struct {
  float highest;
  float recent[CANC_LONGEST_PATIENCE];
} canc_peak;

/* Records the least of the last `patience` scores, since an alarm needs all of them to be over the limit. */
static inline void canc_measure(canc_peak *peak, float score, int patience) {
  float least = score;
  for (int index = patience - 1; index > 0; index--) {
    peak->recent[index] = peak->recent[index - 1];
    least = peak->recent[index] < least ? peak->recent[index] : least;
  }
  peak->recent[0] = score;
  peak->highest = least > peak->highest ? least : peak->highest;
}

static inline float canc_take_peak(canc_peak *peak) {
  const float highest = peak->highest;
  peak->highest = 0.0f;
  return highest;
}

#define CANC_LONE_LIMIT(signal) 0 /* every step is suspected, and none confirmed */
#define CANC_PEAK(name) canc_peak name;
#define CANC_MEASURE(peak, observed, scale, patience) \
  canc_measure(&(peak), (float)(observed) / (float)(scale), patience)

#include "canc_plausibility.h"

#endif
