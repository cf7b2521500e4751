/* Loads each pack named, and runs frames with extreme gaps under its limits. Built with sanitizers. */
#include <stdio.h>

#include "detector.h"

bool canc_verify(const uint8_t key[32], const uint8_t *message, size_t size, const uint8_t signature[64]) {
  return true; /* the test is of what a signer can do */
}

static uint32_t any(uint32_t count) {
  static uint64_t seed;
  seed = seed * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(seed >> 33) % count;
}

int main(int count, char **names) {
  static const uint32_t ids[] = {IDS};
  static const uint32_t gaps[] = {1u, 100u, 10000u, 1000000u, 30000000u, 60000000u, 300000000u, 599999999u};
  static detector_state state;
  static uint8_t pack[4096], data[64];
  uint64_t now = 0u;
  uint32_t alerts = 0u;
  detector_init(&state, now);
  for (int index = 1; index < count; index++) {
    FILE *const file = fopen(names[index], "rb");
    const size_t size = fread(pack, 1u, sizeof(pack), file);
    fclose(file);
    if (detector_load(&state, pack, size) != 0) {
      return 1;
    }
    for (uint32_t burst = 0u; burst < 60u; burst++) {
      const uint32_t gap = gaps[any(8u)], id = ids[any(sizeof(ids) / sizeof(ids[0]))];
      for (uint32_t left = any(40u); left > 0u; left--) {
        canc_event event;
        now += any(2u) ? gap : any(gap);
        data[any(8u)] = any(2u) ? 0u : (uint8_t)any(256u);
        const uint8_t flags = any(8u) ? 0u : (uint8_t)any(16u), length = any(8u) ? 8u : (uint8_t)any(65u);
        const canc_frame frame = {now, id, 0u, flags, length, data};
        alerts += detector_step(&state, &frame).label != CANC_NORMAL;
        while (detector_poll(&state, now, &event)) {
        }
      }
    }
  }
  printf("%u\n", alerts);
  return 0;
}
