/* Two counters that tell a logger's losses and a busy tester from an attack. */
#ifndef CANC_TOLERANCE_H
#define CANC_TOLERANCE_H

#include "canc_finding.h"

typedef struct {
  uint32_t since, count;
} canc_tally;

/* Counts a frame, and breaks `rule` if its second already holds `limit` of them. */
static inline void canc_tally_add(canc_tally *tally, uint32_t now, uint32_t limit, canc_finding *finding, uint8_t rule,
                                  uint16_t cause) {
  if (now - tally->since >= CANC_SECOND) {
    tally->since = now;
    tally->count = 0u;
  }
  if (++tally->count > limit && finding->alert.rule == CANC_RULE_NONE) {
    canc_break(finding, rule, (int32_t)tally->count, (int32_t)limit);
    finding->alert.detail = cause;
  }
}

/* A frame out of place may follow a lost one, so it is only a fault. Each frame in place earns back part of one. */
#define CANC_FAULT_WEIGHT 4u
#define CANC_MOST_FAULTS 8u
#define CANC_FAULT_MEMORY (10u * CANC_SECOND)

typedef struct {
  uint32_t last, weight;
} canc_faults;

/* Returns whether there are now too many. */
static inline bool canc_fault(canc_faults *faults, uint32_t now) {
  const uint32_t most = CANC_MOST_FAULTS * CANC_FAULT_WEIGHT;
  const uint32_t before = now - faults->last < CANC_FAULT_MEMORY ? faults->weight : 0u;
  faults->last = now;
  faults->weight = (before < most ? before : most) + CANC_FAULT_WEIGHT;
  return faults->weight > most;
}

static inline void canc_in_place(canc_faults *faults) {
  if (faults->weight != 0u) {
    faults->weight--;
  }
}

static inline void canc_break_for(canc_finding *finding, uint8_t rule, uint16_t cause, uint32_t observed,
                                  uint32_t limit) {
  canc_break(finding, rule, (int32_t)observed, (int32_t)limit);
  finding->alert.detail = cause;
}

#endif
