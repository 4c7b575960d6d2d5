/* The RP2040. The model runs on core 0, from flash through the 16 KiB cache.
 * The board file defines FLASH_DIVIDER, and the pins of rp2.h. */
#include "rp2040-boot.h"

#define XIP_CTRL_BASE 0x14000000
#define CLOCKS_BASE 0x40008000
#define RESETS_BASE 0x4000C000
#define IO_BANK0_BASE 0x40014000
#define PADS_BANK0_BASE 0x4001C000
#define XOSC_BASE 0x40024000
#define PLL_SYS_BASE 0x40028000
#define UART_BASE(number) (0x40034000 + 0x4000 * (number))
#define TIMER_BASE 0x40054000
#define CLK_SYS_RESUS_CTRL REGISTER(CLOCKS_BASE + 0x78)
#define WATCHDOG_TICK REGISTER(0x4005802C)

enum { IO_BANK0 = 1 << 5, PADS_BANK0 = 1 << 8, PLL_SYS = 1 << 12, TIMER = 1 << 21, UART0 = 1 << 22 };
enum { UNDIVIDED = 1 << 8, POSTDIV1 = 6, TICK_ENABLE = 1 << 9 };

#include "rp2.h"

_Static_assert(CLOCK_HZ % 1000000 == 0 && MHZ >= 63 && MHZ <= 133, "clock_hz must be 63 to 133 whole MHz");

void kiln_start_board(void) {
    start_clocks_and_uart();
    WATCHDOG_TICK = TICK_ENABLE | CRYSTAL_MHZ; /* the timer's microsecond */
    for (int pin = 26; pin < 30; pin++) PAD(pin) &= ~(uint32_t)PAD_INPUT; /* RP2040-E6: the ADC's pins */
}
