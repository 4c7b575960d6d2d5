/* The Ethos-U driver of tinykiln. Build tinykiln_npu.c into the firmware once: every model shares it.
 * It drives a U55, a U65 or a U85. It is C99 with no heap, and this header works from C++. */
#ifndef TINYKILN_NPU_H
#define TINYKILN_NPU_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a model's run function returns. */
enum tinykiln_npu_status {
    TINYKILN_NPU_OK = 0,
    /* The job was not started. */
    TINYKILN_NPU_NOT_INITIALIZED = 101,
    TINYKILN_NPU_ABSENT = 102,
    TINYKILN_NPU_WRONG_NPU = 103,
    TINYKILN_NPU_RESET_FAILED = 104,
    TINYKILN_NPU_DENIED = 105,
    TINYKILN_NPU_NO_FAST_MEMORY = 106,
    TINYKILN_NPU_MISALIGNED = 107,
    TINYKILN_NPU_UNREACHABLE = 108,
    TINYKILN_NPU_BAD_JOB = 109,
    /* The job failed. The NPU has been reset, and can take the next one. */
    TINYKILN_NPU_TIMEOUT = 120,
    TINYKILN_NPU_BUS_FAULT = 121,
    TINYKILN_NPU_BAD_COMMAND = 122,
    TINYKILN_NPU_BAD_WEIGHTS = 123,
    TINYKILN_NPU_ECC_FAULT = 124,
    TINYKILN_NPU_STOPPED_EARLY = 125,
    TINYKILN_NPU_ARM_DRIVER_FAILED = 126
};

/* A sentence for any status, in static memory. */
const char *tinykiln_npu_status_text(int status);

/* The NPU's CONFIG, STATUS and QREAD registers as the last job left them, or 0 where they are unknown. */
struct tinykiln_npu_report {
    uint32_t config, status, stream_offset;
};

void tinykiln_npu_last_report(struct tinykiln_npu_report *report);

/* A part of a model that runs on the NPU. It lies in the model's constants, and offsets count from it. */
struct tinykiln_npu_job {
    uint32_t version;
    uint32_t payload_offset, payload_size;
    uint32_t weights_offset, weights_size;
    uint32_t scratch_size, fast_size;
    uint32_t flags;
};

/* A model's run function calls this. */
int tinykiln_npu_run(const struct tinykiln_npu_job *job, void *scratch);

/* The rest is not defined with `--npu-driver arm`, where the application sets up Arm's driver instead. */

#define TINYKILN_NPU_NO_ADDRESS UINT64_MAX

/* Only `base` is required. Leave the rest zero for bare metal in the secure, privileged state. */
struct tinykiln_npu_config {
    uintptr_t base; /* of the registers */

    /* For a Dedicated_Sram memory mode. It is the NPU's alone, and aligned to 32 bytes. */
    void *fast_memory;
    size_t fast_memory_size;

    uint32_t timeout_ms; /* for one job; 10,000 by default */
    uint32_t cpu_hz;     /* lets polling tell the time; 1 GHz by default */
    bool non_secure, unprivileged;
    bool constants_in_rom; /* the CPU never wrote them, so they need no cleaning from its cache */

    void *context; /* each hook gets it */

    /* The address at which the NPU sees this memory, or TINYKILN_NPU_NO_ADDRESS. By default the same one. */
    uint64_t (*translate)(void *context, const void *memory, size_t size);

    /* By default these maintain a Cortex-M's data cache if it is on, which takes the privileged state. */
    void (*clean)(void *context, const void *memory, size_t size);
    void (*invalidate)(void *context, void *memory, size_t size);

    /* Sleep until the NPU's interrupt, and return false if the time ran out. By default the driver polls. */
    bool (*wait)(void *context, uint32_t timeout_ms);

    /* Held for each job. They are needed if more than one task runs models. */
    void (*lock)(void *context);
    void (*unlock)(void *context);
};

/* Call it before any model runs. It copies the configuration, and does not touch the NPU. */
void tinykiln_npu_init(const struct tinykiln_npu_config *config);

/* If the NPU's interrupt is enabled, its handler calls this, and then wakes the `wait` hook. */
void tinykiln_npu_interrupt(void);

#ifdef __cplusplus
}
#endif

#endif
