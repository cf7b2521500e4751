/* Every event leaves poll through this, so that no second holds more than a set number. The rest are summed up.
 *
 * Repeats of a kind may fill half of the second, summaries three quarters, and a kind's first event all of it. */
#ifndef CANC_LIMITER_H
#define CANC_LIMITER_H

#include "canc_alarms.h"

#define CANC_TICK 100000u
#define CANC_TICKS_A_SECOND 10u
#define CANC_TICKS 11u                   /* any second lies within this many */
#define CANC_TAIL_AGE (2u * CANC_SECOND) /* an episode that lasts would have had another event by then */

/* Only poll touches this. */
typedef struct {
  uint32_t ticked_at;
  uint32_t recent; /* the sum of `given` */
  uint16_t given[CANC_TICKS];
  uint8_t tick, phase; /* a place in `given`, and the ticks so far in this second */
  uint8_t unvisited;   /* kinds that this round of summaries has yet to look at */
  bool overdue;        /* the round is over a second old */
  bool holding;        /* there is something for the next round */
  canc_kinds told;     /* in this second */
  uint32_t settled[CANC_KINDS]; /* what is held back of a kind is its `spilled` less this */
} canc_limiter;

static inline void canc_hold_back(canc_limiter *limiter, uint32_t kind, uint32_t count) {
  limiter->settled[kind] -= count;
  limiter->holding = true;
}

/* Takes the alerts that came after the last event of each episode that has ended. */
CANC_SELDOM static void canc_take_tails(canc_limiter *limiter, canc_alarms *alarms, uint32_t now) {
  for (uint32_t index = 0u; index < CANC_EPISODES; index++) {
    canc_episode *const episode = &alarms->episodes[index];
    if (episode->unreported != 0u && !canc_within(now, episode->reported_at, CANC_TAIL_AGE)) {
      alarms->closing = episode;
      canc_hold_back(limiter, canc_kind_of_cause(episode->cause), episode->unreported);
      episode->unreported = 0u;
      alarms->closing = NULL;
    }
    limiter->holding = limiter->holding || episode->unreported != 0u;
  }
}

static inline void canc_start_second(canc_limiter *limiter, canc_alarms *alarms, uint32_t now) {
  limiter->phase = 0u;
  canc_clear_kinds(&limiter->told);
  limiter->overdue = limiter->unvisited != 0u;
  if (!limiter->overdue && (limiter->holding || alarms->has_news)) {
    alarms->has_news = false;
    limiter->holding = false;
    limiter->unvisited = (uint8_t)CANC_KINDS;
    canc_take_tails(limiter, alarms, now);
  }
}

/* A clock that steps back earns nothing, and one that leaps ahead no more than a second's worth. */
CANC_SELDOM static void canc_tick(canc_limiter *limiter, canc_alarms *alarms, uint32_t now) {
  const uint32_t ahead = now - limiter->ticked_at;
  uint32_t left = ahead <= (uint32_t)INT32_MAX ? ahead : 0u;
  for (uint32_t count = 0u; count < CANC_TICKS && left >= CANC_TICK; count++) {
    left -= CANC_TICK;
    limiter->tick = (uint8_t)(limiter->tick + 1u < CANC_TICKS ? limiter->tick + 1u : 0u);
    limiter->recent -= limiter->given[limiter->tick];
    limiter->given[limiter->tick] = 0u;
    limiter->phase++;
  }
  limiter->ticked_at = left < CANC_TICK ? now - left : now;
  if (limiter->phase >= CANC_TICKS_A_SECOND) {
    canc_start_second(limiter, alarms, now);
  }
}

static inline bool canc_take_room(canc_limiter *limiter, uint32_t room) {
  if (limiter->recent >= room) {
    return false;
  }
  limiter->recent++;
  limiter->given[limiter->tick]++;
  return true;
}

CANC_SELDOM static bool canc_next_summary(canc_limiter *limiter, const canc_alarms *alarms, uint32_t most,
                                          uint64_t now_us, canc_event *out) {
  for (; limiter->unvisited != 0u; limiter->unvisited--) {
    const uint32_t kind = limiter->unvisited - 1u;
    const int32_t held = canc_count(alarms->spilled[kind] - limiter->settled[kind]);
    if (held != 0) {
      if (!canc_take_room(limiter, limiter->overdue ? most : most - most / 4u)) {
        return false;
      }
      const bool of_class = kind >= CANC_RULE_KINDS;
      *out = canc_status(now_us, CANC_RULE_HELD_BACK, 0u, (uint32_t)held, of_class ? 0u : kind);
      out->label = (uint8_t)(of_class ? kind - CANC_RULE_KINDS + CANC_FIRST_CLASS : CANC_NORMAL);
      limiter->settled[kind] += (uint32_t)held;
      limiter->holding = true;
      limiter->unvisited--;
      return true;
    }
  }
  return false;
}

/* Call at the start of each poll. True if it has put a summary in `out`. */
static inline bool canc_limiter_poll(canc_limiter *limiter, canc_alarms *alarms, uint32_t most, uint64_t now_us,
                                     canc_event *out) {
  if (CANC_RARELY((uint32_t)now_us - limiter->ticked_at >= CANC_TICK)) {
    canc_tick(limiter, alarms, (uint32_t)now_us);
  }
  return limiter->unvisited != 0u && canc_next_summary(limiter, alarms, most, now_us, out);
}

/* How many alerts, frames, windows or events an event stands for. */
static inline uint32_t canc_weight(const canc_event *event) {
  const bool is_tally = event->rule == (uint8_t)CANC_RULE_QUEUE_FULL ||
                        event->rule == (uint8_t)CANC_RULE_WINDOWS_SKIPPED || event->rule == (uint8_t)CANC_RULE_HELD_BACK;
  return is_tally ? (uint32_t)event->observed : event->frames != 0u ? event->frames : 1u;
}

/* Whether the event may leave. If not, it is counted for a summary. */
CANC_SELDOM static bool canc_admit(canc_limiter *limiter, uint32_t most, const canc_event *event) {
  if (event->kind == (uint8_t)CANC_WINDOW_VERDICT) {
    return true;
  }
  const uint32_t kind = canc_kind_of(event->rule, event->label);
  if (limiter->recent < most && canc_take_room(limiter, canc_add_kind(&limiter->told, kind) ? most : most / 2u)) {
    return true;
  }
  canc_hold_back(limiter, kind, canc_weight(event));
  return false;
}

#endif
