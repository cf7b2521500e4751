/* J1939 transport sessions and address claims on one bus. It does not read the messages that sessions carry. */
#ifndef CANC_J1939_H
#define CANC_J1939_H

#include "canc_diagnostics.h"
#include "canc_words.h"

#define CANC_TP_DATA 0xEBu
#define CANC_TP_CONTROL 0xECu
#define CANC_ADDRESS_CLAIMED 0xEEu
#define CANC_NULL_ADDRESS 0xFEu
#define CANC_GLOBAL_ADDRESS 0xFFu

#define CANC_SESSION_TIMEOUT 1500000u            /* the standard's longest is 1.25 s */
#define CANC_LONGEST_SESSION (60u * CANC_SECOND) /* 255 packets at the slowest pace take 51 s */
#define CANC_SOONEST_RETRY 500000u               /* a sender that gets no answer waits longer than this */
#define CANC_PROMPT_PACKET 100000u               /* too soon for a logger to have lost the start of another session */

enum { CANC_TP_RTS = 16, CANC_TP_CTS = 17, CANC_TP_END = 19, CANC_TP_BAM = 32, CANC_TP_ABORT = 255 };

/* Values of canc_alert.detail, in the order of canc/protocols/causes.py. */
enum {
  CANC_SHORT_TRANSPORT = CANC_DIAGNOSTIC_CAUSES_END,
  CANC_UNKNOWN_CONTROL,
  CANC_GLOBAL_RTS,
  CANC_WRONG_PACKET_COUNT,
  CANC_PACKET_OUTSIDE,
  CANC_CTS_OUTSIDE,
  CANC_HELD_OPEN,
  CANC_STRAY_PACKETS,
  CANC_RESTARTED_SESSIONS,
  CANC_TOO_MANY_SESSIONS,
  CANC_SHORT_CLAIM,
  CANC_NEW_CLAIMANT,
  CANC_OTHER_NAME,
  CANC_CLAIM_FLOOD
};

typedef struct {
  uint32_t low, high;
} canc_name;

typedef struct {
  canc_name name;
  uint8_t address;
} canc_claim;

typedef struct {
  const uint8_t *places;    /* for each of the 256 addresses, 0 or 1 + its place among the known ones */
  const canc_claim *claims; /* those seen in training */
  uint32_t claim_count, session_count, claims_a_second;
} canc_j1939_rules;

typedef struct {
  uint32_t opened, last, group;
  uint16_t route;  /* destination << 8 | source */
  uint8_t packets; /* 0 if its announcement was not seen */
  uint8_t newest;  /* the number of the last packet */
  bool used;
} canc_session;

typedef struct {
  canc_faults faults;
  canc_tally claims;
} canc_j1939;

/* The PDU format with its page bits. */
static inline uint32_t canc_j1939_format(uint32_t id) { return id >> 16 & 0x3FFu; }

static inline bool canc_near_j1939_management(uint32_t id) {
  return canc_j1939_format(id) - CANC_TP_DATA <= CANC_ADDRESS_CLAIMED - CANC_TP_DATA;
}

static inline bool canc_session_whole(const canc_session *session) {
  return session->packets != 0u && session->newest == session->packets;
}

/* The session on this route, else a vacant or finished one, else null. */
static inline canc_session *canc_find_session(const canc_j1939_rules *rules, canc_session *sessions, uint32_t route,
                                              uint32_t now) {
  canc_session *vacant = NULL;
  canc_session *finished = NULL;
  for (canc_session *session = sessions; session != sessions + rules->session_count; session++) {
    if (!session->used || now - session->last > CANC_SESSION_TIMEOUT) {
      session->used = false;
      vacant = session;
    } else if (session->route == route) {
      return session;
    } else if (canc_session_whole(session)) {
      finished = session;
    }
  }
  return vacant != NULL ? vacant : finished;
}

static inline bool canc_session_on(const canc_session *session, uint32_t route) {
  return session != NULL && session->used && session->route == route;
}

static inline void canc_open_session(canc_session *session, uint32_t now, uint32_t route, uint32_t group,
                                     uint8_t packets) {
  session->opened = now;
  session->last = now;
  session->group = group;
  session->route = (uint16_t)route;
  session->packets = packets;
  session->newest = 0u;
  session->used = true;
}

static inline void canc_transport_fault(canc_j1939 *state, uint32_t now, uint16_t cause, canc_finding *finding) {
  if (canc_fault(&state->faults, now)) {
    canc_break_for(finding, CANC_RULE_TRANSPORT, cause, CANC_MOST_FAULTS + 1u, CANC_MOST_FAULTS);
  }
}

static inline void canc_announcement(canc_j1939 *state, canc_session *session, uint32_t now, uint32_t route,
                                     const uint8_t *data, canc_finding *finding) {
  const uint32_t size = data[1] | (uint32_t)data[2] << 8, packets = data[3];
  /* Some senders add an empty packet when the size is a multiple of seven. */
  if (size == 0u || size > 7u * packets || size + 7u < 7u * packets) {
    canc_break_for(finding, CANC_RULE_TRANSPORT, CANC_WRONG_PACKET_COUNT, size, 7u * packets);
  } else if (data[0] == CANC_TP_RTS && route >> 8 == CANC_GLOBAL_ADDRESS) {
    canc_break_for(finding, CANC_RULE_TRANSPORT, CANC_GLOBAL_RTS, CANC_GLOBAL_ADDRESS, CANC_NULL_ADDRESS - 1u);
  } else if (session == NULL) {
    canc_transport_fault(state, now, CANC_TOO_MANY_SESSIONS, finding);
  } else {
    if (canc_session_on(session, route) && session->newest == 0u && now - session->opened < CANC_SOONEST_RETRY) {
      canc_transport_fault(state, now, CANC_RESTARTED_SESSIONS, finding);
    }
    canc_open_session(session, now, route, canc_word(data + 4) >> 8, data[3]);
  }
}

static inline void canc_clear_to_send(canc_session *session, uint32_t now, const uint8_t *data, canc_finding *finding) {
  const uint32_t count = data[1], next = data[2];
  if (count != 0u && (next == 0u || next > session->packets)) {
    canc_break_for(finding, CANC_RULE_TRANSPORT, CANC_CTS_OUTSIDE, next, session->packets);
    return;
  }
  if (count != 0u) {
    session->newest = (uint8_t)(next - 1u); /* it may ask for packets again */
  }
  if (now - session->opened > CANC_LONGEST_SESSION) {
    canc_break_for(finding, CANC_RULE_TRANSPORT, CANC_HELD_OPEN, (now - session->opened) / 1000u,
                   CANC_LONGEST_SESSION / 1000u);
  }
  session->last = now;
}

static inline void canc_transport_control(const canc_j1939_rules *rules, canc_j1939 *state, canc_session *sessions,
                                          uint32_t now, uint32_t route, const uint8_t *data, canc_finding *finding) {
  const uint32_t control = data[0], back = (route >> 8 | route << 8) & 0xFFFFu;
  if (control == CANC_TP_RTS || control == CANC_TP_BAM) {
    canc_announcement(state, canc_find_session(rules, sessions, route, now), now, route, data, finding);
    return;
  }
  if (control != CANC_TP_CTS && control != CANC_TP_END && control != CANC_TP_ABORT) {
    canc_break_for(finding, CANC_RULE_TRANSPORT, CANC_UNKNOWN_CONTROL, control, 0u);
    return;
  }
  const uint32_t group = canc_word(data + 4) >> 8;
  canc_session *session = canc_find_session(rules, sessions, back, now);
  bool known = canc_session_on(session, back) && session->packets != 0u && session->group == group;
  if (!known && control == CANC_TP_ABORT) { /* either end may abort */
    session = canc_find_session(rules, sessions, route, now);
    known = canc_session_on(session, route) && session->group == group;
  }
  if (known && control != CANC_TP_CTS) {
    session->used = false;
  } else if (known && !canc_session_whole(session)) { /* if it is whole, this may answer a new RTS that was lost */
    canc_clear_to_send(session, now, data, finding);
  }
}

static inline void canc_transport_data(canc_j1939 *state, canc_session *session, uint32_t now, uint32_t route,
                                       uint8_t number, canc_finding *finding) {
  const bool open = canc_session_on(session, route);
  const uint32_t packets = open && session->packets != 0u ? session->packets : UINT8_MAX;
  if (number == 0u || (number > packets && now - session->last < CANC_PROMPT_PACKET)) {
    canc_break_for(finding, CANC_RULE_TRANSPORT, CANC_PACKET_OUTSIDE, number, packets);
  }
  if (session == NULL || number == 0u) {
    return; /* without room for its announcement, nothing is known of it */
  }
  if (!open || number <= session->newest || number > packets) {
    /* Follow it as a session whose start was lost, so that one lost frame is one fault. */
    if (finding->alert.rule == CANC_RULE_NONE) {
      canc_transport_fault(state, now, CANC_STRAY_PACKETS, finding);
    }
    canc_open_session(session, now, route, 0u, 0u);
  } else if (session->packets != 0u) {
    canc_in_place(&state->faults);
  }
  session->last = now;
  session->newest = number;
}

static inline void canc_transport_observe(const canc_j1939_rules *rules, canc_j1939 *state, canc_session *sessions,
                                          uint32_t now, const canc_frame *frame, canc_finding *finding) {
  const bool is_data = canc_j1939_format(frame->id) == CANC_TP_DATA;
  const uint32_t length = (frame->flags & CANC_REMOTE) != 0u ? 0u : frame->length, route = frame->id & 0xFFFFu;
  const uint32_t needed = is_data ? 2u : 8u; /* some senders do not pad the last packet */
  if (length < needed) {
    canc_break_for(finding, CANC_RULE_TRANSPORT, CANC_SHORT_TRANSPORT, length, needed);
  } else if (is_data) {
    canc_transport_data(state, canc_find_session(rules, sessions, route, now), now, route, frame->data[0], finding);
  } else {
    canc_transport_control(rules, state, sessions, now, route, frame->data, finding);
  }
}

static inline bool canc_same_name(const canc_name *first, const canc_name *second) {
  return first->low == second->low && first->high == second->high;
}

/* A NAME's identity number, which is what tells two ECUs of one kind apart. */
static inline uint32_t canc_identity(const canc_name *name) { return name->low & 0x1FFFFFu; }

/* `first_names` has a NAME for each known address, zero until one claims it. It stands in where training saw none. */
static inline void canc_claim_observe(const canc_j1939_rules *rules, canc_j1939 *state, canc_name *first_names,
                                      uint32_t now, const canc_frame *frame, canc_finding *finding) {
  const uint32_t length = (frame->flags & CANC_REMOTE) != 0u ? 0u : frame->length, address = frame->id & 0xFFu;
  if (length < 8u) {
    canc_break_for(finding, CANC_RULE_ADDRESS_CLAIM, CANC_SHORT_CLAIM, length, 8u);
    return;
  }
  const canc_name name = {canc_word(frame->data), canc_word(frame->data + 4)};
  const canc_name *expected = NULL;
  bool learned = false;
  for (uint32_t index = 0u; index < rules->claim_count && !learned; index++) {
    if (rules->claims[index].address == address) {
      expected = &rules->claims[index].name;
      learned = canc_same_name(expected, &name);
    }
  }
  if (learned || address == CANC_NULL_ADDRESS) {
    /* A claim from the null address gives up, and takes nothing from anyone. */
  } else if (rules->places[address] == 0u) {
    canc_break_for(finding, CANC_RULE_ADDRESS_CLAIM, CANC_NEW_CLAIMANT, address, 0u);
  } else {
    canc_name *const first = &first_names[rules->places[address] - 1u];
    if ((first->low | first->high) == 0u) {
      *first = name;
    }
    expected = expected != NULL ? expected : first;
    /* A NAME of zero wins every contest, so it is never taken on trust. */
    if (!canc_same_name(expected, &name) || (name.low | name.high) == 0u) {
      canc_break_for(finding, CANC_RULE_ADDRESS_CLAIM, CANC_OTHER_NAME, canc_identity(&name), canc_identity(expected));
    }
  }
  canc_tally_add(&state->claims, now, rules->claims_a_second, finding, CANC_RULE_ADDRESS_CLAIM, CANC_CLAIM_FLOOD);
}

#endif
