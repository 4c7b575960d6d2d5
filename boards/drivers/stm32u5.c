/* The STM32U575 and its like, with TrustZone off, as it leaves the factory. stm32.h has the macros of a board. */
#if CLOCK_HZ % 2000000 || CLOCK_HZ < 64000000 || CLOCK_HZ > 160000000
#error "clock_hz must be an even number of MHz, from 64 to 160"
#endif

#define RCC_CR REGISTER(0x46020C00)
#define RCC_CFGR REGISTER(0x46020C1C) /* CFGR1 */
#define RCC_CFGR2 REGISTER(0x46020C20)
#define RCC_CFGR3 REGISTER(0x46020C24)
#define RCC_PLL1CFGR REGISTER(0x46020C28)
#define RCC_PLL1DIVR REGISTER(0x46020C34)
#define RCC_GPIOENR REGISTER(0x46020C8C) /* AHB2ENR1 */
#define RCC_AHB3ENR REGISTER(0x46020C94)
#define RCC_APB1ENR REGISTER(0x46020C9C)
#define RCC_APB2ENR REGISTER(0x46020CA4)
#define PWR_VOSR REGISTER(0x4602080C)
#define PWR_SVMCR REGISTER(0x46020810)
#define PWR_SVMSR REGISTER(0x4602083C)
#define ICACHE_CR REGISTER(0x40030400)
#define ICACHE_SR REGISTER(0x40030404)
#define GPIOA 0x42020000
#define LPUART1_BASE 0x46002400
#define LPUART1_ENR REGISTER(0x46020CA8)
#define LPUART1EN (1u << 6)

#include "stm32-low-power.h"

enum { PWREN = 1 << 2, IO2SV = 1 << 29, BOOSTRDY = 1 << 14, VOSRDY = 1 << 15, RANGE_1 = 3 << 16, BOOSTEN = 1 << 18 };
enum { PLL1REN = 1 << 18, PLL1N_AND_R = 0x7F0001FF, PLL1R_HALF = 1 << 24, ICACHE_EN = 1 << 0, BUSYF = 1 << 0 };
enum { MOST_WAIT_STATES = 4 };

static void divide_buses(uint32_t prescaler) {
    modify(&RCC_CFGR2, 0x77F, prescaler << 4 | prescaler << 8);
    modify(&RCC_CFGR3, 7 << 4, prescaler << 4);
}

/* The booster takes its clock from the PLL's source, so it must be off while that is chosen. */
static bool use_pll(void) {
    modify(&PWR_VOSR, BOOSTEN, 0);
    RCC_PLL1CFGR = PLL_FROM_HSI | (PLL_M - 1) << 8 | PLL1REN;
    modify(&RCC_PLL1DIVR, PLL1N_AND_R, (PLL_N - 1) | PLL1R_HALF);
    set_bits(&PWR_VOSR, RANGE_1 | BOOSTEN);
    if (!await_flag(&PWR_VOSR, VOSRDY | BOOSTRDY) || !await_flag(&PWR_SVMSR, VOSRDY)) return false;
    set_bits(&RCC_CR, PLLON);
    if (!await_flag(&RCC_CR, PLLRDY) || !set_flash((CLOCK_HZ - 1) / (32 * MHZ), PRFTEN)) return false;
    divide_buses(PPRE_HALF);
    return switch_to(SW_PLL);
}

void kiln_start_board(void) {
    set_bits(&RCC_AHB3ENR, PWREN);
    if (USES_PORT_G) set_bits(&PWR_SVMCR, IO2SV);
    set_flash(MOST_WAIT_STATES, PRFTEN); /* at the voltage of reset, even the HSI needs one */
    use_hsi();
    const bool raised = use_pll();
    if (!raised) {
        use_hsi();
        divide_buses(0);
    }
    await_field(&ICACHE_SR, BUSYF, 0);
    set_bits(&ICACHE_CR, ICACHE_EN);
    start_usart(raised ? CLOCK_HZ / APB_DIVISOR : HSI_HZ);
}
