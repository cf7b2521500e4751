/* The rules of a learned profile: known IDs, length, timing and missing frames. The tables are generated. */
#ifndef CANC_PROFILE_H
#define CANC_PROFILE_H

#include "canc_finding.h"

#define CANC_EXTENDED_KEY 0x80000000u
#define CANC_SCAN_INTERVAL 50000u

/* The bits of canc_message.formats. */
#define CANC_SENDS_CLASSIC 1u
#define CANC_SENDS_FD 2u
#define CANC_SENDS_REMOTE 4u

/* What was learned about one ID. Times are microseconds. */
typedef struct {
  uint32_t key;      /* the ID, with CANC_EXTENDED_KEY if it has 29 bits */
  int32_t period;    /* or, for an ID with no period, the gap at its highest allowed rate */
  int32_t tolerance; /* how far ahead of schedule a frame may come */
  int32_t credit;    /* how much lateness the following frames may make up */
  int32_t jitter;    /* how far off schedule an ordinary frame comes */
  uint32_t deadline; /* the longest allowed gap, or 0 for an ID with no period */
  uint8_t bus, formats, shortest, longest;
  uint8_t usual_flips;
} canc_message;

typedef struct {
  const canc_message *messages;
  const uint32_t *silence; /* for each bus, the gap that means it has stopped */
  uint16_t message_count;
  uint8_t bus_count;
} canc_profile;

typedef struct {
  uint32_t payload[2];       /* the first 8 bytes of the last accepted frame */
  volatile uint32_t seen_at; /* when it came */
  uint32_t due;              /* when the next is expected */
  int32_t lateness;          /* how late it came */
  uint16_t step;             /* the number of its call of step */
  volatile bool seen;
  volatile bool reported_missing;
} canc_stream;

typedef struct {
  volatile uint32_t resumed_at;
  volatile bool reported_silent;
} canc_bus;

typedef struct {
  uint32_t scanned_at;
  uint16_t next_slot;
  uint16_t step;
} canc_profile_state;

typedef struct {
  bool timed; /* whether the fields below are set */
  const canc_message *message;
  int32_t gap, lateness, earlier_lateness;
  uint32_t flips;
} canc_evidence;

static inline uint32_t canc_key(const canc_frame *frame) {
  return frame->id | ((frame->flags & CANC_EXTENDED) != 0u ? CANC_EXTENDED_KEY : 0u);
}

static inline uint32_t canc_count_bits(uint32_t low, uint32_t high) {
  low -= (low >> 1) & 0x55555555u;
  high -= (high >> 1) & 0x55555555u;
  low = (low & 0x33333333u) + ((low >> 2) & 0x33333333u) + (high & 0x33333333u) + ((high >> 2) & 0x33333333u);
  return (((low & 0x0F0F0F0Fu) + ((low >> 4) & 0x0F0F0F0Fu)) * 0x01010101u) >> 24;
}

static inline uint32_t canc_word(const canc_frame *frame, uint32_t offset) {
  uint32_t word = 0u;
  if (offset + 4u <= frame->length) {
    const uint8_t *const bytes = &frame->data[offset];
    return bytes[0] | (uint32_t)bytes[1] << 8 | (uint32_t)bytes[2] << 16 | (uint32_t)bytes[3] << 24;
  }
  for (uint32_t index = frame->length; index > offset; index--) {
    word = word << 8 | frame->data[index - 1u];
  }
  return word;
}

/* The part of a frame's lateness that is jitter, and so must not move the schedule. The rest follows the sender. */
static inline int32_t canc_carry(const canc_message *message, int32_t lateness) {
  const int32_t slack = message->period >> 4;
  if (lateness < -slack) {
    return lateness + slack;
  }
  if (lateness <= slack) {
    return 0;
  }
  return lateness - slack < message->credit ? lateness - slack : message->credit;
}

/* Returns whether the frame is accepted as the sender's own. */
static inline bool canc_check_timing(const canc_message *message, const canc_stream *stream, uint16_t step,
                                     canc_finding *finding, canc_evidence *evidence) {
  if (evidence->lateness >= -message->tolerance) {
    return true;
  }
  if (message->deadline == 0u) {
    const int32_t cap = message->tolerance / message->period;
    canc_break(finding, CANC_RULE_RATE, cap + 1, cap);
    return false;
  }
  canc_break(finding, CANC_RULE_EARLY, -evidence->lateness, message->tolerance);
  /* Two frames claim one place in the schedule. The first keeps it unless this one fits clearly better. */
  const int32_t instead = stream->lateness + evidence->gap;
  if (canc_abs(instead) + message->jitter >= canc_abs(stream->lateness)) {
    return false;
  }
  finding->blames_back = (uint16_t)(step - stream->step);
  evidence->lateness = instead;
  return true;
}

static inline void canc_check_stream(const canc_message *message, canc_stream *stream, const canc_frame *frame,
                                     uint32_t now, uint16_t step, canc_finding *finding, canc_evidence *evidence) {
  const uint32_t low = canc_word(frame, 0u), high = canc_word(frame, 4u);
  const uint32_t gap = now - stream->seen_at;
  int32_t lateness = 0;
  if (stream->seen && gap < CANC_LONGEST_GAP) {
    evidence->timed = true;
    evidence->gap = (int32_t)gap;
    evidence->lateness = (int32_t)(now - stream->due);
    evidence->earlier_lateness = stream->lateness;
    evidence->flips = canc_count_bits(low ^ stream->payload[0], high ^ stream->payload[1]);
    if (!canc_check_timing(message, stream, step, finding, evidence)) {
      return;
    }
    lateness = evidence->lateness;
    finding->unusual =
        evidence->flips > message->usual_flips || (message->deadline != 0u && canc_abs(lateness) > message->jitter);
  }
  finding->accepted = true;
  stream->payload[0] = low;
  stream->payload[1] = high;
  stream->seen_at = now;
  stream->due = now + (uint32_t)(message->period - canc_carry(message, lateness));
  stream->lateness = lateness;
  stream->step = step;
  stream->seen = true;
  stream->reported_missing = false;
}

static inline void canc_profile_observe(const canc_profile *profile, canc_profile_state *state, canc_bus *buses,
                                        canc_stream *streams, uint32_t slot, const canc_clock *clock,
                                        const canc_frame *frame, canc_finding *finding, canc_evidence *evidence) {
  const uint32_t now = clock->now;
  evidence->timed = false;
  const uint16_t step = ++state->step;
  if (frame->bus < profile->bus_count && clock->gap > profile->silence[frame->bus]) {
    buses[frame->bus].resumed_at = now;
    buses[frame->bus].reported_silent = false;
  }
  if ((frame->flags & CANC_ERROR) != 0u) {
    return;
  }
  if (slot == CANC_UNKNOWN_SLOT) {
    canc_break(finding, CANC_RULE_UNKNOWN_ID, 0, 0);
    return;
  }
  const canc_message *const message = evidence->message = &profile->messages[slot];
  finding->slot = (uint16_t)slot;
  const bool remote = (frame->flags & CANC_REMOTE) != 0u;
  const uint32_t format = remote ? CANC_SENDS_REMOTE : (frame->flags & CANC_FD) != 0u ? CANC_SENDS_FD : CANC_SENDS_CLASSIC;
  if ((message->formats & format) == 0u) {
    canc_break(finding, CANC_RULE_FORMAT, frame->flags & (int32_t)(CANC_REMOTE | CANC_FD), 0);
  } else if (remote) {
    /* A request comes from another node, so it says nothing about the sender's schedule. */
  } else if (frame->length < message->shortest || frame->length > message->longest) {
    canc_break(finding, CANC_RULE_LENGTH, frame->length,
               frame->length < message->shortest ? message->shortest : message->longest);
  } else {
    canc_check_stream(message, &streams[slot], frame, now, step, finding, evidence);
  }
}

static inline bool canc_find_silent_bus(const canc_profile *profile, canc_bus *buses, const canc_clock *clocks,
                                        uint64_t now_us, canc_event *out) {
  for (uint8_t bus = 0u; bus < profile->bus_count; bus++) {
    const int32_t quiet = (int32_t)((uint32_t)now_us - clocks[bus].newest_low);
    if (quiet > (int32_t)profile->silence[bus] && !buses[bus].reported_silent) {
      buses[bus].reported_silent = true;
      *out = canc_status(now_us, CANC_RULE_BUS_SILENT, bus, (uint32_t)quiet, profile->silence[bus]);
      return true;
    }
  }
  return false;
}

/* An ID is late by its bus's own clock, which only frames advance: a bus that stops makes no ID missing. */
static inline bool canc_profile_poll(const canc_profile *profile, canc_profile_state *state, canc_bus *buses,
                                     canc_stream *streams, const canc_clock *clocks, uint8_t stage, uint64_t now_us,
                                     canc_event *out) {
  if (canc_within((uint32_t)now_us, state->scanned_at, CANC_SCAN_INTERVAL)) {
    return false;
  }
  for (uint32_t slot = state->next_slot; slot < profile->message_count; slot++) {
    const canc_message *const message = &profile->messages[slot];
    canc_stream *const stream = &streams[slot];
    /* Read in this order, a frame that interrupts can only make the gap look shorter. */
    const uint32_t now = clocks[message->bus].now;
    const int32_t gap = (int32_t)(now - stream->seen_at), deadline = (int32_t)message->deadline;
    if (gap > deadline && deadline != 0 && stream->seen && !stream->reported_missing &&
        (int32_t)(now - buses[message->bus].resumed_at) > deadline) {
      stream->reported_missing = true;
      state->next_slot = (uint16_t)(slot + 1u);
      *out = (canc_event){.time_us = now_us, .id = message->key & ~CANC_EXTENDED_KEY, .observed = gap,
                          .limit = deadline, .rule = CANC_RULE_MISSING, .stage = stage, .label = CANC_ANOMALY,
                          .bus = message->bus, .flags = (uint8_t)(message->key >> 31)};
      return true;
    }
  }
  state->next_slot = profile->message_count;
  if (canc_find_silent_bus(profile, buses, clocks, now_us, out)) {
    return true;
  }
  state->next_slot = 0u;
  state->scanned_at = (uint32_t)now_us;
  return false;
}

#endif
