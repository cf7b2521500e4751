/* Carries a window model's rows from step to poll, where the model runs. Step never waits: it overwrites. */
#ifndef CANC_WINDOW_H
#define CANC_WINDOW_H

#include "canc_limiter.h"
#include "canc_losses.h"
#include "canc_words.h"

/* The first word of a row holds its frame's bus in the top byte, and below that the number of steps so far. */
#define CANC_STEP_BITS 24u
#define CANC_STEP_MASK 0xFFFFFFu

typedef struct {
  uint32_t size, stride;
  uint32_t capacity; /* rows in the ring, a power of two */
  uint32_t words;    /* in a row */
  int32_t threshold; /* in millionths */
  uint8_t stage;
} canc_window_shape;

typedef struct {
  volatile uint32_t written; /* rows; step writes this and `steps`, and poll the rest */
  uint32_t steps;
  canc_tear tear;            /* reports of losses write this */
  uint32_t first;            /* the row that starts the next window */
  uint32_t until;            /* `written` when this round of polls began */
  uint32_t skipped, reported_at;
  uint32_t reported_labels; /* a bit for each class that has had its alarm since reported_at */
  uint32_t last_mark, span;
  float score;
  uint8_t label;
  bool in_round, reports_all, verdict_due, alarm_due;
} canc_window;

static inline uint32_t canc_row_start(const canc_window_shape *shape, uint32_t row) {
  return (row & (shape->capacity - 1u)) * shape->words;
}

static inline uint32_t canc_row_mark(const canc_window *window, const canc_frame *frame) {
  return (uint32_t)frame->bus << CANC_STEP_BITS | (window->steps & CANC_STEP_MASK);
}

/* Windows that fill during a round wait for the next, or a model slower than the traffic would never let it end. */
static inline bool canc_window_due(canc_window *window, const canc_window_shape *shape) {
  if (!window->in_round) {
    window->until = window->written;
  }
  window->in_round = (int32_t)(window->until - window->first) >= (int32_t)shape->size;
  return window->in_round;
}

/* Call after copying the window's rows. False if step has overwritten some, and then windows are skipped. */
static inline bool canc_window_take(canc_window *window, const canc_window_shape *shape, const volatile uint32_t *rows) {
  const uint32_t before = rows[canc_row_start(shape, window->first - 1u)];
  const uint32_t last = rows[canc_row_start(shape, window->first + shape->size - 1u)];
  const uint32_t waiting = window->written - window->first;
  if (waiting > shape->capacity - 2u) { /* the row before the window and the one being filled take a place each */
    /* Half the spare rows are given up, so that step does not overwrite the next window as well. */
    const uint32_t kept = (shape->size + shape->capacity - 2u) / 2u;
    window->skipped = (waiting - kept + shape->stride - 1u) / shape->stride;
    window->first += window->skipped * shape->stride;
    return false;
  }
  window->first += shape->stride;
  window->last_mark = last;
  window->span = (last - before) & CANC_STEP_MASK;
  return true;
}

/* As with frames, alerts of one class give an alarm at once, and then one a second while they last. */
static inline void canc_window_judged(canc_window *window, canc_limiter *limiter, uint64_t now_us, float score,
                                      uint8_t label) {
  window->score = score;
  window->label = label;
  window->verdict_due = window->reports_all;
  /* After normal windows too: 32 bits of microseconds come round, and an old alarm would then seem new. */
  if (window->reported_labels == 0u || !canc_within((uint32_t)now_us, window->reported_at, CANC_SECOND)) {
    window->reported_labels = 0u;
    window->reported_at = (uint32_t)now_us;
  }
  if (label != CANC_NORMAL) {
    const uint32_t bit = 1u << (label % 32u);
    window->alarm_due = (window->reported_labels & bit) == 0u;
    window->reported_labels |= bit;
    if (!window->alarm_due) {
      canc_hold_back(limiter, canc_kind_of(CANC_RULE_WINDOW, label), 1u);
    }
  }
}

static inline bool canc_window_event(canc_window *window, const canc_window_shape *shape, uint64_t now_us,
                                     canc_event *out) {
  if (window->skipped == 0u && !window->verdict_due && !window->alarm_due) {
    return false;
  }
  const uint8_t bus = (uint8_t)(window->last_mark >> CANC_STEP_BITS);
  *out = canc_status(now_us, CANC_RULE_WINDOWS_SKIPPED, bus, window->skipped, 0u);
  out->stage = shape->stage;
  if (window->skipped != 0u) {
    window->skipped = 0u;
    return true;
  }
  out->rule = CANC_RULE_WINDOW;
  out->label = window->label;
  if (window->verdict_due) {
    out->kind = CANC_WINDOW_VERDICT;
    out->id = window->last_mark & CANC_STEP_MASK;
    out->frames = window->span;
    out->observed = (int32_t)canc_bits_of(window->score);
    window->verdict_due = false;
  } else {
    out->kind = CANC_ALARM;
    out->frames = 1u;
    out->observed = (int32_t)(window->score * 1e6f);
    out->limit = shape->threshold;
    window->alarm_due = false;
  }
  return true;
}

#endif
