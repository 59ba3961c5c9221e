/* The emulator is a Corstone-320 for an Ethos-U85, and otherwise a Corstone-300. */
#ifndef CORSTONE_H
#define CORSTONE_H

#include <stdint.h>

#define WORD(address) (*(volatile uint32_t *)(address))

#ifdef ETHOSU85
enum { NPU_BASE = 0x50004000, NPU_INTERRUPT = 16 };
#else
enum { NPU_BASE = 0x48102000, NPU_INTERRUPT = 56 };
#endif

void npu_start(void);
void npu_interrupt(void);

#endif
