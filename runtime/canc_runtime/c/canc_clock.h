/* One clock a bus: 32 bits of microseconds that never step back, whatever the timestamps do. */
#ifndef CANC_CLOCK_H
#define CANC_CLOCK_H

#include "canc.h"
#include "canc_compiler.h"

/* Longer gaps count as this long, which keeps every difference of clock readings inside an int32_t. */
#define CANC_LONGEST_GAP 600000000u
/* A smaller step back is frames out of order; a larger one is a clock that was reset. */
#define CANC_REORDER_WINDOW 100000u

typedef struct {
  uint64_t newest_us;
  volatile uint32_t newest_low; /* the low half of newest_us, which poll can read in one access */
  volatile uint32_t now;
  uint32_t gap;                 /* between the last two frames */
} canc_clock;

static inline void canc_clock_start(canc_clock *clock, uint64_t now_us) {
  clock->newest_us = now_us;
  clock->newest_low = (uint32_t)now_us;
}

static inline void canc_clock_advance(canc_clock *clock, uint64_t time_us) {
  const uint64_t ahead = time_us - clock->newest_us;
  uint32_t gap = (uint32_t)ahead;
  if (CANC_RARELY(ahead > CANC_LONGEST_GAP)) {
    if (ahead >= UINT64_MAX - CANC_REORDER_WINDOW) {
      clock->gap = 0u;
      return;
    }
    gap = (ahead >> 63) != 0u ? 0u : CANC_LONGEST_GAP;
  }
  clock->gap = gap;
  clock->now = clock->now + gap; /* C++20 warns of += on a volatile */
  canc_clock_start(clock, time_us);
}

/* Whether two times lie within `span` of each other, in either order. */
static inline bool canc_within(uint32_t first, uint32_t second, uint32_t span) {
  return (first - second) < span || (second - first) < span;
}

#endif
