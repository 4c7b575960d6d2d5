/* Two rings in RAM, which a debug probe fills and empties while the core runs. Up to `marker` the layout is
 * that of SEGGER's RTT. The rest lets the host tell ours from any other block, and a served one from one
 * that earlier firmware left behind. toolkit/device/transport/rtt.py is the other end. */
enum { RING_SIZE = 256 };

struct ring {
    uint32_t name, buffer, size, written, read, flags;
};

struct rtt {
    char id[16];
    uint32_t up_count, down_count;
    struct ring up, down;
    char marker[8];
    uint32_t address; /* its own */
    uint32_t polls;   /* rises whenever the agent looks at a ring */
    uint8_t up_bytes[RING_SIZE], down_bytes[RING_SIZE];
};

/* The address is written last, since it is what makes the block valid. */
static void rtt_open(volatile struct rtt *block, const char *id) {
    enum { BLOCK_IF_FULL = 2 };
    block->address = 0;
    for (unsigned i = 0; i < sizeof *block; i++) ((volatile uint8_t *)block)[i] = 0;
    block->up_count = block->down_count = 1;
    block->up.buffer = (uint32_t)(uintptr_t)block->up_bytes;
    block->down.buffer = (uint32_t)(uintptr_t)block->down_bytes;
    block->up.size = block->down.size = RING_SIZE;
    block->up.flags = block->down.flags = BLOCK_IF_FULL;
    for (unsigned i = 0; id[i]; i++) block->id[i] = id[i];
    for (unsigned i = 0; i < sizeof block->marker; i++) block->marker[i] = "tinykiln"[i];
    block->address = (uint32_t)(uintptr_t)block;
}

static void rtt_order(void) {
#ifdef __arm__
    __asm__ volatile("dmb" ::: "memory");
#endif
}

static bool rtt_has_byte(volatile struct rtt *block) {
    block->polls = block->polls + 1;
    return (block->down.written - block->down.read) % RING_SIZE != 0;
}

static bool rtt_has_room(volatile struct rtt *block) {
    block->polls = block->polls + 1;
    return (block->up.written + 1 - block->up.read) % RING_SIZE != 0;
}

static uint8_t rtt_read(volatile struct rtt *block) {
    while (!rtt_has_byte(block)) {}
    rtt_order();
    const uint32_t at = block->down.read % RING_SIZE;
    const uint8_t byte = block->down_bytes[at];
    block->down.read = (at + 1) % RING_SIZE;
    return byte;
}

static void rtt_write(volatile struct rtt *block, uint8_t byte) {
    while (!rtt_has_room(block)) {}
    const uint32_t at = block->up.written % RING_SIZE;
    block->up_bytes[at] = byte;
    rtt_order();
    block->up.written = (at + 1) % RING_SIZE;
}
