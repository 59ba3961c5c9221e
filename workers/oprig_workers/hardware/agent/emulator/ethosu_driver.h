/* Stands in for Arm's driver, which oprig does not ship. It has only what the agent calls. */
#ifndef STAND_IN_DRIVER_H
#define STAND_IN_DRIVER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum ethosu_job_state { ETHOSU_JOB_IDLE, ETHOSU_JOB_RUNNING, ETHOSU_JOB_DONE };

struct ethosu_driver {
    struct {
        volatile enum ethosu_job_state state;
    } job;
};

struct ethosu_hw_info {
    struct {
        uint32_t macs_per_cc; /* Its logarithm, despite the name. */
    } cfg;
};

struct ethosu_driver *ethosu_reserve_driver(void);
void ethosu_release_driver(struct ethosu_driver *driver);
void ethosu_get_hw_info(struct ethosu_driver *driver, struct ethosu_hw_info *info);
int ethosu_invoke_async(struct ethosu_driver *driver, const void *payload, int size,
                        uint64_t *addresses, const size_t *sizes, int regions, void *argument);
int ethosu_wait(struct ethosu_driver *driver, bool block);

#endif
