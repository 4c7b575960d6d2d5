/* The real agent as a coroutine on the host, behind a polled UART with no FIFO or, with RTT, behind the rings
 * of the probe link. support/wire.py drives it. */
#define _XOPEN_SOURCE 600
#include <string.h>
#include <ucontext.h>

#include "agent.c"

enum { SIZE = 1500, CYCLES = 1234 };

static ucontext_t host, board;
static uint8_t stack[1 << 16], arena[SIZE], runs_since_reset;
static const uint8_t *input, *input_end;
static uint8_t *output;
static uint32_t slow_baud, host_baud, noise, garbage_left;
static uint64_t cycles;
uint32_t baud, runs;

#ifdef RTT
#include "rtt.c"

volatile struct rtt rings;

uint8_t kiln_read_byte(void) {
    while (!rtt_has_byte(&rings)) swapcontext(&board, &host);
    return rtt_read(&rings);
}

void kiln_write_byte(uint8_t byte) {
    while (!rtt_has_room(&rings)) swapcontext(&board, &host);
    rtt_write(&rings, byte);
}
#else
static uint8_t garbage(void) { return (uint8_t)((noise = noise * 1664525 + 1013904223) >> 24); }

uint8_t kiln_read_byte(void) {
    for (;;) {
        if (garbage_left) return garbage_left--, garbage();
        while (input == input_end) swapcontext(&board, &host);
        const uint8_t byte = *input++;
        if (baud == host_baud) return byte;
        garbage_left = baud > host_baud ? 1 + garbage() % 3 : garbage() % 4 == 0;
    }
}

void kiln_write_byte(uint8_t byte) {
    if (input != input_end) input++; /* an overrun */
    *output++ = baud == host_baud ? byte : garbage();
}
#endif

void kiln_enable_clock(bool enabled) { (void)enabled; }
void kiln_read_clock(struct kiln_clock *now) { *now = (struct kiln_clock){0, cycles}; }

static void reset_model(void *state) { *(uint8_t *)state = 0; }

/* In place and with state, so that a run too many or too few shows. */
static int run_model(void *memory, void *state) {
    const uint8_t step = ++*(uint8_t *)state;
    for (int i = 0; i < SIZE; i++) ((uint8_t *)memory)[i] = (uint8_t)(3 * ((uint8_t *)memory)[i] + step);
    cycles += CYCLES;
    runs++;
    return 0;
}

static void change_baud(bool fast);
static struct kiln_target target = {
    .board = "simulated",
    .reset = reset_model,
    .run = run_model,
    .arena = arena,
    .arena_size = SIZE,
    .state = &runs_since_reset,
    .set_fast = change_baud,
};

static void change_baud(bool fast) { baud = fast ? target.fast_baud : slow_baud; }

static void serve(void) {
#ifdef RTT
    rtt_open(&rings, "SEGGER RTT");
#endif
    for (;;) kiln_serve(&target);
}

/* The arena keeps its bytes, as RAM does over a reset. */
void boot(uint32_t slow, uint32_t fast, uint8_t digest) {
    memset(&link, 0, sizeof link);
    memset(&session, 0, sizeof session);
    baud = slow_baud = slow;
    target.fast_baud = fast;
    target.digest[0] = digest;
    runs_since_reset = 0;
    garbage_left = noise = 0;
    getcontext(&board);
    board.uc_stack.ss_sp = stack;
    board.uc_stack.ss_size = sizeof stack;
    makecontext(&board, serve, 0);
}

/* Gives the number of bytes that the agent sent. */
uint32_t feed(const uint8_t *data, uint32_t size, uint32_t rate, uint8_t *sent) {
    input = data, input_end = data + size, host_baud = rate, output = sent;
    swapcontext(&host, &board);
    return (uint32_t)(output - sent);
}
