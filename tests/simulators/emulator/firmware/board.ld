/* BOOT is given on the command line. The loader puts each section where it is used. */
ENTRY(reset)
SECTIONS {
    .text BOOT : { KEEP(*(.vectors)) *(.text*) KEEP(*(.init)) KEEP(*(.fini)) *(.eh_frame*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data 0x30000000 : {
        *(.rodata*) *(.data*)
        . = ALIGN(4);
        __init_array_start = .; KEEP(*(.init_array*)) __init_array_end = .;
        __fini_array_start = .; KEEP(*(.fini_array*)) __fini_array_end = .;
    }
    .bss : { __bss_start__ = .; *(.bss*) *(COMMON) . = ALIGN(8); __bss_end__ = .; }
    __end__ = .;
    end = .;
    __stack_limit = 0x30070000;
    __stack = 0x30080000;
    .sram 0x31000000 (NOLOAD) : { *(.sram) }
    .ddr 0x70000000 : { *(.ddr) *(network_model_sec) }
}
