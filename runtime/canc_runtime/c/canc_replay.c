/* Feeds columns of frames to a detector as firmware would. It is not part of the detector, nor of its cost.
 * canc_harness.h is generated, and gives the detector's functions the names used here. */
#include "canc_harness.h"

#define POLL_INTERVAL 10000u
/* Inside a longer gap nothing is left to report, so polling skips ahead. */
#define POLLED_GAP 60000000u

/* SocketCAN's classes of error frame, in the ID, and one of a controller's problems, in the second byte. */
#define ERROR_CONTROLLER 0x004u
#define ERROR_PROTOCOL 0x008u
#define ERROR_BUS_OFF 0x040u
#define ERROR_RESTARTED 0x100u
#define ERROR_COUNTERS 0x200u
#define RECEIVE_OVERFLOW 0x01u
#define NO_BUS 255u

typedef struct {
  CANC_STATE detector;
  uint64_t polled_us;
  bool prepared, started, draining, as_firmware;
} canc_replay_state;

typedef struct {
  canc_event *events;
  uint32_t count, capacity;
} sink;

uint32_t canc_replay_state_size(void) { return sizeof(canc_replay_state); }

/* Before the first frame: let trees skip the scores that cannot change a verdict, as they do in firmware. */
void canc_replay_skip_scores(canc_replay_state *state) { state->as_firmware = true; }

static CANC_STATE *prepared(canc_replay_state *state) {
  if (!state->prepared) {
    CANC_INIT(&state->detector, 0u);
    state->prepared = true;
  }
  return &state->detector;
}

/* A pack may be loaded before a log has told the time, so the clocks are set apart from init. */
static void start(canc_replay_state *state, uint64_t now_us) {
  if (!state->started) {
    CANC_STATE *const detector = prepared(state);
    for (uint32_t bus = 0u; bus < sizeof(detector->clocks) / sizeof(detector->clocks[0]); bus++) {
      canc_clock_start(&detector->clocks[bus], now_us);
    }
    detector->limiter.ticked_at = (uint32_t)now_us;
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

/* Makes the calls that a driver would for an error frame. Returns whether the frame says nothing else. */
static bool report_loss(canc_replay_state *state, const canc_frame *frame) {
  const uint32_t classes = frame->id;
  const bool overran = (classes & ERROR_CONTROLLER) != 0u && frame->length > 1u && (frame->flags & CANC_REMOTE) == 0u &&
                       (frame->data[1] & RECEIVE_OVERFLOW) != 0u;
  if (overran) {
    /* SocketCAN leaves these two bytes zero except in a protocol error, so canc's live reader puts its count there. */
    const bool counted = (classes & ERROR_PROTOCOL) == 0u && frame->length > 3u;
    const uint32_t lost = counted ? frame->data[2] | (uint32_t)frame->data[3] << 8 : 0u;
    CANC_REPORT_OVERRUN(&state->detector, frame->bus, lost, frame->time_us);
  }
  if ((classes & ERROR_BUS_OFF) != 0u) {
    CANC_REPORT_BUS_OFF(&state->detector, frame->bus, true, frame->time_us);
  }
  if ((classes & ERROR_RESTARTED) != 0u) {
    CANC_REPORT_BUS_OFF(&state->detector, frame->bus, false, frame->time_us);
  }
  const uint32_t of_state = ERROR_BUS_OFF | ERROR_RESTARTED;
  return (overran || (classes & of_state) != 0u) && (classes & ~(of_state | ERROR_CONTROLLER | ERROR_COUNTERS)) == 0u;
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
    canc_frame frame = {time_us[row], id[row], bus[row], flags[row], length[row], data};
    if ((frame.flags & CANC_ERROR) != 0u && report_loss(state, &frame)) {
      frame.bus = NO_BUS; /* it was never on the wire, yet verdicts and windows count rows by steps */
    }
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

/* Polls up to this time with no frame. Returns the number of events; if that is `capacity`, call it again. */
uint32_t canc_replay_poll(canc_replay_state *state, const uint64_t *now_us, canc_event *events, uint32_t capacity) {
  sink out = {events, 0u, capacity};
  start(state, *now_us);
  (void)poll_until(state, *now_us, &out);
  return out.count;
}

/* Gives the summaries that polling on would, and nothing about the silence that follows the frames. */
static void sum_up(canc_replay_state *state, sink *out) {
  canc_limiter *const limiter = &state->detector.limiter;
  canc_alarms *const alarms = &state->detector.alarms;
  uint64_t now_us = state->polled_us;
  while (out->count < out->capacity && (alarms->has_news || limiter->holding || limiter->unvisited != 0u)) {
    if (canc_limiter_poll(limiter, alarms, CANC_EVENTS_A_SECOND, now_us, &out->events[out->count])) {
      out->count++;
    } else {
      now_us += CANC_TICK;
    }
  }
  while (out->count < out->capacity && canc_last_shadow(&state->detector, &out->events[out->count])) {
    out->count++;
  }
}

/* Collects what is still queued or held back when the frames end. Returns the number of events. */
uint32_t canc_replay_finish(canc_replay_state *state, canc_event *events, uint32_t capacity) {
  sink out = {events, 0u, capacity};
  if (state->started) {
    drain(state, state->polled_us, &out);
    sum_up(state, &out);
  }
  return out.count;
}

uint32_t canc_replay_idsm(const canc_event *event, const canc_idsm_settings *settings, uint8_t *out, uint32_t room) {
  return canc_idsm_encode(event, settings, out, room);
}

#if CANC_LOADS_PACKS
uint32_t canc_replay_load(canc_replay_state *state, const uint8_t *pack, uint32_t size) {
  return (uint32_t)CANC_LOAD(prepared(state), pack, size);
}

uint32_t canc_replay_check(canc_replay_state *state, const uint8_t *pack, uint32_t size) {
  canc_rank rank;
  return (uint32_t)CANC_CHECK(prepared(state), pack, size, &rank);
}

uint32_t canc_replay_rank(canc_replay_state *state, canc_rank *rank) { return CANC_RANK(prepared(state), rank); }

void canc_replay_set_floor(canc_replay_state *state, const canc_rank *lowest) {
  CANC_SET_FLOOR(prepared(state), lowest);
}
#endif
