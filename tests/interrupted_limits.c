/* Loads each pack named, and after every instruction of that asks step whether a signature and a limit are in force.
 * Prints each run of equal answers, with its length. */
#include <signal.h>
#include <stdio.h>

#include "detector.h"

#define TRAP_FLAG(instruction) __asm__ volatile("pushfq; " instruction ", (%%rsp); popfq" ::: "memory", "cc")

static detector_state state, saved;
static volatile unsigned answers[64], lengths[64], last;

bool canc_verify(const uint8_t key[32], const uint8_t *message, size_t size, const uint8_t signature[64]) {
  return true;
}

static unsigned alerts_on(uint32_t id) {
  static const uint8_t data[8] = {0xFF};
  const canc_frame frame = {1000u, id, 0u, 0u, 8u, data};
  return detector_step(&state, &frame).label != CANC_NORMAL;
}

static void interrupt(int signal) {
  saved = state;
  const unsigned answer = 10u * alerts_on(SIGNED) + alerts_on(SHORTENED);
  state = saved;
  if (answer != answers[last] && last < 63u) {
    answers[++last] = answer;
  }
  lengths[last]++;
}

int main(int count, char **names) {
  static uint8_t pack[4096];
  signal(SIGTRAP, interrupt);
  detector_init(&state, 0u);
  for (int index = 1; index < count; index++) {
    const size_t size = fread(pack, 1u, sizeof(pack), fopen(names[index], "rb"));
    TRAP_FLAG("orq $0x100");
    const int status = detector_load(&state, pack, size);
    TRAP_FLAG("andq $~0x100");
    if (status != 0) {
      return 1;
    }
  }
  for (unsigned run = 0u; run <= last; run++) {
    printf("%02u %u\n", answers[run], lengths[run]);
  }
  return 0;
}
