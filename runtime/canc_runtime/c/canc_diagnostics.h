/* Judges ISO-TP frames with normal addressing by the service that they carry. It does not reassemble messages. */
#ifndef CANC_DIAGNOSTICS_H
#define CANC_DIAGNOSTICS_H

#include <stddef.h>

#include "canc_tolerance.h"

#define CANC_TRANSFERS 8u
#define CANC_TRANSFER_TIMEOUT 1500000u /* receivers give up after 1 s; the rest is for a logger's jitter */
#define CANC_UNANNOUNCED UINT32_MAX    /* what remains of a transfer whose first frame was not seen */
#define CANC_RESPONSE_BIT 0x40u

/* Values of canc_alert.detail, in the order of canc/protocols/causes.py. */
enum {
  CANC_MALFORMED_ISO_TP = 1,
  CANC_STRAY_CONSECUTIVE,
  CANC_MISPLACED_RESPONSE,
  CANC_REQUEST_FLOOD,
  CANC_RESPONSE_FLOOD,
  CANC_DIAGNOSTIC_CAUSES_END
};

typedef struct {
  const uint8_t *refusals;       /* for each of the 256 service bytes, 0 or the cause of refusing it */
  const uint16_t *sub_functions; /* service << 8 | sub-function, for each that is allowed despite `refusals` */
  uint32_t sub_function_count;
  uint32_t requests_a_second, other_frames_a_second;
} canc_diagnostic_rules;

typedef struct {
  uint32_t id, last, remaining; /* closed when no bytes remain */
  uint16_t refusal, request;    /* the detail and observed value of its first frame's refusal, if any */
  uint8_t next;
} canc_transfer;

typedef struct {
  canc_transfer transfers[CANC_TRANSFERS];
  canc_tally requests, other_frames;
  canc_faults faults;
} canc_diagnostics;

static inline bool canc_is_obd_id(uint32_t id) { return id - 0x7DFu <= 0x7EFu - 0x7DFu; }

static inline bool canc_is_fixed_diagnostic_id(uint32_t id) { return id >> 17 == 0x18DAu >> 1; }

static inline bool canc_carries_only_requests(const canc_frame *frame) {
  return (frame->flags & CANC_EXTENDED) != 0u ? frame->id >> 16 == 0x18DBu : frame->id - 0x7DFu <= 0x7E7u - 0x7DFu;
}

/* The open transfer on this ID, else a closed one, else null. */
static inline canc_transfer *canc_find_transfer(canc_diagnostics *state, uint32_t id, uint32_t now) {
  canc_transfer *vacant = NULL;
  for (canc_transfer *transfer = state->transfers; transfer != state->transfers + CANC_TRANSFERS; transfer++) {
    if (transfer->remaining == 0u || now - transfer->last > CANC_TRANSFER_TIMEOUT) {
      transfer->remaining = 0u;
      vacant = transfer;
    } else if (transfer->id == id) {
      return transfer;
    }
  }
  return vacant;
}

/* `message` has `size` bytes in this frame, and at least one. */
static inline void canc_judge_service(const canc_diagnostic_rules *rules, const canc_frame *frame,
                                      const uint8_t *message, uint32_t size, canc_finding *finding) {
  const uint32_t service = message[0];
  uint32_t cause = rules->refusals[service], observed = service;
  if ((service & CANC_RESPONSE_BIT) != 0u) {
    cause = cause == 0u && canc_carries_only_requests(frame) ? (uint32_t)CANC_MISPLACED_RESPONSE : cause;
  } else if (size > 1u) {
    for (uint32_t index = 0u; cause != 0u && index < rules->sub_function_count; index++) {
      if (rules->sub_functions[index] >> 8 == service) {
        observed = service << 8 | (message[1] & 0x7Fu); /* the top bit only asks for no response */
        cause = rules->sub_functions[index] == observed ? 0u : cause;
      }
    }
  }
  if (cause != 0u) {
    canc_break_for(finding, CANC_RULE_DIAGNOSTIC, (uint16_t)cause, observed, 0u);
  }
}

/* Where the message starts in a single or first frame, or 0 if the frame is malformed. `size` gets its length. */
static inline uint32_t canc_message_start(const uint8_t *data, uint32_t length, uint32_t *size) {
  if (data[0] < 0x10u) {
    const uint32_t start = length > 8u ? 2u : 1u;
    *size = data[start - 1u];
    return (start == 1u || data[0] == 0u) && *size != 0u && *size <= length - start ? start : 0u;
  }
  if (length < 8u) {
    return 0u;
  }
  *size = (uint32_t)(data[0] & 0x0Fu) << 8 | data[1];
  if (*size != 0u) {
    return *size > length - 2u ? 2u : 0u;
  }
  *size = (uint32_t)data[2] << 24 | (uint32_t)data[3] << 16 | (uint32_t)data[4] << 8 | data[5];
  return *size > 0xFFFu ? 6u : 0u;
}

static inline void canc_open_transfer(canc_diagnostics *state, uint32_t now, uint32_t id, uint32_t remaining,
                                      const canc_finding *finding) {
  canc_transfer *const transfer = canc_find_transfer(state, id, now);
  if (transfer != NULL) {
    const bool refused = finding->alert.rule != CANC_RULE_NONE;
    transfer->id = id;
    transfer->last = now;
    transfer->remaining = remaining;
    transfer->refusal = refused ? finding->alert.detail : 0u;
    transfer->request = refused ? (uint16_t)finding->alert.observed : 0u;
    transfer->next = 1u;
  }
}

static inline void canc_consecutive_frame(canc_diagnostics *state, uint32_t now, const canc_frame *frame,
                                          canc_finding *finding) {
  canc_transfer *const transfer = canc_find_transfer(state, frame->id, now);
  if (transfer == NULL) {
    return; /* there was no room for its first frame either */
  }
  const uint32_t number = frame->data[0] & 0x0Fu, carried = frame->length - 1u;
  const bool in_place = transfer->remaining != 0u && number == transfer->next;
  if (transfer->remaining == 0u) {
    transfer->id = frame->id;
    transfer->remaining = CANC_UNANNOUNCED;
    transfer->refusal = 0u;
  }
  if (in_place) {
    canc_in_place(&state->faults);
  } else if (canc_fault(&state->faults, now)) {
    canc_break_for(finding, CANC_RULE_DIAGNOSTIC, CANC_STRAY_CONSECUTIVE, frame->data[0], 0x20u | transfer->next);
  }
  if (transfer->refusal != 0u) {
    canc_break_for(finding, CANC_RULE_DIAGNOSTIC, transfer->refusal, transfer->request, 0u);
  }
  transfer->last = now;
  transfer->next = (uint8_t)((number + 1u) & 0x0Fu);
  transfer->remaining -= carried < transfer->remaining ? carried : transfer->remaining;
}

static inline void canc_diagnostics_observe(const canc_diagnostic_rules *rules, canc_diagnostics *state, uint32_t now,
                                            const canc_frame *frame, bool capped, canc_finding *finding) {
  const uint32_t length = (frame->flags & CANC_REMOTE) != 0u ? 0u : frame->length;
  const uint32_t first = length != 0u ? frame->data[0] : 0u;
  uint32_t size = 0u;
  const uint32_t start = length >= 2u && first < 0x20u ? canc_message_start(frame->data, length, &size) : 0u;
  bool is_request = false;
  if (start != 0u) {
    const uint32_t here = size < length - start ? size : length - start;
    is_request = (frame->data[start] & CANC_RESPONSE_BIT) == 0u;
    canc_judge_service(rules, frame, frame->data + start, here, finding);
    canc_open_transfer(state, now, frame->id, size - here, finding); /* a single frame ends any earlier one */
    canc_in_place(&state->faults);
  } else if (length >= 2u && first >> 4 == 2u) {
    canc_consecutive_frame(state, now, frame, finding);
  } else if (length < 3u || first - 0x30u > 2u) { /* flow control says continue, wait or overflow */
    canc_break_for(finding, CANC_RULE_DIAGNOSTIC, CANC_MALFORMED_ISO_TP, first, 0u);
  }
  if (capped && is_request) {
    canc_tally_add(&state->requests, now, rules->requests_a_second, finding, CANC_RULE_RATE, CANC_REQUEST_FLOOD);
  } else if (capped) {
    canc_tally_add(&state->other_frames, now, rules->other_frames_a_second, finding, CANC_RULE_RATE,
                   CANC_RESPONSE_FLOOD);
  }
}

#endif
