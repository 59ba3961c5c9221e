/* oprig's agent runs the command streams that a worker sends it over a serial line.
 *
 * Add oprig_agent.c to a project that has Arm's Ethos-U core driver, and define the four
 * oprig_port_ functions. Call ethosu_init(), enable the NPU's interrupt, and call
 * oprig_agent_run(). The agent needs no heap, no timer and no operating system.
 */
#ifndef OPRIG_AGENT_H
#define OPRIG_AGENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum oprig_memory_kind { OPRIG_SRAM, OPRIG_DRAM, OPRIG_FLASH };

/* The NPU must be able to reach it, so a TCM will not do. */
struct oprig_memory {
    uint8_t *start; /* A multiple of 32, so that it shares no cache line. */
    uint32_t size;
    enum oprig_memory_kind kind;
};

struct oprig_board {
    const char *name; /* Results show its first 48 bytes. */
    bool silicon;     /* True for a chip or an FPGA. False for an emulator or an FVP. */
    uint32_t npu_hz;  /* 0 if it is not known. */

    /* Holds the scratch, and whatever has no memory of its own below. */
    struct oprig_memory arena;
    /* Optional: holds the command streams and the weights. */
    struct oprig_memory constants;
    /* Optional: the fast scratch of Dedicated_Sram, which ethosu_init() was given too. */
    struct oprig_memory cache;

    /* Optional: writes to `constants` where memcpy cannot. A block of 4,096 bytes is written in
     * order from its start, so erase a sector when `to` is its first byte. */
    bool (*store)(uint8_t *to, const uint8_t *from, size_t size);
};

/* Never returns. */
void oprig_agent_run(const struct oprig_board *board);

/* Returns the next byte of the serial line, or -1. It may wait for one only if `may_wait`. */
int oprig_port_receive(bool may_wait);

/* Sends the byte as it is, with no change to line ends. */
void oprig_port_send(uint8_t byte);

/* Writes the data cache's lines back to memory. Without a cache, it does nothing. */
void oprig_port_clean_cache(void *start, size_t size);

/* Drops the data cache's lines. Without a cache, it does nothing. */
void oprig_port_invalidate_cache(void *start, size_t size);

#ifdef __cplusplus
}
#endif

#endif
