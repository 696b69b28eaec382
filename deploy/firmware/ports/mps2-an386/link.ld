ENTRY(reset)

MEMORY
{
    FLASH (rx) : ORIGIN = 0x00000000, LENGTH = 1088K
    RAM (rw)   : ORIGIN = 0x20000000, LENGTH = 128K
}

SECTIONS
{
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) . = ALIGN(4); } > FLASH
    .data : ALIGN(4) { data_start = .; *(.data*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss (NOLOAD) : { *(.bss*) *(COMMON) . = ALIGN(8); bss_end = .; } > RAM
    .stack (NOLOAD) : ALIGN(8) { . += 2K; stack_top = .; } > RAM
    data_load = LOADADDR(.data);
    /* lld would put this table at address 0, where the vectors belong. */
    /DISCARD/ : { *(.ARM.exidx*) }
}
