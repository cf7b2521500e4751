/* Written by canc. When the library loads, this binds each function of a model to the best code that the processor
 * runs. It is built for the oldest processor, and the loader may call it before it has relocated anything. */
#include <stdint.h>

typedef struct {
  uint32_t eax, ebx, ecx, edx;
} cpuid_words;

typedef struct {
  uint32_t leaf1_ecx, leaf7_ebx, leaf7_ecx, extended_ecx, xcr0;
} features;

static cpuid_words cpuid(uint32_t leaf) {
  cpuid_words words;
  __asm__ volatile("cpuid" : "=a"(words.eax), "=b"(words.ebx), "=c"(words.ecx), "=d"(words.edx) : "a"(leaf), "c"(0u));
  return words;
}

static features read_features(void) {
  const uint32_t osxsave = 1u << 27; /* without it, XGETBV is an illegal instruction */
  features found = {cpuid(1u).ecx, 0u, 0u, cpuid(0x80000001u).ecx, 0u};
  if (cpuid(0u).eax >= 7u) { /* a leaf past the last answers with another's words */
    const cpuid_words leaf7 = cpuid(7u);
    found.leaf7_ebx = leaf7.ebx;
    found.leaf7_ecx = leaf7.ecx;
  }
  if (found.leaf1_ecx & osxsave) {
    __asm__ volatile("xgetbv" : "=a"(found.xcr0) : "c"(0u) : "edx");
  }
  return found;
}

static inline int has(uint32_t word, uint32_t bits) { return (word & bits) == bits; }
