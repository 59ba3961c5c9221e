/* Drives the emulator's NPU. This is too little for silicon, which needs Arm's own driver. */
#include "corstone.h"
#include "pmu_ethosu.h"

enum { STATUS = 0x04, CMD = 0x08, RESET = 0x0C, QBASE = 0x10, QREAD = 0x18, QSIZE = 0x20 };
enum { CONFIG = 0x28, BASEP = 0x80 };
enum { START = 1, CLEAR_INTERRUPT = 2, END_REACHED = 0x20 };
enum { FOURCC = 0x31504F43, OPTIMIZER_CONFIG = 1, COMMAND_STREAM = 2, NOP = 5 };

static struct ethosu_driver the_driver;
static volatile uint32_t last_status;

void npu_start(void) { WORD(NPU_BASE + RESET) = 0; }

void npu_interrupt(void) {
    last_status = WORD(NPU_BASE + STATUS);
    WORD(NPU_BASE + CMD) = CLEAR_INTERRUPT;
    the_driver.job.state = ETHOSU_JOB_DONE;
}

struct ethosu_driver *ethosu_reserve_driver(void) { return &the_driver; }

void ethosu_release_driver(struct ethosu_driver *driver) { driver->job.state = ETHOSU_JOB_IDLE; }

void ethosu_get_hw_info(struct ethosu_driver *driver, struct ethosu_hw_info *info) {
    (void)driver;
    info->cfg.macs_per_cc = WORD(NPU_BASE + CONFIG) & 0xF;
}

int ethosu_invoke_async(struct ethosu_driver *driver, const void *payload, int size,
                        uint64_t *addresses, const size_t *sizes, int regions, void *argument) {
    const uint32_t *word = payload, *end = word + size / 4;
    (void)sizes, (void)argument;
    if (word == end || *word++ != FOURCC) return -1;
    while (word < end && (*word & 0xFF) != COMMAND_STREAM) {
        bool is_config = (*word & 0xFF) == OPTIMIZER_CONFIG;
        if (is_config ? word[1] != WORD(NPU_BASE + CONFIG) : (*word & 0xFF) != NOP) return -1;
        word += is_config ? 3 : 1;
    }
    if (word >= end || (uintptr_t)(word + 1) % 16) return -1;
    WORD(NPU_BASE + QBASE) = (uintptr_t)(word + 1);
    WORD(NPU_BASE + QSIZE) = 4 * (*word >> 16 | (*word & 0xFF00) << 8);
    for (int i = 0; i < regions; i++) {
        if (addresses[i] % 16) return -1;
        WORD(NPU_BASE + BASEP + 8u * (unsigned)i) = (uint32_t)addresses[i];
    }
    driver->job.state = ETHOSU_JOB_RUNNING;
    WORD(NPU_BASE + CMD) = START;
    return 0;
}

int ethosu_wait(struct ethosu_driver *driver, bool block) {
    while (driver->job.state == ETHOSU_JOB_RUNNING)
        if (!block) return 1;
    driver->job.state = ETHOSU_JOB_IDLE;
    return last_status & END_REACHED ? 0 : -1;
}

uint32_t ETHOSU_PMU_Get_STATUS(struct ethosu_driver *driver) {
    (void)driver;
    return last_status;
}

uint32_t ETHOSU_PMU_Get_QREAD(struct ethosu_driver *driver) {
    (void)driver;
    return WORD(NPU_BASE + QREAD);
}

uint64_t ETHOSU_PMU_Get_CCNTR(struct ethosu_driver *driver) {
    (void)driver;
    return 0;
}

uint32_t ETHOSU_PMU_Get_EVCNTR(struct ethosu_driver *driver, uint32_t counter) {
    (void)driver, (void)counter;
    return 0;
}
