/* Feeds frames from stdin to a detector, with its other calls at random. Prints how often each rule gave an event.
 * Every buffer is a heap block of its exact size, so that the address sanitizer sees one byte too many. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "canc_harness.h"

#define MOST_EVENTS_A_ROUND 10000u

typedef struct {
  uint64_t time_us;
  uint32_t id;
  uint8_t bus, flags, length, restarts;
  uint8_t data[64];
} record;

typedef struct {
  uint32_t offset, size;
} counter;

enum { ON_TIME, SELDOM, AT_ANY_TIME = 3, HABITS = 6 };

static CANC_STATE *state;
static uint64_t random_state, events[256];
static counter counters[1 << 16];
static size_t counter_count, bytes_withheld;

static uint64_t any(void) {
  random_state ^= random_state << 13;
  random_state ^= random_state >> 7;
  return random_state ^= random_state << 17;
}

static bool one_in(uint32_t times) { return any() % times == 0u; }

/* Small numbers are as likely as large ones. */
static uint64_t any_of_bits(uint32_t bits) {
  const uint64_t dropped = 64u - bits + any() % bits;
  return any() >> dropped;
}

static uint64_t any_time(uint64_t now_us) { return one_in(2) ? now_us + any_of_bits(64u) : now_us - any_of_bits(64u); }

/* All counters start equal, as they do at 0, a little before they wrap or change sign. */
static void restart(uint64_t now_us) {
  CANC_INIT(state, now_us);
  if (one_in(2)) CANC_REPORT_WINDOWS(state);
  if (one_in(2)) CANC_WANT_EXACT_SCORES(state);
  if (one_in(4)) return;
  const uint64_t left = 1u + any_of_bits(24u);
  const uint32_t sign_bits = one_in(2);
  for (size_t n = 0u; n < counter_count; n++) {
    const uint64_t top = UINT64_MAX >> (64u - 8u * counters[n].size + sign_bits), value = top - left % (top / 8u);
    memcpy((char *)state + counters[n].offset, &value, counters[n].size);
  }
}

static void poll(uint64_t now_us) {
  canc_event event;
  for (uint32_t taken = 0u; CANC_POLL(state, now_us, &event); taken++) {
    assert(taken < MOST_EVENTS_A_ROUND);
    assert(event.label < CLASSES && (event.stage < STAGES || event.stage == CANC_NO_STAGE));
    events[event.rule]++;
    if (one_in(16)) break;
  }
}

static void step(const record *given) {
  static uint8_t *buffers[256];
  static canc_frame *frame;
  const uint8_t length = given->length;
  if (!frame) frame = malloc(sizeof *frame);
  if (!buffers[length]) buffers[length] = length ? malloc(length) : (uint8_t *)malloc(8) + 8;
  for (size_t at = 0u; at < length; at += 64u) {
    memcpy(buffers[length] + at, given->data, length - at < 64u ? length - at : 64u);
  }
  const uint8_t *const data = given->flags & (CANC_REMOTE | CANC_ERROR) ? NULL : buffers[length] + bytes_withheld;
  *frame = (canc_frame){given->time_us, given->id, given->bus, given->flags, length, data};
  const canc_verdict verdict = CANC_STEP(state, frame);
  assert(verdict.label < CLASSES && (verdict.stage < STAGES || verdict.stage == CANC_NO_STAGE));
}

static void make_another_call(uint64_t now_us) {
  const uint8_t bus = (uint8_t)any_of_bits(8u);
  const uint32_t number = (uint32_t)any_of_bits(32u);
  switch (any() % 4u) {
  case 0u: CANC_SET_MODE(state, one_in(4) ? number : number % 2u, now_us); break;
  case 1u: CANC_REPORT_OVERRUN(state, bus, number, now_us); break;
  case 2u: CANC_REPORT_BUS_OFF(state, bus, one_in(4), now_us); break;
  default: poll(now_us);
  }
}

/* Its arguments are a seed, a file of the counters' places, and how many bytes too short each payload's buffer is. */
int main(int count, char **arguments) {
  assert(count == 4);
  bytes_withheld = strtoul(arguments[3], NULL, 10);
  random_state = strtoull(arguments[1], NULL, 10) * 2u + 0x9E3779B97F4A7C15u;
  counter_count = fread(counters, sizeof *counters, sizeof counters / sizeof *counters, fopen(arguments[2], "rb"));
  state = malloc(sizeof *state);
  static record records[1024];
  uint64_t frames = 0u, polled_us = 0u, habit = ON_TIME;
  for (size_t got; (got = fread(records, sizeof *records, 1024u, stdin)) > 0u; frames += got) {
    for (const record *given = records; given < records + got; given++) {
      const uint64_t now_us = given->time_us;
      if (given->restarts) restart(now_us);
      if (one_in(2000)) habit = any() % HABITS;
      if (habit == SELDOM ? one_in(500) : now_us - polled_us >= 10000u) {
        poll(habit == AT_ANY_TIME ? any_time(now_us) : now_us);
        polled_us = now_us;
      }
      if (one_in(habit == AT_ANY_TIME ? 20 : 3000)) make_another_call(one_in(4) ? any_time(now_us) : now_us);
      step(given);
    }
  }
  printf("%llu", (unsigned long long)frames);
  for (int rule = 0; rule < 256; rule++) printf(" %llu", (unsigned long long)events[rule]);
  return 0;
}
