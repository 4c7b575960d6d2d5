/* The RP2350, on its first Cortex-M33. The flash stays as the boot ROM set it up. rp2.h has the macros of a board. */
#include "driver.h"

#define XIP_CTRL_BASE 0x400C8000
#define CLOCKS_BASE 0x40010000
#define RESETS_BASE 0x40020000
#define IO_BANK0_BASE 0x40028000
#define PADS_BANK0_BASE 0x40038000
#define XOSC_BASE 0x40048000
#define PLL_SYS_BASE 0x40050000
#define UART_BASE(number) (0x40070000 + 0x8000 * (number))
#define TIMER_BASE 0x400B0000
#define CLK_SYS_RESUS_CTRL REGISTER(CLOCKS_BASE + 0x84)
#define TICKS_TIMER0_CTRL REGISTER(0x40108018)
#define TICKS_TIMER0_CYCLES REGISTER(0x4010801C)

enum { IO_BANK0 = 1 << 6, PADS_BANK0 = 1 << 9, PLL_SYS = 1 << 14, TIMER = 1 << 23, UART0 = 1 << 26 };
enum { UNDIVIDED = 1 << 16, POSTDIV1 = CLOCK_HZ > 133000000 ? 5 : 6, PAD_ISOLATED = 1 << 8 };

#include "rp2.h"

_Static_assert(CLOCK_HZ % 1000000 == 0 && MHZ >= 63 && MHZ <= 150 && MHZ * 2 * POSTDIV1 % CRYSTAL_MHZ == 0,
               "clock_hz must be 63 to 133 whole MHz, or 138, 144 or 150");

void kiln_start_board(void) {
    start_clocks_and_uart();
    TICKS_TIMER0_CTRL = 0;
    TICKS_TIMER0_CYCLES = CRYSTAL_MHZ; /* the timer's microsecond */
    TICKS_TIMER0_CTRL = 1;
    PAD(TX_PIN) &= ~(uint32_t)PAD_ISOLATED;
}
