/* Turns alerts on single frames into events, and carries them from step to poll. */
#ifndef CANC_ALARMS_H
#define CANC_ALARMS_H

#include "canc_clock.h"

#define CANC_QUEUE_SIZE 16u
#define CANC_EPISODES 8u

/* Alerts with one cause on one ID. They give an event at once, and then one a second while they last. */
typedef struct {
  uint32_t cause, id;
  uint32_t reported_at;
  uint32_t unreported;
} canc_episode;

typedef struct {
  volatile canc_event queue[CANC_QUEUE_SIZE];
  volatile uint32_t written, lost; /* step writes these */
  volatile uint32_t read;          /* poll writes these */
  uint32_t lost_reported;
  volatile uint32_t waived; /* a bit for each rule that the vehicle's mode suspends */
  uint32_t mode_set_at, mode_longest;
  canc_episode episodes[CANC_EPISODES + 1u]; /* the last is shared by all that find no free one */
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

static inline bool canc_episode_on(const canc_episode *episode, uint32_t now) {
  return episode->cause != 0u && canc_within(now, episode->reported_at, CANC_SECOND);
}

static inline canc_episode *canc_find_episode(canc_alarms *alarms, uint32_t cause, uint32_t id, uint32_t now) {
  canc_episode *const shared = &alarms->episodes[CANC_EPISODES];
  canc_episode *vacant = shared;
  for (canc_episode *episode = alarms->episodes; episode != shared; episode++) {
    if (episode->cause == cause && episode->id == id) {
      return episode;
    }
    if (vacant == shared && !canc_episode_on(episode, now)) {
      vacant = episode;
    }
  }
  if (vacant != shared) {
    vacant->cause = 0u;
    vacant->unreported = 0u;
  }
  return vacant;
}

CANC_SELDOM static void canc_alarms_raise(canc_alarms *alarms, const canc_frame *frame, const canc_alert *alert) {
  const uint32_t now = (uint32_t)frame->time_us;
  const uint32_t cause =
      alert->rule | (uint32_t)alert->stage << 8 | (uint32_t)alert->label << 16 | (uint32_t)frame->bus << 24;
  const bool any_id = alert->rule == CANC_RULE_UNKNOWN_ID || alert->rule == CANC_RULE_ERROR_BURST;
  const uint32_t id = any_id ? 0u : frame->id; /* a fuzzer sends thousands */
  canc_episode *const episode = canc_find_episode(alarms, cause, id, now);
  episode->unreported++;
  if (canc_episode_on(episode, now)) {
    return;
  }
  const uint32_t written = alarms->written;
  if (written - alarms->read == CANC_QUEUE_SIZE) {
    alarms->lost++;
  } else {
    volatile canc_event *const event = &alarms->queue[written % CANC_QUEUE_SIZE];
    event->time_us = frame->time_us;
    event->id = frame->id;
    event->frames = episode->unreported;
    event->observed = alert->observed;
    event->limit = alert->limit;
    event->rule = alert->rule;
    event->stage = alert->stage;
    event->label = alert->label;
    event->detail = alert->detail;
    event->bus = frame->bus;
    event->flags = frame->flags;
    alarms->written = written + 1u;
  }
  const canc_episode reported = {cause, id, now, 0u};
  *episode = reported;
}

static inline canc_event canc_status(uint64_t now_us, uint8_t rule, uint8_t bus, uint32_t observed, uint32_t limit) {
  const canc_event event = {
      now_us, 0u, 0u, (int32_t)observed, (int32_t)limit, CANC_STATUS, rule, CANC_NO_STAGE, CANC_NORMAL, bus, 0u, 0u};
  return event;
}

static inline bool canc_alarms_next(canc_alarms *alarms, uint64_t now_us, canc_event *out) {
  if (alarms->mode_longest != 0u && !canc_within((uint32_t)now_us, alarms->mode_set_at, alarms->mode_longest)) {
    alarms->waived = alarms->mode_longest = 0u;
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
