/* Matches frames against the signatures of known attacks.
 *
 * A table is one block of plain data, whose size depends on its capacity alone: patterns, roots and cells. The matcher
 * trusts it. Whoever swaps it for another must zero the progress too. A frame meets each pattern at most once. */
#ifndef CANC_SIGNATURES_H
#define CANC_SIGNATURES_H

#include "canc_finding.h"

#define CANC_ROOTS 2048u
#define CANC_NO_MATCH 0xFFFFFFFFu

/* A cell above 0 is 1 + the place of a pattern to compare, and the next cell follows. One below CANC_CELL_JUMP
 * names four bits of the frame, which choose among the next 16 cells. They hold the places of cells to go on from. */
#define CANC_CELL_END 0
#define CANC_CELL_JUMP (-1) /* to the place in the next cell */

typedef struct {
  uint16_t shift;             /* of the 11 bits of the ID that choose a start */
  int16_t starts[CANC_ROOTS]; /* places of cells, or 0 */
} canc_roots;

typedef struct {
  uint32_t value, mask;
} canc_bits;

enum canc_role { CANC_COUNTED, CANC_ALONE, CANC_FIRST_STEP, CANC_MIDDLE_STEP, CANC_LAST_STEP };

/* Signatures lie in the order of their priority, and the steps of a sequence side by side. */
typedef struct {
  canc_bits low, high; /* payload bytes 0 to 3 and 4 to 7, the first in the lowest bits */
  canc_bits id, header;
  uint32_t within, more_than;
  uint16_t signature; /* from 1 */
  uint8_t label;      /* a place in the stage's classes */
  uint8_t role;
  uint8_t reach;     /* the bytes that the frame must have */
  uint8_t far_start; /* the bytes from here up to `reach` lie past the eighth */
  uint8_t far_value[8], far_mask[8];
} canc_pattern;

/* One for each pattern: a rate's open window, or the latest attempt at a sequence that got this far. */
typedef struct {
  uint64_t closes_us;
  uint32_t frames;
} canc_progress;

static inline bool canc_has_bits(const canc_bits *bits, uint32_t word) { return (word & bits->mask) == bits->value; }

static inline uint32_t canc_header(const canc_frame *frame) {
  return frame->bus | (uint32_t)frame->flags << 8 | (uint32_t)frame->length << 16;
}

static inline bool canc_is_stream(const canc_frame *frame, uint32_t bus, uint32_t extended, uint32_t id) {
  return frame->id == id && frame->bus == bus && (frame->flags & CANC_EXTENDED) == extended;
}

static inline uint32_t canc_word_at(const uint8_t *bytes) {
  return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* Reads nothing past the frame's length. What stands in for those bytes is arbitrary, since `reach` rules them out. */
static inline void canc_first_words(const canc_frame *frame, uint32_t *low, uint32_t *high) {
  const uint32_t length = frame->length;
  const uint8_t *const data = frame->data;
  *low = *high = 0u;
  if (CANC_RARELY((frame->flags & (CANC_REMOTE | CANC_ERROR)) != 0u)) {
    return;
  }
  if (length >= 8u) {
    *low = canc_word_at(data);
    *high = canc_word_at(data + 4);
  } else if (length >= 4u) {
    *low = canc_word_at(data);
    *high = canc_word_at(data + length - 4u) >> (0u - 8u * length) % 32u;
  } else if (length != 0u) {
    *low = data[0] | (uint32_t)data[length / 2u] << 8 | (uint32_t)data[length - 1u] << 16;
  }
}

static inline bool canc_has_far_bytes(const canc_pattern *pattern, const canc_frame *frame) {
  if (frame->length < pattern->reach) {
    return false;
  }
  for (uint32_t at = pattern->far_start; CANC_RARELY(at < pattern->reach); at++) {
    if ((frame->data[at] & pattern->far_mask[at - pattern->far_start]) != pattern->far_value[at - pattern->far_start]) {
      return false;
    }
  }
  return true;
}

/* On 64 bits, which never wrap. Frames a little out of order stay inside, and a clock that was reset falls outside. */
static inline bool canc_is_open(const canc_pattern *pattern, const canc_progress *progress, uint64_t now_us) {
  return progress->closes_us - now_us <= pattern->within + CANC_REORDER_WINDOW;
}

/* Takes in a frame that fits the pattern. Returns whether it completes the signature. */
static inline bool canc_advance(const canc_pattern *pattern, canc_progress *progress, uint64_t now_us) {
  if (pattern->role == CANC_COUNTED && canc_is_open(pattern, progress, now_us)) {
    return ++progress->frames > pattern->more_than;
  }
  if (pattern->role == CANC_COUNTED || pattern->role == CANC_FIRST_STEP) {
    progress->closes_us = now_us + pattern->within;
    progress->frames = 1u;
    return false;
  }
  if (pattern->role == CANC_ALONE) {
    progress->frames = 1u;
    return true;
  }
  if (progress[-1].frames == 0u || !canc_is_open(pattern, &progress[-1], now_us)) {
    return false;
  }
  progress->closes_us = progress[-1].closes_us;
  progress->frames = progress[-1].frames + 1u;
  return pattern->role == CANC_LAST_STEP;
}

/* Returns the place of the first pattern whose signature this frame completes, or CANC_NO_MATCH. */
static inline uint32_t canc_match_signatures(const canc_pattern *patterns, const canc_roots *roots, const int16_t *cells,
                                             canc_progress *progress, const canc_frame *frame) {
  const uint32_t id = frame->id;
  const int32_t start = roots->starts[(id >> roots->shift) % CANC_ROOTS];
  uint32_t match = CANC_NO_MATCH, low, high;
  if (start == 0) {
    return match;
  }
  canc_first_words(frame, &low, &high);
  const int16_t *next = &cells[start];
  for (int32_t cell = *next++; cell != CANC_CELL_END; cell = *next++) {
    if (cell > 0) {
      const uint32_t place = (uint32_t)cell - 1u;
      const canc_pattern *const pattern = &patterns[place];
      if (canc_has_bits(&pattern->low, low) && canc_has_bits(&pattern->high, high) && canc_has_bits(&pattern->id, id) &&
          canc_has_bits(&pattern->header, canc_header(frame)) && canc_has_far_bytes(pattern, frame) &&
          CANC_RARELY(canc_advance(pattern, &progress[place], frame->time_us))) {
        match = place < match ? place : match;
      }
    } else if (cell == CANC_CELL_JUMP) {
      next = &cells[*next];
    } else {
      const uint32_t bit = (uint32_t)(CANC_CELL_JUMP - 1 - cell);
      const uint32_t word = bit < 32u ? id : bit < 64u ? low : high;
      next = &cells[next[word >> bit % 32u & 0xFu]];
    }
  }
  return match;
}

static inline void canc_report_match(const canc_pattern *patterns, const canc_progress *progress, uint32_t match,
                                     canc_finding *finding) {
  canc_break(finding, CANC_RULE_SIGNATURE, (int32_t)progress[match].frames, (int32_t)patterns[match].more_than);
  finding->alert.label = patterns[match].label;
  finding->alert.detail = patterns[match].signature;
}

#endif
