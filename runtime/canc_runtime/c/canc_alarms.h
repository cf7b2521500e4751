/* Turns alerts on single frames into events, and carries them from step to poll. */
#ifndef CANC_ALARMS_H
#define CANC_ALARMS_H

#include "canc_clock.h"

#define CANC_QUEUE_SIZE 16u
#define CANC_QUEUE_RESERVE 4u /* places kept for kinds that are not in the queue */
#define CANC_EPISODES 8u
#define CANC_RULE_KINDS ((uint32_t)CANC_RULE_HELD_BACK + 1u) /* the last rule that is queued or held back */
#define CANC_FIRST_CLASS 2u
#define CANC_KINDS (CANC_RULE_KINDS + 15u) /* any further classes share the last */

typedef struct {
  uint32_t words[2];
} canc_kinds;

/* Alerts with one cause on one ID. They give an event at once, and then one a second while they last. */
typedef struct {
  volatile uint32_t cause;
  uint32_t id;
  volatile uint32_t reported_at;
  volatile uint32_t unreported;
} canc_episode;

typedef struct {
  volatile canc_event queue[CANC_QUEUE_SIZE];
  volatile uint32_t written, lost; /* step writes these */
  volatile uint32_t read;          /* poll writes these */
  uint32_t lost_reported;
  volatile uint32_t waived; /* a bit for each rule that the vehicle's mode suspends */
  uint32_t mode_set_at, mode_longest;
  volatile bool has_news;               /* step sets it, and poll clears it before it looks for what to sum up */
  const canc_episode *volatile closing; /* poll is taking its tail, so step leaves it alone */
  canc_episode episodes[CANC_EPISODES];
  canc_kinds queued;  /* since the queue was last empty */
  canc_kinds crowded; /* those that found no vacant episode, and have had their one event since `crowded_at` */
  uint32_t crowded_at;
  volatile uint32_t spilled[CANC_KINDS]; /* all the alerts that step could put in no episode or event */
} canc_alarms;

typedef struct {
  int32_t observed, limit;
  uint8_t rule, stage, label;
  uint16_t detail;
} canc_alert;

typedef struct {
  uint32_t waived, longest; /* 0 microseconds for a mode that lasts until the next is set */
} canc_mode;

static inline void canc_set_mode(canc_alarms *alarms, const canc_mode *mode, uint64_t now_us) {
  alarms->waived = mode->waived;
  alarms->mode_longest = mode->longest;
  alarms->mode_set_at = (uint32_t)now_us;
}

static inline bool canc_is_waived(const canc_alarms *alarms, uint8_t rule) {
  return (alarms->waived >> rule & 1u) != 0u;
}

/* A kind is a class that a model or a signature names, or else a rule. */
static inline uint32_t canc_kind_of(uint8_t rule, uint8_t label) {
  const uint32_t kind = label > CANC_ANOMALY ? CANC_RULE_KINDS + label - CANC_FIRST_CLASS : rule;
  return kind < CANC_KINDS ? kind : CANC_KINDS - 1u;
}

static inline uint32_t canc_kind_of_cause(uint32_t cause) {
  return canc_kind_of((uint8_t)cause, (uint8_t)(cause >> 16));
}

/* Returns whether the kind is new to the set. */
static inline bool canc_add_kind(canc_kinds *kinds, uint32_t kind) {
  const uint32_t bit = UINT32_C(1) << (kind % 32u), before = kinds->words[kind / 32u];
  kinds->words[kind / 32u] = before | bit;
  return (before & bit) == 0u;
}

static inline void canc_clear_kinds(canc_kinds *kinds) {
  kinds->words[0] = 0u;
  kinds->words[1] = 0u;
}

static inline int32_t canc_count(uint32_t count) { return count < (uint32_t)INT32_MAX ? (int32_t)count : INT32_MAX; }

/* The episode of this cause and ID, else a vacant one, else null. */
static inline canc_episode *canc_find_episode(canc_alarms *alarms, uint32_t cause, uint32_t id, uint32_t now) {
  canc_episode *vacant = NULL;
  for (uint32_t index = 0u; index < CANC_EPISODES; index++) {
    canc_episode *const episode = &alarms->episodes[index];
    if (episode->cause == cause && episode->id == id) {
      return episode;
    }
    if (vacant == NULL && (episode->cause == 0u || !canc_within(now, episode->reported_at, CANC_SECOND))) {
      vacant = episode;
    }
  }
  return vacant;
}

CANC_SELDOM static void canc_enqueue(canc_alarms *alarms, const canc_frame *frame, const canc_alert *alert,
                                     uint32_t frames) {
  const uint32_t kind = canc_kind_of(alert->rule, alert->label), written = alarms->written;
  const uint32_t waiting = written - alarms->read;
  if (waiting == 0u) {
    canc_clear_kinds(&alarms->queued);
  }
  if (waiting >= (canc_add_kind(&alarms->queued, kind) ? CANC_QUEUE_SIZE : CANC_QUEUE_SIZE - CANC_QUEUE_RESERVE)) {
    alarms->lost = alarms->lost + 1u;
    alarms->has_news = true;
    alarms->spilled[kind] = alarms->spilled[kind] + frames;
    return;
  }
  volatile canc_event *const event = &alarms->queue[written % CANC_QUEUE_SIZE];
  event->time_us = frame->time_us;
  event->id = frame->id;
  event->frames = frames;
  event->observed = alert->rule == (uint8_t)CANC_RULE_OVERRUN ? canc_count(frames) : alert->observed;
  event->limit = alert->limit;
  event->kind = (uint8_t)(alert->label == CANC_NORMAL ? CANC_STATUS : CANC_ALARM);
  event->rule = alert->rule;
  event->stage = alert->stage;
  event->label = alert->label;
  event->detail = alert->detail;
  event->bus = frame->bus;
  event->flags = frame->flags;
  alarms->written = written + 1u;
}

/* Adds `frames` to an episode, and queues an event if one is due. An alert that is labelled normal gives a status. */
CANC_SELDOM static void canc_alarms_add(canc_alarms *alarms, const canc_frame *frame, const canc_alert *alert,
                                        uint32_t frames) {
  const uint32_t now = (uint32_t)frame->time_us;
  const uint32_t cause =
      alert->rule | (uint32_t)alert->stage << 8 | (uint32_t)alert->label << 16 | (uint32_t)frame->bus << 24;
  const bool any_id = alert->rule == CANC_RULE_UNKNOWN_ID || alert->rule == CANC_RULE_ERROR_BURST;
  const uint32_t id = any_id ? 0u : frame->id; /* a fuzzer sends thousands */
  canc_episode *const episode = canc_find_episode(alarms, cause, id, now);
  alarms->has_news = true;
  if (episode == NULL || episode == alarms->closing) {
    if (!canc_within(now, alarms->crowded_at, CANC_SECOND)) {
      alarms->crowded_at = now;
      canc_clear_kinds(&alarms->crowded);
    }
    const uint32_t kind = canc_kind_of_cause(cause);
    if (canc_add_kind(&alarms->crowded, kind)) {
      canc_enqueue(alarms, frame, alert, frames);
    } else {
      alarms->spilled[kind] = alarms->spilled[kind] + frames;
    }
    return;
  }
  uint32_t count = frames;
  if (episode->cause != cause || episode->id != id) {
    const uint32_t ended = canc_kind_of_cause(episode->cause);
    alarms->spilled[ended] = alarms->spilled[ended] + episode->unreported;
  } else if (canc_within(now, episode->reported_at, CANC_SECOND)) {
    episode->unreported = episode->unreported + frames;
    return;
  } else {
    count += episode->unreported;
  }
  canc_enqueue(alarms, frame, alert, count);
  episode->cause = cause;
  episode->id = id;
  episode->reported_at = now;
  episode->unreported = 0u;
}

/* Out of line, since even its fourth argument would cost the usual path of step a register. */
CANC_SELDOM static void canc_alarms_raise(canc_alarms *alarms, const canc_frame *frame, const canc_alert *alert) {
  canc_alarms_add(alarms, frame, alert, 1u);
}

static inline canc_event canc_status(uint64_t now_us, uint8_t rule, uint8_t bus, uint32_t observed, uint32_t limit) {
  const canc_event event = {
      now_us, 0u, 0u, (int32_t)observed, (int32_t)limit, CANC_STATUS, rule, CANC_NO_STAGE, CANC_NORMAL, bus, 0u, 0u};
  return event;
}

static inline bool canc_alarms_next(canc_alarms *alarms, uint64_t now_us, canc_event *out) {
  if (alarms->mode_longest != 0u && !canc_within((uint32_t)now_us, alarms->mode_set_at, alarms->mode_longest)) {
    alarms->waived = 0u;
    alarms->mode_longest = 0u;
  }
  const uint32_t read = alarms->read;
  if (read != alarms->written) {
    const volatile uint8_t *const event = (const volatile uint8_t *)&alarms->queue[read % CANC_QUEUE_SIZE];
    for (uint32_t index = 0u; index < sizeof(*out); index++) {
      ((uint8_t *)out)[index] = event[index];
    }
    alarms->read = read + 1u;
    return true;
  }
  const uint32_t lost = alarms->lost;
  if (lost == alarms->lost_reported) {
    return false;
  }
  *out = canc_status(now_us, CANC_RULE_QUEUE_FULL, 0u, lost - alarms->lost_reported, CANC_QUEUE_SIZE);
  alarms->lost_reported = lost;
  return true;
}

#endif
