/* What Arm's Corstones share, for a driver that defines UART and FPGAIO.
 * Their clocks are running at reset, and their code is in DDR. */
#define UART_RX_IRQ 33
#define UART_CLOCK_HZ 25000000 /* the peripherals' clock, whatever the core's is */

#include "caches.h"
#include "cmsdk-uart.h"

#define FPGAIO_CLK100HZ REGISTER(FPGAIO + 0x14)

_Static_assert(UART_CLOCK_HZ / BAUD >= LEAST_DIVIDER, "baud must be at most a sixteenth of the UART's 25 MHz");
_Static_assert(FAST_BAUD == BAUD, "it has no fast_baud");

static uint32_t started_at;

void kiln_start_board(void) {
    enable_caches();
    start_uart((UART_CLOCK_HZ + BAUD / 2) / BAUD);
}

uint8_t kiln_read_byte(void) { return read_uart(); }
void kiln_write_byte(uint8_t byte) { write_uart(byte); }

bool kiln_start_cycles(void) {
    started_at = FPGAIO_CLK100HZ;
    return kiln_start_dwt();
}

uint64_t kiln_read_cycles(void) {
    return kiln_unwrap(DWT_CYCCNT, 32, (uint64_t)(FPGAIO_CLK100HZ - started_at) * (CLOCK_HZ / 100));
}
