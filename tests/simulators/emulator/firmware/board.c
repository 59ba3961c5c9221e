#include "board.h"

enum { STATUS = 0x04, CMD = 0x08, QBASE = 0x10, QSIZE = 0x20, CONFIG = 0x28, BASEP = 0x80 };

extern char __stack[], __stack_limit[];
extern void _start(void);

static volatile uint32_t last_status;

void send(const char *text) {
    for (; *text; text++) {
        while (WORD(UART_STATE) & 1) {}
        WORD(UART_BASE) = *text;
    }
}

static void npu_interrupt(void) {
    last_status = WORD(NPU_BASE + STATUS);
    WORD(NPU_BASE + CMD) = 2;
}

int run_stream(const void *stream, size_t bytes, const void *const bases[], int count) {
    WORD(0xE000E100 + NPU_INTERRUPT / 32 * 4) = 1u << NPU_INTERRUPT % 32;
    WORD(NPU_BASE + QBASE) = (uintptr_t)stream;
    WORD(NPU_BASE + QSIZE) = bytes;
    for (int i = 0; i < count; i++) WORD(NPU_BASE + BASEP + 8 * i) = (uintptr_t)bases[i];
    last_status = 0;
    __asm volatile("dsb" ::: "memory");
    WORD(NPU_BASE + CMD) = 1;
    while (!last_status) {}
    __asm volatile("dsb" ::: "memory");
    return !(last_status & 0x20);
}

int run_payload(const void *payload, const void *const bases[], int count) {
    const uint32_t *word = payload;
    if (memcmp(word, "COP1", 4) || word[2] != WORD(NPU_BASE + CONFIG)) return 1;
    for (word += 4; (*word & 0xFF) != 2; word++) {}
    size_t words = *word >> 16 | (*word & 0xFF00) << 8;
    return run_stream(word + 1, 4 * words, bases, count);
}

void unexpected(void) {
    for (;;) {}
}

void usage_fault(void) __attribute__((weak, alias("unexpected")));

void reset(void) {
    __asm volatile("msr msplim, %0" ::"r"(__stack_limit));
    WORD(0xE000ED88) = 0xF << 20; /* The FPU and Helium are on. */
    _start();
}

__attribute__((section(".vectors"), used)) static void (*const vectors[80])(void) = {
    (void (*)(void))__stack, reset, [2 ... 79] = unexpected,
    [6] = usage_fault, [16 + NPU_INTERRUPT] = npu_interrupt};
