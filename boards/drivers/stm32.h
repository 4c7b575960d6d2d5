/* What the STM32 families share: the USART and its pins, and the cycle counter.
 *
 * The board file defines USART (its number), TX_PIN and RX_PIN (16 x port + pin, so 0x38 is PD8) and their
 * ALTERNATE_FUNCTION. Before including this, a family defines RCC_GPIOENR, RCC_APB1ENR, RCC_APB2ENR, GPIOA,
 * APB_DIVISOR (core cycles in a cycle of either APB bus) and its USART's registers, from USART_BASE.
 * One whose USARTs are not where an F4 has them also defines USART_BASE, USART_ENR, USARTEN and BRR_SCALE.
 *
 * The core runs from the internal oscillator, which needs nothing of the board. If a step towards CLOCK_HZ
 * fails, the agent serves at a lower clock and counts no cycles, since the host would time them wrongly.
 * The core never sleeps, so a probe can always attach. */
#ifndef KILN_STM32_H
#define KILN_STM32_H

#include "driver.h"

#if !defined USART || !defined TX_PIN || !defined RX_PIN || !defined ALTERNATE_FUNCTION
#error "driver.defines needs USART, TX_PIN, RX_PIN and ALTERNATE_FUNCTION"
#elif defined USART_BASE
#elif USART == 1 || USART == 6
#define USART_BASE (USART == 1 ? 0x40011000 : 0x40011400)
#define USART_ENR RCC_APB2ENR
#define USARTEN (USART == 1 ? 1u << 4 : 1u << 5)
#elif USART == 2 || USART == 3
#define USART_BASE (USART == 2 ? 0x40004400 : 0x40004800)
#define USART_ENR RCC_APB1ENR
#define USARTEN (USART == 2 ? 1u << 17 : 1u << 18)
#else
#error "USART must be 1, 2, 3 or 6"
#endif

#ifndef BRR_SCALE
#define BRR_SCALE 1
#endif

#if TX_PIN > 0xAF || RX_PIN > 0xAF || TX_PIN == RX_PIN || ALTERNATE_FUNCTION > 15
#error "TX_PIN and RX_PIN must be two pins from 0x00 (PA0) to 0xAF (PK15), and ALTERNATE_FUNCTION at most 15"
#elif CLOCK_HZ / APB_DIVISOR / FAST_BAUD < 16 || CLOCK_HZ / APB_DIVISOR / BAUD > (BRR_SCALE == 1 ? 0xFFFF : 4095)
#error "the USART cannot make baud or fast_baud from this clock_hz"
#endif

#define GPIO_MODER(port) REGISTER(GPIOA + 0x400 * (port) + 0x00)
#define GPIO_OSPEEDR(port) REGISTER(GPIOA + 0x400 * (port) + 0x08)
#define GPIO_PUPDR(port) REGISTER(GPIOA + 0x400 * (port) + 0x0C)
#define GPIO_AFR(port, half) REGISTER(GPIOA + 0x400 * (port) + 0x20 + 4 * (half))
#define TIM5_CR1 REGISTER(0x40000C00)
#define TIM5_EGR REGISTER(0x40000C14)
#define TIM5_CNT REGISTER(0x40000C24)
#define TIM5_PSC REGISTER(0x40000C28)
#define TIM5_ARR REGISTER(0x40000C2C)

enum { MHZ = 1000000, MOST_POLLS = 200000 /* over 10 ms, where the slowest step takes under 1 */ };
enum { ALTERNATE_MODE = 2, MEDIUM_SPEED = 1, PULL_UP = 1 };
enum { RE = 1 << 2, TE = 1 << 3, RXNE = 1 << 5, TC = 1 << 6, TXE = 1 << 7 };
enum { TIM5EN = 1 << 3, CEN = 1 << 0, UG = 1 << 0, CYCLES_PER_TICK = 4096 };

static uint32_t apb_hz;

static bool await_field(volatile uint32_t *status, uint32_t mask, uint32_t value) {
    for (uint32_t polls = 0; polls < MOST_POLLS; polls++)
        if ((*status & mask) == value) return true;
    return false;
}

static bool await_flag(volatile uint32_t *status, uint32_t flag) { return await_field(status, flag, flag); }

/* Reading back gives a peripheral's clock the time to start before its first use, as ST's errata ask. */
static void modify(volatile uint32_t *control, uint32_t mask, uint32_t value) {
    *control = (*control & ~mask) | value;
    (void)*control;
}

static void set_bits(volatile uint32_t *control, uint32_t bits) { modify(control, bits, bits); }

/* The port's other pins, the debug pins among them, stay as they are. */
static void connect_pin(unsigned number) {
    const unsigned port = number / 16, pin = number % 16;
    set_bits(&RCC_GPIOENR, 1u << port);
    modify(&GPIO_AFR(port, pin / 8), 15u << pin % 8 * 4, (uint32_t)ALTERNATE_FUNCTION << pin % 8 * 4);
    modify(&GPIO_OSPEEDR(port), 3u << 2 * pin, (uint32_t)MEDIUM_SPEED << 2 * pin);
    modify(&GPIO_PUPDR(port), 3u << 2 * pin, (uint32_t)PULL_UP << 2 * pin);
    modify(&GPIO_MODER(port), 3u << 2 * pin, (uint32_t)ALTERNATE_MODE << 2 * pin);
}

static void restart_usart(uint32_t baud) {
    USART_CR1 = 0;
    USART_BRR = apb_hz / baud * BRR_SCALE + (apb_hz % baud * BRR_SCALE + baud / 2) / baud;
    USART_CR3 = USART_CR3_SETTING;
    USART_CR1 = USART_UE | TE | RE;
}

static void start_usart(uint32_t bus_hz) {
    apb_hz = bus_hz;
    set_bits(&USART_ENR, USARTEN);
    connect_pin(TX_PIN);
    connect_pin(RX_PIN);
    restart_usart(BAUD);
}

void kiln_set_baud(uint32_t baud) {
    while (!(USART_STATUS & TC)) {}
    restart_usart(baud);
}

uint8_t kiln_read_byte(void) {
    while (!(USART_STATUS & RXNE)) {}
    return (uint8_t)USART_RDR;
}

void kiln_write_byte(uint8_t byte) {
    while (!(USART_STATUS & TXE)) {}
    USART_TDR = byte;
}

/* The DWT wraps within a minute, and TIM5 tells how often. A timer runs at twice its divided bus's clock. */
bool kiln_start_cycles(void) {
    if (apb_hz != CLOCK_HZ / APB_DIVISOR) return false;
    set_bits(&RCC_APB1ENR, TIM5EN);
    TIM5_PSC = CYCLES_PER_TICK * 2 / APB_DIVISOR - 1;
    TIM5_ARR = UINT32_MAX;
    TIM5_EGR = UG;
    TIM5_CR1 = CEN;
    return kiln_start_dwt();
}

uint64_t kiln_read_cycles(void) {
    const uint32_t count = DWT_CYCCNT;
    return kiln_unwrap(count, 32, (uint64_t)TIM5_CNT * CYCLES_PER_TICK);
}

#endif
