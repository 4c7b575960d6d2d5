/* Gives a portable library its memory, and the fixed names by which a process on the host calls it. */
#include "agent.h"

void TARGET_RESET(void *state);
int TARGET_RUN(void *arena, void *state);

/* C has no empty arrays. */
static _Alignas(TARGET_ALIGNMENT) uint8_t kiln_arena[TARGET_ARENA_SIZE + 1];
static _Alignas(TARGET_ALIGNMENT) uint8_t state[TARGET_STATE_SIZE + 1];

extern const struct kiln_base kiln_bases[];

/* What the agent's WRITE and READ would take an offset for. */
uint8_t *kiln_bytes(uint32_t offset) {
#if TARGET_BASES
    if (offset >> KILN_BASE_SHIFT) return kiln_bases[(offset >> KILN_BASE_SHIFT) - 1].start + offset % (1u << KILN_BASE_SHIFT);
#endif
    return kiln_arena + offset;
}

void kiln_reset(int fill) {
    __builtin_memset(kiln_arena, fill, sizeof kiln_arena);
    __builtin_memset(state, fill, sizeof state);
    TARGET_RESET(state);
}

int kiln_run(void) { return TARGET_RUN(kiln_arena, state); }
