#include "agent.h"
#ifdef KILN_NPU
#include "tinykiln_npu.h"
#endif

enum { VERSION = 1, STACK_DUMP_WORDS = 256 };
enum { END = 0xC0, ESCAPE = 0xDB, ESCAPED_END = 0xDC, ESCAPED_ESCAPE = 0xDD };
enum command { IDENTIFY = 1, RESET, WRITE, RUN, READ, COUNTERS, FASTER, CALL };
enum status { OK = 0x80, DAMAGED, REFUSED, OUT_OF_SEQUENCE, FAULT };

struct request {
    uint8_t version, command;
    uint16_t sequence;
    uint32_t argument, length;
};

static struct {
    uint32_t crc;
    bool frame_ended, frame_short, fast;
} link;

static struct {
    bool open;
    uint16_t sequence; /* of the last request that was carried out */
    int32_t run_result;
    struct kiln_clock run_cost;
#ifndef KILN_EXPORTED
    uint32_t call_arguments[KILN_CALL_WORDS];
#endif
} session;

static uint32_t crc32_step(uint32_t crc, uint8_t byte) {
    static const uint32_t nibbles[16] = {
        0x00000000, 0x1DB71064, 0x3B6E20C8, 0x26D930AC, 0x76DC4190, 0x6B6B51F4, 0x4DB26158, 0x5005713C,
        0xEDB88320, 0xF00F9344, 0xD6D6A3E8, 0xCB61B38C, 0x9B64C2B0, 0x86D3D2D4, 0xA00AE278, 0xBDBDF21C};
    crc ^= byte;
    crc = (crc >> 4) ^ nibbles[crc & 15];
    return (crc >> 4) ^ nibbles[crc & 15];
}

/* The next byte of the frame. Past its end this gives 0 without waiting, and marks the frame short. */
static uint8_t take_byte(void) {
    uint8_t byte = link.frame_ended ? END : kiln_read_byte();
    const bool escaped = byte == ESCAPE;
    if (escaped) byte = kiln_read_byte();
    if (byte == END) {
        link.frame_ended = link.frame_short = true;
        return 0;
    }
    if (escaped) byte = byte == ESCAPED_END ? END : ESCAPE;
    link.crc = crc32_step(link.crc, byte);
    return byte;
}

static uint32_t take(unsigned bytes) {
    uint32_t value = 0;
    for (unsigned i = 0; i < bytes; i++) value |= (uint32_t)take_byte() << 8 * i;
    return value;
}

/* Each check covers what came since the one before. */
static bool take_check(void) {
    const uint32_t expected = ~link.crc;
    const bool intact = take(4) == expected && !link.frame_short;
    link.crc = ~0u;
    return intact;
}

static void put(uint32_t value, unsigned bytes) {
    for (; bytes; bytes--, value >>= 8) {
        uint8_t byte = (uint8_t)value;
        link.crc = crc32_step(link.crc, byte);
        if (byte == END || byte == ESCAPE) {
            kiln_write_byte(ESCAPE);
            byte = byte == END ? ESCAPED_END : ESCAPED_ESCAPE;
        }
        kiln_write_byte(byte);
    }
}

static void put_wide(uint64_t value) {
    put((uint32_t)value, 4);
    put((uint32_t)(value >> 32), 4);
}

static void begin_reply(enum status status, uint16_t sequence) {
    kiln_write_byte(END);
    link.crc = ~0u;
    put(VERSION, 1);
    put(status, 1);
    put(sequence, 2);
}

static void end_reply(void) {
    put(~link.crc, 4);
    kiln_write_byte(END);
}

static bool is_repeat(const struct request *request) {
    return session.open && request->sequence == session.sequence;
}

static struct kiln_base base_at(const struct kiln_target *target, uint32_t index) {
    const struct kiln_base arena = {target->arena, target->arena_size};
    return index ? target->bases[index - 1] : arena;
}

/* Those of a WRITE or a READ that was admitted. */
static uint8_t *bytes_of(const struct kiln_target *target, const struct request *request) {
    return base_at(target, request->argument >> KILN_BASE_SHIFT).start + request->argument % (1u << KILN_BASE_SHIFT);
}

static enum status admit(const struct kiln_target *target, const struct request *request) {
    if (request->version != VERSION || request->command < IDENTIFY || request->command > CALL)
        return REFUSED;
    if (request->command == IDENTIFY) return OK;
    if (!session.open || (uint16_t)(request->sequence - session.sequence) > 1) return OUT_OF_SEQUENCE;
#ifdef KILN_EXPORTED
    if (request->command == CALL) return REFUSED;
#endif
#ifndef KILN_EXPORTED
    if (request->command == CALL)
        return target->call && request->length == sizeof session.call_arguments ? OK : REFUSED;
#endif
    if (request->command != WRITE && request->command != READ) return OK;
    const uint32_t index = request->argument >> KILN_BASE_SHIFT, offset = request->argument % (1u << KILN_BASE_SHIFT);
    if (index > target->base_count) return REFUSED;
    const uint32_t size = base_at(target, index).size;
    return offset <= size && request->length <= size - offset ? OK : REFUSED;
}

/* The header has a check of its own, so that a payload can go straight to the arena. */
static enum status receive(const struct kiln_target *target, struct request *request) {
    do {
        link.crc = ~0u;
        link.frame_ended = link.frame_short = false;
        request->version = take_byte();
    } while (link.frame_ended);
    request->command = take_byte();
    request->sequence = (uint16_t)take(2);
    request->argument = take(4);
    request->length = take(4);
    if (!take_check()) return DAMAGED;

    const enum status status = admit(target, request);
    if (status != OK || is_repeat(request)) return status;
    if (request->command == WRITE) {
        uint8_t *bytes = bytes_of(target, request);
        for (uint32_t i = 0; i < request->length && !link.frame_ended; i++) bytes[i] = take_byte();
#ifndef KILN_EXPORTED
    } else if (request->command == CALL) {
        for (unsigned i = 0; i < KILN_CALL_WORDS; i++) session.call_arguments[i] = take(4);
#endif
    } else {
        return OK;
    }
    return take_check() ? OK : DAMAGED;
}

static void set_fast(const struct kiln_target *target, bool fast) {
    if (fast == link.fast || !target->fast_baud) return;
    link.fast = fast;
    target->set_fast(fast);
}

/* A host at the slow rate is heard as damage or as a frame with no end, which is how it calls us back. */
static void finish_frame(const struct kiln_target *target, bool damaged) {
    if (!damaged) take_byte();
    if (damaged || !link.frame_ended) set_fast(target, false);
    while (!link.frame_ended) take_byte();
}

static void run(const struct kiln_target *target, bool counted) {
    struct kiln_clock before, after;
    if (counted) kiln_enable_clock(true);
    kiln_read_clock(&before);
    session.run_result = target->run(target->arena, target->state);
    kiln_read_clock(&after);
    if (!counted) return;
    kiln_enable_clock(false);
    session.run_cost.instructions = after.instructions - before.instructions;
    session.run_cost.cycles = after.cycles - before.cycles;
}

static void carry_out(const struct kiln_target *target, const struct request *request) {
    if (request->command == RESET) {
        for (uint32_t index = 0; index <= target->base_count; index++) {
            const struct kiln_base base = base_at(target, index);
            for (uint32_t i = 0; i < base.size; i++) base.start[i] = (uint8_t)request->argument;
        }
        target->reset(target->state);
    } else if (request->command == RUN) {
        run(target, request->argument & 1);
#ifndef KILN_EXPORTED
        if (target->renew_guards && !target->renew_guards()) session.run_result = KILN_GUARD_BROKEN;
    } else if (request->command == CALL) {
        target->call(request->argument, session.call_arguments);
#endif
    }
    session.open = true;
    session.sequence = request->sequence;
}

static void put_identity(const struct kiln_target *target) {
    uint32_t crc = ~0u;
    uint32_t size = 0;
    for (const uint8_t *byte = target->flash; byte != target->flash_end; byte++, size++)
        crc = crc32_step(crc, *byte);
    for (unsigned i = 0; i < sizeof target->digest; i++) put(target->digest[i], 1);
    put(~crc, 4);
    put(size, 4);
    for (const char *letter = target->board; *letter; letter++) put((uint8_t)*letter, 1);
#ifdef KILN_EXPORTED
    put(0, 1);
    put(target->clock_hz, 4);
    for (const char *letter = target->library; *letter; letter++) put((uint8_t)*letter, 1);
#endif
}

static void put_counters(const struct kiln_target *target) {
    uint32_t used = 0;
    for (const uint32_t *word = target->stack; word != target->stack_end; word++)
        if (used || *word != KILN_STACK_PAINT) used += 4;
    put_wide(session.run_cost.instructions);
    put_wide(session.run_cost.cycles);
    put(used, 4);
}

static void put_result(const struct kiln_target *target, const struct request *request) {
    if (request->command == IDENTIFY) put_identity(target);
    if (request->command == RUN) put((uint32_t)session.run_result, 4);
#ifdef KILN_NPU
    if (request->command == RUN && session.run_result) {
        struct tinykiln_npu_report report;
        tinykiln_npu_last_report(&report);
        put(report.config, 4);
        put(report.status, 4);
        put(report.stream_offset, 4);
    }
#endif
    if (request->command == COUNTERS) put_counters(target);
    if (request->command == FASTER) put(target->fast_baud, 4);
    if (request->command == READ)
        for (uint32_t i = 0; i < request->length; i++) put(bytes_of(target, request)[i], 1);
}

KILN_LINKAGE void kiln_serve(const struct kiln_target *target) {
    struct request request;
    const enum status status = receive(target, &request);
    finish_frame(target, status == DAMAGED);
    if (status == OK && !is_repeat(&request)) carry_out(target, &request);
    begin_reply(status, request.sequence);
    if (status == OK) put_result(target, &request);
    end_reply();
    if (status == OK && request.command == FASTER) set_fast(target, true);
}

#ifndef KILN_EXPORTED
void kiln_report_fault(const struct kiln_target *target, const struct kiln_fault *fault) {
    begin_reply(FAULT, session.sequence);
    put(fault->pc, 4);
    put(fault->lr, 4);
    put(fault->sp, 4);
    put(fault->status, 4);
    put(fault->address, 4);
    const uint32_t *word = target->stack_end;
    for (unsigned i = 0; i < STACK_DUMP_WORDS && word != target->stack && (uintptr_t)word > fault->sp; i++)
        put(*--word, 4);
    end_reply();
}
#endif
