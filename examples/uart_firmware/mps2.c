/* Start-up and the first UART of Arm's MPS2 boards. */
#include <string.h>

#include "board.h"

typedef struct {
  volatile uint32_t data, state, control, interrupts, divisor;
} cmsdk_uart;

#define UART ((cmsdk_uart *)0x40004000u)
#define SEND_FULL 0x1u /* in `state` */
#define RECEIVE_FULL 0x2u
#define RECEIVE_OVERRUN 0x8u
#define SEND_AND_RECEIVE 0x3u /* in `control` */
#define INTERRUPT_ON_RECEIVE 0x8u
#define RECEIVED 0x2u /* in `interrupts` */
#define CLOCK_HZ 25000000u
#define BAUD 115200u

#define NVIC_ENABLE (*(volatile uint32_t *)0xE000E100u)
#define COPROCESSOR_ACCESS (*(volatile uint32_t *)0xE000ED88u)

extern uint8_t data_in_flash[], data_start[], data_end[], bss_start[], bss_end[], stack_top[];
void reset(void);

void reset(void) {
  COPROCESSOR_ACCESS |= 0xFu << 20; /* the FPU is off after reset */
  __asm__ volatile("dsb\n\tisb" ::: "memory");
  memcpy(data_start, data_in_flash, (size_t)(data_end - data_start));
  memset(bss_start, 0, (size_t)(bss_end - bss_start));
  (void)main();
}

static void uart_interrupt(void) {
  UART->interrupts = RECEIVED; /* first, so that a byte that comes meanwhile raises it again */
  if ((UART->state & RECEIVE_OVERRUN) != 0u) {
    on_fault();
  }
  while ((UART->state & RECEIVE_FULL) != 0u) {
    on_byte((uint8_t)UART->data);
  }
}

/* The other faults are disabled, and so become hard faults. */
__attribute__((section(".vectors"), used)) static const struct {
  void *stack;
  void (*reset)(void), (*nmi)(void), (*hard_fault)(void), (*unused[12])(void), (*uart_receive)(void);
} vectors = {stack_top, reset, on_fault, on_fault, {NULL}, uart_interrupt};

void board_start_uart(void) {
  UART->divisor = CLOCK_HZ / BAUD;
  UART->control = SEND_AND_RECEIVE | INTERRUPT_ON_RECEIVE;
  NVIC_ENABLE = 1u; /* interrupt 0 */
}

void board_send(const void *bytes, size_t size) {
  for (size_t index = 0u; index < size; index++) {
    while ((UART->state & SEND_FULL) != 0u) {
    }
    UART->data = ((const uint8_t *)bytes)[index];
  }
}

void board_sleep_unless(bool (*has_work)(void)) {
  __asm__ volatile("cpsid i" ::: "memory"); /* a masked interrupt still ends wfi, so none slips in before it */
  if (!has_work()) {
    __asm__ volatile("wfi");
  }
  __asm__ volatile("cpsie i" ::: "memory");
}

/* The MPS2 has no flash that its processor can write, so RAM that start-up leaves alone stands in for it. */
__attribute__((section(".noinit"))) static uint8_t slots[2][BOARD_SLOT_BYTES];

const uint8_t *board_read_slot(uint32_t slot) { return slots[slot]; }

bool board_erase_slot(uint32_t slot) {
  memset(slots[slot], 0xFF, BOARD_SLOT_BYTES);
  return true;
}

bool board_program_slot(uint32_t slot, size_t offset, const uint8_t *unit) {
  for (size_t index = 0u; index < BOARD_UNIT_BYTES; index++) {
    slots[slot][offset + index] &= unit[index];
  }
  return true;
}
