/* What the STM32L4+ and the STM32U5 share: their USARTs, of which number 0 is LPUART1, and their HSI16.
 * Before including this, a family defines RCC_CR, RCC_CFGR, and LPUART1's base, enable register and bit. */
#define USART_BASE (USART == 0 ? LPUART1_BASE : USART == 1 ? 0x40013800 : 0x40003C00 + 0x400 * USART)
#define USART_ENR (*(USART == 0 ? &LPUART1_ENR : USART == 1 ? &RCC_APB2ENR : &RCC_APB1ENR))
#define USARTEN (USART == 0 ? LPUART1EN : USART == 1 ? 1u << 14 : 1u << (15 + USART))
#define BRR_SCALE (USART == 0 ? 256 : 1)
#if USART > 3
#error "USART must be 1, 2, 3, or 0 for LPUART1"
#endif

#define USART_CR1 REGISTER(USART_BASE + 0x00)
#define USART_CR3 REGISTER(USART_BASE + 0x08)
#define USART_BRR REGISTER(USART_BASE + 0x0C)
#define USART_STATUS REGISTER(USART_BASE + 0x1C)
#define USART_RDR REGISTER(USART_BASE + 0x24)
#define USART_TDR REGISTER(USART_BASE + 0x28)
#define USART_UE 1u
#define USART_CR3_SETTING (1u << 12) /* OVRDIS: an overrun does not stop reception */
#define FLASH_ACR REGISTER(0x40022000)
#define APB_DIVISOR 2

#include "stm32.h"

enum { HSI_HZ = 16 * MHZ, PLL_M = 4, PLL_N = 2 * CLOCK_HZ / (HSI_HZ / PLL_M), PLL_FROM_HSI = 2 };
enum { HSION = 1 << 8, HSIRDY = 1 << 10, PLLON = 1 << 24, PLLRDY = 1 << 25 };
enum { SW = 3, SW_HSI = 1, SW_PLL = 3, SWS_SHIFT = 2, PPRE_HALF = 4, LATENCY = 15, PRFTEN = 1 << 8 };
enum { USES_PORT_G = TX_PIN / 16 == 6 || RX_PIN / 16 == 6 }; /* whose supply must be declared valid */

static bool switch_to(uint32_t source) {
    modify(&RCC_CFGR, SW, source);
    return await_field(&RCC_CFGR, SW << SWS_SHIFT, source << SWS_SHIFT);
}

/* A reset leaves the MSI running, and a boot loader perhaps the PLL. */
static void use_hsi(void) {
    set_bits(&RCC_CR, HSION);
    await_flag(&RCC_CR, HSIRDY);
    switch_to(SW_HSI);
    modify(&RCC_CR, PLLON, 0);
    await_field(&RCC_CR, PLLRDY, 0);
}

static bool set_flash(uint32_t wait_states, uint32_t accelerator) {
    modify(&FLASH_ACR, LATENCY | accelerator, wait_states | accelerator);
    return await_field(&FLASH_ACR, LATENCY, wait_states);
}
