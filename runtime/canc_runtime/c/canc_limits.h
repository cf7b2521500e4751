/* A profile's limits from a pack. Every number is held to the range that training gives, which the rules' sums need.
 * IDs, buses and guards stay as they were built, so no number here is ever an index or a pointer. */
#ifndef CANC_LIMITS_H
#define CANC_LIMITS_H

#include "canc_profile.h"

#define CANC_BUS_LIMITS_BYTES 12u
#define CANC_MESSAGE_LIMITS_BYTES 60u
#define CANC_SHORTEST_PERIOD 100u
#define CANC_LONGEST_PERIOD 60000000u
#define CANC_LONGEST_WAIT 300000000u
#define CANC_MOST_OWED 3600000000u /* with CANC_LONGEST_GAP, this fits 32 bits */
#define CANC_LONGEST_PAYLOAD 64u
#define CANC_CONTENT_BITS 64u

static inline bool canc_is_between(uint32_t value, uint32_t least, uint32_t most) {
  return value >= least && value <= most;
}

static inline uint16_t canc_half_word(const uint8_t *bytes) { return (uint16_t)(bytes[0] | (uint32_t)bytes[1] << 8); }

static inline bool canc_read_bus_limits(canc_bus_limits *bus, const uint8_t *record) {
  bus->stall = canc_word(&record[0]);
  bus->silence = canc_word(&record[4]);
  bus->error_burst = canc_half_word(&record[8]);
  bus->remote_burst = canc_half_word(&record[10]);
  return canc_is_between(bus->stall, 1u, CANC_LONGEST_WAIT) && canc_is_between(bus->silence, 1u, CANC_LONGEST_WAIT) &&
         bus->error_burst != 0u && bus->remote_burst != 0u;
}

static inline bool canc_read_schedule(canc_message *message, const uint8_t *record) {
  const uint32_t period = canc_word(&record[0]), tolerance = canc_word(&record[4]), credit = canc_word(&record[8]);
  const uint32_t spread = canc_word(&record[12]), jitter = canc_word(&record[16]);
  if ((period != 0u && !canc_is_between(period, CANC_SHORTEST_PERIOD, CANC_LONGEST_PERIOD)) ||
      !canc_is_between(tolerance, period / 2u, 3u * period) || !canc_is_between(credit, period / 2u, 3u * period) ||
      spread > 2u * period || jitter > 2u * period) {
    return false;
  }
  message->period = (int32_t)period;
  message->tolerance = (int32_t)tolerance;
  message->credit = (int32_t)credit;
  message->spread = (int32_t)spread;
  message->jitter = (int32_t)jitter;
  return true;
}

static inline bool canc_read_message_limits(canc_message *message, const uint8_t *record) {
  const uint8_t guarded = record[59];
  message->deadline = canc_word(&record[20]);
  message->refill = canc_word(&record[24]);
  for (uint32_t word = 0u; word < 2u; word++) {
    message->busy[word] = canc_word(&record[28u + 4u * word]);
    message->fixed[word] = canc_word(&record[36u + 4u * word]);
    message->fixed_value[word] = canc_word(&record[44u + 4u * word]);
  }
  message->burst = canc_half_word(&record[52]);
  message->formats = record[54];
  message->shortest = record[55];
  message->longest = record[56];
  message->extras = record[57];
  message->usual_flips = record[58];
  if (guarded == 0u) {
    message->guards = NULL;
  }
  return canc_read_schedule(message, record) && message->deadline <= CANC_LONGEST_WAIT &&
         message->refill <= CANC_MOST_OWED / ((uint32_t)message->burst + 1u) &&
         message->formats <= (CANC_SENDS_CLASSIC | CANC_SENDS_FD | CANC_SENDS_REMOTE) &&
         message->shortest <= message->longest && message->longest <= CANC_LONGEST_PAYLOAD &&
         message->extras <= (uint8_t)CANC_EXTRAS_ANY && message->usual_flips <= CANC_CONTENT_BITS && guarded <= 1u;
}

/* Tells apart the limits that a stream's state was worked out from: its wait, its allowance and its routine shape. */
static inline uint32_t canc_stamp(const canc_message *message) {
  const uint32_t odd = 0x9E3779B1u;
  const uint32_t shape = message->formats | (uint32_t)message->shortest << 8 | (uint32_t)message->longest << 16;
  return (((uint32_t)message->period * odd + message->refill) * odd + message->burst) * odd + shape;
}

static inline void canc_copy_limits(const canc_profile *built_in, canc_bus_limits *buses, canc_message *messages,
                                    uint32_t *stamps) {
  for (uint32_t bus = 0u; bus < built_in->bus_count; bus++) {
    buses[bus] = built_in->buses[bus];
  }
  for (uint32_t slot = 0u; slot < built_in->message_count; slot++) {
    messages[slot] = built_in->messages[slot];
    stamps[slot] = canc_stamp(&messages[slot]);
  }
}

/* Over what canc_copy_limits wrote. If this gives false, they are half written and must not go live. */
static inline bool canc_read_limits(const canc_profile *built_in, canc_bus_limits *buses, canc_message *messages,
                                    uint32_t *stamps, const uint8_t *section, uint32_t length) {
  const uint32_t start = CANC_BUS_LIMITS_BYTES * built_in->bus_count;
  bool valid = length == start + CANC_MESSAGE_LIMITS_BYTES * built_in->message_count;
  for (uint32_t bus = 0u; valid && bus < built_in->bus_count; bus++) {
    valid = canc_read_bus_limits(&buses[bus], &section[CANC_BUS_LIMITS_BYTES * bus]);
  }
  for (uint32_t slot = 0u; valid && slot < built_in->message_count; slot++) {
    valid = canc_read_message_limits(&messages[slot], &section[start + CANC_MESSAGE_LIMITS_BYTES * slot]);
    stamps[slot] = canc_stamp(&messages[slot]);
  }
  return valid;
}

/* An ID whose limits have changed starts afresh with its next frame, as after a sleep. Step does this itself, so no
 * frame is ever judged by new limits against a schedule from the old ones, wherever it interrupts a load. */
static inline void canc_follow_limits(const uint32_t *stamps, uint32_t *followed, canc_stream *streams, uint32_t slot) {
  if (CANC_RARELY(slot != CANC_UNKNOWN_SLOT && followed[slot] != stamps[slot])) {
    canc_stream *const stream = &streams[slot];
    followed[slot] = stamps[slot];
    stream->frames = 0u;
    stream->routine = 0u;
    stream->distrust = 0u;
    stream->reverts = 0u;
  }
}

#endif
