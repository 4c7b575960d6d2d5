/* The nRF5340's application core, in the secure state. The network core stays off.
 * The board file defines TX_PIN and RX_PIN, and RTS_PIN if its serial bridge watches one. P1.n is 32 + n. */
#include "driver.h"

#define FICR_REVISION REGISTER(0x00FF0134)
#define FICR_TRIM_ADDRESS(index) REGISTER(0x00FF0300 + 8 * (index))
#define FICR_TRIM_DATA(index) REGISTER(0x00FF0304 + 8 * (index))
#define UICR_APPROTECT REGISTER(0x00FF8000)
#define UICR_SECUREAPPROTECT REGISTER(0x00FF801C)
#define CACHE_ENABLE REGISTER(0x50001500)
#define CLOCK_TASKS_HFCLKSTART REGISTER(0x50005000)
#define CLOCK_EVENTS_HFCLKSTARTED REGISTER(0x50005100)
#define CLOCK_HFCLKCTRL REGISTER(0x50005558)
#define CTRLAP_APPROTECT_DISABLE REGISTER(0x50006544)
#define CTRLAP_SECUREAPPROTECT_DISABLE REGISTER(0x5000654C)
#define UARTE_TASKS_STARTRX REGISTER(0x50008000)
#define UARTE_TASKS_STARTTX REGISTER(0x50008008)
#define UARTE_EVENTS_ENDRX REGISTER(0x50008110)
#define UARTE_EVENTS_ENDTX REGISTER(0x50008120)
#define UARTE_ENABLE REGISTER(0x50008500)
#define UARTE_PSEL_TXD REGISTER(0x5000850C)
#define UARTE_PSEL_RXD REGISTER(0x50008514)
#define UARTE_BAUDRATE REGISTER(0x50008524)
#define UARTE_RXD_PTR REGISTER(0x50008534)
#define UARTE_RXD_MAXCNT REGISTER(0x50008538)
#define UARTE_TXD_PTR REGISTER(0x50008544)
#define UARTE_TXD_MAXCNT REGISTER(0x50008548)
#define TIMER0(offset) REGISTER(0x5000F000 + (offset))
#define GPIO_OUTSET(pin) REGISTER(0x50842508 + (pin) / 32 * 0x300)
#define GPIO_PIN_CNF(pin) REGISTER(0x50842700 + (pin) / 32 * 0x300 + (pin) % 32 * 4)

#define BAUDRATE(baud)                                                                                         \
    ((baud) == 9600 ? 0x00275000 : (baud) == 115200 ? 0x01D60000 : (baud) == 230400 ? 0x03B00000               \
     : (baud) == 460800 ? 0x07400000 : (baud) == 921600 ? 0x0F000000 : (baud) == 1000000 ? 0x10000000 : 0)

_Static_assert(CLOCK_HZ == 128000000 || CLOCK_HZ == 64000000, "an nRF5340's clock_hz is 128000000 or 64000000");
_Static_assert(BAUDRATE(BAUD) != 0 && BAUDRATE(FAST_BAUD) != 0,
               "a rate must be 9600, 115200, 230400, 460800, 921600 or 1000000");
_Static_assert(TX_PIN < 48 && RX_PIN < 48 && TX_PIN != RX_PIN, "TX_PIN and RX_PIN must be two pins of this chip");

enum { TRIMS = 32, PIN_OUTPUT = 3, PIN_INPUT_PULLED_UP = 3 << 2, UARTE_ENABLED = 8 };
enum { TASKS_START = 0x000, TASKS_CLEAR = 0x00C, TASKS_CAPTURE = 0x040, BITMODE = 0x508, PRESCALER = 0x510, CC = 0x540 };
enum { TIMER_32_BITS = 3, TIMER_SHIFT = 9, CYCLES_PER_TICK = CLOCK_HZ / 16000000 << TIMER_SHIFT };

/* This UART moves bytes only by DMA. */
static volatile uint8_t received, sent;

/* Erratum 160, of the regulators. The addresses have no name in Nordic's manuals. */
static void steady_regulators(void) {
    static const uint32_t cleared[] = {0x50039E04, 0x50039E08, 0x50101110, 0x50002124, 0x5000212C, 0x502012A0};
    REGISTER(0x5000470C) = 0x7E;
    REGISTER(0x5000493C) = 0x7E;
    REGISTER(0x50002118) = 0x7F;
    for (unsigned i = 0; i < sizeof cleared / sizeof *cleared; i++) REGISTER(cleared[i]) = 0;
}

static void start_uart(void) {
#ifdef RTS_PIN
    GPIO_PIN_CNF(RTS_PIN) = PIN_OUTPUT; /* low: always ready */
#endif
    GPIO_OUTSET(TX_PIN) = 1u << TX_PIN % 32;
    GPIO_PIN_CNF(TX_PIN) = PIN_OUTPUT;
    GPIO_PIN_CNF(RX_PIN) = PIN_INPUT_PULLED_UP;
    UARTE_PSEL_TXD = TX_PIN;
    UARTE_PSEL_RXD = RX_PIN;
    UARTE_BAUDRATE = BAUDRATE(BAUD);
    UARTE_ENABLE = UARTE_ENABLED;
    UARTE_RXD_PTR = (uintptr_t)&received;
    UARTE_TXD_PTR = (uintptr_t)&sent;
    UARTE_RXD_MAXCNT = 1;
    UARTE_TXD_MAXCNT = 1;
    UARTE_TASKS_STARTRX = 1;
}

void kiln_start_board(void) {
    for (unsigned i = 0; i < TRIMS && FICR_TRIM_ADDRESS(i) != UINT32_MAX; i++)
        REGISTER(FICR_TRIM_ADDRESS(i)) = FICR_TRIM_DATA(i);
    if (FICR_REVISION >= 5) steady_regulators();
    /* The debug port shuts at each reset, until firmware repeats what the UICR says. */
    CTRLAP_APPROTECT_DISABLE = UICR_APPROTECT;
    CTRLAP_SECUREAPPROTECT_DISABLE = UICR_SECUREAPPROTECT;
    CACHE_ENABLE = 1;
    CLOCK_EVENTS_HFCLKSTARTED = 0;
    CLOCK_TASKS_HFCLKSTART = 1; /* the internal oscillator is too inexact for a UART */
    while (!CLOCK_EVENTS_HFCLKSTARTED) {}
    CLOCK_HFCLKCTRL = CLOCK_HZ == 64000000;
    TIMER0(BITMODE) = TIMER_32_BITS;
    TIMER0(PRESCALER) = TIMER_SHIFT;
    TIMER0(TASKS_START) = 1;
    start_uart();
}

uint8_t kiln_read_byte(void) {
    while (!UARTE_EVENTS_ENDRX) {}
    UARTE_EVENTS_ENDRX = 0;
    const uint8_t byte = received;
    UARTE_TASKS_STARTRX = 1; /* meanwhile the next bytes wait in a FIFO */
    return byte;
}

void kiln_write_byte(uint8_t byte) {
    sent = byte;
    UARTE_EVENTS_ENDTX = 0;
    UARTE_TASKS_STARTTX = 1;
    while (!UARTE_EVENTS_ENDTX) {}
}

/* The transfer may end before its byte has left, so wait for two: a turn takes at least 2 cycles. */
void kiln_set_baud(uint32_t baud) {
    for (uint32_t turns = 10 * (CLOCK_HZ / BAUD); turns; turns--) __asm__ volatile("nop");
    UARTE_BAUDRATE = baud == BAUD ? BAUDRATE(BAUD) : BAUDRATE(FAST_BAUD);
}

bool kiln_start_cycles(void) {
    TIMER0(TASKS_CLEAR) = 1;
    return kiln_start_dwt();
}

uint64_t kiln_read_cycles(void) {
    const uint32_t count = DWT_CYCCNT;
    TIMER0(TASKS_CAPTURE) = 1;
    return kiln_unwrap(count, 32, (uint64_t)TIMER0(CC) * CYCLES_PER_TICK);
}
