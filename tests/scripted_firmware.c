/* Makes a list of calls on a detector, and writes down what they give. */
#include "canc_harness.h"

enum { STEP, INIT, POLL, DRAIN, SET_MODE, OVERRUN, CARELESS_POLL };

typedef struct {
  uint64_t time_us;
  uint32_t id; /* or the mode */
  uint8_t bus, flags, length, call;
  uint8_t data[64];
} record;

typedef struct {
  uint32_t event_count, verdict_count;
  canc_verdict verdicts[1023];
  canc_event events[];
} journal;

uint32_t state_size(void) { return sizeof(CANC_STATE); }

static bool poll(CANC_STATE *state, uint64_t now_us, journal *out) {
  const bool has_event = CANC_POLL(state, now_us, &out->events[out->event_count]);
  out->event_count += has_event;
  return has_event;
}

/* Wrong on purpose: an event that step queues meanwhile is lost. */
static void poll_carelessly(CANC_STATE *state, uint64_t now_us, journal *out) {
  const uint32_t written = state->alarms.written;
  (void)poll(state, now_us, out);
  state->alarms.written = written;
}

void run_script(CANC_STATE *state, const record *given, uint32_t count, journal *out) {
  for (; count > 0u; count--, given++) {
    if (given->call == STEP) {
      const canc_frame frame = {given->time_us, given->id, given->bus, given->flags, given->length, given->data};
      out->verdicts[out->verdict_count++] = CANC_STEP(state, &frame);
    } else if (given->call == INIT) {
      CANC_INIT(state, given->time_us);
      CANC_REPORT_WINDOWS(state);
    } else if (given->call == SET_MODE) {
      CANC_SET_MODE(state, given->id, given->time_us);
    } else if (given->call == OVERRUN) {
      CANC_REPORT_OVERRUN(state, given->bus, 1u, given->time_us);
    } else if (given->call == CARELESS_POLL) {
      poll_carelessly(state, given->time_us, out);
    } else {
      while (poll(state, given->time_us, out) && given->call == DRAIN) {
      }
    }
  }
}
