/* A learned profile's rules for whole buses: known IDs, start-up, shut-down, silence, errors and missing frames. */
#ifndef CANC_PROFILE_H
#define CANC_PROFILE_H

#include "canc_losses.h"
#include "canc_stream.h"

#define CANC_SCAN_INTERVAL 100000u
/* A missing ID waits this long for others to stop with it, which would make it a shut-down. */
#define CANC_SHUTDOWN_WAIT 400000u
#define CANC_MOST_STALLED 2000000u
#define CANC_LONG_AWAKE 0x40000000u
#define CANC_FEWEST_STOPPING 4u
#define CANC_LOSS_LAG 10000u /* a receiver can hold older frames when it finds that it has lost some */
#define CANC_LONGEST_EXCUSE 0x60000000u

typedef struct {
  uint32_t stall;                     /* a longer gap on the bus is a hiccup of the logger or of the bus */
  uint32_t silence;                   /* and a longer one than this means that it has gone to sleep */
  uint16_t error_burst, remote_burst; /* such frames allowed at once, and as many again each second */
} canc_bus_limits;

typedef struct {
  const canc_message *messages;
  const canc_bus_limits *buses;
  uint32_t startup, shutdown; /* the longest grace for each */
  uint16_t message_count;
  uint8_t bus_count;
} canc_profile;

typedef struct {
  uint32_t spent_at, owed;
} canc_allowance;

typedef struct {
  volatile uint32_t started_at, resumed_at; /* after the last sleep, and after the last stall */
  uint32_t stall;
  volatile uint32_t stalled; /* the last stall and those that came close before it */
  uint32_t alerted_at;
  canc_allowance errors, requests;
  uint32_t deaf_from, deaf_for;          /* by the last report of a loss, until the next stall */
  volatile uint32_t unheard, unheard_at; /* the last stall that a loss explains, and its end */
  volatile uint32_t lost_at;             /* the last forgiven loss, if `forgiving` */
  volatile bool forgiving;
  bool started_up, under_attack;
  volatile bool reported_silent;
  /* poll writes these */
  volatile bool shutting_down;
  bool grace_spent;
  uint32_t grace_used, polled_at;
} canc_bus;

typedef struct {
  uint32_t scanned_at;
  uint16_t next_slot;
  uint16_t step;
} canc_profile_state;

static inline void canc_limit_burst(canc_allowance *allowance, uint16_t burst, uint32_t now, uint8_t rule,
                                    canc_finding *finding) {
  const uint32_t gap = now - allowance->spent_at;
  const uint32_t owed = (allowance->owed > gap ? allowance->owed - gap : 0u) + CANC_SECOND / burst;
  if (owed <= CANC_SECOND) {
    allowance->owed = owed;
    allowance->spent_at = now;
  } else if (!finding->settling) {
    canc_break(finding, rule, burst + 1, burst);
  }
}

static inline void canc_profile_lose(canc_bus *bus, const canc_clock *clock, const canc_loss *loss) {
  bus->deaf_from = clock->now;
  bus->deaf_for = loss->unheard;
  if (loss->forgiven) {
    bus->lost_at = clock->now;
    bus->forgiving = true;
  }
}

/* The part of a stall in which the receiver was deaf. That is no sleep, which would bring the grace of a start-up and
 * let an ID stay away for good. */
static inline uint32_t canc_take_unheard(canc_bus *bus, uint32_t gap, uint32_t now) {
  const uint32_t before = now - gap, deaf = bus->deaf_for < gap ? bus->deaf_for : gap;
  bus->deaf_for = 0u;
  if (deaf == 0u || before - bus->deaf_from > CANC_LOSS_LAG || gap >= CANC_LONGEST_GAP) {
    return 0u;
  }
  const uint32_t earlier = before - bus->unheard_at < CANC_MOST_STALLED ? bus->unheard : 0u;
  bus->unheard = deaf + (earlier < CANC_MOST_STALLED ? earlier : CANC_MOST_STALLED);
  bus->unheard_at = now;
  return deaf;
}

/* Whether frames may have been lost in the `gap` before now. */
static inline bool canc_spans_loss(const canc_bus *bus, uint32_t now, uint32_t gap) {
  return bus->forgiving && now - bus->lost_at <= gap + CANC_LOSS_LAG;
}

static inline void canc_follow_bus(const canc_bus_limits *limits, canc_bus *bus, const canc_clock *clock,
                                   uint32_t now) {
  if (clock->gap > limits->stall) {
    bus->stall = clock->gap > limits->silence ? 0u : clock->gap;
    const uint32_t stalled = bus->stall + (now - bus->resumed_at < CANC_SECOND ? bus->stalled : 0u);
    bus->stalled = stalled < CANC_MOST_STALLED ? stalled : CANC_MOST_STALLED;
    bus->resumed_at = now;
    if (clock->gap > limits->silence) {
      bus->reported_silent = false;
    }
    if (clock->gap - canc_take_unheard(bus, clock->gap, now) > limits->silence) {
      bus->started_at = now;
      bus->started_up = false;
    }
  }
  if (bus->under_attack) {
    bus->under_attack = now - bus->alerted_at < CANC_SECOND;
  }
}

static inline bool canc_is_settling(const canc_profile *profile, canc_bus *bus, uint32_t now) {
  if (CANC_RARELY(!bus->started_up)) {
    bus->started_up = now - bus->started_at >= profile->startup;
    return !bus->started_up;
  }
  return bus->shutting_down;
}

static inline void canc_check_frame(const canc_message *message, canc_stream *stream, canc_bus *bus,
                                    const canc_bus_limits *limits, canc_moment *moment, const canc_frame *frame,
                                    canc_finding *finding, canc_evidence *evidence) {
  const bool remote = (frame->flags & CANC_REMOTE) != 0u;
  const uint32_t format = remote                           ? CANC_SENDS_REMOTE
                          : (frame->flags & CANC_FD) != 0u ? CANC_SENDS_FD
                                                           : CANC_SENDS_CLASSIC;
  if ((message->formats & format) == 0u) {
    canc_break(finding, CANC_RULE_FORMAT, 1, 0);
  } else if (remote) {
    /* A request comes from another node, so it says nothing about the sender's schedule. */
    canc_limit_burst(&bus->requests, limits->remote_burst, moment->now, CANC_RULE_RATE, finding);
  } else if (frame->length < message->shortest || frame->length > message->longest) {
    canc_break(finding, CANC_RULE_LENGTH, frame->length,
               frame->length < message->shortest ? message->shortest : message->longest);
  } else {
    const uint32_t gap = moment->now - stream->seen_at, resumed = moment->now - bus->resumed_at;
    if (resumed < gap || resumed < bus->stall) {
      moment->stall = bus->stall;
      moment->restarted = gap > moment->now - bus->started_at;
    }
    moment->after_loss = canc_spans_loss(bus, moment->now, gap);
    /* The frame after that one is still measured against its lateness. */
    const bool skewed = stream->lateness > message->credit &&
                        canc_spans_loss(bus, moment->now, gap + (uint32_t)stream->lateness + (uint32_t)message->period);
    canc_check_stream(message, stream, moment, frame, finding, evidence);
    if ((moment->after_loss || skewed) && finding->alert.rule == CANC_RULE_NONE) {
      /* Later stages take it as they take an ID's first frame. */
      evidence->timed = false;
      finding->settling = finding->settling || moment->after_loss;
    }
  }
}

CANC_SELDOM static void canc_profile_judge(const canc_profile *profile, canc_bus *buses, canc_stream *streams,
                                           uint32_t slot, uint16_t step, const canc_clock *clock,
                                           const canc_frame *frame, canc_finding *finding, canc_evidence *evidence) {
  const bool is_error = (frame->flags & CANC_ERROR) != 0u;
  evidence->timed = false;
  if (frame->bus >= profile->bus_count) {
    canc_break(finding, is_error ? CANC_RULE_NONE : CANC_RULE_UNKNOWN_ID, 1, 0);
    return;
  }
  const canc_bus_limits *const limits = &profile->buses[frame->bus];
  canc_bus *const bus = &buses[frame->bus];
  const uint32_t now = clock->now;
  canc_follow_bus(limits, bus, clock, now);
  finding->settling = canc_is_settling(profile, bus, now);
  if (is_error) {
    canc_limit_burst(&bus->errors, limits->error_burst, now, CANC_RULE_ERROR_BURST, finding);
  } else if (slot == CANC_UNKNOWN_SLOT) {
    canc_break(finding, CANC_RULE_UNKNOWN_ID, 1, 0);
  } else {
    canc_moment moment = {now, 0u, step, false, finding->settling, false, bus->under_attack};
    canc_check_frame(&profile->messages[slot], &streams[slot], bus, limits, &moment, frame, finding, evidence);
  }
}

/* `evidence` is 0 where neither it nor `finding->unusual` is read, which saves working them out for most frames. */
static inline void canc_profile_observe(const canc_profile *profile, canc_profile_state *state, canc_bus *buses,
                                        canc_stream *streams, uint32_t slot, const canc_clock *clock,
                                        const canc_frame *frame, canc_finding *finding, canc_evidence *evidence) {
  const uint16_t step = ++state->step;
  if (CANC_RARELY(
          slot == CANC_UNKNOWN_SLOT || clock->gap > profile->buses[frame->bus].stall ||
          !canc_accept_routine(&profile->messages[slot], &streams[slot], clock->now, step, frame, finding, evidence))) {
    /* A copy, so that on the other path the compiler can keep the finding in registers. */
    canc_finding judged;
    canc_evidence unread;
    canc_finding_start(&judged, finding->alert.stage);
    canc_profile_judge(profile, buses, streams, slot, step, clock, frame, &judged,
                       evidence != NULL ? evidence : &unread);
    *finding = judged;
  } else {
    finding->accepted = true;
    finding->settling = canc_is_settling(profile, &buses[frame->bus], clock->now);
  }
  finding->slot = (uint16_t)slot;
}

/* Call when a finding of this profile is raised as an alarm. */
static inline void canc_profile_alerted(const canc_profile *profile, canc_bus *buses, const canc_clock *clock,
                                        const canc_frame *frame) {
  if (frame->bus < profile->bus_count) {
    buses[frame->bus].under_attack = true;
    buses[frame->bus].alerted_at = clock->now;
  }
}

/* How much of an ID's absence the receiver's losses explain. However many there are, it is reported in the end. */
static inline uint32_t canc_lost_time(const canc_message *message, const canc_bus *bus, uint32_t now, uint32_t gap) {
  uint32_t lost = now - bus->unheard_at < gap ? bus->unheard : 0u;
  if (canc_spans_loss(bus, now, gap)) {
    const uint32_t until_loss = gap + CANC_LOSS_LAG - (now - bus->lost_at), most = message->deadline + CANC_SECOND;
    lost += until_loss < most ? until_loss : most;
  }
  return lost;
}

/* How long an ID is past its deadline, by its bus's own clock. Only frames advance that, so a bus that stops makes no
 * ID missing. Negative if it is not overdue, and INT32_MIN if it is not expected at all. */
static inline int32_t canc_overdue(const canc_message *message, const canc_stream *stream, const canc_bus *bus,
                                   const canc_clock *clock) {
  /* Read in this order, a frame that interrupts can only make the gap look shorter. */
  const uint32_t now = clock->now;
  const uint32_t seen_at = stream->seen_at;
  const int32_t gap = (int32_t)(now - seen_at), since_stall = (int32_t)(now - bus->resumed_at);
  const bool awake = gap <= 0 || (uint32_t)gap <= now - bus->started_at;
  if (message->deadline == 0u || stream->frames < CANC_WARM_UP_FRAMES || !awake ||
      stream->absence == CANC_NOT_EXPECTED) {
    return INT32_MIN;
  }
  uint32_t allowed = message->deadline + (since_stall >= 0 && since_stall < gap ? bus->stalled : 0u);
  if (gap > (int32_t)allowed) {
    allowed += canc_lost_time(message, bus, now, (uint32_t)gap);
  }
  /* The gap of an ID that has been away for over half of the clock's range is far below zero. */
  return (gap > 0 ? gap : 0) - (int32_t)(allowed < CANC_LONGEST_EXCUSE ? allowed : CANC_LONGEST_EXCUSE);
}

/* The number of IDs that have stopped, if they are at least a quarter of the bus's, and else 0. */
CANC_SELDOM static uint32_t canc_stopping(const canc_profile *profile, const canc_stream *streams, uint8_t number,
                                          const canc_bus *bus, const canc_clock *clock) {
  uint32_t expected = 0u, stopped = 0u;
  for (uint32_t slot = 0u; slot < profile->message_count; slot++) {
    const canc_message *const message = &profile->messages[slot];
    const int32_t overdue = message->bus == number ? canc_overdue(message, &streams[slot], bus, clock) : INT32_MIN;
    /* A slow ID that is not overdue yet is no evidence either way. */
    expected += overdue > 0 || (overdue != INT32_MIN && message->deadline < CANC_SHUTDOWN_WAIT);
    stopped += overdue > 0;
  }
  return stopped >= CANC_FEWEST_STOPPING && 4u * stopped >= expected ? stopped : 0u;
}

static inline bool canc_poll_bus(const canc_profile *profile, const canc_stream *streams, uint8_t number, canc_bus *bus,
                                 const canc_clock *clock, uint64_t now_us, canc_event *out) {
  const uint32_t now = clock->now, elapsed = now - bus->polled_at;
  const bool slept = now - bus->started_at < elapsed;
  bus->polled_at = now;
  /* The grace comes back only as fast as it goes, or a few frames now and then would renew it for good. */
  if (bus->shutting_down && !slept) {
    bus->grace_used += elapsed;
  } else if (!bus->grace_spent || slept) {
    bus->grace_used = bus->grace_used > elapsed && !slept ? bus->grace_used - elapsed : 0u;
  }
  if (bus->shutting_down || bus->grace_spent) {
    const bool stopping = canc_stopping(profile, streams, number, bus, clock) != 0u;
    bus->grace_spent = stopping && bus->grace_used >= profile->shutdown;
    bus->shutting_down = stopping && !bus->grace_spent;
  }
  if ((int32_t)(now - bus->started_at) > (int32_t)CANC_LONG_AWAKE) {
    bus->started_at = now - CANC_LONG_AWAKE + CANC_SECOND; /* before the clock wraps round and the wake looks recent */
  }
  if (bus->forgiving && (int32_t)(now - bus->lost_at) > (int32_t)CANC_LONG_AWAKE) {
    bus->forgiving = false;
  }
  if (bus->unheard != 0u && (int32_t)(now - bus->unheard_at) > (int32_t)CANC_LONG_AWAKE) {
    bus->unheard = 0u;
  }
  const uint32_t newest = clock->newest_low;
  const int32_t quiet = (int32_t)((uint32_t)now_us - newest);
  if (quiet <= (int32_t)profile->buses[number].silence || bus->reported_silent) {
    return false;
  }
  bus->reported_silent = true;
  if (clock->newest_low != newest) { /* a frame interrupted, and the next silence must be reported too */
    bus->reported_silent = false;
    return false;
  }
  *out = canc_status(now_us, CANC_RULE_BUS_SILENT, number, (uint32_t)quiet, profile->buses[number].silence);
  return true;
}

/* False if a frame has interrupted since `seen_at` was read. Its ID is then expected again, as step has it. */
static inline bool canc_note_absence(volatile canc_stream *stream, uint32_t seen_at, uint8_t absence) {
  stream->absence = absence;
  if (stream->seen_at != seen_at) {
    stream->absence = CANC_EXPECTED;
    return false;
  }
  return true;
}

/* A quick test that every overdue ID passes. A deadline of 0 wraps round, so no gap is above it. */
static inline bool canc_is_late(const canc_message *message, const canc_stream *stream, const canc_clock *clock) {
  return clock->now - stream->seen_at > message->deadline - 1u && stream->absence == CANC_EXPECTED;
}

/* `stopping` was counted after `resumed_at` was read from the bus. */
static inline bool canc_poll_stream(const canc_message *message, canc_stream *stream, canc_bus *bus,
                                    const canc_clock *clock, uint32_t resumed_at, uint32_t stopping, uint8_t stage,
                                    uint64_t now_us, canc_event *out) {
  const uint32_t seen_at = stream->seen_at;
  const int32_t overdue = canc_overdue(message, stream, bus, clock);
  if (overdue <= 0) {
    /* Settled for good, or the clock's wrapping round would one day make a sleeping ID look overdue. */
    (void)canc_note_absence(stream, seen_at, overdue == INT32_MIN ? CANC_NOT_EXPECTED : CANC_EXPECTED);
    return false;
  }
  if (bus->resumed_at != resumed_at) {
    return false; /* a frame that ends a stall or a sleep interrupted, so the figures are from both sides of it */
  }
  if (stopping != 0u) {
    bus->shutting_down = true;
    *out = canc_status(now_us, CANC_RULE_SHUTTING_DOWN, message->bus, stopping, CANC_FEWEST_STOPPING);
    return true;
  }
  if (overdue < (int32_t)CANC_SHUTDOWN_WAIT || !canc_note_absence(stream, seen_at, CANC_REPORTED_MISSING)) {
    return false;
  }
  *out = canc_status(now_us, CANC_RULE_MISSING, message->bus, (uint32_t)overdue + message->deadline, message->deadline);
  out->kind = CANC_ALARM;
  out->id = message->key & ~CANC_EXTENDED_KEY;
  out->flags = (uint8_t)(message->key >> 31);
  out->stage = stage;
  out->label = CANC_ANOMALY;
  return true;
}

static inline bool canc_profile_poll(const canc_profile *profile, canc_profile_state *state, canc_bus *buses,
                                     canc_stream *streams, const canc_clock *clocks, const canc_alarms *alarms,
                                     uint8_t stage, uint64_t now_us, canc_event *out) {
  if (canc_within((uint32_t)now_us, state->scanned_at, CANC_SCAN_INTERVAL)) {
    return false;
  }
  const uint32_t count = canc_is_waived(alarms, CANC_RULE_MISSING) ? 0u : profile->message_count;
  const canc_message *const messages = profile->messages; /* in the order of their buses */
  uint32_t slot = state->next_slot;
  for (uint8_t number = 0u; number < profile->bus_count; number++) {
    canc_bus *const bus = &buses[number];
    const canc_clock *const clock = &clocks[number];
    while (slot < count && messages[slot].bus == number &&
           (!canc_is_late(&messages[slot], &streams[slot], clock) || bus->shutting_down)) {
      slot++;
    }
    if (slot < count && messages[slot].bus == number) {
      /* Counted once for all of the bus's late IDs, or a poll's time would grow with the square of their number. */
      const uint32_t resumed_at = bus->resumed_at;
      const uint32_t stopping = bus->grace_spent ? 0u : canc_stopping(profile, streams, number, bus, clock);
      for (; slot < count && messages[slot].bus == number; slot++) {
        if (canc_is_late(&messages[slot], &streams[slot], clock) &&
            canc_poll_stream(&messages[slot], &streams[slot], bus, clock, resumed_at, stopping, stage, now_us, out)) {
          state->next_slot = (uint16_t)(slot + 1u);
          return true;
        }
      }
    }
  }
  state->next_slot = profile->message_count;
  for (uint8_t bus = 0u; bus < profile->bus_count; bus++) {
    if (canc_poll_bus(profile, streams, bus, &buses[bus], &clocks[bus], now_us, out)) {
      return true;
    }
  }
  state->next_slot = 0u;
  state->scanned_at = (uint32_t)now_us;
  return false;
}

#endif
