/* Offers mutated packs to a detector whose verifier accepts anything, and steps frames through each that it takes.
 * With -DLIBFUZZER this is a libFuzzer target. Without, it mutates by itself, and prints how often each status came.
 * Every buffer is a heap block of its exact size, so that the address sanitizer sees one byte too many. */
#include <assert.h>
#include <sanitizer/asan_interface.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "canc_signature_section.h"
#include "detector.h"

enum { MOST_BYTES = 8192, MOST_SEEDS = 16, MOST_SECTIONS = 16, FRAMES = 200, MOST_EVENTS_A_ROUND = 10000 };

static const uint32_t known_ids[] = {KNOWN_IDS}; /* of the profile and the seeds' signatures */
static uint64_t random_state = 1u, statuses[32], matches;
static detector_state *state;

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

bool canc_verify(const uint8_t key[32], const uint8_t *message, size_t size, const uint8_t signature[64]) {
  const volatile uint8_t ends[] = {key[0], key[31], message[0], message[size - 1u], signature[0], signature[63]};
  (void)ends;
  return true;
}

static uint32_t next(uint64_t *random) {
  *random = *random * 6364136223846793005u + 1442695040888963407u;
  return (uint32_t)(*random >> 32);
}

static uint32_t below(size_t limit) { return (uint32_t)(next(&random_state) % limit); }

/* The sanitizer sees no borders inside the state, so the bank that a call has no business in is poisoned.
 * Poll still reports the shadow matches of the spare one. */
static void forbid(bool live) {
  ASAN_UNPOISON_MEMORY_REGION(state, sizeof *state);
  detector_bank *const bank = &state->banks[(state->live == state->banks) != live];
  ASAN_POISON_MEMORY_REGION(bank, live ? sizeof *bank : sizeof bank->known_table);
}

/* Gives a digest of the verdicts. IDs and payloads often come from `source`, so that they meet a table made of it. */
static uint64_t step_frames(const uint8_t *source, size_t size, uint32_t count) {
  static uint8_t *buffers[65];
  uint64_t random = 1u, time_us = 0u, digest = 0u;
  uint32_t id = 0u;
  forbid(false);
  for (uint32_t number = 0u; number < count; number++) {
    const uint32_t choice = next(&random), length = choice % 4u ? 8u : next(&random) % 65u;
    if (!buffers[length]) buffers[length] = length ? malloc(length) : (uint8_t *)malloc(8) + 8;
    memcpy(buffers[length], source + next(&random) % (size - 64u), length);
    if (choice >> 2 & 1u) id = known_ids[next(&random) % (sizeof known_ids / sizeof *known_ids)];
    else if (choice >> 3 & 1u) id = canc_pack_number(source + next(&random) % (size - 4u), choice >> 4 & 1u ? 2u : 4u);
    time_us += next(&random) >> (number % 64u == 63u ? choice >> 27 : 20u);
    const uint8_t flags = (uint8_t)((id > 0x7FFu) ^ (choice >> 5 & 3u ? 0u : 1u << (choice >> 8) % 5u));
    const uint8_t bus = (uint8_t)(choice >> 16 & 7u ? 0u : choice >> 19 & 3u);
    const uint8_t *const data = flags & (CANC_REMOTE | CANC_ERROR) ? NULL : buffers[length];
    const canc_verdict verdict = detector_step(state, &(canc_frame){time_us, id, bus, flags, (uint8_t)length, data});
    assert(verdict.label < CLASSES && (verdict.stage < STAGES || verdict.stage == CANC_NO_STAGE));
    digest = digest * 1000003u + verdict.label * 256u + verdict.stage;
    canc_event event;
    for (uint32_t taken = 0u; number % 16u == 15u && detector_poll(state, time_us, &event); taken++) {
      assert(taken < MOST_EVENTS_A_ROUND && event.label < CLASSES);
      matches += event.rule == CANC_RULE_SIGNATURE && count == FRAMES;
    }
  }
  return digest;
}

/* The table's arrays are neighbours in the state. Here each has borders of its own, and often too little room. */
static void expand_apart(const uint8_t *section, size_t size) {
  uint64_t random = size + canc_pack_number(section + size / 2u, 4u);
  canc_table_parts table = {.word_count = 1u + next(&random) % 200u, .pattern_count = 1u + next(&random) % 24u};
  table.list_count = 1u + next(&random) % 48u;
  table.words = malloc(table.word_count * sizeof *table.words);
  table.roots = malloc(sizeof *table.roots);
  table.patterns = malloc(table.pattern_count * sizeof *table.patterns);
  table.lists = malloc(table.list_count * sizeof *table.lists);
  canc_load_signatures(table, section, size, CLASSES);
  free(table.words), free(table.roots), free(table.patterns), free(table.lists);
}

/* FIRST_PACK is the file of a good pack, of the lowest rank. What it gives must outlast any refusal. */
static uint8_t first[MOST_BYTES];
static size_t first_size;

static void start(void) {
  ASAN_UNPOISON_MEMORY_REGION(state, sizeof *state);
  detector_init(state, 0u);
  assert(detector_load(state, first, first_size) == CANC_PACK_OK);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  static uint64_t undisturbed;
  if (!state) {
    state = malloc(sizeof *state);
    first_size = fread(first, 1u, sizeof first, fopen(FIRST_PACK, "rb"));
    start();
    undisturbed = step_frames(first, first_size, FRAMES / 4u);
  }
  const size_t skew = size % 3u, withheld = getenv("WITHHOLD_A_BYTE") != NULL;
  uint8_t *const block = malloc(skew + size + !size - withheld);
  memcpy(block + skew, data, size - withheld);
  start();
  forbid(true);
  canc_rank claimed, rank;
  const canc_pack_status status = detector_check(state, block + skew, size, &claimed);
  assert(detector_load(state, block + skew, size) == status && detector_rank(state, &rank));
  free(block); /* the detector must keep no pointer into it */
  statuses[status]++;
  if (status == CANC_PACK_OK) {
    assert(canc_compare_ranks(&rank, &claimed) == 0);
    expand_apart(data + CANC_PACK_HEADER_BYTES + 8u, canc_pack_number(data + CANC_PACK_HEADER_BYTES + 4u, 4u));
    step_frames(data + CANC_PACK_HEADER_BYTES - 8u, size - CANC_PACK_HEADER_BYTES, FRAMES);
  } else {
    claimed = canc_claimed_rank(first);
    assert(canc_compare_ranks(&rank, &claimed) == 0 && step_frames(first, first_size, FRAMES / 4u) == undisturbed);
  }
  return 0;
}

static void put_number(uint8_t *at, size_t number) { memcpy(at, &(uint32_t){(uint32_t)number}, 4u); }

/* Mostly changes the inside of one section, and then mends the lengths and the padding around it. */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
  size_t starts[MOST_SECTIONS + 1] = {CANC_PACK_HEADER_BYTES}, count = 0u;
  random_state += seed;
  while (count < MOST_SECTIONS && starts[count] + 8u + CANC_SIGNATURE_BYTES <= size) {
    const size_t end = starts[count] + 8u + ((size_t)canc_pack_number(data + starts[count] + 4u, 4u) + 3u) / 4u * 4u;
    if (end + CANC_SIGNATURE_BYTES > size) break;
    starts[++count] = end;
  }
  if (count == 0u || size + 8u > most || below(8u) == 0u) {
    size = LLVMFuzzerMutate(data, size, most);
    if (size >= CANC_PACK_HEADER_BYTES && below(8u)) put_number(data + CANC_PACK_SIZE_AT, size);
    return size;
  }
  size_t which = below(count);
  if (data[starts[which]] == CANC_SECTION_NOTES) which = below(count); /* the device skips them */
  uint8_t rest[MOST_BYTES], *const inside = data + starts[which] + 8u;
  const size_t rest_size = size - starts[which + 1u], room = most - rest_size - starts[which] - 8u - 3u;
  memcpy(rest, data + starts[which + 1u], rest_size);
  const size_t length = LLVMFuzzerMutate(inside, canc_pack_number(inside - 4, 4u), room), padding = -length % 4u;
  put_number(inside - 4, length);
  memset(inside + length, 0, padding);
  memcpy(inside + length + padding, rest, rest_size);
  size = starts[which] + 8u + length + padding + rest_size;
  put_number(data + CANC_PACK_SIZE_AT, size);
  return size;
}

#ifndef LIBFUZZER
size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most) {
  static const uint32_t edges[] = {0u, 1u, 8u, 63u, 64u, 65u, 0x7FFu, 0x800u, 0xFFFFu, 0x7FFFFFFFu, 0x80000000u, ~0u};
  if (size == 0u) return 0u;
  const size_t at = below(size), run = 1u + below(size - at), width = (size_t)1u << below(3u);
  switch (below(8u)) {
  case 0u: memmove(data + at, data + at + run, size - at - run); return size - run;
  case 1u: return size + run > most ? size : (memmove(data + at + run, data + at, size - at), size + run);
  case 2u: memmove(data + at, data + below(size - run + 1u), run); break;
  case 3u: data[at] ^= (uint8_t)(1u << below(8u)); break;
  case 4u: data[at] = (uint8_t)(data[at] + below(9u) - 4u); break;
  case 5u: data[at] = (uint8_t)below(256u); break;
  default: if (width <= size) memcpy(data + below(size / width) * width, &edges[below(12u)], width);
  }
  return size;
}

/* Its arguments are the number of packs to try, and then files of packs. A mutant that loads may be mutated further. */
int main(int count, char **arguments) {
  static uint8_t pool[2 * MOST_SEEDS][MOST_BYTES], pack[MOST_BYTES];
  size_t sizes[2 * MOST_SEEDS];
  const size_t seeds = (size_t)count - 2u;
  assert(seeds <= MOST_SEEDS);
  for (size_t n = 0u; n < 2u * seeds; n++) {
    sizes[n] = fread(pool[n], 1u, MOST_BYTES, fopen(arguments[2u + n % seeds], "rb"));
  }
  for (long left = atol(arguments[1]); left > 0; left--) {
    const size_t parent = below(2u * seeds), child = seeds + parent % seeds;
    size_t size = sizes[parent];
    memcpy(pack, pool[parent], size);
    do size = LLVMFuzzerCustomMutator(pack, size, MOST_BYTES, 0u); while (below(3u) == 0u);
    const uint64_t loaded = statuses[CANC_PACK_OK];
    LLVMFuzzerTestOneInput(pack, size);
    if (statuses[CANC_PACK_OK] != loaded) memcpy(pool[child], pack, sizes[child] = size);
  }
  printf("%llu", (unsigned long long)matches);
  for (int status = 0; status < 32; status++) printf(" %llu", (unsigned long long)statuses[status]);
  return 0;
}
#endif
