/* What the tests' firmware needs of a Corstone. It has no CMSIS, and none of Arm's driver. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORD(address) (*(volatile uint32_t *)(address))
#define IN_DDR __attribute__((section(".ddr"), aligned(16)))
#define IN_SRAM __attribute__((section(".sram"), aligned(16)))

#ifdef CORSTONE_320
enum { NPU_BASE = 0x50004000, NPU_INTERRUPT = 16, UART_BASE = 0x48203000 };
#else
enum { NPU_BASE = 0x48102000, NPU_INTERRUPT = 56, UART_BASE = 0x49303000 };
#endif
enum { UART_STATE = UART_BASE + 4, UART_CONTROL = UART_BASE + 8 };

void send(const char *text);

/* Takes a command stream without the driver's header. Returns 0 if the NPU reached its end. */
int run_stream(const void *stream, size_t bytes, const void *const bases[], int count);

/* Takes what Arm's driver takes: COP1, the NPU's configuration, padding, and the stream. */
int run_payload(const void *payload, const void *const bases[], int count);
