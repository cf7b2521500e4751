/* Checks that a signal moves as the signals related to it predict. Counts are scaled by 256 here. */
#ifndef CANC_RELATIONS_H
#define CANC_RELATIONS_H

#include "canc_signals.h"

#define CANC_COUNT 256
#define CANC_MOST_TERMS 3u
#define CANC_BLANK_TURNS 2u

/* Whether a relation's signals can be compared: some sender has just woken, or a value is late or strange, or yes. */
typedef enum { CANC_COLD, CANC_DOUBTFUL, CANC_SOUND } canc_inputs;

typedef struct {
  int32_t weight; /* in 65536ths */
  uint16_t signal, source;
} canc_term;

typedef struct {
  canc_term terms[CANC_MOST_TERMS];
  int32_t floor;    /* the scale of the error while the partners stand still */
  int32_t limit;    /* the error over its scale, in 256ths */
  int32_t zero;     /* the reading at which an integral stands still */
  uint16_t signal, detail;
  uint16_t hold;    /* the turns after which an alarm ends anyway */
  uint8_t term_count;
  uint8_t memory;   /* an error fades in 2^memory turns */
  uint8_t calming;  /* and the partners' activity in 2^calming */
  uint8_t patience; /* the turns in a row over the limit that raise an alarm */
  bool held;        /* an error over the limit does not fade */
  bool integral;    /* the signal adds up its one partner; the weight is then for 2^20 microseconds */
} canc_relation;

typedef struct {
  uint32_t position, prediction; /* at the last turn */
  int32_t error;                 /* the recent moves that were not predicted */
  int32_t swing;                 /* those that were */
  int32_t activity;
  int32_t forgiven;              /* the error that outlasted the hold */
  int32_t allowed;
  uint16_t age;                  /* turns since the error passed the limit */
  uint8_t strikes;
  uint8_t sound_turns;
  CANC_PEAK(peak)
} canc_agreement;

static inline int32_t canc_fade(int32_t value, uint32_t memory) {
  return value - ((value + (1 << memory >> 1)) >> memory);
}

/* How far an integral goes in `elapsed` microseconds while its partner reads `rate`. */
static inline uint32_t canc_integrate(const canc_relation *relation, uint32_t rate, uint32_t elapsed) {
  const uint64_t speed = (uint64_t)((int64_t)relation->terms[0].weight * ((int32_t)rate - relation->zero));
  return (uint32_t)((speed * elapsed + (1u << 27)) >> 28);
}

static inline void canc_judge_error(const canc_relation *relation, canc_agreement *state) {
  /* Gains change with tyres, load and wear, so an eighth of the predicted swing is free. */
  const int32_t excess = canc_abs(state->error) - (canc_abs(state->swing) >> 3);
  const int32_t scale = relation->floor + state->activity;
  const int64_t allowed = (int64_t)relation->limit * scale >> 8;
  CANC_MEASURE(state->peak, excess, scale, relation->patience);
  /* The limit breathes with the activity, so an error can dip under it. Only real agreement ends its age. */
  if (excess <= (state->age == 0u ? allowed : allowed >> 2)) {
    state->age = 0u;
    state->strikes = 0u;
    return;
  }
  state->age = state->age <= relation->hold ? (uint16_t)(state->age + 1u) : state->age;
  const bool undone = canc_abs(state->error + state->forgiven) < canc_abs(state->error) >> 2;
  if (undone || (relation->held && state->age > relation->hold)) {
    state->forgiven = undone ? 0 : state->error;
    state->error = 0;
    state->age = 0u;
    state->strikes = 0u;
  } else if (excess <= allowed || state->age > relation->hold) {
    state->strikes = 0u;
  } else if (state->strikes < relation->patience) {
    state->strikes++;
  }
  state->allowed = allowed < CANC_MOST_ERROR ? (int32_t)allowed + (canc_abs(state->swing) >> 3) : CANC_MOST_ERROR;
}

static inline bool canc_disagrees(const canc_relation *relation, const canc_agreement *state) {
  return state->strikes == relation->patience;
}

/* One turn. */
static inline void canc_check_relation(const canc_relation *relation, canc_agreement *state, uint32_t position,
                                       uint32_t prediction, canc_inputs inputs) {
  const int32_t predicted = canc_clamp((int32_t)(prediction - state->prediction), CANC_MOST_ERROR);
  const int32_t moved = canc_clamp((int32_t)((position - state->position) * (uint32_t)CANC_COUNT), CANC_MOST_ERROR);
  state->position = position;
  state->prediction = prediction;
  state->activity = canc_clamp(canc_fade(state->activity, relation->calming) + canc_abs(predicted), CANC_MOST_ERROR);
  /* While it is held, the error stays whole, so that the alarm ends when the true values come back. */
  const bool held = state->age != 0u && relation->held;
  const int32_t error = held ? state->error : canc_fade(state->error, relation->memory);
  state->error = canc_clamp(error + moved - predicted, CANC_MOST_ERROR);
  state->swing = canc_clamp(canc_fade(state->swing, relation->memory) + predicted, CANC_MOST_ERROR);
  if (inputs == CANC_SOUND && state->sound_turns == CANC_BLANK_TURNS) {
    canc_judge_error(relation, state);
    return;
  }
  state->sound_turns = inputs == CANC_SOUND ? (uint8_t)(state->sound_turns + 1u) : 0u;
  state->strikes = 0u;
  /* A long memory goes on: started afresh in an odd state, it would see an error on the way back to normal. */
  if (inputs == CANC_COLD || !relation->held) {
    state->error = 0;
    state->swing = 0;
  }
}

#endif
