/* Rules on the values in frames that a profile has accepted: jumps, freezes and disagreement.
 *
 * The tables are generated, and so is this for each source:
 *
 *   if (canc_holds(...) && canc_arrive(...)) { canc_follow(...) for each signal; canc_conclude(...); }
 *
 * Times are the frames' own and not a bus's clock, because related signals can be on different buses. */
#ifndef CANC_PLAUSIBILITY_H
#define CANC_PLAUSIBILITY_H

#include "canc_beats.h"
#include "canc_freezes.h"
#include "canc_jumps.h"
#include "canc_relations.h"

#define CANC_WARM_UP CANC_SECOND /* a sender that has just woken sends defaults at first */
#define CANC_LONG_AGO 0x10000u   /* frames */

/* One ID, or one page of a multiplexed ID. */
typedef struct {
  canc_field page;
  uint32_t first_page, more_pages;
  uint32_t longest_gap; /* after which its signals can be anywhere */
  uint32_t wait;        /* for the company of a jump */
  uint16_t first_signal, signals;
  uint16_t first_relation, relations;
  uint8_t length;
  uint8_t frames_a_turn; /* its relations are checked this seldom */
} canc_source;

typedef struct {
  uint32_t started_at, seen_at, turned_at;
  uint8_t frames; /* since the last turn */
  bool seen, warm;
  bool disagrees;
} canc_arrival;

typedef struct {
  const canc_source *sources;
  const canc_signal *signals;
  const canc_freeze *freezes;
  const canc_relation *relations;
  uint32_t hold; /* microseconds after which a lasting change is taken as real */
} canc_plausibility;

/* The stage's tables and state, and the frame in hand. */
typedef struct {
  const canc_plausibility *model;
  canc_arrival *arrivals;
  canc_track *tracks;
  canc_stillness *stillnesses;
  canc_agreement *agreements;
  canc_stirs *stirs;
  canc_finding *finding;
  uint32_t now;
} canc_scene;

/* A frame's first broken check is the one reported. */
static inline void canc_implausible(const canc_scene *scene, uint8_t rule, uint32_t detail, int32_t observed,
                                    int32_t limit) {
  if (scene->finding->alert.rule == CANC_RULE_NONE) {
    canc_break(scene->finding, rule, observed, limit);
    scene->finding->alert.detail = (uint16_t)detail;
  }
}

static CANC_SELDOM void canc_check_freezes(const canc_scene *scene, const canc_signal *signal, uint32_t frames) {
  const canc_plausibility *const model = scene->model;
  for (uint32_t index = signal->first_freeze; index < signal->first_freeze + signal->freezes; index++) {
    const canc_freeze *const freeze = &model->freezes[index];
    canc_stillness *const stillness = &scene->stillnesses[index];
    if (canc_is_frozen(freeze, stillness, model->signals, scene->tracks, frames, signal->pause, model->hold,
                       scene->now) &&
        frames >= signal->patience) {
      canc_implausible(scene, CANC_RULE_FROZEN, freeze->detail, stillness->observed, freeze->limit);
    }
  }
}

static CANC_SELDOM void canc_check_beat(const canc_scene *scene, const canc_signal *signal, canc_track *track,
                                        uint32_t reading) {
  const bool restarted = track->moved_in - track->earlier_move == CANC_LONG_AGO;
  if (!restarted && !canc_is_absent(signal, reading) && !canc_is_absent(signal, track->reading)) {
    const int32_t miss = canc_miss_beat(signal, track, track->progress[CANC_FRAMES] - track->moved_in);
    CANC_MEASURE(track->beat_peak, miss, 1, 1);
    if (miss > (int32_t)signal->beat_slack) {
      canc_implausible(scene, CANC_RULE_JUMP, signal->beat_detail, miss, signal->beat_slack);
    }
  }
}

/* For a notable step, and for every frame of a displaced signal. Returns the size that counts towards its pace. */
static CANC_SELDOM int32_t canc_check_jump(const canc_scene *scene, const canc_signal *signal, canc_track *track,
                                           uint32_t reading, uint32_t wait) {
  const int32_t step = canc_step(signal, track->reading, reading), size = canc_abs(step);
  if (step != 0) {
    canc_judge_step(signal, track, scene->stirs, reading, step, scene->now);
  }
  if ((uint32_t)size > (signal->high - signal->low) >> 3) {
    canc_anchor(signal, track, reading);
  }
  if (track->displacement != 0 &&
      canc_is_displaced(signal, track, scene->stirs, reading, wait, scene->model->hold, scene->now)) {
    const int32_t limit = signal->lone_jump < signal->jump ? signal->lone_jump : signal->jump;
    canc_implausible(scene, CANC_RULE_JUMP, (uint32_t)(track - scene->tracks) + 1u, track->displacement, limit);
  }
  return size > signal->jump ? 0 : size; /* a false value must not excuse the next */
}

CANC_EXPANDED void canc_follow(const canc_scene *scene, const canc_source *source, const canc_signal *signal,
                               canc_track *track, const uint8_t *data) {
  const uint32_t reading = canc_read_field(&signal->field, data) ^ signal->sign;
  const uint32_t frame = ++track->progress[CANC_FRAMES];
  int32_t size = 0;
  if (reading != track->reading) {
    const int32_t step = canc_step(signal, track->reading, reading);
    size = canc_abs(step);
    track->progress[CANC_POSITION] += (uint32_t)step;
    track->progress[CANC_MOVES]++;
    if (signal->beat != 0u) {
      canc_check_beat(scene, signal, track, reading);
    }
    if (signal->freezes != 0u || signal->beat != 0u) {
      track->earlier_move = track->moved_in;
      track->moved_in = frame;
    }
  } else if (signal->freezes != 0u && frame - track->moved_in >= signal->pause && canc_stopped_short(signal, track)) {
    canc_check_freezes(scene, signal, frame - track->moved_in);
  }
  if (size > signal->notable || track->displacement != 0) {
    size = canc_check_jump(scene, signal, track, reading, source->wait);
  }
  const int32_t faded = (track->pace * 3) >> 2;
  track->pace = size > faded ? size : faded;
  track->reading = reading;
}

/* The weighted sum of the partners, and in `inputs` whether it can be trusted. */
static inline uint32_t canc_predict(const canc_scene *scene, const canc_relation *relation, canc_inputs *inputs) {
  uint64_t sum = 0u;
  for (const canc_term *term = relation->terms; term != &relation->terms[relation->term_count]; term++) {
    const canc_arrival *const arrival = &scene->arrivals[term->source];
    const canc_track *const partner = &scene->tracks[term->signal];
    sum += (uint64_t)((int64_t)term->weight * (int32_t)partner->progress[CANC_POSITION]);
    if (!arrival->warm) {
      *inputs = CANC_COLD;
    } else if (*inputs == CANC_SOUND &&
               (!canc_within(scene->now, arrival->seen_at, scene->model->sources[term->source].longest_gap) ||
                (partner->displacement != 0 && !partner->suspected) ||
                !canc_is_familiar(&scene->model->signals[term->signal], partner->reading))) {
      *inputs = CANC_DOUBTFUL;
    }
  }
  return (uint32_t)(sum >> 8);
}

static CANC_SELDOM void canc_take_turn(const canc_scene *scene, const canc_source *source, canc_arrival *arrival,
                                       canc_inputs own) {
  arrival->disagrees = false;
  for (uint32_t index = source->first_relation; index < source->first_relation + source->relations; index++) {
    const canc_relation *const relation = &scene->model->relations[index];
    const canc_track *const track = &scene->tracks[relation->signal];
    canc_agreement *const agreement = &scene->agreements[index];
    const bool absent = canc_is_absent(&scene->model->signals[relation->signal], track->reading);
    canc_inputs inputs = own == CANC_SOUND && absent ? CANC_DOUBTFUL : own;
    uint32_t prediction = canc_predict(scene, relation, &inputs);
    if (relation->integral) {
      const uint32_t rate = scene->tracks[relation->terms[0].signal].reading;
      prediction = agreement->prediction + canc_integrate(relation, rate, scene->now - arrival->turned_at);
    }
    canc_check_relation(relation, agreement, track->progress[CANC_POSITION], prediction, inputs);
    arrival->disagrees = arrival->disagrees || canc_disagrees(relation, agreement);
  }
  arrival->turned_at = scene->now;
  arrival->frames = 0u;
}

static CANC_SELDOM void canc_report_disagreement(const canc_scene *scene, const canc_source *source) {
  for (uint32_t index = source->first_relation; index < source->first_relation + source->relations; index++) {
    const canc_relation *const relation = &scene->model->relations[index];
    const canc_agreement *const agreement = &scene->agreements[index];
    if (canc_disagrees(relation, agreement)) {
      canc_implausible(scene, CANC_RULE_DISAGREEMENT, relation->detail, canc_abs(agreement->error) / CANC_COUNT,
                       agreement->allowed / CANC_COUNT);
    }
  }
}

CANC_EXPANDED void canc_conclude(const canc_scene *scene, const canc_source *source, canc_arrival *arrival) {
  if (source->relations != 0u) {
    if (++arrival->frames >= source->frames_a_turn) {
      canc_take_turn(scene, source, arrival, CANC_SOUND);
    }
    if (arrival->disagrees) {
      canc_report_disagreement(scene, source);
    }
  }
}

/* Takes the readings as they are, when there is nothing sound to compare them with. */
static CANC_SELDOM void canc_restart(const canc_scene *scene, const canc_source *source, canc_arrival *arrival,
                                     const uint8_t *data) {
  if (!arrival->seen || !canc_within(scene->now, arrival->seen_at, source->longest_gap + CANC_WARM_UP)) {
    arrival->started_at = scene->now;
    arrival->seen = true;
    arrival->warm = false;
  }
  arrival->seen_at = scene->now;
  arrival->warm = arrival->warm || !canc_within(scene->now, arrival->started_at, CANC_WARM_UP);
  for (uint32_t index = source->first_signal; index < source->first_signal + source->signals; index++) {
    const canc_signal *const signal = &scene->model->signals[index];
    canc_track *const track = &scene->tracks[index];
    const uint32_t reading = canc_read_field(&signal->field, data) ^ signal->sign;
    track->progress[CANC_POSITION] += (uint32_t)canc_step(signal, track->reading, reading);
    canc_anchor(signal, track, reading);
    track->reading = reading;
    track->moved_in = track->progress[CANC_FRAMES];
    track->earlier_move = track->moved_in - CANC_LONG_AGO;
    track->displacement = 0;
  }
  canc_take_turn(scene, source, arrival, arrival->warm ? CANC_DOUBTFUL : CANC_COLD);
}

/* Whether the frame follows on from the source's last. If not, the source starts afresh from it. */
CANC_EXPANDED bool canc_arrive(const canc_scene *scene, const canc_source *source, canc_arrival *arrival,
                               const uint8_t *data, bool trusted) {
  if (trusted && arrival->warm && scene->now - arrival->seen_at < source->longest_gap) {
    arrival->seen_at = scene->now;
    return true;
  }
  canc_restart(scene, source, arrival, data);
  return false;
}

CANC_EXPANDED bool canc_holds(const canc_source *source, const canc_frame *frame, const uint8_t *data) {
  return frame->length >= source->length &&
         (source->page.mask == 0u || canc_read_field(&source->page, data) - source->first_page <= source->more_pages);
}

#endif
