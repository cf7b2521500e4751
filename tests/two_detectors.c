/* Two detectors in one image, as C or as C++. For each frame and detector it writes the verdict, the score's bits,
 * the rules of the events that followed, and a digest of those events. */
#include "canc_idsm.h"
#include "canc_store.h"
#include "front.h"
#include "rear.h"

typedef struct {
  uint64_t time_us;
  uint32_t id;
  uint8_t flags, length, unused[2], data[8];
} stored_frame;

typedef struct {
  uint32_t verdict;
  float score;
  uint32_t rules, digest;
} record;

typedef struct {
  uint32_t which; /* bit 0 runs the front detector, and bit 1 the rear one */
  front_state front;
  rear_state rear;
} states;

static void note_verdict(record *out, canc_verdict verdict) {
  out->verdict = verdict.label | (uint32_t)verdict.stage << 8 | (uint32_t)verdict.blames_back << 16;
  out->score = verdict.score;
}

static void note_event(record *out, const canc_event *event) {
  const uint32_t words[] = {(uint32_t)event->time_us, event->id, event->frames, (uint32_t)event->observed,
                            (uint32_t)event->limit, event->kind, event->stage, event->label, event->detail};
  out->rules |= 1u << (event->rule % 32u);
  for (uint32_t index = 0u; index < sizeof(words) / sizeof(words[0]); index++) {
    out->digest = out->digest * 16777619u + words[index];
  }
}

#ifdef __cplusplus
extern "C" {
#endif

uint32_t state_bytes(void) { return sizeof(states); }

bool canc_verify(const uint8_t key[32], const uint8_t *message, size_t size, const uint8_t signature[64]) {
  return key != NULL && message != NULL && size != 0u && signature != NULL;
}

/* The front detector loads the pack half-way, and the result is that call's status. */
uint32_t run_detectors(uint32_t count, const stored_frame *frames, states *state, record (*out)[2], const uint8_t *pack,
                       uint32_t pack_size) {
  canc_pack_status status = CANC_PACK_NOT_A_PACK;
  front_init(&state->front, 0u);
  rear_init(&state->rear, 0u);
  for (uint32_t index = 0u; index < count; index++) {
    const stored_frame *stored = &frames[index];
    const canc_frame frame = {stored->time_us, stored->id, 0u, stored->flags, stored->length, stored->data};
    canc_event event;
    if (index == count / 2u) status = front_load(&state->front, pack, pack_size);
    if ((state->which & 1u) != 0u) {
      note_verdict(&out[index][0], front_step(&state->front, &frame));
      while (front_poll(&state->front, frame.time_us, &event)) note_event(&out[index][0], &event);
    }
    if ((state->which & 2u) != 0u) {
      note_verdict(&out[index][1], rear_step(&state->rear, &frame));
      while (rear_poll(&state->rear, frame.time_us, &event)) note_event(&out[index][1], &event);
    }
  }
  return (uint32_t)status;
}

#ifdef __cplusplus
}
#endif
