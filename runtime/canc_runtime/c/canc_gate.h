/* A gate of the signature table: all that a normal frame meets. It lets it by, or stops it to be compared in full.
 *
 * It is a run of words:
 *   3         its list (start | length << 16); whether a sieve follows; whether a screen does
 *   65 or 0   the sieve, in which bit n of byte v stops a frame whose byte n is v; whether a screen follows
 *   5 each    up to CANC_SCREENS screens: whether another follows; value and mask of bytes 0 to 3, and of 4 to 7
 *   7 or 1    a rate: 1 + its pattern's place; value and mask of the ID, and of the header; span; more_than. Or 0.
 * Normal frames do fit a rate's pattern, so the gate counts them itself. A frame that it stops changes nothing. */
#ifndef CANC_GATE_H
#define CANC_GATE_H

#include "canc_finding.h"
#include "canc_words.h"

#define CANC_ROOTS 2048u
#define CANC_FIRST_ROOT 1024u /* the words that the roots themselves take */
#define CANC_SCREENS 16u
#define CANC_HEAD_WORDS 3u
#define CANC_SIEVE_WORDS 64u
#define CANC_SCREEN_WORDS 5u
#define CANC_RATE_WORDS 7u
/* Microseconds by which a frame may be out of order and still count. A power of two, which needs no loading. */
#define CANC_LEAD 0x20000u

typedef struct {
  uint32_t value, mask;
} canc_masked;

/* Eleven bits of the ID, from bit `shift` up, choose a root: CANC_FIRST_ROOT + the place of a gate, or 0 for none. */
typedef struct {
  uint32_t shift;
  uint16_t by_id[CANC_ROOTS];
} canc_roots;

/* One for each pattern: a rate's open window, or the latest attempt at a sequence that got this far. */
typedef struct {
  uint64_t opened_us; /* CANC_LEAD ahead of its first frame */
  uint32_t left;      /* 0 if never opened. For a rate, 1 + the frames that the window still allows. */
} canc_progress;

static inline uint32_t canc_root(const canc_roots *roots, const canc_frame *frame) {
  return roots->by_id[(frame->id >> roots->shift) % CANC_ROOTS];
}

static inline uint32_t canc_header(const canc_frame *frame) {
  return frame->bus | (uint32_t)frame->flags << 8 | (uint32_t)frame->length << 16;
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
    *low = canc_word(data);
    *high = canc_word(data + 4);
  } else if (length >= 4u) {
    *low = canc_word(data);
    *high = canc_word(data + length - 4u) >> ((0u - 8u * length) % 32u);
  } else if (length != 0u) {
    *low = data[0] | (uint32_t)data[length / 2u] << 8 | (uint32_t)data[length - 1u] << 16;
  }
}

/* On 64 bits, which never wrap. Frames a little out of order stay inside, and a clock that was reset falls outside. */
static inline bool canc_is_open(const canc_progress *progress, uint32_t span, uint64_t now_us) {
  return now_us - progress->opened_us <= span && progress->left != 0u;
}

static inline void canc_open(canc_progress *progress, uint32_t left, uint64_t now_us) {
  progress->opened_us = now_us - CANC_LEAD;
  progress->left = left;
}

/* Counts a frame towards a rate. One that is too many changes nothing. */
static inline bool canc_is_too_many(canc_progress *progress, uint32_t span, uint32_t more_than, uint64_t now_us) {
  if (!canc_is_open(progress, span, now_us)) {
    canc_open(progress, more_than, now_us);
    return false;
  }
  if (CANC_RARELY(progress->left == 1u)) {
    return true;
  }
  progress->left--;
  return false;
}

/* Older compilers lack an `asm goto` with outputs. */
#if defined(__thumb2__) && defined(__ARM_FEATURE_DSP) && defined(__ARM_FEATURE_UNALIGNED) && \
    !defined(__ARM_BIG_ENDIAN) && \
    ((defined(__GNUC__) && __GNUC__ >= 11) || (defined(__clang_major__) && __clang_major__ >= 16))
#include "canc_gate_thumb.h"
#else

static inline bool canc_sieve_stops(const uint8_t *sieve, uint32_t low, uint32_t high) {
  uint32_t found = 0u;
  for (uint32_t byte = 0u; byte < 4u; byte++) {
    found |= sieve[(low >> (8u * byte)) & 0xFFu] & (0x01u << byte);
    found |= sieve[(high >> (8u * byte)) & 0xFFu] & (0x10u << byte);
  }
  return found != 0u;
}

static inline bool canc_gate_stops(const canc_roots *roots, const uint32_t *words, canc_progress *progress,
                                   const canc_frame *frame) {
  const uint32_t root = canc_root(roots, frame);
  if (root == 0u) {
    return false;
  }
  const uint32_t *const gate = &words[root - CANC_FIRST_ROOT];
  const uint32_t *next = &gate[CANC_HEAD_WORDS];
  uint32_t low, high, more = gate[2];
  canc_first_words(frame, &low, &high);
  if (gate[1] != 0u) {
    if (CANC_RARELY(canc_sieve_stops((const uint8_t *)next, low, high))) {
      return true;
    }
    more = next[CANC_SIEVE_WORDS];
    next = &next[CANC_SIEVE_WORDS + 1u];
  }
  for (uint32_t screen = 0u; screen < CANC_SCREENS && more != 0u; screen++) {
    if (CANC_RARELY((low & next[2]) == next[1] && (high & next[4]) == next[3])) {
      return true;
    }
    more = next[0];
    next = &next[CANC_SCREEN_WORDS];
  }
  return next[0] != 0u && (frame->id & next[2]) == next[1] && (canc_header(frame) & next[4]) == next[3] &&
         canc_is_too_many(&progress[next[0] - 1u], next[5], next[6], frame->time_us);
}

#endif

#endif
