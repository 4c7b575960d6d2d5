/* Each job starts from a reset, since the NPU may lose its registers whenever it is allowed to power down. */

enum { REG_ID = 0x00, REG_STATUS = 0x04, REG_CMD = 0x08, REG_RESET = 0x0C, REG_QBASE = 0x10, REG_QREAD = 0x18 };
enum { REG_QCONFIG = 0x1C, REG_QSIZE = 0x20, REG_PROT = 0x24, REG_CONFIG = 0x28, REG_REGIONCFG = 0x3C };
enum { REG_AXI_LIMIT = 0x40, REG_BASEP = 0x80 };
enum { REG_MEM_ATTR = 0x40, REG_AXI_SRAM = 0x50, REG_AXI_EXT = 0x54 }; /* a U85's, in place of the limits */
enum { RUNNING = 1 << 0, IRQ_RAISED = 1 << 1, IN_RESET = 1 << 3, END_REACHED = 1 << 5 };
enum { BUS_ABORT = 1 << 2, PARSE_ERROR = 1 << 4, DECODER_FAULT = 1 << 7, ECC_ERROR = 1 << 8, BRANCH_FAULT = 1 << 9 };
enum { START = 1 << 0, CLEAR_IRQ = 1 << 1, MAY_SLEEP = 1 << 2 | 1 << 3 };
enum { PRIVILEGED = 1 << 0, NON_SECURE = 1 << 1 };
enum { PRODUCT_U55, PRODUCT_U65, PRODUCT_U85 };
enum { AXI0_FIRST, AXI0_SECOND, AXI1_FIRST, AXI1_SECOND, AXI_LIMITS }; /* each port has two sets of limits */
enum { RESET_POLLS = 100000, LEAST_CYCLES_PER_POLL = 8 };

static struct tinykiln_npu_config npu;
static volatile bool interrupted;

static uint32_t get(uint32_t offset) { return *(volatile uint32_t *)(npu.base + offset); }
static void set(uint32_t offset, uint32_t value) { *(volatile uint32_t *)(npu.base + offset) = value; }
static uint32_t product(void) { return last_report.config >> 28; }

static void clean(const void *memory, size_t size) {
    if (size == 0) return;
    if (npu.clean) npu.clean(npu.context, memory, size);
    else maintain_cache(CLEAN_LINE, memory, size);
}

static void invalidate(void *memory, size_t size) {
    if (size == 0) return;
    if (npu.invalidate) npu.invalidate(npu.context, memory, size);
    else maintain_cache(INVALIDATE_LINE, memory, size);
}

void tinykiln_npu_init(const struct tinykiln_npu_config *config) {
    npu = *config;
    if (!npu.timeout_ms) npu.timeout_ms = 10000;
    if (!npu.cpu_hz) npu.cpu_hz = 1000000000;
    if (!npu.fast_memory) npu.fast_memory_size = 0;
    /* Start-up code may have zeroed it, and those lines must not be written back in the middle of a job. */
    clean(npu.fast_memory, npu.fast_memory_size);
}

void tinykiln_npu_interrupt(void) {
    if (!npu.base || !(get(REG_STATUS) & IRQ_RAISED)) return;
    interrupted = true;
    set(REG_CMD, (get(REG_CMD) & MAY_SLEEP) | CLEAR_IRQ);
    barrier();
}

static bool leaves_reset(void) {
    for (int polls = 0; polls < RESET_POLLS; polls++)
        if (!(get(REG_STATUS) & IN_RESET)) return true;
    return false;
}

/* It writes nothing, since the registers may be those of something else. */
static int identify(const struct stream *stream) {
    /* The product, the stream version and the MACs, and on a U85 the numbers of ports. */
    const uint32_t same_fields = stream->config >> 28 == PRODUCT_U85 ? 0xF00007FF : 0xF00000FF;
    const uint32_t custom_dma = 1u << 27;
    if (get(REG_ID) == UINT32_MAX) return TINYKILN_NPU_ABSENT;
    if (!leaves_reset()) return TINYKILN_NPU_RESET_FAILED; /* until then, the others read as 0 */
    const uint32_t id = get(REG_ID), config = get(REG_CONFIG);
    if (id == 0 || config == 0) return TINYKILN_NPU_ABSENT;
    last_report.config = config;
    const bool same_npu = !((config ^ stream->config) & same_fields) && !(stream->config & ~config & custom_dma);
    const bool knows_commands = id >> 28 == stream->id >> 28 && id >> 20 >= stream->id >> 20;
    return same_npu && knows_commands && product() <= PRODUCT_U85 ? TINYKILN_NPU_OK : TINYKILN_NPU_WRONG_NPU;
}

static int reset(void) {
    const uint32_t state = (npu.unprivileged ? 0 : PRIVILEGED) | (npu.non_secure ? NON_SECURE : 0);
    set(REG_RESET, state);
    if (!leaves_reset()) return TINYKILN_NPU_RESET_FAILED;
    return (get(REG_PROT) & (PRIVILEGED | NON_SECURE)) == state ? TINYKILN_NPU_OK : TINYKILN_NPU_DENIED;
}

static int set_address(uint32_t offset, const void *memory, size_t size) {
    if (size == 0) return TINYKILN_NPU_OK;
    const uint64_t address = npu.translate ? npu.translate(npu.context, memory, size) : (uintptr_t)memory;
    const uint32_t low = (uint32_t)address, high = (uint32_t)(address >> 32);
    if (high > (product() == PRODUCT_U55 ? 0 : 0xFFu)) return TINYKILN_NPU_UNREACHABLE;
    if (low % NPU_ALIGNMENT) return TINYKILN_NPU_MISALIGNED;
    set(offset, low);
    if (product() != PRODUCT_U55) set(offset + 4, high);
    return TINYKILN_NPU_OK;
}

/* The counts are of transactions that can be outstanding. A U85 calls AXI0 its SRAM port, and AXI1 its EXT port. */
static void set_limits(void) {
    if (product() == PRODUCT_U85) {
        const uint32_t on_ext = 1 << 2, bursts_of_256_bytes = 2 << 16;
        for (uint32_t i = 0; i < AXI_LIMITS; i++) set(REG_MEM_ATTR + 4 * i, i < AXI1_FIRST ? 0 : on_ext);
        set(REG_AXI_SRAM, bursts_of_256_bytes | (16 - 1) << 8 | (12 - 1));
        set(REG_AXI_EXT, bursts_of_256_bytes | (32 - 1) << 8 | (64 - 1));
        return;
    }
    const uint32_t reads = product() == PRODUCT_U65 ? 64 : 32, writes = reads / 2;
    for (uint32_t i = 0; i < AXI_LIMITS; i++) set(REG_AXI_LIMIT + 4 * i, (writes - 1) << 24 | (reads - 1) << 16);
}

static void set_ports(const struct tinykiln_npu_job *job) {
    const bool in_sram = job->flags & WEIGHTS_IN_SRAM;
    const uint32_t weights = in_sram ? AXI0_SECOND : AXI1_SECOND;
    const uint32_t scratch = job->flags & SCRATCH_ON_AXI1 ? AXI1_FIRST : AXI0_FIRST;
    const uint32_t fast = job->fast_size ? (uint32_t)AXI0_SECOND : scratch;
    set(REG_QCONFIG, in_sram ? AXI0_SECOND : AXI1_FIRST);
    set(REG_REGIONCFG, weights << 2 * WEIGHTS | scratch << 2 * SCRATCH | fast << 2 * FAST);
}

static int load(const struct tinykiln_npu_job *job, const struct stream *stream, void *scratch) {
    int status = reset();
    if (status) return status;
    set(REG_CMD, 0); /* keeps the clock and the power on */
    set_limits();
    set_ports(job);
    set(REG_QSIZE, stream->size);
    status = set_address(REG_QBASE, stream->commands, stream->size);
    if (!status) status = set_address(REG_BASEP + 8 * WEIGHTS, job_part(job, job->weights_offset), job->weights_size);
    if (!status) status = set_address(REG_BASEP + 8 * SCRATCH, scratch, job->scratch_size);
    if (status) return status;
    if (job->fast_size) return set_address(REG_BASEP + 8 * FAST, npu.fast_memory, job->fast_size);
    return set_address(REG_BASEP + 8 * FAST, scratch, job->scratch_size);
}

static bool has_stopped(void) {
    const uint32_t status = last_report.status = get(REG_STATUS);
    if (status & (BUS_ABORT | PARSE_ERROR | DECODER_FAULT | ECC_ERROR | BRANCH_FAULT)) return true;
    return !(status & RUNNING) && (status & (IRQ_RAISED | END_REACHED) || interrupted);
}

/* The registers decide, so a wake-up that is left over from an earlier job does no harm. */
static bool stops_in_time(void) {
    if (npu.wait) {
        while (npu.wait(npu.context, npu.timeout_ms))
            if (has_stopped()) return true;
        return has_stopped();
    }
    const uint32_t polls_per_ms = npu.cpu_hz / (1000 * LEAST_CYCLES_PER_POLL) + 1;
    for (uint32_t ms = 0; ms < npu.timeout_ms; ms++)
        for (uint32_t polls = 0; polls < polls_per_ms; polls++)
            if (has_stopped()) return true;
    return false;
}

static int outcome(uint32_t status) {
    if (status & BUS_ABORT) return TINYKILN_NPU_BUS_FAULT;
    if (status & (PARSE_ERROR | BRANCH_FAULT)) return TINYKILN_NPU_BAD_COMMAND;
    if (status & DECODER_FAULT) return TINYKILN_NPU_BAD_WEIGHTS;
    if (status & ECC_ERROR) return TINYKILN_NPU_ECC_FAULT;
    return status & END_REACHED ? TINYKILN_NPU_OK : TINYKILN_NPU_STOPPED_EARLY;
}

static int execute(const struct tinykiln_npu_job *job, const struct stream *stream, void *scratch) {
    if (!npu.constants_in_rom) {
        clean(stream->commands, stream->size);
        clean(job_part(job, job->weights_offset), job->weights_size);
    }
    clean(scratch, whole_lines(job->scratch_size));
    interrupted = false;
    barrier();
    set(REG_CMD, START);
    const int status = stops_in_time() ? outcome(last_report.status) : TINYKILN_NPU_TIMEOUT;
    last_report.stream_offset = get(REG_QREAD);
    if (status) (void)reset(); /* first, so that it writes no more */
    barrier();
    invalidate(scratch, whole_lines(job->scratch_size));
    return status;
}

static int run_locked(const struct tinykiln_npu_job *job, void *scratch) {
    struct stream stream = {NULL, 0, 0, 0};
    last_report.config = last_report.status = last_report.stream_offset = 0;
    int status = read_job(job, scratch, &stream);
    if (!status) status = identify(&stream);
    if (status) return status;
    if (job->fast_size > npu.fast_memory_size) return TINYKILN_NPU_NO_FAST_MEMORY;
    status = load(job, &stream, scratch);
    if (!status) status = execute(job, &stream, scratch);
    set(REG_CMD, CLEAR_IRQ | MAY_SLEEP);
    return status;
}

int tinykiln_npu_run(const struct tinykiln_npu_job *job, void *scratch) {
    if (!npu.base) return TINYKILN_NPU_NOT_INITIALIZED;
    if (npu.lock) npu.lock(npu.context);
    const int status = run_locked(job, scratch);
    if (npu.unlock) npu.unlock(npu.context);
    return status;
}
