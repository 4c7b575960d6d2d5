/* Any Cortex-M, on the clock that it has after a reset. It has no UART, so it needs the probe link.
 * Each macro is an address, and is defined only for a chip that has that register. */
#include "driver.h"

#define HALF_REGISTER(address) (*(volatile uint16_t *)(address))
#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)
#define ICSR REGISTER(0xE000ED04)
#define VTOR REGISTER(0xE000ED08)

enum { SYST_ENABLE = 1 << 0, SYST_INTERRUPT = 1 << 1, SYST_CORE_CLOCK = 1 << 2, SYST_BITS = 24 };
enum { PENDSTCLR = 1 << 25, PENDSTSET = 1 << 26 };

extern const uint8_t kiln_vectors[];
static volatile uint32_t wraps;

void kiln_leave_reset(void) {
#ifdef WDOG16 /* A Kinetis resets again unless its watchdog is unlocked within 256 bus cycles. */
    HALF_REGISTER(WDOG16 + 0xE) = 0xC520;
    HALF_REGISTER(WDOG16 + 0xE) = 0xD928;
    HALF_REGISTER(WDOG16) &= ~1u;
#endif
#ifdef WDOG32
    enum { UPDATE = 1 << 5, EN = 1 << 7, CMD32EN = 1 << 13 };
    if (REGISTER(WDOG32) & CMD32EN) {
        REGISTER(WDOG32 + 4) = 0xD928C520;
    } else {
        REGISTER(WDOG32 + 4) = 0xC520;
        REGISTER(WDOG32 + 4) = 0xD928;
    }
    REGISTER(WDOG32 + 8) = 0xFFFF;
    REGISTER(WDOG32) = (REGISTER(WDOG32) & ~(uint32_t)EN) | UPDATE;
#endif
#ifdef SIM_COPC
    REGISTER(SIM_COPC) = 0;
#endif
#ifdef AHBCLKCTRLSET /* An LPC55 clocks only its first bank of SRAM. */
    REGISTER(AHBCLKCTRLSET) = SRAM_CLOCKS;
#endif
#ifdef APPROTECT_DISABLE /* A recent nRF52 shuts its debug port until firmware repeats what the UICR says. */
    REGISTER(APPROTECT_DISABLE) = REGISTER(UICR_APPROTECT);
#endif
}

/* A boot ROM may have left its own vectors in place. A Cortex-M0 ignores this. */
void kiln_start_board(void) { VTOR = (uintptr_t)kiln_vectors; }

/* Not every core has a DWT, and no second timer is known, so an interrupt counts the wraps of SysTick. */
void kiln_on_tick(void) { wraps++; }

bool kiln_start_cycles(void) {
    SYST_CSR = 0;
    ICSR = PENDSTCLR;
    wraps = 0;
    SYST_RVR = (1 << SYST_BITS) - 1;
    SYST_CVR = 0;
    SYST_CSR = SYST_ENABLE | SYST_INTERRUPT | SYST_CORE_CLOCK;
    __asm__ volatile("cpsie i");
    return true;
}

uint64_t kiln_read_cycles(void) {
    uint32_t high, low;
    do {
        high = wraps;
        low = -SYST_CVR & ((1 << SYST_BITS) - 1);
    } while (ICSR & PENDSTSET || high != wraps);
    return (uint64_t)high << SYST_BITS | low;
}
