/* canc_gate_stops for a Cortex-M with the DSP instructions. Include canc_gate.h, not this file.
 *
 * A compiler reads a gate word by word, where this takes each record in one load. */
#ifndef CANC_GATE_THUMB_H
#define CANC_GATE_THUMB_H

#define CANC_SIFT(word, bit)                  \
  "ubfx   r1, " word ", #" bit ", #8     \n"  \
  "ldrb   r1, [%[next], r1]              \n"  \
  "orr    r0, r1, r0, lsl #1             \n"

/* A sum of absolute differences compares two words at once. */
#define CANC_SCREEN                  \
  "ldm    %[next]!, {r0-r4}      \n" \
  "ands   r1, r5                 \n" \
  "ands   r3, r6                 \n" \
  "usad8  r0, r0, r1             \n" \
  "usada8 r0, r2, r3, r0         \n" \
  "cbz    r0, 4f                 \n"

static inline bool canc_gate_stops(const uint32_t *gate, canc_progress *progress, const canc_frame *frame) {
  __asm__ volatile(
      "ldm    %[next]!, {r0, r3, r4}   \n"
      /* The payload goes to r5 and r6. For a remote or an error frame, what they hold will do. */
      "ldrd   r1, r2, [%[frame], #12]  \n"
      "tst    r1, #0x0A00              \n"
      "bne    1f                       \n"
      "tst    r1, #0xF80000            \n"
      "bne    0f                       \n"
      "ubfx   r1, r1, #16, #8          \n"
      "subs   r1, #4                   \n"
      "blo    8f                       \n"
      "ldr    r5, [r2]                 \n"
      "ldr    r6, [r2, r1]             \n"
      "lsls   r1, #3                   \n"
      "rsb    r1, #32                  \n"
      "lsrs   r6, r1                   \n"
      "b      1f                       \n"
      "8: adds r1, #3                  \n" /* fewer than four bytes */
      "bmi    1f                       \n"
      "ldrb   r5, [r2, r1]             \n"
      "cbz    r1, 1f                   \n"
      "ldrh   r1, [r2]                 \n"
      "orr    r5, r1, r5, lsl #16      \n"
      "b      1f                       \n"
      "0: ldr r5, [r2]                 \n"
      "ldr    r6, [r2, #4]             \n"
      "1: cbnz r4, 2f                  \n"
      "cmp    r3, #0                   \n"
      "beq    5f                       \n"
      /* The sieve. The shifts bring bit n of byte n's entry to bit 7. */
      "uxtb   r0, r5                   \n"
      "ldrb   r0, [%[next], r0]        \n"
      CANC_SIFT("r5", "8") CANC_SIFT("r5", "16") CANC_SIFT("r5", "24")
      CANC_SIFT("r6", "0") CANC_SIFT("r6", "8") CANC_SIFT("r6", "16") CANC_SIFT("r6", "24")
      "lsls   r0, #24                  \n"
      "bmi    9f                       \n"
      "ldr    r4, [%[next], #256]      \n"
      "add    %[next], #260            \n"
      "cbz    r4, 5f                   \n"
      "2:" CANC_SCREEN "cbz r4, 5f \n" CANC_SCREEN "cbz r4, 5f \n" CANC_SCREEN "cbz r4, 5f \n"
      CANC_SCREEN "cbz r4, 5f \n" CANC_SCREEN "b 5f \n"
      "4: b   9f                       \n" /* cbz does not reach that far */
      /* The rate. Where there is none, the load runs on into the rest of the table. */
      "5: ldm %[next]!, {r0-r4}        \n"
      "cbz    r0, 7f                   \n"
      "ldrd   r5, r6, [%[frame], #8]   \n"
      "ands   r2, r5                   \n"
      "ands   r4, r6                   \n"
      "usad8  r1, r1, r2               \n"
      "usada8 r1, r3, r4, r1           \n"
      "cbnz   r1, 7f                   \n"
      "add    r0, %[progress], r0, lsl #4 \n"
      "ldmdb  r0, {r1-r4}              \n" /* opened_us and left */
      "ldrd   r5, r6, [%[frame]]       \n"
      "subs   r1, r5, r1               \n"
      "sbcs   r2, r6, r2               \n"
      "ldrd   r2, r4, [%[next]]        \n" /* span and more_than */
      "bne    6f                       \n"
      "cmp    r1, r2                   \n"
      "bhi    6f                       \n"
      "subs   r3, #1                   \n"
      "bls    3f                       \n"
      "str    r3, [r0, #-8]            \n"
      "b      7f                       \n"
      "3: beq 9f                       \n"
      "6: subs r1, r5, %[lead]         \n"
      "sbc    r2, r6, #0               \n"
      "stmdb  r0, {r1, r2, r4, r5}     \n" /* the last fills the padding */
      "7: mov %[next], #0              \n"
      "9:                              \n"
      : [next] "+&r"(gate)
      : [frame] "r"(frame), [progress] "r"(progress), [lead] "i"(CANC_LEAD)
      : "r0", "r1", "r2", "r3", "r4", "r5", "r6", "cc", "memory");
  return gate != NULL;
}

#endif
