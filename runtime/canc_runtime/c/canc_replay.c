/* Feeds columns of frames to a detector as firmware would. It is not part of the detector, nor of its cost.
 * canc_harness.h is generated, and gives the detector's functions the names used here. */
#include "canc_harness.h"

#define POLL_INTERVAL 10000u
/* Inside a longer gap nothing is left to report, so polling skips ahead. */
#define POLLED_GAP 60000000u

typedef struct {
  CANC_STATE detector;
  uint64_t polled_us;
  bool started, draining, as_firmware;
} canc_replay_state;

typedef struct {
  canc_event *events;
  uint32_t count, capacity;
} sink;

uint32_t canc_replay_state_size(void) { return sizeof(canc_replay_state); }

/* Before the first frame: let trees skip the scores that cannot change a verdict, as they do in firmware. */
void canc_replay_skip_scores(canc_replay_state *state) { state->as_firmware = true; }

static void start(canc_replay_state *state, uint64_t now_us) {
  if (!state->started) {
    CANC_INIT(&state->detector, now_us);
    CANC_REPORT_WINDOWS(&state->detector);
    if (!state->as_firmware) {
      CANC_WANT_EXACT_SCORES(&state->detector);
    }
    state->polled_us = now_us;
    state->started = true;
  }
}

void canc_replay_set_mode(canc_replay_state *state, uint32_t mode, const uint64_t *now_us) {
  start(state, *now_us);
  CANC_SET_MODE(&state->detector, mode, *now_us);
}

/* Returns false when the sink is full. The next call of canc_replay carries on from there. */
static bool drain(canc_replay_state *state, uint64_t now_us, sink *out) {
  state->draining = true;
  state->polled_us = now_us;
  for (; out->count < out->capacity; out->count++) {
    if (!CANC_POLL(&state->detector, now_us, &out->events[out->count])) {
      state->draining = false;
      return true;
    }
  }
  return false;
}

static bool poll_until(canc_replay_state *state, uint64_t time_us, sink *out) {
  if (state->draining && !drain(state, state->polled_us, out)) {
    return false;
  }
  const int64_t ahead = (int64_t)(time_us - state->polled_us);
  if (ahead < -(int64_t)CANC_REORDER_WINDOW) {
    state->polled_us = time_us;
  } else if (ahead >= (int64_t)POLL_INTERVAL) {
    for (uint32_t waited = 0u; time_us - state->polled_us >= POLL_INTERVAL; waited += POLL_INTERVAL) {
      if (!drain(state, waited < POLLED_GAP ? state->polled_us + POLL_INTERVAL : time_us, out)) {
        return false;
      }
    }
  }
  return true;
}

/* Returns how many frames it took. `event_count` holds the room in `events` on entry, and the number used on return. */
uint32_t canc_replay(canc_replay_state *state, uint32_t count, const uint64_t *time_us, const uint32_t *id,
                     const uint8_t *bus, const uint8_t *flags, const uint8_t *length, const uint8_t *data,
                     uint32_t width, canc_verdict *verdicts, float *trace, canc_event *events, uint32_t *event_count) {
  sink out = {events, 0u, *event_count};
  uint32_t row = 0u;
  if (count > 0u) {
    start(state, time_us[0]);
  }
  for (; row < count && poll_until(state, time_us[row], &out); row++) {
    const canc_frame frame = {time_us[row], id[row], bus[row], flags[row], length[row], data};
    verdicts[row] = CANC_STEP(&state->detector, &frame);
    data += width;
#if CANC_TRACE_COLUMNS
    for (uint32_t column = 0u; column < CANC_TRACE_COLUMNS; column++) {
      *trace++ = state->detector.features[column];
    }
#else
    (void)trace;
#endif
  }
  *event_count = out.count;
  return row;
}

/* Collects what is still queued when the frames end. Returns the number of events. */
uint32_t canc_replay_finish(canc_replay_state *state, canc_event *events, uint32_t capacity) {
  sink out = {events, 0u, capacity};
  if (state->started) {
    drain(state, state->polled_us, &out);
  }
  return out.count;
}
