/* Stands in for the driver's counters. There are none to set up, as the emulator has no timing. */
#ifndef STAND_IN_PMU_H
#define STAND_IN_PMU_H

#include "ethosu_driver.h"

#define ETHOSU_PMU_Enable(driver) (void)(driver)
#define ETHOSU_PMU_Disable(driver) (void)(driver)
#define ETHOSU_PMU_PMCCNTR_CFG_Set_Start_Event(driver, event) (void)(driver)
#define ETHOSU_PMU_PMCCNTR_CFG_Set_Stop_Event(driver, event) (void)(driver)
#define ETHOSU_PMU_Set_EVTYPER(driver, counter, event) (void)(driver)
#define ETHOSU_PMU_CNTR_Enable(driver, mask) (void)(driver)
#define ETHOSU_PMU_CYCCNT_Reset(driver) (void)(driver)
#define ETHOSU_PMU_EVCNTR_ALL_Reset(driver) (void)(driver)

uint32_t ETHOSU_PMU_Get_STATUS(struct ethosu_driver *driver);
uint32_t ETHOSU_PMU_Get_QREAD(struct ethosu_driver *driver);
uint64_t ETHOSU_PMU_Get_CCNTR(struct ethosu_driver *driver);
uint32_t ETHOSU_PMU_Get_EVCNTR(struct ethosu_driver *driver, uint32_t counter);

#endif
