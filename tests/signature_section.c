/* Damages the signature section on stdin in every byte, and matches frames against each table that still loads.
 *
 * Every part of the table, the section and each payload has an allocation of its exact size, so that the sanitizer sees
 * an index that would otherwise land in a neighbour. Prints how many loads gave each result, and how many matched. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "canc_signature_section.h"

enum { CAPACITY = 16, CLASSES = 3 };
typedef CANC_SIGNATURE_TABLE(CAPACITY) table_type;
#define PART(name) malloc(sizeof(((table_type *)0)->name))
#define ROOM(name) CANC_COUNT_OF(((table_type *)0)->name)

static canc_table_parts table;
static canc_progress *progress;
static unsigned results[3], matches;

static void check_match(uint32_t word) {
  if (word != 0u && ((word & 0xFFFFu) - 1u >= CAPACITY || word >> 16 >= CLASSES)) {
    abort();
  }
  matches += word != 0u;
}

static void run_frames(void) {
  static const uint8_t lengths[] = {0, 1, 3, 5, 8, 12, 64};
  for (unsigned n = 0; n < 8 * sizeof(lengths); n++) {
    const uint8_t length = lengths[n % sizeof(lengths)], flags = n < 42 ? 0 : n < 49 ? CANC_REMOTE : CANC_ERROR;
    uint8_t *const data = flags != 0 ? NULL : calloc(length, 1);
    const canc_frame frame = {n, 1u + n % 3u, 0, flags, length, data};
    if (canc_gate_stops(table.roots, table.words, progress, &frame)) {
      const uint32_t list = table.words[canc_root(table.roots, &frame) - CANC_FIRST_ROOT];
      const uint32_t match = canc_walk(list, table.lists, table.patterns, CAPACITY, progress, &frame);
      check_match(CANC_LIVE_WORD(&table, match));
      check_match(CANC_SHADOW_WORD(&table, match));
    }
    free(data);
  }
}

static canc_table_result attempt(const uint8_t *bytes, size_t size) {
  uint8_t *const section = memcpy(malloc(size), bytes, size);
  /* Whatever a load leaves unwritten is then far out of range. */
  memset(table.roots, 0xFF, sizeof(canc_roots));
  memset(table.words, 0xFF, ROOM(words) * sizeof(uint32_t));
  memset(table.patterns, 0xFF, CAPACITY * sizeof(canc_pattern));
  memset(table.lists, 0xFF, ROOM(lists) * sizeof(uint16_t));
  memset(progress, 0, CAPACITY * sizeof(canc_progress));
  const canc_table_result result = canc_load_signatures(table, section, size, CLASSES);
  free(section);
  results[result]++;
  if (result == CANC_TABLE_LOADED) {
    run_frames();
  }
  return result;
}

int main(void) {
  static uint8_t bytes[4096];
  const size_t size = fread(bytes, 1, sizeof(bytes) - 1, stdin);
  table = (canc_table_parts){PART(roots), PART(words), PART(patterns), PART(lists), ROOM(words), CAPACITY, ROOM(lists)};
  progress = malloc(CAPACITY * sizeof(canc_progress));
  for (size_t length = 0; length <= size + 1; length++) {
    if ((attempt(bytes, length) == CANC_TABLE_LOADED) != (length == size)) {
      return 1;
    }
  }
  for (size_t at = 0; at < size; at++) {
    const uint8_t sound = bytes[at], others[] = {0, 1, 3, 9, 16, 64, 255, sound + 1, sound - 1};
    for (size_t n = 0; n < sizeof(others); n++) {
      bytes[at] = others[n];
      attempt(bytes, size);
    }
    bytes[at] = sound;
  }
  printf("%u %u %u %u\n", results[0], results[1], results[2], matches);
  return 0;
}
