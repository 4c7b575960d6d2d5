MEMORY {
    FLASH (rx) : ORIGIN = 0, LENGTH = 256K
    OTHER_FLASH (rx) : ORIGIN = 256K, LENGTH = 256K
    RAM (rw) : ORIGIN = 0x20000000, LENGTH = 256K
}
ENTRY(reset)
SECTIONS {
    .vectors : { KEEP(*(.vectors)) } > FLASH
    .weights : { *(.rodata.kws) } > OTHER_FLASH
    .kernels : { *(.text.kws) } > OTHER_FLASH
    .text : { *(.text .text.* .rodata .rodata.*) } > FLASH
    .data : { data_start = .; *(.data .data.*) . = ALIGN(4); data_end = .; } > RAM AT > FLASH
    .bss (NOLOAD) : { bss_start = .; *(.bss .bss.* COMMON) . = ALIGN(4); bss_end = .; } > RAM
    /DISCARD/ : { *(.ARM.exidx*) }
}
data_load = LOADADDR(.data);
handler_stack_top = ORIGIN(RAM) + LENGTH(RAM);
task_stack_top = handler_stack_top - 4K;
