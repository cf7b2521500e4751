/* A detector in a firmware: the receive interrupt calls step, and the background loop calls poll.
 * A UART stands in for the CAN controller and for the timer, so feed.py can play a log on the log's own clock. */
#include <string.h>

#include "board.h"
#include "detector.h"

#ifdef CANC_PACK_H /* the spec has an `updates` block */
#include "canc_store.h"
#endif

#define PROTOCOL_VERSION 2
#define VERDICT_ROOM 64u /* the host sends no more frames than this ahead of their verdicts */

/* From the host, little-endian: the first 16 bytes, and then `length` bytes of data. */
typedef struct {
  uint8_t kind, bus, flags, length;
  uint32_t value;
  uint64_t time_us;
  uint8_t data[64];
} request;

enum request_kind {
  FRAME = 'f',   /* value: the ID */
  OVERRUN = 'o', /* value: frames lost, or 0 if unknown */
  BUS_OFF = 'b', /* value: 1 when the controller goes off the bus, and 0 when it is back */
  PART = 'p',    /* value: where in a pack the data goes */
  /* These are for the background loop. The host waits for DONE after each. */
  START = 's',
  MODE = 'm', /* value: the mode */
  TICK = 't',
  UPDATE = 'u' /* value: the size of the pack whose parts have come */
};

/* To the host: one of these bytes, and then what the comment says. */
enum reply_kind {
  READY = 'R',   /* two int32_t: PROTOCOL_VERSION and the self-test's result */
  VERDICT = 'V', /* a canc_verdict */
  EVENT = 'E',   /* a canc_event */
  STORED = 'S',  /* two int32_t: a canc_store_status and a canc_pack_status */
  DONE = 'D',
  FAULT = 'F'
};

CANC_IN_STATE static detector_state detector;

/* The interrupt writes these, except that the background loop writes `verdicts_sent` and clears `job_kind`. */
static volatile canc_verdict verdicts[VERDICT_ROOM];
static volatile uint32_t verdicts_made, verdicts_sent;
static volatile uint8_t job_kind;
static volatile uint32_t job_value;
static volatile uint64_t job_time_us;

static void reply(uint8_t kind, const void *body, size_t size) {
  board_send(&kind, 1u);
  board_send(body, size);
}

void on_fault(void) {
  reply(FAULT, NULL, 0u);
  for (;;) {
  }
}

#ifdef CANC_PACK_H
static canc_store store;
static uint8_t incoming[BOARD_SLOT_BYTES];

static canc_pack_status check_pack(const uint8_t *pack, size_t size, canc_rank *rank) {
  return detector_check(&detector, pack, size, rank);
}

static canc_pack_status load_pack(const uint8_t *pack, size_t size) { return detector_load(&detector, pack, size); }

static void reply_stored(canc_store_status status) {
  const int32_t outcome[] = {(int32_t)status, (int32_t)store.refusal};
  reply(STORED, outcome, sizeof(outcome));
}

static void load_stored_pack(void) {
  static const canc_store_port port = {
      BOARD_SLOT_BYTES, BOARD_UNIT_BYTES, board_read_slot, board_erase_slot, board_program_slot, check_pack, load_pack};
  reply_stored(canc_store_boot(&store, &port));
}

static void take_part(const request *in) {
  if (in->value <= sizeof(incoming) - in->length) {
    memcpy(&incoming[in->value], in->data, in->length);
  }
}

static void update(size_t size) {
  reply_stored(size <= sizeof(incoming) ? canc_store_update(&store, incoming, size) : CANC_STORE_TOO_LARGE);
}
#else
static void load_stored_pack(void) {}
static void take_part(const request *in) { (void)in; }
static void update(size_t size) { (void)size; }
#endif

/* What a CAN controller's interrupt does. A gateway would drop or forward the frame by its verdict. */
static void on_request(const request *in) {
  if (in->kind == FRAME && verdicts_made - verdicts_sent < VERDICT_ROOM) {
    const canc_frame frame = {in->time_us, in->value, in->bus, in->flags, in->length, in->data};
    verdicts[verdicts_made % VERDICT_ROOM] = detector_step(&detector, &frame);
    verdicts_made++;
  } else if (in->kind == OVERRUN) {
    detector_report_overrun(&detector, in->bus, in->value, in->time_us);
  } else if (in->kind == BUS_OFF) {
    detector_report_bus_off(&detector, in->bus, in->value != 0u, in->time_us);
  } else if (in->kind == PART && job_kind == 0u) {
    take_part(in);
  } else if ((in->kind == START || in->kind == MODE || in->kind == TICK || in->kind == UPDATE) && job_kind == 0u) {
    job_value = in->value;
    job_time_us = in->time_us;
    job_kind = in->kind;
  } else {
    on_fault();
  }
}

void on_byte(uint8_t byte) {
  static request in;
  static size_t received;
  ((uint8_t *)&in)[received++] = byte;
  if (in.length > sizeof(in.data)) {
    on_fault();
  }
  if (received == offsetof(request, data) + in.length) {
    received = 0u;
    on_request(&in);
  }
}

static void do_job(uint8_t kind, uint32_t value, uint64_t now_us) {
  if (kind == START) {
    detector_init(&detector, now_us);
    load_stored_pack();
  } else if (kind == UPDATE) {
    update(value);
  } else if (kind == MODE) {
    detector_set_mode(&detector, value, now_us);
  } else {
    canc_event event;
    while (detector_poll(&detector, now_us, &event)) {
      reply(EVENT, &event, sizeof(event));
    }
  }
}

static bool has_work(void) { return job_kind != 0u || verdicts_sent != verdicts_made; }

int main(void) {
  const int32_t outcome = detector_self_test(&detector); /* before the interrupt is on: it overwrites the state */
  detector_init(&detector, 0u);
  board_start_uart();
  const int32_t ready[] = {PROTOCOL_VERSION, outcome};
  reply(READY, ready, sizeof(ready));
  for (;;) {
    board_sleep_unless(has_work);
    const uint8_t kind = job_kind; /* read first, so that the verdicts before a job go out before its DONE */
    for (; verdicts_sent != verdicts_made; verdicts_sent++) {
      const canc_verdict verdict = verdicts[verdicts_sent % VERDICT_ROOM];
      reply(VERDICT, &verdict, sizeof(verdict));
    }
    if (kind != 0u) {
      do_job(kind, job_value, job_time_us);
      job_kind = 0u;
      reply(DONE, NULL, 0u);
    }
  }
}
