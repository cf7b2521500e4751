/* The least that boots a Cortex-M. The emulator or a debugger then calls the image's functions directly. */
#include <stddef.h>
#include <stdint.h>

extern uint32_t canc_stack_top;
void canc_reset(void);

void canc_reset(void) {
  *(volatile uint32_t *)0xE000ED88u |= 0xFu << 20; /* CPACR: the FPU is off after reset */
  __asm__ volatile("dsb\n\tisb");
  for (;;) {
    __asm__ volatile("wfi");
  }
}

__attribute__((section(".vectors"), used)) static const struct {
  uint32_t *stack_top;
  void (*reset)(void);
} vectors = {&canc_stack_top, canc_reset};

/* Compilers call these even in freestanding code. A real firmware has its own; no other library function links. */
void *memcpy(void *to, const void *from, size_t size) {
  uint8_t *target = to;
  const uint8_t *source = from;
  while (size-- > 0u) {
    *target++ = *source++;
  }
  return to;
}

void *memset(void *to, int value, size_t size) {
  uint8_t *target = to;
  while (size-- > 0u) {
    *target++ = (uint8_t)value;
  }
  return to;
}

void __aeabi_memclr(void *to, size_t size) { memset(to, 0, size); }
void __aeabi_memset(void *to, size_t size, int value) { memset(to, value, size); }

#define ALIAS(name) __attribute__((alias(name)))
void *__aeabi_memcpy(void *, const void *, size_t) ALIAS("memcpy");
void *__aeabi_memcpy4(void *, const void *, size_t) ALIAS("memcpy");
void *__aeabi_memcpy8(void *, const void *, size_t) ALIAS("memcpy");
void __aeabi_memclr4(void *, size_t) ALIAS("__aeabi_memclr");
void __aeabi_memclr8(void *, size_t) ALIAS("__aeabi_memclr");
void __aeabi_memset4(void *, size_t, int) ALIAS("__aeabi_memset");
void __aeabi_memset8(void *, size_t, int) ALIAS("__aeabi_memset");
