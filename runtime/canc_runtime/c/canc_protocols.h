/* Sends a frame to the protocol that its ID belongs to. A frame that belongs to none stays `unusual`. */
#ifndef CANC_PROTOCOLS_H
#define CANC_PROTOCOLS_H

#include "canc_j1939.h"
#include "canc_losses.h"

/* What the spec or the training data says about one ID. */
#define CANC_IS_DIAGNOSTIC 1u
#define CANC_IS_ORDINARY 2u
#define CANC_IS_WAIVED 4u
#define CANC_IS_UNCAPPED 8u

typedef struct {
  uint32_t id;
  uint8_t flags, traits;
} canc_special_id;

typedef struct {
  const canc_special_id *ids;
  uint32_t count;
} canc_special_ids;

static inline uint32_t canc_traits(const canc_special_ids *special, const canc_frame *frame) {
  for (uint32_t index = 0u; index < special->count; index++) {
    if (special->ids[index].id == frame->id && special->ids[index].flags == (frame->flags & CANC_EXTENDED)) {
      return special->ids[index].traits;
    }
  }
  return 0u;
}

/* Returns whether the frame was diagnostic. */
static inline bool canc_route_diagnostic(const canc_diagnostic_rules *rules, canc_diagnostics *state, uint32_t traits,
                                         uint32_t now, const canc_frame *frame, canc_finding *finding) {
  const bool reserved =
      (frame->flags & CANC_EXTENDED) != 0u ? canc_is_fixed_diagnostic_id(frame->id) : canc_is_obd_id(frame->id);
  if ((traits & CANC_IS_DIAGNOSTIC) == 0u && (!reserved || (traits & CANC_IS_ORDINARY) != 0u)) {
    return false;
  }
  finding->unusual = false;
  if ((traits & CANC_IS_WAIVED) == 0u) {
    canc_diagnostics_observe(rules, state, now, frame, (traits & CANC_IS_UNCAPPED) == 0u, finding);
  }
  return true;
}

static inline void canc_route_j1939(const canc_j1939_rules *rules, canc_j1939 *state, canc_session *sessions,
                                    canc_name *first_names, uint32_t traits, uint32_t now, const canc_frame *frame,
                                    canc_finding *finding) {
  const uint32_t format = canc_j1939_format(frame->id);
  const bool waived = (traits & CANC_IS_WAIVED) != 0u;
  if ((frame->flags & CANC_EXTENDED) == 0u) {
    return;
  }
  if (format == CANC_ADDRESS_CLAIMED) {
    finding->unusual = false;
    if (!waived) {
      canc_claim_observe(rules, state, first_names, now, frame, finding);
    }
  } else if (format == CANC_TP_DATA || format == CANC_TP_CONTROL) {
    /* A waived frame still moves its session on, or the other IDs of that session would seem out of place. */
    const canc_faults before = state->faults;
    canc_transport_observe(rules, state, sessions, now, frame, finding);
    if (waived) {
      state->faults = before;
      finding->alert.rule = CANC_RULE_NONE;
    }
    /* A stranger that keeps to the protocol is still a stranger, for a later stage to report. */
    finding->unusual = !waived && rules->places[frame->id & 0xFFu] == 0u;
  }
}

/* After a loss each transfer may seem out of place once, so the faults start from none. */
static inline void canc_diagnostics_lose(canc_diagnostics *state, const canc_loss *loss) {
  if (loss->forgiven) {
    state->faults.weight = 0u;
  }
}

/* Any session may have ended and begun again unseen, so each goes on as one whose announcement was lost. */
static inline void canc_j1939_lose(canc_j1939 *state, canc_session *sessions, uint32_t count, const canc_loss *loss) {
  if (loss->forgiven) {
    state->faults.weight = 0u;
    for (uint32_t index = 0u; index < count; index++) {
      sessions[index].used = sessions[index].used && !canc_session_whole(&sessions[index]);
      sessions[index].opened = sessions[index].last - CANC_SOONEST_RETRY;
      sessions[index].packets = 0u;
      sessions[index].newest = 0u;
    }
  }
}

#endif
