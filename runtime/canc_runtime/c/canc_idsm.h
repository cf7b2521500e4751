/* Encodes an event for AUTOSAR's Intrusion Detection System Protocol, version 2. Nothing else includes this file, so it
 * costs nothing until you do. canc's docs/alarms.md says which parts of the layout were checked, and against what. */
#ifndef CANC_IDSM_H
#define CANC_IDSM_H

#include "canc_limiter.h"

/* The security event IDs, one for each rule, before `id_offset` is added. They never change. */
#define CANC_IDSM_FIRST_ID 0x8000u /* the customer range */
#define CANC_IDSM_LAST_ID 0xFFFEu
#define CANC_IDSM_SCORE 0x8001u
#define CANC_IDSM_UNKNOWN_ID 0x8002u
#define CANC_IDSM_LENGTH 0x8003u
#define CANC_IDSM_FORMAT 0x8004u
#define CANC_IDSM_EARLY 0x8005u
#define CANC_IDSM_RATE 0x8006u
#define CANC_IDSM_MISSING 0x8007u
#define CANC_IDSM_BUS_SILENT 0x8008u
#define CANC_IDSM_QUEUE_FULL 0x8009u
#define CANC_IDSM_COUNTER 0x800Au
#define CANC_IDSM_CHECKSUM 0x800Bu
#define CANC_IDSM_MULTIPLEXER 0x800Cu
#define CANC_IDSM_ERROR_BURST 0x800Du
#define CANC_IDSM_SHUTTING_DOWN 0x800Eu
#define CANC_IDSM_JUMP 0x800Fu
#define CANC_IDSM_FROZEN 0x8010u
#define CANC_IDSM_DISAGREEMENT 0x8011u
#define CANC_IDSM_DIAGNOSTIC 0x8012u
#define CANC_IDSM_TRANSPORT 0x8013u
#define CANC_IDSM_ADDRESS_CLAIM 0x8014u
#define CANC_IDSM_SIGNATURE 0x8015u
#define CANC_IDSM_WINDOW 0x8016u
#define CANC_IDSM_WINDOWS_SKIPPED 0x8017u
#define CANC_IDSM_OVERRUN 0x8018u
#define CANC_IDSM_BUS_OFF 0x8019u
#define CANC_IDSM_BUS_ON 0x801Au
#define CANC_IDSM_UNFORGIVEN 0x801Bu
#define CANC_IDSM_HELD_BACK 0x801Cu
#define CANC_IDSM_SHADOW 0x801Du

#define CANC_IDSM_CONTEXT 1u   /* append the event's fields as context data */
#define CANC_IDSM_TIMESTAMP 2u /* append its time */
#define CANC_IDSM_MOST_BYTES 42u

#define CANC_IDSM_LAST_RULE ((uint32_t)CANC_RULE_SHADOW)
#define CANC_IDSM_VERSION 2u
#define CANC_IDSM_CONTEXT_VERSION 1u
#define CANC_IDSM_CONTEXT_BYTES 23u
#define CANC_IDSM_OWN_CLOCK 0x80000000u /* the time does not come from AUTOSAR's time base */

typedef struct {
  uint16_t instance;  /* of the IdsM, 0 to 1023 */
  uint16_t id_offset; /* moves the IDs clear of others in your vehicle */
  uint8_t sensor;     /* its instance, 0 to 63 */
  uint8_t parts;      /* CANC_IDSM_CONTEXT, CANC_IDSM_TIMESTAMP, both or 0 */
} canc_idsm_settings;

/* Big-endian. Returns the place after the bytes. */
static inline uint32_t canc_idsm_put(uint8_t *out, uint32_t at, uint32_t value, uint32_t bytes) {
  for (uint32_t index = 0u; index < bytes; index++) {
    out[at + index] = (uint8_t)(value >> (8u * (bytes - 1u - index)));
  }
  return at + bytes;
}

/* By long division, as dividing 64 bits would need a library. The seconds come round after 136 years. */
static inline uint32_t canc_idsm_put_time(uint8_t *out, uint32_t at, uint64_t time_us) {
  uint64_t rest = time_us;
  uint32_t seconds = 0u, micros = 0u;
  for (uint32_t bit = 0u; bit < 64u; bit++) {
    micros = micros << 1 | (uint32_t)(rest >> 63);
    rest <<= 1;
    seconds <<= 1;
    if (micros >= CANC_SECOND) {
      micros -= CANC_SECOND;
      seconds |= 1u;
    }
  }
  return canc_idsm_put(out, canc_idsm_put(out, at, CANC_IDSM_OWN_CLOCK | micros * 1000u, 4u), seconds, 4u);
}

static inline uint32_t canc_idsm_put_context(uint8_t *out, uint32_t start, const canc_event *event) {
  uint32_t at = canc_idsm_put(out, start, CANC_IDSM_CONTEXT_VERSION << 8 | CANC_IDSM_CONTEXT_BYTES, 3u);
  at = canc_idsm_put(out, at, event->kind, 1u);
  at = canc_idsm_put(out, at, event->stage, 1u);
  at = canc_idsm_put(out, at, event->label, 1u);
  at = canc_idsm_put(out, at, event->bus, 1u);
  at = canc_idsm_put(out, at, event->flags, 1u);
  at = canc_idsm_put(out, at, event->detail, 2u);
  at = canc_idsm_put(out, at, event->id, 4u);
  at = canc_idsm_put(out, at, event->frames, 4u);
  at = canc_idsm_put(out, at, (uint32_t)event->observed, 4u);
  return canc_idsm_put(out, at, (uint32_t)event->limit, 4u);
}

/* Returns the bytes written: 8, and 8 for a timestamp, and 26 for context data. Returns 0, and writes nothing, if they
 * do not fit in `room` or a setting is out of its range. It reads no state, so it can be called from anywhere. */
static inline uint32_t canc_idsm_encode(const canc_event *event, const canc_idsm_settings *settings, uint8_t *out,
                                        uint32_t room) {
  const bool timed = (settings->parts & CANC_IDSM_TIMESTAMP) != 0u;
  const bool detailed = (settings->parts & CANC_IDSM_CONTEXT) != 0u;
  const uint32_t size = 8u + (timed ? 8u : 0u) + (detailed ? 3u + CANC_IDSM_CONTEXT_BYTES : 0u);
  const uint32_t first_id = CANC_IDSM_FIRST_ID + settings->id_offset, count = canc_weight(event);
  if (size > room || settings->instance > 1023u || settings->sensor > 63u || event->rule > CANC_IDSM_LAST_RULE ||
      settings->parts > (CANC_IDSM_TIMESTAMP | CANC_IDSM_CONTEXT) ||
      first_id + CANC_IDSM_LAST_RULE > CANC_IDSM_LAST_ID) {
    return 0u;
  }
  uint32_t at = canc_idsm_put(out, 0u, CANC_IDSM_VERSION << 4 | settings->parts, 1u);
  at = canc_idsm_put(out, at, (uint32_t)settings->instance << 6 | settings->sensor, 2u);
  at = canc_idsm_put(out, at, first_id + event->rule, 2u);
  at = canc_idsm_put(out, at, count < 0xFFFFu ? count : 0xFFFFu, 2u);
  at = canc_idsm_put(out, at, 0u, 1u);
  at = timed ? canc_idsm_put_time(out, at, event->time_us) : at;
  return detailed ? canc_idsm_put_context(out, at, event) : at;
}

#endif
