/* Counts a run's instructions and cycles, from the blocks that the core enters and its accesses to memory that waits.
 * timer.py says what each block costs the pipeline, and this adds the waits. docs/dev/timing.md has the rules. */
#include <stdbool.h>

#include "events.h"

enum { SLOT_BITS = 17, MOST_READS = 1 << 14, MOST_BANKS = 17, NO_WORD = -1 };

struct block_time {
    uint32_t entry, count;
    struct {
        uint32_t size, done;
    } steps[];
};

/* A cache has a link for each set, then one for each word of the flash and the cached banks.
 * A set's words form a ring with it. */
struct link {
    uint32_t older, newer, held;
};

struct cache {
    struct link *links;
    uint32_t sets, ways;
};

struct span {
    uint32_t address, size;
};

/* A memory that waits, other than the flash. If it is cached, its words are numbered from `first_word`. */
struct bank {
    uint32_t origin, size, wait_states, cached, first_word;
};

struct access {
    uint32_t pc, address, size;
    const struct bank *bank; /* or none, for the flash */
    bool writes;
};

struct timer {
    /* timer.py declares these. */
    uint64_t instructions, cycles;
    const struct block_time *(*time_block)(void);
    struct span block, before;
    uint32_t before_ends_in_read, read_count;
    uint32_t origin, words, width_bits, wait_states, prefetch;
    struct cache code, data;
    int (*read_register)(void *core, int name, uint32_t *value);
    int (*write_register)(void *core, int name, const uint32_t *value);
    int pc_name, status_name;
    uint32_t readers[MOST_READS];
    struct bank banks[MOST_BANKS];

    uint32_t access_count;
    struct access accesses[MOST_READS];
    uint64_t port_free, prefetch_ready;
    uint32_t running, prefetched;
    struct slot {
        uint64_t key;
        const struct block_time *time;
    } slots[1 << SLOT_BITS];
};

EXPORTED const uint32_t timer_size = sizeof(struct timer);

static bool holds(const struct cache *cache, uint32_t word) {
    return cache->sets && cache->links[cache->sets + word].held;
}

static void take_out(struct link *links, uint32_t index) {
    links[links[index].older].newer = links[index].newer;
    links[links[index].newer].older = links[index].older;
    links[index].held = 0;
}

/* Whether it held the word. Now it does, if need be in place of the set's least recently used one. */
static bool use(const struct cache *cache, uint32_t word) {
    if (!cache->sets) return false;
    struct link *links = cache->links;
    const uint32_t set = word % cache->sets, index = cache->sets + word;
    const bool held = links[index].held;
    if (!links[set].held) links[set].older = links[set].newer = set;
    if (held) take_out(links, index);
    else if (links[set].held == cache->ways) take_out(links, links[set].newer);
    else links[set].held++;
    links[index] = (struct link){.older = links[set].older, .newer = set, .held = 1};
    links[links[set].older].newer = index;
    links[set].older = index;
    return held;
}

/* The cycle in which a word arrives. Code and data share one port. */
static uint64_t read_word(struct timer *timer, uint64_t now) {
    const uint64_t ready = (now > timer->port_free ? now : timer->port_free) + timer->wait_states;
    timer->port_free = ready + 1;
    return ready;
}

static uint64_t fetch_stall(struct timer *timer, uint32_t word, uint64_t now) {
    if (word == timer->running || word >= timer->words) return 0;
    timer->running = word;
    uint64_t ready = now;
    if (!use(&timer->code, word)) {
        ready = word == timer->prefetched ? timer->prefetch_ready : read_word(timer, now);
        if (ready < now) ready = now;
    }
    const uint32_t next = word + 1;
    if (timer->prefetch && next < timer->words && next != timer->prefetched && !holds(&timer->code, next)) {
        timer->prefetched = next;
        timer->prefetch_ready = read_word(timer, ready);
    }
    return ready - now;
}

static uint32_t word_at(const struct timer *timer, uint32_t address) {
    return (address - timer->origin) >> timer->width_bits;
}

static uint64_t data_stall(struct timer *timer, struct access read, uint64_t now) {
    uint64_t ready = now;
    const uint32_t last = word_at(timer, read.address + read.size - 1);
    for (uint32_t word = word_at(timer, read.address); word <= last && word < timer->words; word++)
        if (!use(&timer->data, word)) ready = read_word(timer, ready);
    return ready - now;
}

/* A store is buffered, so it never waits, but it takes its line into the cache. */
static uint64_t bank_stall(struct timer *timer, struct access access) {
    const struct bank *bank = access.bank;
    const uint32_t offset = access.address - bank->origin, bits = timer->width_bits;
    uint32_t misses = !bank->cached;
    for (uint32_t word = offset >> bits; bank->cached && word <= (offset + access.size - 1) >> bits; word++)
        misses += !use(&timer->data, bank->first_word + word);
    return access.writes ? 0 : misses * bank->wait_states;
}

static uint64_t stalls(struct timer *timer, const struct block_time *time) {
    uint64_t start = timer->cycles;
    uint32_t address = timer->block.address, done = time->entry, read = 0;
    for (uint32_t i = 0; i < time->count; i++) {
        const uint32_t end = address + time->steps[i].size;
        start += fetch_stall(timer, word_at(timer, address), start + done);
        start += fetch_stall(timer, word_at(timer, end - 1), start + done);
        done = time->steps[i].done;
        for (; read < timer->access_count && timer->accesses[read].pc < end; read++) {
            const struct access access = timer->accesses[read];
            start += access.bank ? bank_stall(timer, access) : data_stall(timer, access, start + done - 1);
        }
        address = end;
    }
    return start - timer->cycles;
}

static uint64_t mixed(uint64_t key, uint32_t high, uint32_t low) {
    key = (key ^ ((uint64_t)high << 32 | low)) * 0x9E3779B97F4A7C15u;
    return key ^ key >> 29;
}

/* A block's time depends on the one before it, and on which of its loads reach the flash. */
static const struct block_time *block_time(struct timer *timer) {
    uint64_t key = mixed(1, timer->before.address, timer->before.size + timer->before_ends_in_read);
    key = mixed(key, timer->block.address, timer->block.size);
    for (uint32_t i = 0; i < timer->read_count; i++)
        if (!i || timer->readers[i] != timer->readers[i - 1]) key = mixed(key, 0, timer->readers[i]);
    struct slot *slot = &timer->slots[key >> (64 - SLOT_BITS)];
    if (slot->key != key) *slot = (struct slot){key, timer->time_block()};
    return slot->time;
}

EXPORTED void start(struct timer *timer) {
    timer->instructions = timer->cycles = timer->port_free = 0;
    timer->block = timer->before = (struct span){0, 0};
    timer->access_count = timer->read_count = timer->before_ends_in_read = 0;
    timer->running = timer->prefetched = (uint32_t)NO_WORD;
}

/* A block is counted when it is left, since only then are its reads known. */
static void enter_block(struct timer *timer, uint32_t address, uint32_t size) {
    const struct block_time *time = timer->block.size ? block_time(timer) : 0;
    if (time && time->count) {
        const uint32_t last = timer->block.address + timer->block.size - time->steps[time->count - 1].size;
        const uint64_t stalled = timer->wait_states || timer->banks[0].size ? stalls(timer, time) : 0;
        timer->instructions += time->count;
        timer->cycles += time->steps[time->count - 1].done + stalled;
        timer->before = timer->block;
        timer->before_ends_in_read = timer->read_count && timer->readers[timer->read_count - 1] == last;
    }
    timer->block = (struct span){address, size};
    timer->access_count = timer->read_count = 0;
}

static void note_access(struct timer *timer, uint32_t pc, uint32_t address, uint32_t size, bool writes) {
    if (timer->access_count == MOST_READS) return;
    struct access access = {pc, address, size, 0, writes};
    for (const struct bank *bank = timer->banks; bank < timer->banks + MOST_BANKS && bank->size; bank++)
        if (address - bank->origin < bank->size) access.bank = bank;
    if (!access.bank) timer->readers[timer->read_count++] = pc;
    timer->accesses[timer->access_count++] = access;
}

/* Goes as far as the first event of another kind, and gives the number that it took. */
EXPORTED uint32_t replay(struct timer *timer, const struct event *events, uint32_t count) {
    uint32_t i = 0;
    for (; i < count && events[i].kind <= FLASH_READ; i++) {
        if (events[i].kind == BLOCK) enter_block(timer, events[i].address, events[i].size);
        else note_access(timer, events[i].pc, events[i].address, events[i].size, false);
    }
    return i;
}

EXPORTED void on_unicorn_block(void *core, uint64_t address, uint32_t size, struct timer *timer) {
    (void)core;
    enter_block(timer, (uint32_t)address, size);
}

EXPORTED void on_unicorn_access(void *core, int type, uint64_t address, int size, int64_t value, struct timer *timer) {
    enum { IT_BITS = 0x0600FC00, UC_MEM_WRITE = 17 };
    (void)value;
    uint32_t pc = 0, status = 0;
    timer->read_register(core, timer->pc_name, &pc);
    note_access(timer, pc, (uint32_t)address, (uint32_t)size, type == UC_MEM_WRITE);
    /* For this hook Unicorn restores the state of an IT block, and would apply it again to the next block. */
    timer->read_register(core, timer->status_name, &status);
    if (status & IT_BITS) {
        status &= ~(uint32_t)IT_BITS;
        timer->write_register(core, timer->status_name, &status);
    }
}
