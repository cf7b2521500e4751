/* Matches frames against the signatures of known attacks.
 *
 * A table is one block of plain data, whose size depends on its capacity alone. The matcher trusts it. Whoever swaps
 * it for another must zero the progress too. A frame meets each pattern at most once. */
#ifndef CANC_SIGNATURES_H
#define CANC_SIGNATURES_H

#include "canc_finding.h"

#define CANC_ROOTS 2048u
#define CANC_NO_MATCH 0xFFFFFFFFu
/* Microseconds by which a frame may be out of order and still count. A power of two, which needs no loading. */
#define CANC_LEAD 0x20000u

/* Eleven bits of the ID, from bit `shift` up, choose a root: 1 + the place of the frame's gate, or 0 for none. */
#define CANC_SIGNATURE_TABLE(capacity, cells_held) \
  struct {                                         \
    uint16_t roots[CANC_ROOTS];                    \
    canc_gate gates[(capacity) + 1];               \
    canc_pattern patterns[capacity];               \
    uint16_t cells[cells_held];                    \
    uint32_t shift;                                \
  }

#define CANC_MATCH_SIGNATURES(table, progress, frame)                                                 \
  canc_match_signatures((table)->roots[((frame)->id >> (table)->shift) % CANC_ROOTS], (table)->gates, \
                        (table)->cells, (table)->patterns, progress, frame)

/* The first cell is an end. A cell below these is the place of a pattern to compare, and the next cell follows.
 * Any above them is a branch: its low five bits place four bits of the frame, which choose among the next 16 cells,
 * the places to go on from. */
#define CANC_CELL_END 0x4000u
#define CANC_CELL_JUMP 0x8000u /* to the place in the next cell */
#define CANC_BRANCH_LOW 32u    /* the four bits are in this word of the payload, and not in the ID */
#define CANC_BRANCH_HIGH 64u

typedef struct {
  uint32_t value, mask;
} canc_masked;

typedef struct {
  canc_masked low, high; /* bytes 0 to 3 and 4 to 7, the first in the lowest bits */
} canc_payload_bits;

/* All that most frames meet. It is laid out to be passed without a loop. */
typedef struct {
  uint16_t bare;                /* 1 + the place of a pattern with no payload, or 0 */
  uint16_t first_cell;          /* of the other patterns, or 0 */
  canc_payload_bits screens[4]; /* a frame that has none of these can match none of the others */
} canc_gate;

enum canc_role { CANC_COUNTED, CANC_ALONE, CANC_FIRST_STEP, CANC_MIDDLE_STEP, CANC_LAST_STEP };

/* Signatures lie in the order of their priority, and the steps of a sequence side by side. */
typedef struct {
  canc_payload_bits payload;
  canc_masked id, header;
  uint32_t span; /* the signature's time, and CANC_LEAD more */
  uint32_t more_than;
  uint16_t signature; /* from 1 */
  uint8_t label;      /* a place in the stage's classes */
  uint8_t role;
  uint8_t reach;     /* the bytes that the frame must have */
  uint8_t far_start; /* the bytes from here up to `reach` lie past the eighth */
  uint8_t far_value[8], far_mask[8];
} canc_pattern;

/* One for each pattern: a rate's open window, or the latest attempt at a sequence that got this far. */
typedef struct {
  uint64_t opened_us; /* CANC_LEAD ahead of its first frame */
  uint32_t frames;
} canc_progress;

static inline bool canc_fits_mask(const canc_masked *bits, uint32_t word) { return (word & bits->mask) == bits->value; }

static inline bool canc_has_payload(const canc_payload_bits *bits, uint32_t low, uint32_t high) {
  return CANC_RARELY(canc_fits_mask(&bits->low, low) && canc_fits_mask(&bits->high, high));
}

static inline uint32_t canc_header(const canc_frame *frame) {
  return frame->bus | (uint32_t)frame->flags << 8 | (uint32_t)frame->length << 16;
}

static inline bool canc_is_on_id(const canc_frame *frame, uint32_t bus, uint32_t extended, uint32_t id) {
  return frame->id == id && frame->bus == bus && (frame->flags & CANC_EXTENDED) == extended;
}

static inline uint32_t canc_word_at(const uint8_t *bytes) {
  return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
}

/* Reads nothing past the frame's length. What stands in for those bytes is arbitrary, since `reach` rules them out. */
static inline void canc_first_words(const canc_frame *frame, uint32_t *low, uint32_t *high) {
  const uint32_t length = frame->length;
  const uint8_t *const data = frame->data;
  *low = 0u;
  *high = 0u;
  if (CANC_RARELY((frame->flags & (CANC_REMOTE | CANC_ERROR)) != 0u)) {
    return;
  }
  if (!CANC_RARELY(length < 8u)) {
    *low = canc_word_at(data);
    *high = canc_word_at(data + 4);
  } else if (length >= 4u) {
    *low = canc_word_at(data);
    *high = canc_word_at(data + length - 4u) >> ((0u - 8u * length) % 32u);
  } else if (length != 0u) {
    *low = data[0] | (uint32_t)data[length / 2u] << 8 | (uint32_t)data[length - 1u] << 16;
  }
}

static inline bool canc_has_head(const canc_pattern *pattern, const canc_frame *frame) {
  return canc_fits_mask(&pattern->id, frame->id) && canc_fits_mask(&pattern->header, canc_header(frame));
}

/* On 64 bits, which never wrap. Frames a little out of order stay inside, and a clock that was reset falls outside. */
static inline bool canc_is_open(const canc_pattern *pattern, const canc_progress *progress, uint64_t now_us) {
  return now_us - progress->opened_us <= pattern->span && progress->frames != 0u;
}

static inline void canc_open(canc_progress *progress, uint64_t now_us) {
  progress->opened_us = now_us - CANC_LEAD;
  progress->frames = 1u;
}

/* Takes in a frame that fits the pattern. Returns whether it completes the signature. */
static inline bool canc_advance(const canc_pattern *pattern, canc_progress *progress, uint64_t now_us) {
  if (!CANC_RARELY(pattern->role != CANC_COUNTED)) {
    if (canc_is_open(pattern, progress, now_us)) {
      return ++progress->frames > pattern->more_than;
    }
    canc_open(progress, now_us);
    return false;
  }
  if (pattern->role <= CANC_FIRST_STEP) {
    canc_open(progress, now_us);
    return pattern->role == CANC_ALONE;
  }
  if (!canc_is_open(pattern, &progress[-1], now_us)) {
    return false;
  }
  progress->opened_us = progress[-1].opened_us;
  progress->frames = progress[-1].frames + 1u;
  return pattern->role == CANC_LAST_STEP;
}

/* For a frame that has the pattern's first eight bytes. */
static inline bool canc_completes(const canc_pattern *pattern, canc_progress *progress, const canc_frame *frame) {
  if (!canc_has_head(pattern, frame) || frame->length < pattern->reach) {
    return false;
  }
  for (uint32_t at = pattern->far_start; CANC_RARELY(at < pattern->reach); at++) {
    if ((frame->data[at] & pattern->far_mask[at - pattern->far_start]) != pattern->far_value[at - pattern->far_start]) {
      return false;
    }
  }
  return canc_advance(pattern, progress, frame->time_us);
}

/* Follows the cells from `next`. Returns the lowest of `match` and the places of the patterns that are completed. */
CANC_SELDOM static uint32_t canc_walk(const uint16_t *cells, const uint16_t *next, const canc_pattern *patterns,
                                      canc_progress *progress, const canc_frame *frame, uint32_t match) {
  uint32_t low, high;
  canc_first_words(frame, &low, &high);
  for (uint32_t cell = *next++; cell != CANC_CELL_END; cell = *next++) {
    if (cell < CANC_CELL_END) {
      const canc_pattern *const pattern = &patterns[cell];
      if (canc_has_payload(&pattern->payload, low, high) && canc_completes(pattern, &progress[cell], frame)) {
        match = cell < match ? cell : match;
      }
    } else if (cell == CANC_CELL_JUMP) {
      next = &cells[*next];
    } else {
      const uint32_t word = (cell & CANC_BRANCH_HIGH) != 0u ? high : (cell & CANC_BRANCH_LOW) != 0u ? low : frame->id;
      next = &cells[next[(word >> (cell % 32u)) & 0xFu]];
    }
  }
  return match;
}

/* Returns the place of the first pattern whose signature this frame completes, or CANC_NO_MATCH. */
static inline uint32_t canc_match_signatures(uint32_t root, const canc_gate *gates, const uint16_t *cells,
                                             const canc_pattern *patterns, canc_progress *progress,
                                             const canc_frame *frame) {
  if (root == 0u) {
    return CANC_NO_MATCH;
  }
  const canc_gate *const gate = &gates[root - 1u];
  if (gate->bare != 0u) { /* normal frames do fit a rate's pattern, so no screen would stop them */
    const uint32_t place = gate->bare - 1u;
    if (canc_has_head(&patterns[place], frame) &&
        CANC_RARELY(canc_advance(&patterns[place], &progress[place], frame->time_us))) {
      return canc_walk(cells, &cells[gate->first_cell], patterns, progress, frame, place);
    }
    if (gate->first_cell == 0u) {
      return CANC_NO_MATCH;
    }
  }
  uint32_t low, high;
  canc_first_words(frame, &low, &high);
  if (canc_has_payload(&gate->screens[0], low, high) || canc_has_payload(&gate->screens[1], low, high) ||
      canc_has_payload(&gate->screens[2], low, high) || canc_has_payload(&gate->screens[3], low, high)) {
    return canc_walk(cells, &cells[gate->first_cell], patterns, progress, frame, CANC_NO_MATCH);
  }
  return CANC_NO_MATCH;
}

/* A match as one word, which is 0 for none. One register then carries the finding past the other stages. */
static inline uint32_t canc_match_word(const canc_pattern *pattern) {
  return pattern->signature | (uint32_t)pattern->label << 16;
}

static inline void canc_report_match(uint32_t word, canc_finding *finding) {
  finding->alert.rule = word != 0u ? CANC_RULE_SIGNATURE : CANC_RULE_NONE;
  finding->alert.detail = (uint16_t)word;
  finding->alert.label = (uint8_t)(word >> 16);
  finding->unusual = true; /* an attack without a signature matches none either */
}

#endif
