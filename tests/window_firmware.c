/* Firmware round the detector of test_windows.py. Its own model stands in, and lets frames arrive while it runs. */
#include <assert.h>
#include <string.h>

#include "detector.h"

enum { SIZE = 9, STRIDE = 5, FEATURES = 16 + 29 + 64, FIRST_BYTE = 16 + 29 };

static detector_state state;
static uint64_t now;
static uint32_t sent, interrupts, judged, skipped, alarms;
static bool attacked;

static void send(uint32_t count) {
  for (; count > 0u; count--) {
    const uint8_t data[] = {(uint8_t)(sent >> 8), (uint8_t)sent};
    const canc_frame frame = {now += 100u, 0x100u, 0u, 0u, 2u, data};
    detector_step(&state, &frame);
    sent++;
  }
}

static uint32_t number_in(const float *row) {
  uint32_t number = 0u;
  for (int bit = 0; bit < 16; bit++) {
    number = number << 1 | (row[FIRST_BYTE + bit] != 0.0f);
  }
  return number;
}

void detector_images_predict(const float *input, float *output, float *scratch) {
  (void)scratch;
  assert(number_in(input) == (judged + skipped) * STRIDE);
  for (uint32_t row = 1u; row < SIZE; row++) {
    assert(number_in(input + row * FEATURES) == number_in(input) + row);
  }
  output[0] = attacked ? 0.0f : 1.0f;
  output[1] = 1.0f - output[0];
  judged++;
  send(interrupts);
}

static void run(uint32_t polls) {
  for (canc_event event; polls > 0u; polls--) {
    send(2u * STRIDE);
    while (detector_poll(&state, now, &event)) {
      skipped += event.rule == CANC_RULE_WINDOWS_SKIPPED ? (uint32_t)event.observed : 0u;
      alarms += event.kind == CANC_ALARM;
      assert(sent < 60000u); /* or the polls have no end */
    }
  }
}

int main(int count, char **arguments) {
  assert(count == 2);
  detector_init(&state, now);
  if (strcmp(arguments[1], "slow_model") == 0) {
    interrupts = 4u * STRIDE;
    run(50u);
    assert(skipped > 0u && judged >= 100u);
  } else if (strcmp(arguments[1], "counters_wrap") == 0) {
    state.images_window.written = state.images_window.first = state.images_window.steps = UINT32_MAX - 100u;
    run(50u);
    assert(skipped == 0u && judged == (sent - SIZE) / STRIDE + 1u);
  } else {
    attacked = true;
    run(1u);
    attacked = false;
    now += 1ull << 31;
    run(1u);
    attacked = true;
    now += 1ull << 31;
    run(1u);
    assert(alarms == 2u);
  }
  return 0;
}
