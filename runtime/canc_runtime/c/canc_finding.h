/* What a stage of rules made of one frame. */
#ifndef CANC_FINDING_H
#define CANC_FINDING_H

#include "canc_alarms.h"

#define CANC_UNKNOWN_SLOT 0xFFFFu

typedef struct {
  canc_alert alert;     /* its rule is CANC_RULE_NONE if every rule holds */
  uint16_t blames_back; /* if not 0, the alert is about an earlier frame and this one is sound */
  bool unusual;         /* no rule is broken, yet `pass if clean` must not pass it */
  /* A profile sets the rest, for the stages after it. */
  bool accepted;        /* a data frame of a known ID and length, taken as its sender's own */
  bool settling;        /* its bus is starting up or shutting down */
  uint16_t slot;        /* the ID's place in the profile's messages, if accepted */
} canc_finding;

static inline void canc_finding_start(canc_finding *finding, uint8_t stage) {
  finding->alert.rule = CANC_RULE_NONE;
  finding->alert.stage = stage;
  finding->alert.label = CANC_ANOMALY;
  finding->alert.detail = 0u;
  finding->alert.observed = 0;
  finding->alert.limit = 0;
  finding->slot = CANC_UNKNOWN_SLOT;
  finding->blames_back = 0u;
  finding->unusual = false;
  finding->accepted = false;
  finding->settling = false;
}

static inline void canc_break(canc_finding *finding, uint8_t rule, int32_t observed, int32_t limit) {
  finding->alert.rule = rule;
  finding->alert.observed = observed;
  finding->alert.limit = limit;
}

static inline void canc_apply_mode(const canc_alarms *alarms, canc_finding *finding) {
  if (canc_is_waived(alarms, finding->alert.rule)) {
    finding->alert.rule = CANC_RULE_NONE;
    finding->blames_back = 0u;
  }
}

static inline bool canc_is_clean(const canc_finding *finding) {
  return finding->alert.rule == CANC_RULE_NONE && !finding->unusual;
}

static inline int32_t canc_abs(int32_t value) { return value < 0 ? -value : value; }

#endif
