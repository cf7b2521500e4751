/* All that main.c needs of a board. mps2.c has it for Arm's MPS2. */
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

void board_start_uart(void);
void board_send(const void *bytes, size_t size);
/* Sleeps until the next interrupt, unless there is work already. */
void board_sleep_unless(bool (*has_work)(void));

/* Two slots of flash for packs, as canc_store.h asks for them. */
#define BOARD_SLOT_BYTES 32768u
#define BOARD_UNIT_BYTES 8u
const uint8_t *board_read_slot(uint32_t slot);
bool board_erase_slot(uint32_t slot);
bool board_program_slot(uint32_t slot, size_t offset, const uint8_t *unit);

/* The board calls these. */
int main(void);
void on_byte(uint8_t byte); /* from the receive interrupt */
void on_fault(void);        /* a processor fault or a lost byte; must not return */

#endif
