/* The STM32L4R5 and its like, in voltage range 1 with boost. stm32.h has the macros of a board. */
#if CLOCK_HZ % 2000000 || CLOCK_HZ < 32000000 || CLOCK_HZ > 120000000
#error "clock_hz must be an even number of MHz, from 32 to 120"
#endif

#define RCC_CR REGISTER(0x40021000)
#define RCC_CFGR REGISTER(0x40021008)
#define RCC_PLLCFGR REGISTER(0x4002100C)
#define RCC_GPIOENR REGISTER(0x4002104C) /* AHB2ENR */
#define RCC_APB1ENR REGISTER(0x40021058)
#define RCC_APB2ENR REGISTER(0x40021060)
#define PWR_CR1 REGISTER(0x40007000)
#define PWR_CR2 REGISTER(0x40007004)
#define PWR_SR2 REGISTER(0x40007014)
#define PWR_CR5 REGISTER(0x40007080)
#define GPIOA 0x48000000
#define LPUART1_BASE 0x40008000
#define LPUART1_ENR REGISTER(0x4002105C)
#define LPUART1EN 1u

#include "stm32-low-power.h"

enum { PWREN = 1 << 28, VOS = 3 << 9, RANGE_1 = 1 << 9, VOSF = 1 << 10, IOSV = 1 << 9, R1MODE = 1 << 8 };
enum { PRESCALERS = 0x3FF0, HPRE = 15 << 4, HPRE_HALF = 8 << 4, PLLREN = 1 << 24, ICEN = 1 << 9, DCEN = 1 << 10 };

/* Above 80 MHz the regulator needs a microsecond at half the clock first. */
static bool use_pll(void) {
    modify(&PWR_CR1, VOS, RANGE_1);
    if (!await_field(&PWR_SR2, VOSF, 0)) return false;
    modify(&RCC_CFGR, PRESCALERS, HPRE_HALF | PPRE_HALF << 8 | PPRE_HALF << 11);
    modify(&PWR_CR5, R1MODE, 0);
    RCC_PLLCFGR = PLL_FROM_HSI | (PLL_M - 1) << 4 | PLL_N << 8 | PLLREN;
    set_bits(&RCC_CR, PLLON);
    if (!await_flag(&RCC_CR, PLLRDY)) return false;
    if (!set_flash((CLOCK_HZ - 1) / (20 * MHZ), PRFTEN | ICEN | DCEN) || !switch_to(SW_PLL)) return false;
    for (unsigned turns = 0; turns < 64; turns++) __asm__ volatile("nop");
    modify(&RCC_CFGR, HPRE, 0);
    return true;
}

void kiln_start_board(void) {
    set_bits(&RCC_APB1ENR, PWREN);
    if (USES_PORT_G) set_bits(&PWR_CR2, IOSV);
    use_hsi();
    const bool raised = use_pll();
    if (!raised) {
        use_hsi();
        modify(&RCC_CFGR, PRESCALERS, 0);
    }
    start_usart(raised ? CLOCK_HZ / APB_DIVISOR : HSI_HZ);
}
