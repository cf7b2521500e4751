/* Keeps the last good pack through a power cut, in two slots of flash. It costs nothing until you include it.
 * canc's docs/storage.md has an example, and says what it cannot stop.
 *
 * A slot holds a pack from its start, and a seal in its last bytes. An update goes to the slot that is not in use: it
 * is checked, written, read back, sealed, and only then loaded. So a pack that has ever run is in flash.
 * Both functions are background calls, as the detector's load is. */
#ifndef CANC_STORE_H
#define CANC_STORE_H

#include "canc_pack.h"

#define CANC_STORE_MOST_UNIT 512u
#define CANC_STORE_SEAL_BYTES 4u

/* What the firmware supplies. `slot` is 0 or 1, and the slots share no erase sector. */
typedef struct {
  size_t slot_bytes; /* a multiple of unit_bytes */
  size_t unit_bytes; /* what the flash programs at once: a power of two, up to CANC_STORE_MOST_UNIT */
  /* All the slot's bytes, as they are now: where the flash is mapped, or a copy that lasts until the next of these
   * calls. Null if they cannot be read, as when a torn unit fails its ECC. */
  const uint8_t *(*read)(uint32_t slot);
  /* These return when the flash has finished, and false if it failed. After an erase, units come in rising order and
   * once each. `unit` is aligned to 8 bytes. */
  bool (*erase)(uint32_t slot);
  bool (*program)(uint32_t slot, size_t offset, const uint8_t *unit);
  /* The detector's check and load, on its state. */
  canc_pack_status (*check)(const uint8_t *pack, size_t size, canc_rank *rank);
  canc_pack_status (*load)(const uint8_t *pack, size_t size);
} canc_store_port;

typedef enum {
  CANC_STORE_LOADED,
  CANC_STORE_EMPTY,        /* at boot, no slot is sealed and none loads */
  CANC_STORE_REFUSED,      /* `refusal` says why */
  CANC_STORE_FELL_BACK,    /* at boot, a sealed pack was refused, and the other slot's was loaded */
  CANC_STORE_TOO_LARGE,    /* for a slot */
  CANC_STORE_FLASH_FAILED, /* offer the pack again */
  CANC_STORE_BAD_PORT      /* its sizes are not as above, or boot was not called */
} canc_store_status;

typedef struct {
  const canc_store_port *port;
  canc_pack_status refusal;
  canc_rank rank; /* of the pack in use, if `has_pack` */
  bool has_pack;
  uint32_t spare; /* the slot for the next update */
} canc_store;

/* What a slot says of itself. None of it is verified, so it only decides which slot is tried first. */
typedef struct {
  canc_rank rank;
  size_t size; /* 0 if it can be no pack's */
  bool is_sealed;
} canc_slot_claim;

/* The last byte is the version of the slots' format. */
static inline uint8_t canc_seal_byte(size_t index) {
  static const uint8_t seal[CANC_STORE_SEAL_BYTES] = {0x43u, 0x53u, 0x54u, 0x01u};
  return seal[index];
}

/* The largest pack that fits. The seal has its units to itself. */
static inline size_t canc_store_room(const canc_store_port *port) {
  return port->slot_bytes - (port->unit_bytes > CANC_STORE_SEAL_BYTES ? port->unit_bytes : CANC_STORE_SEAL_BYTES);
}

static inline canc_slot_claim canc_claim_of(const canc_store_port *port, uint32_t slot) {
  const uint8_t *const bytes = port->read(slot);
  canc_slot_claim claim = {{0u, 0u, 0u}, 0u, false};
  if (bytes != NULL) {
    const size_t room = canc_store_room(port);
    const size_t size = canc_pack_number(&bytes[CANC_PACK_SIZE_AT], 4u);
    claim.rank = canc_claimed_rank(bytes);
    claim.size = size <= room ? size : 0u;
    claim.is_sealed = true;
    for (size_t index = 0u; index < CANC_STORE_SEAL_BYTES; index++) {
      claim.is_sealed = claim.is_sealed && bytes[room + index] == canc_seal_byte(index);
    }
  }
  return claim;
}

static inline bool canc_load_slot(canc_store *store, uint32_t slot, const canc_slot_claim *claim) {
  const uint8_t *const bytes = store->port->read(slot);
  const canc_pack_status status = bytes != NULL ? store->port->load(bytes, claim->size) : CANC_PACK_NOT_A_PACK;
  if (status == CANC_PACK_OK) {
    store->rank = claim->rank;
    store->has_pack = true;
    store->spare = 1u - slot;
  } else if (store->refusal == CANC_PACK_OK) {
    store->refusal = status;
  } else {
    /* The first reason is about the better slot. */
  }
  return status == CANC_PACK_OK;
}

/* Loads the best valid pack, and writes nothing. Call it after each init of the detector, and after any set_floor.
 * `store` may hold anything, and keeps the pointer to `port`. */
static inline canc_store_status canc_store_boot(canc_store *store, const canc_store_port *port) {
  const size_t unit = port->unit_bytes;
  store->port = NULL;
  store->refusal = CANC_PACK_OK;
  store->has_pack = false;
  if (unit == 0u || unit > CANC_STORE_MOST_UNIT || (unit & (unit - 1u)) != 0u || port->slot_bytes % unit != 0u ||
      port->slot_bytes < CANC_PACK_HEADER_BYTES + CANC_STORE_SEAL_BYTES + unit) {
    return CANC_STORE_BAD_PORT;
  }
  store->port = port;
  canc_slot_claim claims[2];
  claims[0] = canc_claim_of(port, 0u);
  claims[1] = canc_claim_of(port, 1u);
  /* A pack without a seal comes last: a unit that was cut short may read well today and badly tomorrow. */
  const bool is_tie = claims[0].is_sealed == claims[1].is_sealed;
  const bool second_is_better = is_tie ? canc_compare_ranks(&claims[1].rank, &claims[0].rank) > 0 : claims[1].is_sealed;
  const uint32_t best = second_is_better ? 1u : 0u;
  store->spare = 1u - best;
  if (canc_load_slot(store, best, &claims[best])) {
    return CANC_STORE_LOADED;
  }
  if (canc_load_slot(store, 1u - best, &claims[1u - best])) {
    return claims[best].is_sealed ? CANC_STORE_FELL_BACK : CANC_STORE_LOADED;
  }
  return claims[best].is_sealed ? CANC_STORE_REFUSED : CANC_STORE_EMPTY;
}

/* Programs `bytes` from `offset` on, with the last unit filled up, and reads them back. */
static inline bool canc_write_slot(const canc_store *store, size_t offset, const uint8_t *bytes, size_t size) {
  const canc_store_port *const port = store->port;
  uint64_t words[CANC_STORE_MOST_UNIT / 8u];
  uint8_t *const unit = (uint8_t *)words;
  for (size_t done = 0u; done < size; done += port->unit_bytes) {
    for (size_t index = 0u; index < port->unit_bytes; index++) {
      unit[index] = done + index < size ? bytes[done + index] : 0u;
    }
    if (!port->program(store->spare, offset + done, unit)) {
      return false;
    }
  }
  const uint8_t *const written = port->read(store->spare);
  bool is_same = written != NULL;
  for (size_t index = 0u; is_same && index < size; index++) {
    is_same = written[offset + index] == bytes[index];
  }
  return is_same;
}

/* Stores a pack and loads it. Unless it returns CANC_STORE_LOADED, the pack in use stays in use and in flash.
 * A pack that the detector refuses causes no erase. `pack` must not lie in a slot, or in the copy that `read` gives. */
static inline canc_store_status canc_store_update(canc_store *store, const uint8_t *pack, size_t size) {
  const canc_store_port *const port = store->port;
  if (port == NULL) {
    return CANC_STORE_BAD_PORT;
  }
  canc_slot_claim claim = {{0u, 0u, 0u}, size, true};
  store->refusal = port->check(pack, size, &claim.rank);
  if (store->refusal == CANC_PACK_OK && store->has_pack && canc_compare_ranks(&claim.rank, &store->rank) <= 0) {
    store->refusal = CANC_PACK_ROLLBACK; /* an init has made the detector forget its rank */
  }
  if (store->refusal != CANC_PACK_OK) {
    return CANC_STORE_REFUSED;
  }
  if (size > canc_store_room(port)) {
    return CANC_STORE_TOO_LARGE;
  }
  uint8_t seal[CANC_STORE_SEAL_BYTES];
  for (size_t index = 0u; index < CANC_STORE_SEAL_BYTES; index++) {
    seal[index] = canc_seal_byte(index);
  }
  if (!port->erase(store->spare) || !canc_write_slot(store, 0u, pack, size) ||
      !canc_write_slot(store, canc_store_room(port), seal, sizeof(seal))) {
    return CANC_STORE_FLASH_FAILED;
  }
  return canc_load_slot(store, store->spare, &claim) ? CANC_STORE_LOADED : CANC_STORE_REFUSED;
}

#endif
