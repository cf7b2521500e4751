/* A detector and its store, on a flash that tests/test_store.py simulates. */
#include "canc_store.h"
#include "detector.h"

static detector_state state;
static canc_store_port port;
canc_store store;

static canc_pack_status check(const uint8_t *pack, size_t size, canc_rank *rank) {
  return detector_check(&state, pack, size, rank);
}

static canc_pack_status load(const uint8_t *pack, size_t size) { return detector_load(&state, pack, size); }

void forget(void) { detector_init(&state, 0u); }

canc_store_status boot(size_t slot_bytes, size_t unit_bytes, const uint8_t *(*read)(uint32_t), bool (*erase)(uint32_t),
                       bool (*program)(uint32_t, size_t, const uint8_t *), uint32_t lowest_counter) {
  port = (canc_store_port){slot_bytes, unit_bytes, read, erase, program, check, load};
  forget();
  detector_set_floor(&state, &(canc_rank){0u, 0u, lowest_counter});
  return canc_store_boot(&store, &port);
}

canc_store_status update(const uint8_t *pack, size_t size) { return canc_store_update(&store, pack, size); }

/* Of the pack in use, or 0. */
uint32_t counter(void) {
  canc_rank rank;
  return detector_rank(&state, &rank) ? rank.counter : 0u;
}
