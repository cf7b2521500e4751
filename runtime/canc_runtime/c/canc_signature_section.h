/* Checks the signature section of a pack, and expands it into a table. docs/signatures.md gives the format.
 *
 * Nothing in the section is trusted, and each byte is read once. No table that is accepted makes the matcher read or
 * write out of range. Whether its gates lead frames to the right patterns is the signer's word. */
#ifndef CANC_SIGNATURE_SECTION_H
#define CANC_SIGNATURE_SECTION_H

#include "canc_signatures.h"

typedef enum { CANC_TABLE_LOADED, CANC_TABLE_MALFORMED, CANC_TABLE_OVER_CAPACITY } canc_table_result;

/* The table may hold anything before, and must not be used after a refusal. Labels are below `classes`. */
#define CANC_LOAD_SIGNATURES(table, section, size, classes)                                                      \
  canc_load_signatures(                                                                                          \
      (canc_table_parts){&(table)->roots, (table)->words, (table)->patterns, (table)->lists,                     \
                         CANC_COUNT_OF((table)->words), CANC_COUNT_OF((table)->patterns),                        \
                         CANC_COUNT_OF((table)->lists)},                                                         \
      section, size, classes)

typedef struct {
  canc_roots *roots;
  uint32_t *words;
  canc_pattern *patterns;
  uint16_t *lists;
  uint32_t word_count, pattern_count, list_count; /* the room at first, and then what is filled of the last two */
} canc_table_parts;

typedef struct {
  const uint8_t *next;
  size_t left;
  bool sound; /* until a check fails */
} canc_section_reader;

static inline void canc_section_require(canc_section_reader *reader, bool holds) {
  reader->sound = reader->sound && holds;
}

/* A little-endian number, or 0 past the end. */
CANC_SELDOM static uint32_t canc_section_take(canc_section_reader *reader, uint32_t bytes) {
  uint32_t number = 0u;
  canc_section_require(reader, bytes <= reader->left);
  for (uint32_t byte = 0u; byte < bytes && reader->sound; byte++) {
    number |= (uint32_t)*reader->next << (8u * byte);
    reader->next++;
    reader->left--;
  }
  return number;
}

/* The same, but 0 unless it is below `end`. */
static inline uint32_t canc_section_below(canc_section_reader *reader, uint32_t bytes, uint32_t end) {
  const uint32_t number = canc_section_take(reader, bytes);
  canc_section_require(reader, number < end);
  return reader->sound ? number : 0u;
}

static inline void canc_section_masked(canc_section_reader *reader, uint32_t bytes, canc_masked *bits) {
  bits->value = canc_section_take(reader, bytes);
  bits->mask = canc_section_take(reader, bytes);
}

static inline void canc_section_pattern(canc_section_reader *reader, const canc_table_parts *table, uint32_t place,
                                        uint32_t classes) {
  canc_pattern *const pattern = &table->patterns[place];
  pattern->signature = (uint16_t)canc_section_below(reader, 2u, table->pattern_count + 1u);
  pattern->label = (uint8_t)canc_section_below(reader, 1u, classes);
  /* A later step reads the progress of the pattern before it. */
  pattern->role = (uint8_t)canc_section_below(reader, 1u, place == 0u ? CANC_MIDDLE_STEP : CANC_LAST_STEP + 1u);
  pattern->shadow = (uint8_t)canc_section_below(reader, 1u, 2u);
  pattern->reach = (uint8_t)canc_section_below(reader, 1u, 65u);
  canc_section_masked(reader, 4u, &pattern->id);
  canc_section_masked(reader, 3u, &pattern->header);

  const uint32_t timed = pattern->role != CANC_ALONE ? 4u : 0u;
  pattern->span = canc_section_take(reader, timed);
  pattern->more_than = canc_section_take(reader, timed);
  canc_section_masked(reader, pattern->reach > 0u ? 4u : 0u, &pattern->payload.low);
  canc_section_masked(reader, pattern->reach > 4u ? 4u : 0u, &pattern->payload.high);
  canc_section_masked(reader, pattern->reach > 8u ? 4u : 0u, &pattern->far.low);
  canc_section_masked(reader, pattern->reach > 8u ? 4u : 0u, &pattern->far.high);

  /* Remote and error frames have no data to read. */
  const uint32_t ruled_out = (pattern->reach != 0u ? CANC_ERROR | CANC_REMOTE : CANC_ERROR) << 8;
  canc_section_require(reader, (pattern->header.mask & ~pattern->header.value & ruled_out) == ruled_out);
  canc_section_require(reader, pattern->signature != 0u);
}

static inline uint32_t *canc_put_masked(uint32_t *next, const canc_masked *first, const canc_masked *second) {
  next[0] = first->value;
  next[1] = first->mask;
  next[2] = second->value;
  next[3] = second->mask;
  return &next[4];
}

/* Writes a gate from the word at `start` on, and gives it its roots. Returns the place after it. */
static inline uint32_t canc_section_gate(canc_section_reader *reader, const canc_table_parts *table, uint32_t start) {
  const uint32_t root = canc_section_below(reader, 2u, CANC_ROOTS);
  const uint32_t free_bits = canc_section_below(reader, 2u, CANC_ROOTS);
  const uint32_t first = canc_section_take(reader, 2u), length = canc_section_take(reader, 2u);
  const uint32_t rate = canc_section_below(reader, 2u, table->pattern_count + 1u);
  const uint32_t sieves = canc_section_below(reader, 1u, 2u);
  const uint32_t screens = canc_section_below(reader, 1u, CANC_SCREENS + 1u);
  const uint32_t end = start + CANC_HEAD_WORDS + sieves * (CANC_SIEVE_WORDS + 1u) + screens * CANC_SCREEN_WORDS +
                       (rate != 0u ? CANC_RATE_WORDS : 1u);
  canc_section_require(reader, length <= table->pattern_count && first + length <= table->list_count);
  canc_section_require(reader, end <= table->word_count && (root & free_bits) == 0u);
  if (!reader->sound) {
    return start;
  }

  uint32_t *next = &table->words[start];
  next[0] = first | length << 16;
  next[1] = sieves;
  next[2] = sieves == 0u ? screens : 0u;
  next = &next[CANC_HEAD_WORDS];
  if (sieves != 0u) {
    for (uint32_t word = 0u; word < CANC_SIEVE_WORDS; word++) {
      *next++ = canc_section_take(reader, 4u);
    }
    *next++ = screens;
  }
  for (uint32_t screen = 1u; screen <= screens; screen++) {
    static const canc_payload_bits stop_all = {{0u, 0u}, {0u, 0u}};
    const uint32_t number = canc_section_below(reader, 2u, table->pattern_count + 1u);
    const canc_payload_bits *const bits = number != 0u ? &table->patterns[number - 1u].payload : &stop_all;
    *next++ = screens - screen;
    next = canc_put_masked(next, &bits->low, &bits->high);
  }
  *next++ = rate;
  if (rate != 0u) {
    const canc_pattern *const pattern = &table->patterns[rate - 1u];
    next = canc_put_masked(next, &pattern->id, &pattern->header);
    next[0] = pattern->span;
    next[1] = pattern->more_than;
  }

  uint32_t bits = 0u;
  do { /* through every setting of the free bits */
    table->roots->by_id[root | bits] = (uint16_t)(CANC_FIRST_ROOT + start);
    bits = (bits - free_bits) & free_bits;
  } while (bits != 0u);
  return end;
}

CANC_SELDOM static canc_table_result canc_load_signatures(canc_table_parts table, const uint8_t *section, size_t size,
                                                          uint32_t classes) {
  canc_section_reader reader = {section, size, true};
  const uint32_t patterns = canc_section_take(&reader, 2u), listed = canc_section_take(&reader, 2u);
  const uint32_t gates = canc_section_take(&reader, 2u);
  table.roots->shift = canc_section_below(&reader, 2u, 19u);
  if (reader.sound && patterns > table.pattern_count) {
    return CANC_TABLE_OVER_CAPACITY;
  }
  canc_section_require(&reader, listed <= table.list_count);
  table.pattern_count = patterns;
  table.list_count = listed;

  for (uint32_t root = 0u; root < CANC_ROOTS; root++) {
    table.roots->by_id[root] = 0u;
  }
  for (uint32_t place = 0u; place < patterns && reader.sound; place++) {
    canc_section_pattern(&reader, &table, place, classes);
  }
  for (uint32_t entry = 0u; entry < listed && reader.sound; entry++) {
    table.lists[entry] = (uint16_t)canc_section_below(&reader, 2u, patterns);
  }
  uint32_t filled = 0u;
  for (uint32_t gate = 0u; gate < gates && reader.sound; gate++) {
    filled = canc_section_gate(&reader, &table, filled);
  }
  return reader.sound && reader.left == 0u ? CANC_TABLE_LOADED : CANC_TABLE_MALFORMED;
}

#endif
