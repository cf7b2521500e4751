/* The rules that follow one ID from frame to frame: its schedule, its extras, its counter and its checksum. */
#ifndef CANC_STREAM_H
#define CANC_STREAM_H

#include "canc_message.h"

#define CANC_WARM_UP_FRAMES 3u   /* a sender that has just started is not on a schedule yet */
#define CANC_EVENT_BITS 16u      /* an event flips at most this many slow bits */
#define CANC_SMALL_EVENT_BITS 4u /* under attack, a presumed event at most this many of any */
#define CANC_NEW_STATE_BITS 6u   /* this many bits never seen to move may be just a new vehicle state */
#define CANC_EVENT_REPEATS 4u    /* and is sent at most this often */
#define CANC_STRIKES 3u          /* wrong counters or checksums that make an alert */
#define CANC_MOST_STRIKES 4u
#define CANC_REVERTS 2u           /* extras undone by the scheduled frame that make an alert */
#define CANC_REVERTED_BITS 5u     /* twice this many undone at once make an alert by themselves */
#define CANC_DISTRUST_FRAMES 16u  /* after such an alert */
#define CANC_MOST_LOST_FRAMES 16u /* that a counter is followed across */

enum canc_absence { CANC_EXPECTED, CANC_REPORTED_MISSING, CANC_NOT_EXPECTED };

typedef struct {
  canc_content last, before; /* the last two accepted frames */
  volatile uint32_t seen_at; /* when the last came */
  int32_t lateness;          /* how late it came */
  int32_t wait;              /* from it to when the next is due */
  uint32_t extras_owed;      /* the time until the allowance of extras is whole again, as of `seen_at` */
  uint16_t step;             /* the number of its call of step */
  uint16_t routine;          /* its canc_shape, inverted, if nothing about it calls for care with the next, else 0 */
  uint8_t count, count_before, page;
  uint8_t counter_strikes, checksum_strikes, reverts;
  uint8_t repeats_left; /* extras that the last change still explains */
  uint8_t distrust;     /* frames for which no extra is believed */
  bool was_extra, was_sound;
  volatile uint8_t frames; /* accepted since it started, up to CANC_WARM_UP_FRAMES */
  volatile uint8_t absence;
} canc_stream;

/* What the bus is going through, as it bears on one frame. */
typedef struct {
  uint32_t now;
  uint32_t stall; /* how long the whole bus just stood still, which held-up frames may make up */
  uint16_t step;
  bool restarted; /* the bus slept since the stream's last frame */
  bool settling;
  bool after_loss;   /* the receiver lost frames since the stream's last, and that is forgiven */
  bool under_attack; /* a rule was broken within the last second, so no frame gets the benefit of the doubt */
} canc_moment;

/* What the rules measured, for models and for calibration. */
typedef struct {
  bool timed; /* whether the fields below are set */
  bool extra, explained, warm;
  const canc_message *message;
  int32_t gap, lateness, earlier_lateness;
  uint32_t extras_owed, flips;
} canc_evidence;

/* One frame while it is being judged. */
typedef struct {
  canc_content content;
  uint8_t count, checksum, expected_checksum;
  bool counted; /* it has a counter */
  bool in_step; /* and that follows the last accepted frame's */
  bool sound;   /* its checksum, if any, is right */
} canc_candidate;

static inline void canc_read_guards(const canc_message *message, const canc_stream *stream, const canc_frame *frame,
                                    canc_candidate *candidate) {
  const canc_guards *const guards = message->guards;
  if (canc_has_bits(guards->counter, frame)) {
    candidate->counted = true;
    candidate->count = canc_read_bits(guards->counter, frame);
    candidate->in_step = candidate->count == canc_next_count(guards, stream->count);
  }
  if (guards->method != CANC_NO_CHECKSUM && frame->length == guards->length) {
    candidate->checksum = canc_read_bits(guards->checksum, frame);
    candidate->expected_checksum = canc_expected_checksum(guards, frame);
    candidate->sound = candidate->checksum == candidate->expected_checksum;
  }
}

/* How unlike its sender a frame looks, as a factor that is 8 for a perfect one. */
static inline uint32_t canc_oddness(const canc_message *message, const canc_stream *stream, canc_content content,
                                    uint8_t count, bool counted, bool sound) {
  const bool out_of_step = counted && count != canc_next_count(message->guards, stream->count_before);
  const uint32_t novel = canc_novel_bits(message, content);
  /* Capped, so that a forged frame that once became the reference does not keep its place for good. */
  const uint32_t distance =
      canc_flips(content, stream->before) + 3u * canc_slow_flips(message, content, stream->before);
  return 8u + (distance < 64u ? distance : 64u) +
         (novel > CANC_NEW_STATE_BITS ? 4u * (novel - CANC_NEW_STATE_BITS) : 0u) + (out_of_step ? 48u : 0u) +
         (sound ? 0u : 96u);
}

/* Two frames claim one place in the schedule. Weighs their timing and content; in doubt, the first keeps it. */
static inline bool canc_second_is_genuine(const canc_message *message, const canc_stream *stream,
                                          const canc_candidate *candidate, int32_t lateness_instead) {
  const uint32_t first =
      canc_oddness(message, stream, stream->last, stream->count, candidate->counted, stream->was_sound);
  const uint32_t second =
      canc_oddness(message, stream, candidate->content, candidate->count, candidate->counted, candidate->sound);
  const uint32_t first_off = (uint32_t)(message->spread + canc_abs(stream->lateness));
  const uint32_t second_off = (uint32_t)(message->spread + canc_abs(lateness_instead));
  return (uint64_t)first_off * (4u * first * first) > (uint64_t)second_off * (5u * second * second);
}

/* Takes one extra from the allowance, if there is one left. */
static inline bool canc_spend_extra(const canc_message *message, canc_evidence *evidence) {
  if (evidence->extras_owed + message->refill > (uint32_t)message->burst * message->refill) {
    return false;
  }
  evidence->extras_owed += message->refill;
  return true;
}

/* Whether a frame that the schedule has no room for can be the sender's own. */
static inline bool canc_excuse(const canc_message *message, const canc_stream *stream, const canc_moment *moment,
                               const canc_candidate *candidate, canc_evidence *evidence) {
  const bool warming_up = stream->frames < CANC_WARM_UP_FRAMES;
  if (stream->distrust > 0u || !candidate->sound || (candidate->counted && !candidate->in_step && !warming_up)) {
    return false;
  }
  const bool unscheduled = warming_up || (moment->settling && evidence->gap >= message->period >> 2);
  const bool modest = canc_slow_flips(message, candidate->content, stream->last) <= CANC_EVENT_BITS;
  /* A forged count is found out by the sender's next frame, which repeats it. */
  evidence->explained =
      candidate->counted || (modest && (evidence->flips > 0u || stream->repeats_left > 0u || unscheduled));
  const bool suspect = moment->under_attack && evidence->flips > CANC_SMALL_EVENT_BITS;
  const bool on_change = unscheduled || message->extras >= (suspect ? CANC_EXTRAS_ON_CHANGE : CANC_EXTRAS_PRESUMED);
  const bool may = evidence->explained ? on_change : message->extras == CANC_EXTRAS_ANY && !moment->under_attack;
  return may && canc_spend_extra(message, evidence);
}

static inline void canc_blame_last(canc_stream *stream, const canc_moment *moment, canc_finding *finding) {
  finding->blames_back = (uint16_t)(moment->step - stream->step);
  stream->last = stream->before;
  stream->count = stream->count_before;
}

/* A real event lasts. A forged extra is undone by the sender's next scheduled frame, time after time. */
static inline void canc_check_revert(const canc_message *message, canc_stream *stream, const canc_moment *moment,
                                     const canc_candidate *candidate, canc_finding *finding) {
  const uint32_t from_before = canc_flips(candidate->content, stream->before);
  const uint32_t from_extra = canc_flips(candidate->content, stream->last);
  const bool reverted = 2u * from_before < from_extra || from_before + CANC_REVERTED_BITS <= from_extra;
  if (!reverted || message->extras == CANC_EXTRAS_ANY || stream->frames < CANC_WARM_UP_FRAMES || moment->after_loss) {
    stream->reverts = 0u;
  } else if (stream->reverts < CANC_REVERTS && !(moment->under_attack && message->extras == CANC_EXTRAS_PRESUMED) &&
             from_extra < from_before + 2u * CANC_REVERTED_BITS) {
    stream->reverts++;
  } else {
    canc_break(finding, CANC_RULE_EARLY, canc_abs(stream->lateness), message->jitter);
    canc_blame_last(stream, moment, finding);
    stream->distrust = CANC_DISTRUST_FRAMES;
  }
}

/* Decides a frame that came too early. Returns whether it is accepted, with the lateness to schedule by. */
static inline bool canc_resolve(const canc_message *message, canc_stream *stream, const canc_moment *moment,
                                canc_candidate *candidate, canc_finding *finding, canc_evidence *evidence) {
  const int32_t instead = stream->was_extra ? evidence->lateness : stream->lateness + evidence->gap;
  if (canc_excuse(message, stream, moment, candidate, evidence)) {
    if (!stream->was_extra && canc_abs(instead) < canc_abs(stream->lateness)) { /* the last one was the extra */
      canc_check_revert(message, stream, moment, candidate, finding);
      evidence->lateness = instead;
    } else {
      evidence->extra = true;
    }
    return true;
  }
  canc_break(finding, CANC_RULE_EARLY, -evidence->lateness, message->tolerance);
  if (stream->was_extra || !canc_second_is_genuine(message, stream, candidate, instead)) {
    return false;
  }
  canc_blame_last(stream, moment, finding);
  candidate->in_step = true;
  evidence->lateness = instead;
  return true;
}

/* The schedule follows an eighth of each lateness, and takes the rest for jitter. */
static inline int32_t canc_jitter_in(int32_t lateness) { return lateness - (lateness >> 3); }

/* The time from an accepted frame to the next one's place. */
static inline int32_t canc_wait(const canc_message *message, const canc_stream *stream, const canc_moment *moment,
                                int32_t lateness) {
  const int32_t credit = message->credit + (int32_t)moment->stall;
  int32_t carried = moment->stall != 0u && lateness > 0 ? lateness : canc_jitter_in(lateness);
  if (stream->frames < CANC_WARM_UP_FRAMES - 1u) {
    carried = 0; /* a logger's first frames can come out of a buffer */
  } else if (carried > credit) {
    carried = credit;
  } else if (stream->lateness > credit && lateness > message->jitter && 2 * message->credit <= message->period) {
    carried = 0; /* the last frame was no straggler: one was lost before it, or the sender has moved */
  }
  return message->period - carried;
}

static inline void canc_strike(uint8_t *strikes, bool wrong) {
  if (wrong) {
    *strikes = (uint8_t)(*strikes + (*strikes < CANC_MOST_STRIKES ? 1u : 0u));
  } else {
    *strikes = (uint8_t)(*strikes - (*strikes > 0u ? 1u : 0u));
  }
}

/* Whether the count is ahead by no more than the frames that can have been lost, and one. */
static inline bool canc_counts_on(const canc_message *message, const canc_stream *stream, uint8_t count, int32_t gap) {
  const uint32_t periods = (message->period != 0 ? (uint32_t)((gap + message->period / 2) / message->period) : 1u) + 1u;
  uint8_t expected = stream->count;
  for (uint32_t lost = 0u; lost < CANC_MOST_LOST_FRAMES; lost++) {
    expected = canc_next_count(message->guards, expected);
    if (expected == count) {
      return lost < periods;
    }
  }
  return periods > CANC_MOST_LOST_FRAMES;
}

/* These frames still become the reference, so that a sender that has really changed is not locked out. */
static inline void canc_check_guards(const canc_message *message, canc_stream *stream, const canc_moment *moment,
                                     const canc_frame *frame, const canc_candidate *candidate, canc_finding *finding,
                                     const canc_evidence *evidence) {
  const canc_guards *const guards = message->guards;
  const bool strict = evidence->timed && !moment->settling && finding->alert.rule == CANC_RULE_NONE;
  bool miscounted = strict && candidate->counted && !candidate->in_step && !moment->after_loss;
  bool unsound = strict && !candidate->sound;
  if (miscounted || unsound) {
    /* What only looked like a counter or checksum in training shows itself when bits that never moved start to. */
    const bool familiar = canc_novel_bits(message, candidate->content) == 0u;
    miscounted = miscounted && (familiar || guards->counter_stated || candidate->count == stream->count) &&
                 !canc_counts_on(message, stream, candidate->count, evidence->gap);
    unsound = unsound && (familiar || guards->checksum_certain);
  }
  canc_strike(&stream->counter_strikes, miscounted);
  canc_strike(&stream->checksum_strikes, unsound);
  if (unsound && (guards->checksum_stated || stream->checksum_strikes >= CANC_STRIKES)) {
    canc_break(finding, CANC_RULE_CHECKSUM, candidate->checksum, candidate->expected_checksum);
  } else if (miscounted && stream->counter_strikes >= CANC_STRIKES) {
    canc_break(finding, CANC_RULE_COUNTER, candidate->count, canc_next_count(guards, stream->count));
  } else if (canc_has_bits(guards->multiplexer, frame)) {
    const uint8_t page = canc_read_bits(guards->multiplexer, frame);
    if ((guards->pages[page >> 3] >> (page & 7u) & 1u) != 0u) {
      stream->page = page;
    } else if (strict) {
      canc_break(finding, CANC_RULE_MULTIPLEXER, page, stream->page);
    }
  }
  stream->count_before = stream->count;
  stream->count = candidate->count;
}

static inline void canc_gather(const canc_message *message, const canc_stream *stream, canc_content content,
                               uint32_t gap, canc_evidence *evidence) {
  evidence->timed = true;
  evidence->warm = stream->frames >= CANC_WARM_UP_FRAMES - 1u;
  evidence->extra = false;
  evidence->explained = false;
  evidence->message = message;
  evidence->gap = (int32_t)gap;
  evidence->lateness = message->period != 0 ? (int32_t)gap - stream->wait : 0;
  evidence->earlier_lateness = stream->lateness;
  evidence->extras_owed = stream->extras_owed > gap ? stream->extras_owed - gap : 0u;
  evidence->flips = canc_flips(content, stream->last);
}

static inline bool canc_is_unusual(const canc_message *message, const canc_evidence *evidence) {
  return evidence->flips > message->usual_flips || canc_abs(evidence->lateness) > message->jitter;
}

static inline void canc_accept(canc_stream *stream, canc_content content, uint32_t now, uint16_t step, int32_t lateness,
                               uint8_t repeats_if_unchanged) {
  const uint32_t changed = (content.words[0] ^ stream->last.words[0]) | (content.words[1] ^ stream->last.words[1]);
  stream->repeats_left = changed != 0u ? CANC_EVENT_REPEATS : repeats_if_unchanged;
  stream->before = stream->last;
  stream->last = content;
  stream->seen_at = now;
  stream->lateness = lateness;
  stream->step = step;
  stream->absence = CANC_EXPECTED;
}

/* Nearly every frame is like the one before it, on time and with its guards right. Accepts such a frame at little
 * cost, and leaves any other untouched for canc_check_stream. `evidence` can be 0. */
static inline bool canc_accept_routine(const canc_message *message, canc_stream *stream, uint32_t now, uint16_t step,
                                       const canc_frame *frame, canc_finding *finding, canc_evidence *evidence) {
  const uint32_t gap = now - stream->seen_at, period = (uint32_t)message->period;
  const int32_t lateness = (int32_t)(gap - (uint32_t)stream->wait);
  const uint16_t shape = (uint16_t)(stream->routine ^ 0xFFFFu);
  if (CANC_RARELY(shape != canc_shape(frame) || (uint32_t)lateness + period / 2u >= period)) {
    return false;
  }
  const canc_guards *const guards = message->guards;
  if (guards != NULL) {
    canc_candidate candidate = {{{0u, 0u}}, 0u, 0u, 0u, false, false, true};
    canc_read_guards(message, stream, frame, &candidate);
    if (!candidate.sound || candidate.counted != candidate.in_step || guards->multiplexer.mask != 0u) {
      return false;
    }
    stream->count_before = stream->count;
    stream->count = candidate.count;
  }
  const canc_content content = canc_content_of(frame);
  if (evidence != NULL) {
    canc_gather(message, stream, content, gap, evidence);
    finding->unusual = canc_is_unusual(message, evidence);
  }
  stream->wait = (int32_t)period - canc_jitter_in(lateness);
  canc_accept(stream, content, now, step, lateness, stream->repeats_left / 2u);
  return true;
}

static inline void canc_check_stream(const canc_message *message, canc_stream *stream, const canc_moment *moment,
                                     const canc_frame *frame, canc_finding *finding, canc_evidence *evidence) {
  canc_candidate candidate = {canc_content_of(frame), 0u, 0u, 0u, false, false, true};
  if (message->guards != NULL) {
    canc_read_guards(message, stream, frame, &candidate);
  }
  const uint32_t gap = moment->now - stream->seen_at;
  if (stream->frames == 0u || moment->restarted || gap >= CANC_LONGEST_GAP) {
    stream->frames = 0u;
    stream->last = candidate.content;
    stream->lateness = 0;
    evidence->lateness = 0;
    evidence->extras_owed = 0u;
    evidence->extra = false;
  } else {
    canc_gather(message, stream, candidate.content, gap, evidence);
    if (message->period == 0) {
      if (!canc_spend_extra(message, evidence)) {
        canc_break(finding, CANC_RULE_RATE, message->burst + 1, message->burst);
        /* Nothing tells the real frames from the others, so none passes until the rate has dropped. */
        stream->extras_owed = (uint32_t)message->burst * message->refill + gap;
        return;
      }
    } else if (evidence->lateness < -message->tolerance) {
      if (!canc_resolve(message, stream, moment, &candidate, finding, evidence)) {
        return;
      }
    } else if (stream->was_extra) {
      canc_check_revert(message, stream, moment, &candidate, finding);
    }
    finding->unusual = canc_is_unusual(message, evidence);
  }
  if (message->guards != NULL) {
    canc_check_guards(message, stream, moment, frame, &candidate, finding, evidence);
  }
  finding->accepted = finding->alert.rule == CANC_RULE_NONE || finding->blames_back != 0u;
  const bool extra = evidence->extra && stream->frames >= CANC_WARM_UP_FRAMES - 1u;
  const uint8_t repeats =
      (uint8_t)(extra ? stream->repeats_left - (stream->repeats_left > 0u) : stream->repeats_left / 2);
  stream->wait = extra ? -evidence->lateness : canc_wait(message, stream, moment, evidence->lateness);
  canc_accept(stream, candidate.content, moment->now, moment->step, evidence->lateness, repeats);
  stream->extras_owed = evidence->extras_owed;
  stream->was_extra = extra;
  stream->was_sound = candidate.sound;
  stream->distrust = (uint8_t)(stream->distrust - (stream->distrust > 0u ? 1u : 0u));
  if (stream->frames < CANC_WARM_UP_FRAMES) {
    stream->frames = (uint8_t)(stream->frames + 1u);
  }
  const bool unsettled =
      (stream->extras_owed | stream->distrust | stream->counter_strikes | stream->checksum_strikes) != 0u || extra ||
      !candidate.sound || stream->frames < CANC_WARM_UP_FRAMES || stream->lateness > message->credit;
  stream->routine = unsettled ? 0u : (uint16_t)~canc_shape(frame);
}

#endif
