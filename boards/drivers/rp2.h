/* What the RP2040 and the RP2350 share: a 12 MHz crystal, the PLL, the UARTs and the cycle counter.
 * The board file defines TX_PIN and RX_PIN, which choose the UART. Before including this, a chip defines each
 * block's address and its bit in RESETS, CLK_SYS_RESUS_CTRL, the divider UNDIVIDED, and the PLL's POSTDIV1. */
#define XIP_CTRL REGISTER(XIP_CTRL_BASE + 0x00)
#define XIP_CTR_ACC REGISTER(XIP_CTRL_BASE + 0x10)
#define CLK_REF_CTRL REGISTER(CLOCKS_BASE + 0x30)
#define CLK_REF_DIV REGISTER(CLOCKS_BASE + 0x34)
#define CLK_REF_SELECTED REGISTER(CLOCKS_BASE + 0x38)
#define CLK_SYS_CTRL REGISTER(CLOCKS_BASE + 0x3C)
#define CLK_SYS_DIV REGISTER(CLOCKS_BASE + 0x40)
#define CLK_SYS_SELECTED REGISTER(CLOCKS_BASE + 0x44)
#define CLK_PERI_CTRL REGISTER(CLOCKS_BASE + 0x48)
#define RESETS_RESET REGISTER(RESETS_BASE + 0x00)
#define RESETS_RESET_DONE REGISTER(RESETS_BASE + 0x08)
#define GPIO_CTRL(pin) REGISTER(IO_BANK0_BASE + 0x04 + 8 * (pin))
#define PAD(pin) REGISTER(PADS_BANK0_BASE + 0x04 + 4 * (pin))
#define XOSC_CTRL REGISTER(XOSC_BASE + 0x00)
#define XOSC_STATUS REGISTER(XOSC_BASE + 0x04)
#define XOSC_STARTUP REGISTER(XOSC_BASE + 0x0C)
#define PLL_CS REGISTER(PLL_SYS_BASE + 0x00)
#define PLL_PWR REGISTER(PLL_SYS_BASE + 0x04)
#define PLL_FBDIV_INT REGISTER(PLL_SYS_BASE + 0x08)
#define PLL_PRIM REGISTER(PLL_SYS_BASE + 0x0C)
#define UART_OF(pin) (((pin) + 4) / 8 % 2)
#define UART(offset) REGISTER(UART_BASE(UART_OF(TX_PIN)) + (offset))
#define UART_DR UART(0x00)
#define UART_FR UART(0x18)
#define UART_IBRD UART(0x24)
#define UART_FBRD UART(0x28)
#define UART_LCR_H UART(0x2C)
#define UART_CR UART(0x30)
#define TIMER_TIMEHR REGISTER(TIMER_BASE + 0x08)
#define TIMER_TIMELR REGISTER(TIMER_BASE + 0x0C)
#define TIMER_DBGPAUSE REGISTER(TIMER_BASE + 0x2C)
#define SYST_CSR REGISTER(0xE000E010)
#define SYST_RVR REGISTER(0xE000E014)
#define SYST_CVR REGISTER(0xE000E018)

#define READY (1u << 31) /* the crystal's STABLE, and the PLL's LOCK */
enum { CRYSTAL_MHZ = 12, MHZ = CLOCK_HZ / 1000000, XOSC_ENABLE = 0xFAB << 12, XOSC_1_TO_15_MHZ = 0xAA0 };
enum { PLL_PD = 1 << 0, PLL_POSTDIVPD = 1 << 3, PLL_VCOPD = 1 << 5 };
enum { FROM_REF = 0, FROM_AUX = 1, FROM_XOSC = 2, CLK_ENABLE = 1 << 11 };
enum { FUNCTION_UART = 2, SCHMITT_TRIGGER = 1 << 1, PAD_PULL_UP = 1 << 3, PAD_4_MA = 1 << 4, PAD_INPUT = 1 << 6 };
enum { UART_BUSY = 1 << 3, UART_RXFE = 1 << 4, UART_TXFF = 1 << 5 };
enum { UART_FIFOS = 1 << 4, UART_8_BITS = 3 << 5, UART_ENABLE = 1 << 0, UART_TXE = 1 << 8, UART_RXE = 1 << 9 };
enum { XIP_CACHE_ENABLE = 1 << 0, SYST_ENABLE = 1 << 0, SYST_CORE_CLOCK = 1 << 2, SYST_BITS = 24 };

/* In 64ths, for a UART that samples each bit 16 times. */
#define DIVISOR(baud) ((4 * CLOCK_HZ + (baud) / 2) / (baud))

_Static_assert(16 * FAST_BAUD <= CLOCK_HZ, "the baud rate must not be above clock_hz / 16");
_Static_assert(TX_PIN < 30 && TX_PIN % 4 == 0, "TX_PIN must be one of 0, 4, 8, 12, 16, 20, 24 and 28");
_Static_assert(RX_PIN < 30 && RX_PIN % 4 == 1 && UART_OF(RX_PIN) == UART_OF(TX_PIN),
               "RX_PIN must be an RX pin of the same UART as TX_PIN, such as the next pin");

static uint64_t started_at;

static void reset_blocks(uint32_t blocks) {
    RESETS_RESET |= blocks;
    RESETS_RESET &= ~blocks;
    while (~RESETS_RESET_DONE & blocks) {}
}

/* A debugger's reset leaves the clocks as they were, so the core first steps off the PLL. */
static void run_on_crystal(void) {
    CLK_SYS_RESUS_CTRL = 0;
    XOSC_STARTUP = 6 * CRYSTAL_MHZ * 1000 / 256 + 1; /* 6 ms */
    XOSC_CTRL = XOSC_ENABLE | XOSC_1_TO_15_MHZ;
    while (!(XOSC_STATUS & READY)) {}
    CLK_SYS_CTRL &= ~(uint32_t)FROM_AUX;
    while (CLK_SYS_SELECTED != 1 << FROM_REF) {}
    CLK_REF_CTRL = (CLK_REF_CTRL & ~3u) | FROM_XOSC;
    while (CLK_REF_SELECTED != 1 << FROM_XOSC) {}
    CLK_REF_DIV = UNDIVIDED;
}

/* The VCO runs at 2 * POSTDIV1 times the clock. */
static void run_on_pll(void) {
    CLK_PERI_CTRL = 0; /* its source may only change while it is stopped */
    reset_blocks(PLL_SYS);
    PLL_CS = 1;
    PLL_FBDIV_INT = MHZ * 2 * POSTDIV1 / CRYSTAL_MHZ;
    PLL_PWR &= ~(uint32_t)(PLL_PD | PLL_VCOPD);
    while (!(PLL_CS & READY)) {}
    PLL_PRIM = POSTDIV1 << 16 | 2 << 12;
    PLL_PWR &= ~(uint32_t)PLL_POSTDIVPD;
    CLK_SYS_DIV = UNDIVIDED;
    CLK_SYS_CTRL = FROM_REF; /* this sets the auxiliary source, while it is unused, to the PLL */
    CLK_SYS_CTRL = FROM_AUX;
    while (CLK_SYS_SELECTED != 1 << FROM_AUX) {}
    CLK_PERI_CTRL = CLK_ENABLE;
}

void kiln_set_baud(uint32_t baud) {
    const uint32_t divisor = baud == BAUD ? DIVISOR(BAUD) : DIVISOR(FAST_BAUD);
    while (UART_FR & UART_BUSY) {}
    UART_CR = 0;
    UART_IBRD = divisor / 64;
    UART_FBRD = divisor % 64;
    UART_LCR_H = UART_8_BITS | UART_FIFOS; /* writing it latches the divisor */
    UART_CR = UART_ENABLE | UART_TXE | UART_RXE;
}

static void start_clocks_and_uart(void) {
    XIP_CTRL |= XIP_CACHE_ENABLE;
    run_on_crystal();
    run_on_pll();
    reset_blocks(IO_BANK0 | PADS_BANK0 | TIMER | UART0 << UART_OF(TX_PIN));
    TIMER_DBGPAUSE = 0; /* a probe may leave core 1 halted */
    kiln_set_baud(BAUD);
    PAD(RX_PIN) = PAD_INPUT | PAD_4_MA | PAD_PULL_UP | SCHMITT_TRIGGER;
    GPIO_CTRL(TX_PIN) = FUNCTION_UART;
    GPIO_CTRL(RX_PIN) = FUNCTION_UART;
}

uint8_t kiln_read_byte(void) {
    while (UART_FR & UART_RXFE) {}
    return (uint8_t)UART_DR;
}

void kiln_write_byte(uint8_t byte) {
    while (UART_FR & UART_TXFF) {}
    UART_DR = byte;
}

/* Reading the low word latches the high word. */
static uint64_t microseconds(void) {
    const uint32_t low = TIMER_TIMELR;
    return (uint64_t)TIMER_TIMEHR << 32 | low;
}

/* An emulator may know the core's timings, yet time depends as much on the cache. A real one counts fetches. */
bool kiln_start_cycles(void) {
    XIP_CTR_ACC = 0;
    const uint32_t fetches = XIP_CTR_ACC;
    SYST_RVR = (1 << SYST_BITS) - 1;
    SYST_CSR = SYST_ENABLE | SYST_CORE_CLOCK;
    SYST_CVR = 0;
    started_at = microseconds();
    return XIP_CTR_ACC > fetches;
}

/* The product is in parts, because this core would need a library routine for one of 64 bits. */
uint64_t kiln_read_cycles(void) {
    const uint32_t count = -SYST_CVR;
    const uint64_t time = microseconds() - started_at;
    const uint32_t high = (uint32_t)(time >> 16) * MHZ, low = (uint16_t)time * MHZ;
    return kiln_unwrap(count, SYST_BITS, ((uint64_t)high << 16) + low);
}
