/* Reset and fault handling for every Cortex-M. The build defines TARGET_*, and link.ld names the memory. */
#include "agent.h"
#include "driver.h"

#define CCR REGISTER(0xE000ED14)
#define CFSR REGISTER(0xE000ED28)
#define BFAR REGISTER(0xE000ED38)
#define CPACR REGISTER(0xE000ED88)

enum { FRAME_LR = 5, FRAME_PC = 6, FRAME_WORDS = 8, FPU_FRAME_WORDS = 26, RETURN_WITHOUT_FPU = 1 << 4 };

extern const uint8_t kiln_flash[], kiln_flash_end[];
extern const uint32_t kiln_data_load[], kiln_code_load[];
extern uint32_t kiln_code[], kiln_code_end[];
extern uint32_t kiln_stack[], kiln_stack_end[], kiln_data[], kiln_data_end[], kiln_bss_end[];
extern uint8_t kiln_state[], kiln_arena[];
extern const struct kiln_base kiln_bases[];

void TARGET_RESET(void *state);
int TARGET_RUN(void *arena, void *state);
bool kiln_renew_guards(void);
void kiln_start_npu(void);
void kiln_open_link(void);

static void set_fast(bool fast) { kiln_set_baud(fast ? FAST_BAUD : BAUD); }

/* Under the AAPCS, a function ignores the arguments that it does not take. */
static void call(uint32_t address, const uint32_t *a) {
    typedef void kernel(uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t, uint32_t);
    ((kernel *)(address | 1))(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7]);
}

static const struct kiln_target target = {
    .board = (const char[]){TARGET_BOARD, 0},
    .digest = {TARGET_DIGEST},
    .reset = TARGET_RESET,
    .run = TARGET_RUN,
    .arena = kiln_arena,
    .arena_size = TARGET_ARENA_SIZE,
    .state = kiln_state,
#if TARGET_BASES
    .bases = kiln_bases,
    .base_count = TARGET_BASES,
#endif
    .flash = kiln_flash,
    .flash_end = kiln_flash_end,
    .stack = kiln_stack,
    .stack_end = kiln_stack_end,
    .fast_baud = FAST_BAUD == BAUD ? 0 : FAST_BAUD,
    .set_fast = set_fast,
#if TARGET_GUARDS
    .renew_guards = kiln_renew_guards,
#endif
    .call = call,
};

__attribute__((weak)) void kiln_leave_reset(void) {}
__attribute__((weak)) void kiln_prepare_board(void) {}
__attribute__((weak)) void kiln_on_tick(void) {}
#if FAST_BAUD == BAUD
__attribute__((weak)) void kiln_set_baud(uint32_t baud) { (void)baud; }
#endif

/* Out of line, so that no FPU register is touched before the FPU is on. */
__attribute__((noinline, noreturn)) static void start(void) {
    uint32_t *sp;
    __asm__ volatile("mov %0, sp" : "=r"(sp));
    for (volatile uint32_t *word = kiln_stack; word < sp; word++) *word = KILN_STACK_PAINT;
    const uint32_t *initial = kiln_data_load;
    for (uint32_t *word = kiln_data; word != kiln_data_end; word++) *word = *initial++;
    for (uint32_t *word = kiln_data_end; word != kiln_bss_end; word++) *word = 0;
    kiln_prepare_board();
#if TARGET_HOT_CODE /* before the driver turns the caches on */
    initial = kiln_code_load;
    for (volatile uint32_t *word = kiln_code; word != kiln_code_end; word++) *word = *initial++;
    __asm__ volatile("dsb\n isb" ::: "memory");
#endif
    kiln_start_board();
#if TARGET_GUARDS
    kiln_renew_guards();
#endif
#ifdef KILN_PROBE_LINK
    kiln_open_link();
#endif
#ifdef KILN_NPU
    kiln_start_npu();
#endif
    for (;;) kiln_serve(&target);
}

__attribute__((noreturn)) void kiln_on_reset(void) {
    __asm__ volatile("cpsid i");
    kiln_leave_reset();
#if defined __ARM_FP || defined __ARM_FEATURE_MVE
    CPACR |= 0xF << 20;
#endif
#ifdef __ARM_ARCH_8_1M_MAIN__
    CCR |= 1 << 19; /* low-overhead loops */
#endif
    __asm__ volatile("dsb\n isb" ::: "memory");
    start();
}

__attribute__((used, noreturn)) static void report_fault(const uint32_t *frame, uint32_t exception_return) {
    struct kiln_fault fault = {.sp = (uintptr_t)frame};
    if (frame >= kiln_stack && frame <= kiln_stack_end - FRAME_WORDS) {
        fault.pc = frame[FRAME_PC];
        fault.lr = frame[FRAME_LR];
        fault.sp += 4 * (exception_return & RETURN_WITHOUT_FPU ? FRAME_WORDS : FPU_FRAME_WORDS);
    }
#if __ARM_ARCH_ISA_THUMB == 2
    fault.status = CFSR;
    fault.address = BFAR;
#endif
    kiln_report_fault(&target, &fault);
    for (;;) __asm__ volatile("wfi");
}

/* The stack may be what broke, and it is evidence, so the report runs on top of the arena. */
__attribute__((naked)) static void on_fault(void) {
    __asm__ volatile(
        "mov r0, sp\n"
        "mov r1, lr\n"
        "ldr r2, =kiln_ram_end\n"
        "mov sp, r2\n"
        "bl report_fault\n"
        ".ltorg");
}

/* No other fault is enabled, so each escalates to HardFault. An NXP boot ROM takes the zeros for a plain image. */
__attribute__((section(".vectors"), used)) void (*const kiln_vectors[])(void) = {
    (void (*)(void))kiln_stack_end, kiln_on_reset, on_fault /* NMI */, on_fault /* HardFault */, [15] = kiln_on_tick};
