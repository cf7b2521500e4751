/* Decides whether a pack may be loaded, and walks its sections. The detector's own header explains the calls, and
 * canc's docs/packs.md the format. Until the signature holds, only the fields that choose the key have any effect. */
#ifndef CANC_PACK_H
#define CANC_PACK_H

#include "canc_alarms.h"

#define CANC_PACK_FORMAT 1u
#define CANC_MOST_ROOTS 4u
#define CANC_KEY_BYTES 32u
#define CANC_SIGNATURE_BYTES 64u
#define CANC_VARIANT_BYTES 32u
#define CANC_LAYOUT_BYTES 16u

/* Where the header's fields lie. Numbers are little-endian. */
#define CANC_PACK_FORMAT_AT 8u
#define CANC_PACK_ROOT_AT 10u
#define CANC_PACK_ZERO_AT 11u
#define CANC_PACK_EPOCH_AT 12u
#define CANC_PACK_KEY_AT 16u
#define CANC_PACK_ENDORSEMENT_AT 48u
#define CANC_PACK_COUNTER_AT 112u
#define CANC_PACK_VARIANT_AT 116u
#define CANC_PACK_LAYOUT_AT 148u
#define CANC_PACK_SIZE_AT 164u
#define CANC_PACK_HEADER_BYTES 168u
#define CANC_PACK_LEAST_BYTES (CANC_PACK_HEADER_BYTES + CANC_SIGNATURE_BYTES)
#define CANC_PACK_MOST_BYTES 0x100000u

#define CANC_SECTION_HEADER_BYTES 8u
#define CANC_SECTION_SIGNATURES 1u
#define CANC_SECTION_LIMITS 2u
#define CANC_SECTION_NOTES 3u

/* Firmware may store these numbers, so new ones go at the end. */
typedef enum {
  CANC_PACK_OK,
  CANC_PACK_NOT_A_PACK,    /* too short, too long, or it starts with something else */
  CANC_PACK_OTHER_FORMAT,
  CANC_PACK_UNKNOWN_ROOT,  /* it names a root key that this detector lacks */
  CANC_PACK_UNENDORSED,    /* the root did not endorse its signing key */
  CANC_PACK_BAD_SIGNATURE, /* changed, cut short, or signed by another key */
  CANC_PACK_OTHER_VARIANT,
  CANC_PACK_OTHER_LAYOUT,  /* made for a build with other buses, classes, capacity or profile slots */
  CANC_PACK_RETIRED,       /* its root or its epoch is below the loaded one or the floor */
  CANC_PACK_ROLLBACK,      /* its counter is */
  CANC_PACK_CURRENT,       /* its rank is the loaded one */
  CANC_PACK_OVER_CAPACITY,
  CANC_PACK_UNSUPPORTED,   /* a section that this detector has no use for, such as limits */
  CANC_PACK_BAD_LIMITS,
  CANC_PACK_MALFORMED,     /* signed, yet not what `canc pack` writes */
  CANC_PACK_CHANGED        /* its bytes changed during the call */
} canc_pack_status;

/* Compared in this order. A new epoch retires a signing key whatever counter it spent, and a new root all epochs. */
typedef struct {
  uint32_t root, epoch, counter;
} canc_rank;

#ifdef __cplusplus
extern "C" {
#endif

/* The firmware defines this, or links the default in verify/: whether `signature` is the Ed25519 signature (RFC 8032,
 * not prehashed) of the message under `key`. The pointers have any alignment. Return false on any fault. */
bool canc_verify(const uint8_t key[32], const uint8_t *message, size_t size, const uint8_t signature[64]);

#ifdef __cplusplus
}
#endif

/* What is compiled in. */
typedef struct {
  uint8_t roots[CANC_MOST_ROOTS][CANC_KEY_BYTES];
  uint8_t variant[CANC_VARIANT_BYTES];
  uint8_t layout[CANC_LAYOUT_BYTES];
  uint32_t root_count;
} canc_trust;

typedef struct {
  canc_rank rank, floor;
  uint32_t loads;        /* since init */
  uint32_t last_alerted; /* the load whose table raised the last alert; only step touches this */
} canc_updates;

/* Which pack a table came from; zeros for the built-in one. */
typedef struct {
  uint32_t counter, load;
} canc_origin;

/* A pack that is being read. Every decision rests on the copy of its header. */
typedef struct {
  uint8_t header[CANC_PACK_HEADER_BYTES];
  const uint8_t *bytes, *key;
  uint32_t at, end; /* of the next section, and of the last */
  uint32_t last;    /* the type and stage of the section before */
  bool has_signatures;
} canc_pack;

typedef struct {
  const uint8_t *bytes;
  uint32_t length;
  uint8_t type, stage;
} canc_section;

/* Keeps the compiler from finishing a bank after the store that hands it to step. */
#if defined(__GNUC__)
#define CANC_FINISH_WRITING() __atomic_signal_fence(__ATOMIC_SEQ_CST)
#else
#define CANC_FINISH_WRITING() /* the call of canc_verify, which the compiler cannot see into, does that */
#endif

/* Below 0, 0 or above 0, as `first` is below, equal to or above `second`. */
static inline int32_t canc_compare_ranks(const canc_rank *first, const canc_rank *second) {
  if (first->root != second->root) {
    return first->root < second->root ? -1 : 1;
  }
  if (first->epoch != second->epoch) {
    return first->epoch < second->epoch ? -1 : 1;
  }
  return first->counter == second->counter ? 0 : first->counter < second->counter ? -1 : 1;
}

/* Volatile, so that a value that has been checked is never fetched again. */
static inline uint32_t canc_pack_number(const volatile uint8_t *bytes, uint32_t count) {
  uint32_t number = 0u;
  for (uint32_t index = 0u; index < count; index++) {
    number |= (uint32_t)bytes[index] << (8u * index);
  }
  return number;
}

/* What a header of CANC_PACK_HEADER_BYTES claims. Unverified, it may order the packs to try, and nothing more. */
static inline canc_rank canc_claimed_rank(const uint8_t *header) {
  const canc_rank rank = {header[CANC_PACK_ROOT_AT], canc_pack_number(&header[CANC_PACK_EPOCH_AT], 4u),
                          canc_pack_number(&header[CANC_PACK_COUNTER_AT], 4u)};
  return rank;
}

static inline void canc_pack_copy(uint8_t *to, const volatile uint8_t *from, uint32_t count) {
  for (uint32_t index = 0u; index < count; index++) {
    to[index] = from[index];
  }
}

/* Null stands for zeros. Nothing compared is secret. */
static inline bool canc_pack_has(const uint8_t *bytes, const uint8_t *wanted, uint32_t count) {
  for (uint32_t index = 0u; index < count; index++) {
    if (bytes[index] != (wanted != NULL ? wanted[index] : 0u)) {
      return false;
    }
  }
  return true;
}

static inline void canc_pack_clear(void *memory, size_t size) {
  uint8_t *const bytes = (uint8_t *)memory;
  for (size_t index = 0u; index < size; index++) {
    bytes[index] = 0u;
  }
}

/* Finds the key that must have signed the pack: a root, or one that a root endorses. */
static inline canc_pack_status canc_choose_key(const canc_trust *trust, canc_pack *pack) {
  const uint8_t *const header = pack->header;
  uint8_t endorsed[CANC_PACK_ENDORSEMENT_AT] = {'C', 'A', 'N', 'C', '-', 'K', 'E', 'Y'};
  if (header[CANC_PACK_ROOT_AT] >= trust->root_count) {
    return CANC_PACK_UNKNOWN_ROOT;
  }
  const uint8_t *const root = trust->roots[header[CANC_PACK_ROOT_AT]];
  if (canc_pack_number(&header[CANC_PACK_EPOCH_AT], 4u) == 0u) {
    pack->key = root;
    const bool names_no_key = canc_pack_has(&header[CANC_PACK_KEY_AT], NULL, CANC_KEY_BYTES + CANC_SIGNATURE_BYTES);
    return names_no_key ? CANC_PACK_OK : CANC_PACK_UNENDORSED;
  }
  pack->key = &header[CANC_PACK_KEY_AT];
  canc_pack_copy(&endorsed[CANC_PACK_FORMAT_AT], &header[CANC_PACK_FORMAT_AT], sizeof(endorsed) - CANC_PACK_FORMAT_AT);
  const bool is_endorsed = canc_verify(root, endorsed, sizeof(endorsed), &header[CANC_PACK_ENDORSEMENT_AT]);
  return is_endorsed ? CANC_PACK_OK : CANC_PACK_UNENDORSED;
}

static inline bool canc_is_signed(const canc_pack *pack) {
  return canc_verify(pack->key, pack->bytes, pack->end, &pack->bytes[pack->end]) &&
         canc_pack_has(pack->bytes, pack->header, CANC_PACK_HEADER_BYTES);
}

static inline canc_pack_status canc_verify_pack(const canc_trust *trust, canc_pack *pack, const uint8_t *bytes,
                                                size_t size) {
  const uint8_t magic[CANC_PACK_FORMAT_AT] = {'C', 'A', 'N', 'C', 'P', 'A', 'C', 'K'};
  if (size < CANC_PACK_LEAST_BYTES || size > CANC_PACK_MOST_BYTES) {
    return CANC_PACK_NOT_A_PACK;
  }
  canc_pack_copy(pack->header, bytes, CANC_PACK_HEADER_BYTES);
  pack->bytes = bytes;
  pack->at = CANC_PACK_HEADER_BYTES;
  pack->end = (uint32_t)size - CANC_SIGNATURE_BYTES;
  pack->last = 0u;
  pack->has_signatures = false;
  if (!canc_pack_has(pack->header, magic, sizeof(magic))) {
    return CANC_PACK_NOT_A_PACK;
  }
  if (canc_pack_number(&pack->header[CANC_PACK_FORMAT_AT], 2u) != CANC_PACK_FORMAT) {
    return CANC_PACK_OTHER_FORMAT;
  }
  const canc_pack_status status = canc_choose_key(trust, pack);
  return status != CANC_PACK_OK ? status : canc_is_signed(pack) ? CANC_PACK_OK : CANC_PACK_BAD_SIGNATURE;
}

static inline canc_pack_status canc_check_rank(const canc_updates *updates, const canc_rank *rank) {
  const canc_rank *const least =
      canc_compare_ranks(&updates->rank, &updates->floor) > 0 ? &updates->rank : &updates->floor;
  if (canc_compare_ranks(rank, least) < 0) {
    return rank->root == least->root && rank->epoch == least->epoch ? CANC_PACK_ROLLBACK : CANC_PACK_RETIRED;
  }
  return updates->loads != 0u && canc_compare_ranks(rank, &updates->rank) == 0 ? CANC_PACK_CURRENT : CANC_PACK_OK;
}

/* Verifies a pack, and then checks that it is meant for this detector now. `rank` is set if the signature holds. */
static inline canc_pack_status canc_open_pack(const canc_trust *trust, const canc_updates *updates, canc_pack *pack,
                                              const uint8_t *bytes, size_t size, canc_rank *rank) {
  const canc_pack_status status = canc_verify_pack(trust, pack, bytes, size);
  if (status != CANC_PACK_OK) {
    return status;
  }
  const uint8_t *const header = pack->header;
  *rank = canc_claimed_rank(header);
  if (header[CANC_PACK_ZERO_AT] != 0u || canc_pack_number(&header[CANC_PACK_SIZE_AT], 4u) != size) {
    return CANC_PACK_MALFORMED;
  }
  if (!canc_pack_has(&header[CANC_PACK_VARIANT_AT], trust->variant, CANC_VARIANT_BYTES)) {
    return CANC_PACK_OTHER_VARIANT;
  }
  if (!canc_pack_has(&header[CANC_PACK_LAYOUT_AT], trust->layout, CANC_LAYOUT_BYTES)) {
    return CANC_PACK_OTHER_LAYOUT;
  }
  return canc_check_rank(updates, rank);
}

/* Call while `at` is below `end`. False if the section overruns, or does not follow the last by type and then stage. */
static inline bool canc_next_section(canc_pack *pack, canc_section *section) {
  if (pack->end - pack->at < CANC_SECTION_HEADER_BYTES) {
    return false;
  }
  const uint32_t start = pack->at + CANC_SECTION_HEADER_BYTES, room = pack->end - start;
  const uint32_t head = canc_pack_number(&pack->bytes[pack->at], 4u);
  const uint32_t length = canc_pack_number(&pack->bytes[pack->at + 4u], 4u), padding = (0u - length) % 4u;
  section->bytes = &pack->bytes[start];
  section->length = length;
  section->type = (uint8_t)head;
  section->stage = (uint8_t)(head >> 8);
  const uint32_t order = (uint32_t)section->type << 8 | section->stage;
  if ((head >> 16) != 0u || order <= pack->last || length > room || padding > room - length) {
    return false;
  }
  pack->at = start + length + padding;
  pack->last = order;
  pack->has_signatures = pack->has_signatures || section->type == CANC_SECTION_SIGNATURES;
  return canc_pack_has(&section->bytes[length], NULL, padding);
}

/* Verifies again, so that a buffer that was overwritten meanwhile is not taken for what was signed. */
static inline canc_pack_status canc_close_pack(const canc_pack *pack, canc_pack_status of_sections) {
  if (!canc_is_signed(pack)) {
    return CANC_PACK_CHANGED;
  }
  return of_sections == CANC_PACK_OK && !pack->has_signatures ? CANC_PACK_MALFORMED : of_sections;
}

/* For step, before it raises a match. The episodes of an earlier table are put on an ID that no frame has, so that
 * they end in a summary and their frames are not counted under this table's names. */
CANC_SELDOM static void canc_mark_alert(canc_alarms *alarms, canc_updates *updates, const canc_origin *origin,
                                        canc_alert *alert) {
  alert->observed = (int32_t)origin->counter;
  alert->limit = (int32_t)origin->load;
  if (updates->last_alerted != origin->load) {
    updates->last_alerted = origin->load;
    for (uint32_t index = 0u; index < CANC_EPISODES; index++) {
      if ((alarms->episodes[index].cause & 0xFFu) == (uint32_t)CANC_RULE_SIGNATURE) {
        alarms->episodes[index].id = UINT32_MAX;
      }
    }
  }
}

/* Always true, so that it can follow the call that gave the event. */
static inline bool canc_mark_event(const canc_origin *origin, canc_event *event) {
  event->observed = (int32_t)origin->counter;
  event->limit = (int32_t)origin->load;
  return true;
}

#endif
