/* Matches frames against the signatures of known attacks.
 *
 * A table is one block of plain data, whose size depends on its capacity alone. The matcher trusts it, so one from
 * outside must come through canc_signature_section.h. Whoever swaps it for another must zero the progress too. */
#ifndef CANC_SIGNATURES_H
#define CANC_SIGNATURES_H

#include "canc_gate.h"

#define CANC_NO_MATCH 0u

/* The gates lie in `words`. Each has a stretch of `lists`, with the places of the patterns that its frames could fit,
 * highest first. */
#define CANC_SIGNATURE_TABLE(capacity)      \
  struct {                                  \
    canc_roots roots;                       \
    uint32_t words[18u * (capacity) + 16u]; \
    canc_pattern patterns[capacity];        \
    uint16_t lists[4u * (capacity)];        \
  }

#define CANC_COUNT_OF(array) ((uint32_t)(sizeof(array) / sizeof((array)[0])))

/* Every frame goes through the first, and through the second only if that is true. The second gives CANC_NO_MATCH, or
 * a number for the two macros below. */
#define CANC_GATE_STOPS(table, progress, frame) canc_gate_stops(&(table)->roots, (table)->words, progress, frame)
#define CANC_WALK(table, progress, frame)                                                        \
  canc_walk((table)->words[canc_root(&(table)->roots, frame) - CANC_FIRST_ROOT], (table)->lists, \
            (table)->patterns, CANC_COUNT_OF((table)->patterns), progress, frame)


/* The first live and the first shadow signature that the frame completed, each as a word for canc_report_match. */
#define CANC_LIVE_WORD(table, match) canc_match_word((table)->patterns, (match) & 0xFFFFu)
#define CANC_SHADOW_WORD(table, match) canc_match_word((table)->patterns, (match) >> 16)

enum canc_role { CANC_COUNTED, CANC_ALONE, CANC_FIRST_STEP, CANC_MIDDLE_STEP, CANC_LAST_STEP };

typedef struct {
  canc_masked low, high; /* bytes 0 to 3 and 4 to 7, the first in the lowest bits */
} canc_payload_bits;

/* Signatures lie in the order of their priority, and the steps of a sequence side by side. */
typedef struct {
  canc_payload_bits payload;
  canc_masked id, header;
  uint32_t span; /* the signature's time, and CANC_LEAD more */
  uint32_t more_than;
  uint16_t signature; /* from 1 */
  uint8_t label;
  uint8_t role;
  uint8_t shadow;        /* 0 or 1 */
  uint8_t reach;         /* the bytes that the frame must have */
  canc_payload_bits far; /* if those are more than eight, the last eight */
} canc_pattern;

static inline bool canc_has_payload(const canc_payload_bits *bits, uint32_t low, uint32_t high) {
  return (low & bits->low.mask) == bits->low.value && (high & bits->high.mask) == bits->high.value;
}

static inline bool canc_is_on_id(const canc_frame *frame, uint32_t bus, uint32_t extended, uint32_t id) {
  return frame->id == id && frame->bus == bus && (frame->flags & CANC_EXTENDED) == extended;
}

/* Takes in a frame that fits the pattern. Returns whether it completes the signature. */
static inline bool canc_advance(const canc_pattern *pattern, canc_progress *progress, uint64_t now_us) {
  if (pattern->role == CANC_COUNTED) {
    return canc_is_too_many(progress, pattern->span, pattern->more_than, now_us);
  }
  if (pattern->role <= CANC_FIRST_STEP) {
    canc_open(progress, 1u, now_us);
    return pattern->role == CANC_ALONE;
  }
  if (!canc_is_open(&progress[-1], pattern->span, now_us)) {
    return false;
  }
  progress->opened_us = progress[-1].opened_us;
  progress->left = 1u;
  return pattern->role == CANC_LAST_STEP;
}

/* For a frame that has the pattern's first eight bytes. */
static inline bool canc_completes(const canc_pattern *pattern, canc_progress *progress, const canc_frame *frame) {
  if ((frame->id & pattern->id.mask) != pattern->id.value ||
      (canc_header(frame) & pattern->header.mask) != pattern->header.value || frame->length < pattern->reach) {
    return false;
  }
  if (pattern->reach > 8u) {
    const uint8_t *const last = &frame->data[pattern->reach - 8u];
    if (!canc_has_payload(&pattern->far, canc_word(last), canc_word(&last[4]))) {
      return false;
    }
  }
  return canc_advance(pattern, progress, frame->time_us);
}

/* Compares the frame in full with each pattern in a gate's list. Going down, it meets a sequence's later steps first,
 * and so takes at most one. Each half of the result is 1 + the lowest place completed, live or shadow, or 0. */
CANC_SELDOM static uint32_t canc_walk(uint32_t list, const uint16_t *lists, const canc_pattern *patterns,
                                      uint32_t capacity, canc_progress *progress, const canc_frame *frame) {
  const uint16_t *const places = &lists[list & 0xFFFFu];
  const volatile uint32_t listed = list >> 16; /* or the two tests merge into one, whose bound is not evident */
  uint32_t low, high, live = 0u, shadow = 0u;
  canc_first_words(frame, &low, &high);
  for (uint32_t met = 0u; met < capacity; met++) {
    if (met >= listed) {
      break;
    }
    const uint32_t place = places[met];
    const canc_pattern *const pattern = &patterns[place];
    if (CANC_RARELY(canc_has_payload(&pattern->payload, low, high)) &&
        canc_completes(pattern, &progress[place], frame)) {
      live = pattern->shadow == 0u ? place + 1u : live;
      shadow = pattern->shadow != 0u ? place + 1u : shadow;
    }
  }
  return live | shadow << 16;
}

/* A match as one word, which is 0 for none. */
static inline uint32_t canc_match_word(const canc_pattern *patterns, uint32_t number) {
  return number == 0u ? 0u : patterns[number - 1u].signature | (uint32_t)patterns[number - 1u].label << 16;
}

static inline void canc_report_match(uint32_t word, canc_finding *finding) {
  finding->alert.rule = word != 0u ? CANC_RULE_SIGNATURE : CANC_RULE_NONE;
  finding->alert.detail = (uint16_t)word;
  finding->alert.label = (uint8_t)(word >> 16);
  finding->unusual = true; /* an attack without a signature matches none either */
}

#endif
