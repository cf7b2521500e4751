/* Refuses a build whose results would differ from those measured. Only canc's own .c files include this, so the rest of
 * a firmware may have any flags. What no macro reveals, such as -ffp-contract=fast, is left to the self-test. */
#ifndef CANC_BUILD_H
#define CANC_BUILD_H

#include <stddef.h>
#include <stdint.h>

#include "canc_sections.h"

#if defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__) || defined(__RECIPROCAL_MATH__) || \
    defined(__NO_SIGNED_ZEROS__) || (defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__)
#error "canc: -ffast-math, -Ofast and their parts change scores; add -fno-fast-math for these files"
#endif

#if defined(__FLT_EVAL_METHOD__) && (__FLT_EVAL_METHOD__ != 0) && (__FLT_EVAL_METHOD__ != 16)
#error "canc: floats with excess precision change scores; on x86, use -msse2 -mfpmath=sse"
#endif

#if defined(__BYTE_ORDER__) && (__BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__)
#error "canc: this code needs a little-endian processor"
#endif

/* A file with assembly says what that needs. */
#if defined(CANC_NEEDS_THUMB2) && !defined(__thumb2__)
#error "canc: this file has Thumb-2 assembly; set -mcpu and -mthumb for its target, or run canc with your own --target"
#elif defined(CANC_NEEDS_DSP) && !defined(__ARM_FEATURE_DSP)
#error "canc: this file needs the DSP instructions; set -mcpu for its target, or run canc with your own --target"
#elif defined(CANC_NEEDS_FPU) && !(defined(__ARM_FP) && defined(__ARM_FEATURE_FMA))
#error "canc: this file needs an FPU; set -mfpu and -mfloat-abi for its target, or run canc with your own --target"
#elif defined(CANC_NEEDS_FPV5) && defined(__ARM_ARCH_7EM__) && !defined(__ARM_FPV5__) && defined(__clang__)
#error "canc: this file needs an FPv5 unit; set -mfpu for its target, or run canc with your own --target"
#endif

/* Some constants for the self-test to check: `count` runs of `bytes`, `stride` apart. */
typedef struct {
  const void *first;
  uint32_t bytes, stride, count;
} canc_constants;

#endif
