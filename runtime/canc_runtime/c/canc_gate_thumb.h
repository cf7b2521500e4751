/* canc_gate_stops for a Cortex-M with the DSP instructions. Include canc_gate.h, not this file.
 *
 * A compiler reads a gate word by word, where this takes each record in one load. It leaves r0 to r2 alone, so that
 * step can hand its arguments on, and r7, which may be the frame pointer.
 *
 *   ip  the next record      r3 to r6, r8  a record      r9  the ID      r10  the header      lr, r11  the payload */
#ifndef CANC_GATE_THUMB_H
#define CANC_GATE_THUMB_H

/* r4 = 0 if both words fit the record: a sum of absolute differences compares two at once. */
#define CANC_COMPARE(first, second) \
  "and r5, r5, " first " \n and r8, r8, " second " \n usad8 r4, r4, r5 \n usada8 r4, r6, r8, r4 \n"

#define CANC_SCREEN(stop, last) \
  "ldm ip!, {r3-r6, r8} \n" CANC_COMPARE("lr", "r11") "cbz r4, " stop " \n cbz r3, " last " \n"

/* The shifts bring bit n of the entry for byte n to bit 0. */
#define CANC_SIFT(label, byte) label " ldrb r4, [r11, #" byte "] \n ldrb r4, [ip, r4] \n orr r5, r4, r5, lsr #1 \n"

static inline bool canc_gate_stops(const canc_roots *roots, const uint32_t *words, canc_progress *progress,
                                   const canc_frame *frame) {
  register const canc_roots *next __asm__("ip") = roots;
  (void)words; /* they follow the roots */
  __asm__ volatile goto(
      "    ldm    %[frame], {r3, r4, r9-r11}  \n"
      "    ldr    r3, [ip], #4                \n"
      "    lsr    r3, r9, r3                  \n"
      "    ubfx   r3, r3, #0, #11             \n"
      "    ldrh   r3, [ip, r3, lsl #1]        \n"
      "    cbnz   r3, 10f                     \n"
      "    b      99f                         \n"
      "10: add    ip, ip, r3, lsl #2          \n"
      "    ldm    ip!, {r3-r5}                \n"
      "    cbz    r5, 11f                     \n"

      /* The payload, for the screens. What stands in for bytes that the frame lacks does not matter. */
      "12: tst    r10, #0x0A00                \n" /* a remote or an error frame */
      "    bne    30f                         \n"
      "    tst    r10, #0xF80000              \n"
      "    bne    14f                         \n"
      "    ubfx   r3, r10, #16, #8            \n"
      "    subs   r3, #4                      \n"
      "    blo    13f                         \n"
      "    ldr    lr, [r11]                   \n"
      "    ldr    r11, [r11, r3]              \n"
      "    sub    r3, r4, r3, lsl #3          \n" /* r4 is 0 */
      "    ror    r11, r11, r3                \n"
      "    b      30f                         \n"
      "13: adds   r3, #3                      \n"
      "    bmi    30f                         \n"
      "    ldrb   lr, [r11, r3]               \n"
      "    beq    30f                         \n"
      "    ldrh   r3, [r11]                   \n"
      "    orr    lr, r3, lr, lsl #16         \n"
      "    b      30f                         \n"
      "11: cbnz   r4, 28f                     \n"
      "    b      40f                         \n"

      /* Further screens. The loop counts in the ID's register. */
      "32: mov    r9, %[further]              \n"
      "33:" CANC_SCREEN("34f", "35f")
      "    subs   r9, r9, #1                  \n"
      "    bne    33b                         \n"
      "34: b      %l[stop]                    \n"
      "35: ldr    r9, [%[frame], #8]          \n"
      "    b      40f                         \n"

      /* The sieve, from the frame's last byte down. r5 starts as 0. */
      "27: ubfx   r3, r10, #16, #8            \n"
      "    cmp    r3, #6                      \n"
      "    bhi    26f                         \n"
      "    beq    25f                         \n"
      "    cmp    r3, #4                      \n"
      "    bhi    24f                         \n"
      "    beq    23f                         \n"
      "    cmp    r3, #2                      \n"
      "    bhi    22f                         \n"
      "    beq    21f                         \n"
      "    cbnz   r3, 20f                     \n"
      "    b      29f                         \n"
      "28: tst    r10, #0x0A00                \n"
      "    bne    29f                         \n"
      "    tst    r10, #0xF80000              \n"
      "    beq    27b                         \n"
      "    ldrb   r4, [r11, #7]               \n"
      "    ldrb   r5, [ip, r4]                \n"
      CANC_SIFT("26:", "6") CANC_SIFT("25:", "5") CANC_SIFT("24:", "4") CANC_SIFT("23:", "3")
      CANC_SIFT("22:", "2") CANC_SIFT("21:", "1") CANC_SIFT("20:", "0")
      "    lsrs   r5, #1                      \n"
      "    bcs    34b                         \n"
      "29: ldrd   r3, r4, [ip, #256]          \n"
      "    orrs   r4, r3                      \n" /* neither a screen nor a rate */
      "    beq    99f                         \n"
      "    add    ip, ip, #260                \n"
      "    cmp    r3, #0                      \n"
      "    beq    40f                         \n"
      "    movs   r4, #0                      \n"
      "    b      12b                         \n"

      /* Eight bytes or more, and the first five screens. */
      "14: ldr    lr, [r11]                   \n"
      "    ldr    r11, [r11, #4]              \n"
      "30:" CANC_SCREEN("31f", "40f") CANC_SCREEN("31f", "40f") CANC_SCREEN("31f", "40f")
      CANC_SCREEN("31f", "40f") CANC_SCREEN("31f", "40f")
      "    b      32b                         \n"
      "31: b      %l[stop]                    \n" /* cbz does not reach far */

      /* The rate. Where there is none, the load runs on into the rest of the table. */
      "40: ldm    ip!, {r3-r6, r8}            \n"
      "    cbz    r3, 99f                     \n"
      CANC_COMPARE("r9", "r10")
      "    cbnz   r4, 99f                     \n"
      "    add    r8, %[progress], r3, lsl #4 \n"
      "    ldmdb  r8, {r3-r6}                 \n" /* opened_us and left */
      "    ldrd   r9, r10, [%[frame]]         \n"
      "    subs   r3, r9, r3                  \n"
      "    sbcs   r4, r10, r4                 \n"
      "    ldrd   r4, r11, [ip]               \n" /* span and more_than */
      "    bne    42f                         \n"
      "    cmp    r3, r4                      \n"
      "    bhi    42f                         \n"
      "    subs   r5, #1                      \n"
      "    bls    41f                         \n"
      "    str    r5, [r8, #-8]               \n"
      "    b      99f                         \n"
      "41: beq    31b                         \n"
      "42: subs   r9, r9, %[lead]             \n"
      "    sbc    r10, r10, #0                \n"
      "    stmdb  r8, {r9-r11, lr}            \n" /* the last falls on padding */
      "99:                                    \n"
      : "+&r"(next)
      : [frame] "r"(frame), [progress] "r"(progress), [lead] "i"(CANC_LEAD), [further] "i"(CANC_SCREENS - 5u)
      : "r3", "r4", "r5", "r6", "r8", "r9", "r10", "r11", "lr", "cc", "memory"
      : stop);
  return false;
stop:
  return true;
}

#endif
