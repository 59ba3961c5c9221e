/* The agent's port for Himax's WE2, as a scenario app of the Grove Vision AI V2's SDK. */
#include "WE2_core.h"
#include "WE2_device.h"
#include "board.h"
#include "ethosu_driver.h"
#include "hx_drv_uart.h"
#include "oprig_agent.h"
#include "xprintf.h"

/* The linker script puts this section in SRAM, after the SDK's drivers. Lower the size if a
 * change of yours no longer leaves room for it. */
static uint8_t arena[1800 * 1024] __attribute__((section(".bss.NoInit"), aligned(32)));
static struct ethosu_driver npu;
static DEV_UART *uart;

int oprig_port_receive(bool may_wait) {
    uint8_t byte;
    (void)may_wait;
    return uart->uart_read_nonblock(&byte, 1) > 0 ? byte : -1;
}

void oprig_port_send(uint8_t byte) { uart->uart_write(&byte, 1); }

void oprig_port_clean_cache(void *start, size_t size) {
    hx_CleanDCache_by_Addr(start, (int32_t)size);
}

void oprig_port_invalidate_cache(void *start, size_t size) {
    hx_InvalidateDCache_by_Addr(start, (int32_t)size);
}

static void npu_interrupt(void) { ethosu_irq_handler(&npu); }

int main(void) {
    static struct oprig_board board = {
        .name = "Himax WE2",
        .silicon = true,
        .arena = {arena, sizeof arena, OPRIG_SRAM},
    };
    /* This also opens UART 0, at 921,600 baud. */
    board_init();
    uart = hx_drv_uart_get_dev(USE_DW_UART_0);
    EPII_NVIC_SetVector(U55_IRQn, (uint32_t)npu_interrupt);
    NVIC_EnableIRQ(U55_IRQn);
    if (ethosu_init(&npu, (void *)BASE_ADDR_APB_U55_CTRL_ALIAS, NULL, 0, true, true) != 0) {
        xprintf("oprig: the Ethos-U55 does not start\n");
        return 1;
    }
    oprig_agent_run(&board);
    return 0;
}
