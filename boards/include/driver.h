/* What a board's driver defines, besides kiln_read_byte and kiln_write_byte of agent_platform.h.
 * The build defines BAUD, FAST_BAUD, CLOCK_HZ (if the board has one) and the board file's driver.defines. */
#ifndef KILN_DRIVER_H
#define KILN_DRIVER_H

#include "agent_platform.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))

/* Optional: the first thing after a reset, for a watchdog that cannot wait. Variables have no values yet. */
void kiln_leave_reset(void);

/* Set up clocks, pins and the UART, at BAUD. Interrupts are masked, and stay so. */
void kiln_start_board(void);

/* Optional, and left to a user's file: it runs before kiln_start_board, on the clock of reset. */
void kiln_prepare_board(void);

/* Needed if the board has a fast_baud. Let the last byte written leave the wire, then change to BAUD or FAST_BAUD. */
void kiln_set_baud(uint32_t baud);

/* Optional: a chip's cycle counter, from which cycles.c makes the agent's clock. The first is called
 * before each counted run. It may zero the count, and returns false if the chip cannot count. */
bool kiln_start_cycles(void);
uint64_t kiln_read_cycles(void);

/* Optional: SysTick's handler, for a counter that unmasks interrupts to use it. */
void kiln_on_tick(void);

/* Zero and start the 32-bit counter of the DWT, which Armv6-M lacks. */
bool kiln_start_dwt(void);
#define DWT_CYCCNT REGISTER(0xE0001004)

/* The whole count of a counter that wraps at `bits` bits, given an estimate from a slower timer
 * that is within half a turn of it. No interrupt is needed, so none disturbs the run. */
static inline uint64_t kiln_unwrap(uint32_t count, unsigned bits, uint64_t roughly) {
    return roughly + (uint64_t)((int32_t)((count - (uint32_t)roughly) << (32 - bits)) >> (32 - bits));
}

#endif
