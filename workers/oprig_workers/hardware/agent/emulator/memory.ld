/* The code lies in ITCM and the data in DTCM. The emulator loads each where it is used. */
ENTRY(reset)
SECTIONS {
    .text 0x10000000 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data 0x30000000 : { *(.data*) }
    .bss : { bss_start = .; *(.bss*) *(COMMON) . = ALIGN(8); bss_end = .; }
    end = .;
    stack_top = 0x30080000;
}
