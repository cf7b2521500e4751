/* What a profile knows about one ID, and the checks on a frame's payload. Times are microseconds. */
#ifndef CANC_MESSAGE_H
#define CANC_MESSAGE_H

#include "canc_finding.h"
#include "canc_words.h"

#define CANC_EXTENDED_KEY 0x80000000u

/* The bits of canc_message.formats. */
#define CANC_SENDS_CLASSIC 1u
#define CANC_SENDS_FD 2u
#define CANC_SENDS_REMOTE 4u

/* Which frames may come between the scheduled ones. */
enum canc_extras {
  CANC_EXTRAS_NONE,
  CANC_EXTRAS_PRESUMED, /* as the next, though training showed none, and so only small ones under attack */
  CANC_EXTRAS_ON_CHANGE,
  CANC_EXTRAS_ANY
};

enum canc_method { CANC_NO_CHECKSUM, CANC_SUM, CANC_NEGATED_SUM, CANC_XOR, CANC_CRC };

typedef struct {
  uint8_t byte, shift, mask; /* a mask of 0 means that there is no such field */
} canc_bits;

/* The fields that guard a payload. Few messages have any, so they are kept apart. */
typedef struct {
  const uint8_t *crc_table;
  const uint8_t *pages; /* a bit for each value that the multiplexer may have */
  canc_bits counter, checksum, multiplexer;
  uint8_t counter_first, counter_last, counter_step;
  uint8_t method, constant, crc_suffix;
  uint8_t length;                       /* the only one at which the checksum is known */
  bool counter_stated, checksum_stated; /* by the spec; what was learned is trusted less */
  bool checksum_certain;                /* stated, or so well attested that it holds in any state of the vehicle */
} canc_guards;

typedef struct {
  uint32_t key;           /* the ID, with CANC_EXTENDED_KEY if it has 29 bits */
  int32_t period;         /* 0 for an event-driven ID, all of whose frames are extras */
  int32_t tolerance;      /* how far ahead of schedule a frame may come */
  int32_t credit;         /* how much lateness the following frames may make up */
  int32_t spread, jitter; /* how far off schedule half of the frames come, and nearly all */
  uint32_t deadline;      /* the longest allowed gap, or 0 */
  uint32_t refill;        /* extras may come once in this long, after a first `burst` of them */
  /* Masks of a canc_content: bits that flip often, and bits that training only saw with `fixed_value`. */
  uint32_t busy[2], fixed[2], fixed_value[2];
  const canc_guards *guards;
  uint16_t burst;
  uint8_t bus, formats, shortest, longest, extras, usual_flips;
} canc_message;

/* A frame's content, as far as the rules remember it: 8 bytes, with any further ones XORed onto them. */
typedef struct {
  uint32_t words[2];
} canc_content;

static inline uint32_t canc_key(const canc_frame *frame) {
  return frame->id | (frame->flags & CANC_EXTENDED) * CANC_EXTENDED_KEY;
}

/* The frame's flags and length in one number. */
static inline uint16_t canc_shape(const canc_frame *frame) {
  return (uint16_t)(frame->flags | (uint32_t)frame->length << 8);
}

static inline uint32_t canc_count_bits(uint32_t low, uint32_t high) {
  low -= (low >> 1) & 0x55555555u;
  high -= (high >> 1) & 0x55555555u;
  low = (low & 0x33333333u) + ((low >> 2) & 0x33333333u) + (high & 0x33333333u) + ((high >> 2) & 0x33333333u);
  return (((low & 0x0F0F0F0Fu) + ((low >> 4) & 0x0F0F0F0Fu)) * 0x01010101u) >> 24;
}

CANC_SELDOM static canc_content canc_fold_rest(canc_content content, const canc_frame *frame) {
  uint32_t index = 8u;
  for (; index + 4u <= frame->length; index += 4u) {
    content.words[index >> 2 & 1u] ^= canc_word(&frame->data[index]);
  }
  for (; index < frame->length; index++) {
    content.words[index >> 2 & 1u] ^= (uint32_t)frame->data[index] << (8u * (index & 3u));
  }
  return content;
}

static inline canc_content canc_content_of(const canc_frame *frame) {
  canc_content content = {{0u, 0u}};
  if (frame->length >= 8u) {
    content.words[0] = canc_word(frame->data);
    content.words[1] = canc_word(frame->data + 4);
    if (CANC_RARELY(frame->length > 8u)) {
      content = canc_fold_rest(content, frame);
    }
  } else {
    for (uint32_t index = frame->length; index > 0u; index--) {
      content.words[1] = content.words[1] << 8 | content.words[0] >> 24;
      content.words[0] = content.words[0] << 8 | frame->data[index - 1u];
    }
  }
  return content;
}

/* How many bits differ, among those that seldom flip. */
static inline uint32_t canc_slow_flips(const canc_message *message, canc_content first, canc_content second) {
  return canc_count_bits((first.words[0] ^ second.words[0]) & ~message->busy[0],
                         (first.words[1] ^ second.words[1]) & ~message->busy[1]);
}

static inline uint32_t canc_flips(canc_content first, canc_content second) {
  return canc_count_bits(first.words[0] ^ second.words[0], first.words[1] ^ second.words[1]);
}

/* How many bits have a value that training never showed. Alone this means little: vehicles enter new states. */
static inline uint32_t canc_novel_bits(const canc_message *message, canc_content content) {
  return canc_count_bits((content.words[0] ^ message->fixed_value[0]) & message->fixed[0],
                         (content.words[1] ^ message->fixed_value[1]) & message->fixed[1]);
}

static inline bool canc_has_bits(canc_bits field, const canc_frame *frame) {
  return field.mask != 0u && field.byte < frame->length;
}

static inline uint8_t canc_read_bits(canc_bits field, const canc_frame *frame) {
  return (uint8_t)(frame->data[field.byte] >> field.shift) & field.mask;
}

static inline uint8_t canc_next_count(const canc_guards *guards, uint8_t count) {
  const uint32_t next = (uint32_t)count + guards->counter_step;
  return (uint8_t)(next > guards->counter_last ? next - (guards->counter_last - guards->counter_first + 1u) : next);
}

static inline uint8_t canc_expected_checksum(const canc_guards *guards, const canc_frame *frame) {
  const uint8_t *const data = frame->data;
  uint32_t total = 0u;
  if (guards->method == CANC_CRC) {
    for (uint32_t index = 0u; index < frame->length; index++) {
      total = index == guards->checksum.byte ? total : guards->crc_table[total ^ data[index]];
    }
    return (uint8_t)((guards->crc_suffix != 0u ? guards->crc_table[total] : total) ^ guards->constant);
  }
  const uint32_t own = canc_read_bits(guards->checksum, frame), mask = guards->checksum.mask;
  const bool nibbles = mask == 0x0Fu;
  if (guards->method == CANC_XOR) {
    for (uint32_t index = 0u; index < frame->length; index++) {
      total ^= data[index];
    }
    return (uint8_t)(((nibbles ? total ^ (total >> 4) : total) ^ own ^ guards->constant) & mask);
  }
  uint32_t high_nibbles = 0u; /* summed whether wanted or not: with a choice inside the loop, no bound is found */
  for (uint32_t index = 0u; index < frame->length; index++) {
    total += data[index];
    high_nibbles += (uint32_t)data[index] >> 4;
  }
  total += nibbles ? high_nibbles : 0u;
  return (uint8_t)((guards->method == CANC_SUM ? guards->constant + (total - own) : guards->constant - (total - own)) &
                   mask);
}

#endif
