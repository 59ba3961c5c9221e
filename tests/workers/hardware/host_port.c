/* Runs the agent on the host: `agent NPU_FD ARENA CONSTANTS SILICON`. The line is standard input
 * and output, and the NPU is whoever has the other end of NPU_FD.
 *
 * The CPU and the NPU each have a copy of memory, as if a cache never wrote a line back or dropped
 * one by itself. The constants are a flash, whose bits only an erase can set. */
#define _POSIX_C_SOURCE 200809L
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "oprig_agent.h"
#include "pmu_ethosu.h"

enum { LINE = 32, SECTOR = 4096 };

static struct oprig_board board = {.name = "host \"port\"\n", .npu_hz = 400000000};
static uint8_t *behind_arena, *behind_constants;
static struct ethosu_driver driver;
static int npu, abandoned;
static uint8_t *scratch;
static struct { uint32_t status, cycles; } ran;

static uint8_t *behind(const void *start) {
    uintptr_t at = (uintptr_t)start - (uintptr_t)board.arena.start;
    if (at <= board.arena.size) return behind_arena + at;
    return behind_constants + ((uintptr_t)start - (uintptr_t)board.constants.start);
}

static void copy_lines(void *start, size_t size, bool clean) {
    size_t lead = (uintptr_t)start % LINE;
    uint8_t *cached = (uint8_t *)start - lead;
    size = size ? (lead + size + LINE - 1) / LINE * LINE : 0;
    memcpy(clean ? behind(cached) : cached, clean ? cached : behind(cached), size);
}

void oprig_port_clean_cache(void *start, size_t size) {
    if ((uintptr_t)start - (uintptr_t)board.arena.start < board.arena.size)
        copy_lines(start, size, true);
}

void oprig_port_invalidate_cache(void *start, size_t size) { copy_lines(start, size, false); }

static bool store(uint8_t *to, const uint8_t *from, size_t size) {
    if (size && (to - board.constants.start) % SECTOR == 0) memset(behind(to), 0xFF, SECTOR);
    for (size_t i = 0; i < size; i++) behind(to)[i] &= from[i];
    return true;
}

static void take(void *data, size_t size) {
    for (ssize_t got; size; size -= (size_t)got, data = (char *)data + got)
        if ((got = read(npu, data, size)) <= 0) exit(0);
}

static void give(const void *data, size_t size) {
    uint32_t length = (uint32_t)size;
    if (write(npu, &length, 4) != 4 || write(npu, data, size) != (ssize_t)size) exit(0);
}

static void take_result(void) {
    uint32_t size;
    take(&ran, sizeof ran);
    take(&size, sizeof size);
    uint8_t *result = malloc(size + 1);
    take(result, size);
    if (abandoned) {
        abandoned--;
    } else {
        memcpy(behind(scratch), result, size);
        driver.job.state = ETHOSU_JOB_DONE;
    }
    free(result);
}

int oprig_port_receive(bool may_wait) {
    static uint8_t buffer[4096];
    static ssize_t at, filled;
    (void)may_wait;
    if (at == filled) {
        struct pollfd sources[] = {{.fd = 0, .events = POLLIN}, {.fd = npu, .events = POLLIN}};
        fflush(stdout);
        poll(sources, 2, -1);
        if (sources[1].revents) take_result();
        if (!sources[0].revents) return -1;
        if ((filled = read(0, buffer, sizeof buffer)) <= 0) exit(0);
        at = 0;
    }
    return buffer[at++];
}

void oprig_port_send(uint8_t byte) { putchar(byte); }

struct ethosu_driver *ethosu_reserve_driver(void) { return &driver; }

void ethosu_release_driver(struct ethosu_driver *own) {
    abandoned += own->job.state == ETHOSU_JOB_RUNNING;
    own->job.state = ETHOSU_JOB_IDLE;
}

void ethosu_get_hw_info(struct ethosu_driver *own, struct ethosu_hw_info *info) {
    (void)own;
    info->cfg.macs_per_cc = 7;
}

int ethosu_invoke_async(struct ethosu_driver *own, const void *payload, int size,
                        uint64_t *addresses, const size_t *sizes, int regions, void *argument) {
    (void)argument;
    for (int i = 0; i < regions; i++)
        if (addresses[i] % 16) return -1;
    scratch = (uint8_t *)(uintptr_t)addresses[1];
    give(behind(payload), (size_t)size);
    for (int i = 0; i < regions; i++) give(behind((void *)(uintptr_t)addresses[i]), sizes[i]);
    own->job.state = ETHOSU_JOB_RUNNING;
    return 0;
}

int ethosu_wait(struct ethosu_driver *own, bool block) {
    (void)block;
    own->job.state = ETHOSU_JOB_IDLE;
    return ran.status == 0x20 ? 0 : -1;
}

uint32_t ETHOSU_PMU_Get_STATUS(struct ethosu_driver *own) { return (void)own, ran.status; }
uint32_t ETHOSU_PMU_Get_QREAD(struct ethosu_driver *own) { return (void)own, 64; }
uint64_t ETHOSU_PMU_Get_CCNTR(struct ethosu_driver *own) { return (void)own, ran.cycles; }
uint32_t ETHOSU_PMU_Get_EVCNTR(struct ethosu_driver *own, uint32_t counter) {
    return (void)own, (void)counter, ran.cycles / 2;
}

static uint8_t *allocate(uint32_t size) {
    void *memory;
    if (posix_memalign(&memory, LINE, size)) exit(9);
    return memset(memory, 0x5A, size);
}

int main(int argc, char **argv) {
    if (argc != 5) return 9;
    uint32_t arena = (uint32_t)atol(argv[2]), constants = (uint32_t)atol(argv[3]);
    npu = atoi(argv[1]);
    board.arena = (struct oprig_memory){allocate(arena), arena, OPRIG_SRAM};
    board.constants = (struct oprig_memory){allocate(constants), constants, OPRIG_FLASH};
    behind_arena = allocate(arena);
    behind_constants = allocate(constants);
    board.store = store;
    board.silicon = atoi(argv[4]);
    printf("boot loader 1.0\r\n\xC0\xDB starting");
    oprig_agent_run(&board);
}
