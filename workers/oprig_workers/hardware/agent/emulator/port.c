/* The agent's port for `oprig board simulate`. With SRAM_ONLY, it has that many bytes in all. */
#include <string.h>

#include "corstone.h"
#include "oprig_agent.h"

enum { KIB = 1024, MIB = 1024 * KIB };
/* QEMU's own UART is the only one that receives, on either Corstone. */
enum { UART_DATA = 0x49303000, UART_STATE = UART_DATA + 4, UART_CONTROL = UART_DATA + 8 };
enum { UART_CLEAR = UART_DATA + 12, UART_INTERRUPT = 33 };
enum { SENDING = 1, RECEIVED = 2, SEND_RECEIVE_AND_INTERRUPT = 0xB };

#define NVIC_ENABLE 0xE000E100u
#define RING ((volatile uint8_t *)0x78000000)
#define RING_BYTES (1u << 20)
#define SRAM(size) {(uint8_t *)0x31000000, size, OPRIG_SRAM}
#define DDR(offset) {(uint8_t *)0x70000000 + (offset), 64 * MIB, OPRIG_DRAM}

static const struct oprig_board board = {
    .name = "oprig's emulator",
    .silicon = false,
#if defined(SRAM_ONLY)
    .arena = SRAM(SRAM_ONLY),
#elif defined(ETHOSU55)
    .arena = SRAM(2 * MIB),
    .constants = DDR(0),
#else
    .arena = DDR(64 * MIB),
    .constants = DDR(0),
    .cache = SRAM(2 * MIB),
#endif
};

static uint32_t wait_for_byte(void) {
    while (!(WORD(UART_STATE) & RECEIVED)) {
        /* With interrupts masked, one that comes after the test still ends the wait. */
        __asm volatile("cpsid i" ::: "memory");
        if (!(WORD(UART_STATE) & RECEIVED)) __asm volatile("wfi");
        __asm volatile("cpsie i" ::: "memory");
    }
    return WORD(UART_DATA) & 0xFF;
}

/* As with DMA, the line's bytes come into a ring. The UART says how many more there are. */
int oprig_port_receive(bool may_wait) {
    static uint32_t at, left;
    if (!left && (may_wait || WORD(UART_STATE) & RECEIVED)) {
        left = wait_for_byte();
        left |= wait_for_byte() << 8;
    }
    if (!left) return -1;
    left--;
    return RING[at++ % RING_BYTES];
}

void oprig_port_send(uint8_t byte) {
    while (WORD(UART_STATE) & SENDING) {}
    WORD(UART_DATA) = byte;
}

/* QEMU has no caches. */
void oprig_port_clean_cache(void *start, size_t size) { (void)start, (void)size; }

void oprig_port_invalidate_cache(void *start, size_t size) { (void)start, (void)size; }

static void uart_interrupt(void) { WORD(UART_CLEAR) = RECEIVED; }

static void unexpected(void) {
    for (;;) {}
}

static void enable(unsigned interrupt) {
    WORD(NVIC_ENABLE + interrupt / 32 * 4) = 1u << interrupt % 32;
}

extern char bss_start[], bss_end[], stack_top[];
void reset(void);

void reset(void) {
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    WORD(UART_CONTROL) = SEND_RECEIVE_AND_INTERRUPT;
    npu_start();
    enable(UART_INTERRUPT);
    enable(NPU_INTERRUPT);
    oprig_agent_run(&board);
}

static const struct {
    char *stack;
    void (*exceptions[15])(void);
    void (*interrupts[64])(void);
} vectors __attribute__((section(".vectors"), used)) = {
    stack_top,
    {reset, unexpected, unexpected, unexpected, unexpected, unexpected, unexpected},
    {[UART_INTERRUPT] = uart_interrupt, [NPU_INTERRUPT] = npu_interrupt},
};
