/* The emulator's memory map: code from address 0 and RAM at 0x20000000, as on every Cortex-M. */
MEMORY {
  FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 256M
  RAM (rw)   : ORIGIN = 0x20000000, LENGTH = 4M
}
ENTRY(canc_reset)
SECTIONS {
  .text : { KEEP(*(.vectors)) *(.text*) } > FLASH
  .rodata : { *(.rodata*) } > FLASH
  .data : { *(.data*) } > RAM
  .bss : { *(.bss*) *(COMMON) } > RAM
  /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}
canc_stack_top = ORIGIN(RAM) + LENGTH(RAM);
