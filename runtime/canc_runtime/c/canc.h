/* Types that every canc detector shares. Include the detector's own header, not this one. */
#ifndef CANC_H
#define CANC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Detectors that link into one image must come from runtimes with the same number. */
#define CANC_RUNTIME_VERSION 1

/* The bits of canc_frame.flags. Other bits are ignored. */
#define CANC_EXTENDED 1u
#define CANC_REMOTE 2u
#define CANC_FD 4u
#define CANC_ERROR 8u

#define CANC_SECOND 1000000u

typedef struct {
  uint64_t time_us;    /* from any origin; time that steps back counts as a zero gap */
  uint32_t id;         /* 11 or 29 bits, with no flag bits */
  uint8_t bus;         /* one of the detector's BUS constants */
  uint8_t flags;
  uint8_t length;      /* in bytes, 0 to 64; not the DLC code */
  const uint8_t *data; /* `length` bytes, read only during the call; unused for remote and error frames */
} canc_frame;

#define CANC_NORMAL 0u    /* the label of a frame that no stage alerted on */
#define CANC_ANOMALY 1u   /* the label that stages without classes give */
#define CANC_NO_STAGE 255u

typedef struct {
  uint8_t label;        /* CANC_NORMAL, or one of the detector's CLASS constants */
  uint8_t stage;        /* the stage that alerted or passed, or CANC_NO_STAGE */
  uint16_t blames_back; /* if not 0, the frame this many steps ago turned out to be an anomaly */
  /* 1 for a broken rule, else the score of the last model that ran, else 0. An alert's is exact. Trees give 0 when they
   * can prove, without computing it, that their score is below the thresholds of all their lines. */
  float score;
} canc_verdict;

/* Why an event was raised. Artifacts store these numbers, so new ones go at the end. */
enum canc_rule {
  CANC_RULE_NONE,
  CANC_RULE_SCORE,      /* observed and limit: the model's score and threshold, in millionths */
  CANC_RULE_UNKNOWN_ID,
  CANC_RULE_LENGTH,     /* bytes */
  CANC_RULE_FORMAT,     /* a remote, classic or FD frame on an ID that never sent one */
  CANC_RULE_EARLY,      /* microseconds ahead of schedule */
  CANC_RULE_RATE,       /* frames in a burst */
  CANC_RULE_MISSING,    /* microseconds since the last frame */
  CANC_RULE_BUS_SILENT, /* microseconds since the last frame */
  CANC_RULE_QUEUE_FULL, /* observed: events lost because poll was called too seldom */
  CANC_RULE_COUNTER,    /* the value found and the one expected */
  CANC_RULE_CHECKSUM,   /* the value found and the one expected */
  CANC_RULE_MULTIPLEXER, /* the unknown page and the last known one */
  CANC_RULE_ERROR_BURST, /* error frames */
  CANC_RULE_SHUTTING_DOWN, /* IDs that stopped together */
  CANC_RULE_JUMP,       /* raw counts of the signal that `detail` names */
  CANC_RULE_FROZEN,     /* how far the measure that `detail` names has gone while the signal stood still */
  CANC_RULE_DISAGREEMENT, /* raw counts */
  CANC_RULE_DIAGNOSTIC,
  CANC_RULE_TRANSPORT,
  CANC_RULE_ADDRESS_CLAIM,
  /* `detail` names it. If it came from a pack, `detail` is 1 + its place there, `observed` is the pack's counter, and
   * `limit` says which load since init that was, from 1. */
  CANC_RULE_SIGNATURE,
  CANC_RULE_WINDOW,     /* as CANC_RULE_SCORE, about a window; there is no ID */
  CANC_RULE_WINDOWS_SKIPPED, /* observed: windows never judged, because poll was too late or too slow */
  CANC_RULE_OVERRUN,    /* observed and frames: the frames that the receiver lost */
  CANC_RULE_BUS_OFF,
  CANC_RULE_BUS_ON,
  CANC_RULE_UNFORGIVEN, /* overruns or bus-offs come so often that the rules no longer allow for them */
  /* observed: alerts that no event has counted. They are of the class in `label`, or else of the rule in `limit`. */
  CANC_RULE_HELD_BACK,
  CANC_RULE_SHADOW      /* as CANC_RULE_SIGNATURE, but a status: the signature is on trial, and changed no verdict */
};

/* Only the replay harness asks for the verdict on every window. */
enum canc_kind { CANC_ALARM, CANC_STATUS, CANC_WINDOW_VERDICT };

typedef struct {
  uint64_t time_us;
  uint32_t id;
  uint32_t frames; /* alerts of this sort since the last event about them, this one included */
  int32_t observed, limit;
  uint8_t kind, rule, stage, label, bus, flags;
  uint16_t detail; /* 0, or 1 + a place in the manifest's `details` for the stage */
} canc_event;

#endif
