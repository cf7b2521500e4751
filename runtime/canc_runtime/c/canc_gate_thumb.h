/* canc_gate_stops for a Cortex-M with the DSP instructions. Include canc_gate.h, not this file.
 *
 * A compiler reads a gate word by word, where this takes each record in one load. It leaves r0 to r2 alone, so that
 * step can hand its arguments on, and r7, which may be the frame pointer.
 *
 *   r3 to r6, r8   a record          r9, r10   the ID and the header          lr, r11   bytes 0 to 3 and 4 to 7 */
#ifndef CANC_GATE_THUMB_H
#define CANC_GATE_THUMB_H

#define CANC_SIFT(word, bit)                 \
  "   ubfx   r4, " word ", #" bit ", #8  \n" \
  "   ldrb   r4, [ip, r4]                \n" \
  "   orr    r3, r4, r3, lsl #1          \n"

/* r4 = 0 if both words fit the record: a sum of absolute differences compares two at once. */
#define CANC_COMPARE(first, second)          \
  "   and    r5, r5, " first "           \n" \
  "   and    r8, r8, " second "          \n" \
  "   usad8  r4, r4, r5                  \n" \
  "   usada8 r4, r6, r8, r4              \n"

#define CANC_SCREEN "ldm ip!, {r3-r6, r8} \n" CANC_COMPARE("lr", "r11") "cbz r4, 4f \n"

static inline bool canc_gate_stops(const canc_roots *roots, const uint32_t *words, canc_progress *progress,
                                   const canc_frame *frame) {
  register const canc_roots *next __asm__("ip") = roots;
  register uint32_t stops __asm__("r3");
  (void)words; /* they follow the roots */
  __asm__ volatile(
      "   ldm    %[frame], {r3, r4, r9-r11}  \n"
      "   ldr    r3, [ip], #4                \n"
      "   lsr    r3, r9, r3                  \n"
      "   ubfx   r3, r3, #0, #11             \n"
      "   ldrh   r3, [ip, r3, lsl #1]        \n"
      "   cbnz   r3, 0f                      \n"
      "   b      9f                          \n"

      /* A short payload. What stands in for the bytes past its end does not matter. */
      "7: ubfx   r3, r10, #16, #8            \n"
      "   subs   r3, #4                      \n"
      "   blo    8f                          \n"
      "   ldr    lr, [r11]                   \n"
      "   ldr    r11, [r11, r3]              \n"
      "   lsls   r3, #3                      \n"
      "   rsb    r3, r3, #32                 \n"
      "   lsr    r11, r11, r3                \n"
      "   b      1f                          \n"
      "8: adds   r3, #3                      \n"
      "   bmi    1f                          \n"
      "   ldrb   lr, [r11, r3]               \n"
      "   beq    1f                          \n"
      "   ldrh   r3, [r11]                   \n"
      "   orr    lr, r3, lr, lsl #16         \n"
      "   b      1f                          \n"

      "0: add    ip, ip, r3, lsl #2          \n"
      "   ldm    ip!, {r3-r5}                \n"
      "   tst    r10, #0x0A00                \n" /* a remote or an error frame */
      "   bne    1f                          \n"
      "   tst    r10, #0xF80000              \n"
      "   beq    7b                          \n"
      "   ldr    lr, [r11]                   \n"
      "   ldr    r11, [r11, #4]              \n"
      "1: cbnz   r5, 2f                      \n"
      "   cmp    r4, #0                      \n"
      "   beq    5f                          \n"

      /* The shifts bring bit n of the entry for byte n to bit 7. */
      "   uxtb   r3, lr                      \n"
      "   ldrb   r3, [ip, r3]                \n"
      CANC_SIFT("lr", "8") CANC_SIFT("lr", "16") CANC_SIFT("lr", "24")
      CANC_SIFT("r11", "0") CANC_SIFT("r11", "8") CANC_SIFT("r11", "16") CANC_SIFT("r11", "24")
      "   ands   r3, r3, #0x80               \n"
      "   bne    9f                          \n"
      "   ldr    r4, [ip, #256]              \n"
      "   add    ip, ip, #260                \n"
      "   cbz    r4, 5f                      \n"

      "2:" CANC_SCREEN "cbz r3, 5f \n" CANC_SCREEN "cbz r3, 5f \n" CANC_SCREEN "cbz r3, 5f \n"
      CANC_SCREEN "cbz r3, 5f \n" CANC_SCREEN "b 5f \n"
      "4: movs   r3, #1                      \n"
      "   b      9f                          \n"

      /* The rate. Where there is none, the load runs on into the rest of the table. */
      "5: ldm    ip!, {r3-r6, r8}            \n"
      "   cbz    r3, 9f                      \n"
      CANC_COMPARE("r9", "r10")
      "   cbnz   r4, 8f                      \n"
      "   add    r8, %[progress], r3, lsl #4 \n"
      "   ldmdb  r8, {r3-r6}                 \n" /* opened_us and left */
      "   ldrd   r9, r10, [%[frame]]         \n"
      "   subs   r3, r9, r3                  \n"
      "   sbcs   r4, r10, r4                 \n"
      "   ldrd   r4, r11, [ip]               \n" /* span and more_than */
      "   bne    7f                          \n"
      "   cmp    r3, r4                      \n"
      "   bhi    7f                          \n"
      "   subs   r5, #1                      \n"
      "   bls    6f                          \n"
      "   str    r5, [r8, #-8]               \n"
      "   b      8f                          \n"
      "6: beq    4b                          \n"
      "7: subs   r9, r9, %[lead]             \n"
      "   sbc    r10, r10, #0                \n"
      "   stmdb  r8, {r9-r11, lr}            \n" /* the last falls on padding */
      "8: movs   r3, #0                      \n"
      "9:                                    \n"
      : "+&r"(next), "=&r"(stops)
      : [frame] "r"(frame), [progress] "r"(progress), [lead] "i"(CANC_LEAD)
      : "r4", "r5", "r6", "r8", "r9", "r10", "r11", "lr", "cc", "memory");
  return stops != 0u;
}

#endif
