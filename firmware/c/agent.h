/* The serial agent: lets a host run a model and read its results. docs/dev/protocol.md has the frames.
 * Portable C99 with no heap and no buffer: payloads stream between the link and the arena. */
#ifndef KILN_AGENT_H
#define KILN_AGENT_H

#include <stdbool.h>
#include <stdint.h>

#define KILN_STACK_PAINT 0xC5C5C5C5u
#define KILN_BASE_SHIFT 28 /* the bits of an offset above these choose a base */
#ifndef KILN_EXPORTED
/* firmware/application.py cuts these blocks out of the agent that goes into the user's firmware. */
#define KILN_CALL_WORDS 8
#define KILN_GUARD_BROKEN 0x47554152 /* in place of a run's result */
#endif

#include "agent_platform.h"

/* A further block of the library's, such as a camera's frame or one of several arenas. */
struct kiln_base {
    uint8_t *start;
    uint32_t size;
};

struct kiln_target {
    const char *board;
    uint8_t digest[32]; /* SHA-256 of the library */
    void (*reset)(void *state);
    int (*run)(void *arena, void *state);
    uint8_t *arena;
    uint32_t arena_size;
    void *state;

    /* The rest may be left zero. */
    const struct kiln_base *bases; /* which `run` passes on */
    uint32_t base_count;
    const uint8_t *flash, *flash_end;  /* what the checksum covers */
    const uint32_t *stack, *stack_end; /* painted with KILN_STACK_PAINT */
    uint32_t fast_baud;
    void (*set_fast)(bool fast); /* to fast_baud or back, once the last byte written has left */
#ifdef KILN_EXPORTED
    uint32_t clock_hz;
    const char *library; /* its name and CPU */
#endif
#ifndef KILN_EXPORTED
    /* Paints the bytes around the arenas, and says whether they still had their paint. */
    bool (*renew_guards)(void);
    /* Call a kernel with KILN_CALL_WORDS arguments. This lets the host run any code. */
    void (*call)(uint32_t address, const uint32_t *arguments);
#endif
};

/* Wait for one request and answer it. */
KILN_LINKAGE void kiln_serve(const struct kiln_target *target);

#ifndef KILN_EXPORTED
struct kiln_fault {
    uint32_t pc, lr, sp, status, address;
};

/* Tell the host of a CPU fault, with the outermost part of the stack. */
void kiln_report_fault(const struct kiln_target *target, const struct kiln_fault *fault);
#endif

#endif
