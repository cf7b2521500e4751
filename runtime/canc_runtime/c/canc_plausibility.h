/* Rules on the values in frames that a profile has accepted: jumps, freezes and disagreement. Tables are generated. */
#ifndef CANC_PLAUSIBILITY_H
#define CANC_PLAUSIBILITY_H

#include "canc_jumps.h"
#include "canc_relations.h"

#define CANC_WARM_UP CANC_SECOND /* a sender that has just woken sends defaults at first */
#define CANC_LONG_AGO 0x10000u   /* frames */

/* A signal that stands while its witness, which may be itself, makes progress. */
typedef struct {
  int32_t limit;
  uint16_t witness, detail;
  uint8_t measure; /* a place in canc_track.progress */
} canc_freeze;

typedef struct {
  uint32_t mark; /* the witness's progress when the signal stopped */
  uint32_t raised_at;
  int32_t observed; /* 0 until the limit is passed */
  CANC_PEAK(peak)
} canc_stillness;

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
  const uint16_t *first_source; /* for each slot of the profile, and one more */
  const canc_source *sources;
  const canc_signal *signals;
  const canc_freeze *freezes;
  const canc_relation *relations;
  uint32_t hold; /* microseconds after which a lasting change is taken as real */
} canc_plausibility;

typedef struct {
  canc_arrival *arrivals;
  canc_track *tracks;
  canc_stillness *stillnesses;
  canc_agreement *agreements;
  canc_stirs *stirs;
} canc_plausibility_state;

static inline void canc_check_freezes(const canc_plausibility *model, const canc_plausibility_state *state,
                                      const canc_signal *signal, const canc_track *track, uint32_t now,
                                      canc_finding *finding) {
  /* Only a signal that was lively can stop short. At the ends of what training saw, it may be against a stop. */
  if (track->moved_in - track->earlier_move > 2u * signal->pause || track->reading <= signal->low ||
      track->reading >= signal->high || canc_is_rest(signal, track->reading)) {
    return;
  }
  const uint32_t frames = track->progress[CANC_FRAMES] - track->moved_in;
  for (uint32_t index = signal->first_freeze; index < signal->first_freeze + signal->freezes; index++) {
    const canc_freeze *const freeze = &model->freezes[index];
    const canc_track *const witness = &state->tracks[freeze->witness];
    canc_stillness *const stillness = &state->stillnesses[index];
    if (frames == signal->pause) {
      stillness->mark = witness->progress[freeze->measure];
      stillness->observed = 0;
    } else if (frames >= 2u * signal->pause) {
      const bool familiar = canc_is_familiar(&model->signals[freeze->witness], witness->reading);
      const uint32_t progress = familiar ? witness->progress[freeze->measure] - stillness->mark : 0u;
      const int32_t gone = canc_abs(canc_clamp((int32_t)progress, CANC_MOST_ERROR));
      CANC_MEASURE(stillness->peak, gone, 1, 1);
      if (gone > freeze->limit && gone > stillness->observed) {
        stillness->raised_at = stillness->observed == 0 ? now : stillness->raised_at;
        stillness->observed = gone;
      }
      if (stillness->observed != 0 && now - stillness->raised_at <= model->hold) {
        canc_implausible(finding, CANC_RULE_FROZEN, freeze->detail, stillness->observed, freeze->limit);
      }
    }
  }
}

/* Takes the readings as they are, when there is nothing sound to compare them with. */
static inline void canc_restart_signals(const canc_plausibility *model, const canc_plausibility_state *state,
                                        const canc_source *source, const uint8_t *data) {
  for (uint32_t index = source->first_signal; index < source->first_signal + source->signals; index++) {
    const canc_signal *const signal = &model->signals[index];
    canc_track *const track = &state->tracks[index];
    const uint32_t reading = canc_read_field(&signal->field, data) ^ signal->sign;
    track->progress[CANC_POSITION] += (uint32_t)canc_step(signal, track->reading, reading);
    canc_anchor(signal, track, reading);
    track->reading = reading;
    track->moved_in = track->progress[CANC_FRAMES];
    track->earlier_move = track->moved_in - CANC_LONG_AGO;
    track->displacement = 0;
  }
}

static inline void canc_check_signals(const canc_plausibility *model, const canc_plausibility_state *state,
                                      const canc_source *source, const uint8_t *data, uint32_t now,
                                      canc_finding *finding) {
  const canc_signal *signal = &model->signals[source->first_signal];
  canc_track *track = &state->tracks[source->first_signal];
  for (const canc_track *const end = track + source->signals; track != end; signal++, track++) {
    const uint32_t reading = canc_read_field(&signal->field, data) ^ signal->sign;
    const uint32_t frame = ++track->progress[CANC_FRAMES];
    int32_t size = 0;
    if (reading != track->reading) {
      const int32_t step = canc_step(signal, track->reading, reading);
      size = canc_abs(step);
      track->progress[CANC_POSITION] += (uint32_t)step;
      if (size > signal->notable || track->displacement != 0) {
        canc_judge_step(signal, track, state->stirs, reading, step, now);
        if ((uint32_t)size > (signal->high - signal->low) >> 3) {
          canc_anchor(signal, track, reading);
        }
        size = size > signal->jump ? 0 : size; /* a false value must not excuse the next */
      }
      track->reading = reading;
      track->progress[CANC_MOVES]++;
      track->earlier_move = track->moved_in;
      track->moved_in = frame;
    } else if (frame - track->moved_in >= signal->pause && signal->freezes != 0u) {
      canc_check_freezes(model, state, signal, track, now, finding);
    }
    const int32_t faded = track->pace * 3 >> 2;
    track->pace = size > faded ? size : faded;
    if (track->displacement != 0 && canc_is_displaced(signal, track, state->stirs, source->wait, model->hold, now)) {
      const int32_t limit = signal->lone_jump < signal->jump ? signal->lone_jump : signal->jump;
      canc_implausible(finding, CANC_RULE_JUMP, (uint32_t)(track - state->tracks) + 1u, track->displacement, limit);
    }
  }
}

/* Returns whether any of the source's relations is broken. */
static inline bool canc_take_turn(const canc_plausibility *model, const canc_plausibility_state *state,
                                  const canc_source *source, uint32_t now, uint32_t elapsed, bool continues) {
  bool disagrees = false;
  for (uint32_t index = source->first_relation; index < source->first_relation + source->relations; index++) {
    const canc_relation *const relation = &model->relations[index];
    canc_agreement *const agreement = &state->agreements[index];
    const canc_track *const track = &state->tracks[relation->signal];
    bool sound = continues && !canc_is_absent(&model->signals[relation->signal], track->reading);
    uint64_t sum = 0u;
    for (const canc_term *term = relation->terms; term != &relation->terms[relation->term_count]; term++) {
      const canc_arrival *const arrival = &state->arrivals[term->source];
      const canc_track *const partner = &state->tracks[term->signal];
      sound = sound && arrival->warm && canc_within(now, arrival->seen_at, model->sources[term->source].longest_gap) &&
              (partner->displacement == 0 || partner->suspected) &&
              canc_is_familiar(&model->signals[term->signal], partner->reading);
      sum += (uint64_t)((int64_t)term->weight * (int32_t)partner->progress[CANC_POSITION]);
    }
    uint32_t prediction = (uint32_t)(sum >> 8);
    if (relation->integral) {
      const uint32_t reading = state->tracks[relation->terms[0].signal].reading;
      const uint64_t speed = (uint64_t)((int64_t)relation->terms[0].weight * ((int32_t)reading - relation->zero));
      prediction = agreement->prediction + (uint32_t)((speed * elapsed + (1u << 27)) >> 28);
    }
    canc_check_relation(relation, agreement, track->progress[CANC_POSITION], prediction, sound);
    disagrees = disagrees || agreement->strikes >= relation->patience;
  }
  return disagrees;
}

static inline void canc_report_disagreement(const canc_plausibility *model, const canc_plausibility_state *state,
                                            const canc_source *source, canc_finding *finding) {
  for (uint32_t index = source->first_relation; index < source->first_relation + source->relations; index++) {
    const canc_agreement *const agreement = &state->agreements[index];
    if (agreement->strikes >= model->relations[index].patience) {
      canc_implausible(finding, CANC_RULE_DISAGREEMENT, model->relations[index].detail, agreement->error / CANC_COUNT,
                       agreement->allowed / CANC_COUNT);
    }
  }
}

static inline void canc_check_source(const canc_plausibility *model, const canc_plausibility_state *state,
                                     uint32_t index, const uint8_t *data, uint32_t now, bool trusted,
                                     canc_finding *finding) {
  const canc_source *const source = &model->sources[index];
  canc_arrival *const arrival = &state->arrivals[index];
  const uint32_t gap = now - arrival->seen_at;
  arrival->seen_at = now;
  bool continues = trusted && gap < source->longest_gap;
  if (!continues || !arrival->warm) {
    if (!arrival->seen || gap > source->longest_gap + CANC_WARM_UP) {
      arrival->started_at = now;
      arrival->seen = true;
      arrival->warm = false;
    }
    arrival->warm = arrival->warm || now - arrival->started_at > CANC_WARM_UP;
    continues = false;
  }
  if (continues) {
    canc_check_signals(model, state, source, data, now, finding);
  } else {
    canc_restart_signals(model, state, source, data);
  }
  if (++arrival->frames >= source->frames_a_turn || !continues) {
    arrival->disagrees = canc_take_turn(model, state, source, now, now - arrival->turned_at, continues);
    arrival->turned_at = now;
    arrival->frames = 0u;
  }
  if (arrival->disagrees) {
    canc_report_disagreement(model, state, source, finding);
  }
}

/* Times are the frames' own and not a bus's clock, because related signals can be on different buses. */
static inline void canc_plausibility_observe(const canc_plausibility *model, const canc_plausibility_state *state,
                                             const canc_finding *profile, const canc_frame *frame,
                                             canc_finding *finding) {
  if (!profile->accepted) {
    return;
  }
  const uint32_t end = model->first_source[profile->slot + 1u];
  for (uint32_t index = model->first_source[profile->slot]; index != end; index++) {
    const canc_source *const source = &model->sources[index];
    const uint8_t *data = frame->data;
    uint8_t padded[CANC_WORD_BYTES];
    if (frame->length < source->length) {
      continue;
    }
    if (frame->length < CANC_WORD_BYTES) {
      for (uint32_t byte = 0u; byte < CANC_WORD_BYTES; byte++) {
        padded[byte] = byte < frame->length ? data[byte] : 0u;
      }
      data = padded;
    }
    if (source->page.mask == 0u || canc_read_field(&source->page, data) - source->first_page <= source->more_pages) {
      const bool trusted = !profile->settling && profile->blames_back == 0u;
      canc_check_source(model, state, index, data, (uint32_t)frame->time_us, trusted, finding);
    }
  }
}

#endif
