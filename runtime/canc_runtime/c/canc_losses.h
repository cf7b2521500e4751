/* Overruns and bus-off: their status events, and how many of them the rules forgive. */
#ifndef CANC_LOSSES_H
#define CANC_LOSSES_H

#include "canc_alarms.h"

#define CANC_LOSS_SPAN 100000u               /* reports this soon after the first are about the same loss */
#define CANC_LOSSES_AT_ONCE 8u               /* that are forgiven on a bus, */
#define CANC_LOSS_REFILL (10u * CANC_SECOND) /* and then one this often */

/* One bus's. Its times are on the bus's clock, which only frames advance. */
typedef struct {
  uint32_t began_at; /* the last loss that was forgiven */
  uint32_t owed;     /* the time until the allowance is whole again, as of `began_at` */
  bool is_off, off_forgiven;
} canc_losses;

/* What one report means for the stages. */
typedef struct {
  uint32_t unheard; /* how long after the bus's last frame the receiver may have been deaf */
  bool forgiven;
} canc_loss;

/* The rows of a window model that lie around a loss. */
typedef struct {
  volatile uint32_t from, rows;
} canc_tear;

/* A window can be seconds long, so whatever the buses' allowance, a tear may grow for one window's length and the next
 * may start only six lengths after it. Half a length more is for the frames that follow the loss. */
static inline void canc_tear_rows(canc_tear *tear, uint32_t written, uint32_t size, const canc_loss *loss) {
  if (loss->forgiven) {
    if (tear->rows == 0u || written - tear->from >= 6u * size) {
      tear->from = written;
    }
    const uint32_t since = written - tear->from;
    if (since <= size) {
      tear->rows = since + size / 2u + 1u;
    }
  }
}

/* Whether the window that starts at row `first` holds a row of the tear. */
static inline bool canc_is_torn(const canc_tear *tear, uint32_t first, uint32_t size) {
  const uint32_t rows = tear->rows;
  return rows != 0u && first + size - 1u - tear->from < size - 1u + rows;
}

static inline uint32_t canc_since_last_frame(const canc_clock *clock, uint64_t now_us) {
  const uint64_t ahead = now_us - clock->newest_us;
  return ahead < CANC_LONGEST_GAP ? (uint32_t)ahead : (ahead >> 63) != 0u ? 0u : CANC_LONGEST_GAP;
}

static inline bool canc_forgives(canc_losses *losses, canc_alarms *alarms, const canc_frame *report, uint32_t now) {
  const uint32_t since = now - losses->began_at;
  if (losses->owed != 0u && since < CANC_LOSS_SPAN) {
    return true;
  }
  const uint32_t owed = (losses->owed > since ? losses->owed - since : 0u) + CANC_LOSS_REFILL;
  if (owed > CANC_LOSSES_AT_ONCE * CANC_LOSS_REFILL) {
    const canc_alert status = {0, (int32_t)CANC_LOSSES_AT_ONCE, CANC_RULE_UNFORGIVEN, CANC_NO_STAGE, CANC_NORMAL, 0u};
    canc_alarms_raise(alarms, report, &status);
    return false;
  }
  losses->owed = owed;
  losses->began_at = now;
  return true;
}

static inline canc_loss canc_note_overrun(canc_losses *losses, canc_alarms *alarms, const canc_clock *clock,
                                          uint8_t bus, uint32_t frames_lost, uint64_t now_us) {
  const canc_frame report = {now_us, 0u, bus, 0u, 0u, 0};
  const canc_alert status = {0, 0, CANC_RULE_OVERRUN, CANC_NO_STAGE, CANC_NORMAL, 0u};
  canc_alarms_add(alarms, &report, &status, frames_lost != 0u ? frames_lost : 1u);
  const canc_loss loss = {canc_since_last_frame(clock, now_us), canc_forgives(losses, alarms, &report, clock->now)};
  return loss;
}

/* Returns false if the call says nothing new. Changes join no episode, so that the last event gives the bus's state. */
static inline bool canc_note_bus_off(canc_losses *losses, canc_alarms *alarms, const canc_clock *clock, uint8_t bus,
                                     bool is_off, uint64_t now_us, canc_loss *loss) {
  if (!is_off && !losses->is_off) {
    return false;
  }
  const canc_frame report = {now_us, 0u, bus, 0u, 0u, 0};
  const uint8_t rule = (uint8_t)(is_off ? CANC_RULE_BUS_OFF : CANC_RULE_BUS_ON);
  const canc_alert status = {0, 0, rule, CANC_NO_STAGE, CANC_NORMAL, 0u};
  canc_enqueue(alarms, &report, &status, 1u);
  if (is_off) {
    losses->off_forgiven = canc_forgives(losses, alarms, &report, clock->now);
  }
  losses->is_off = is_off;
  loss->unheard = is_off ? CANC_LONGEST_GAP : canc_since_last_frame(clock, now_us);
  loss->forgiven = losses->off_forgiven;
  return true;
}

#endif
