/* Start-up for QEMU's MPS2 and MPS3 boards. main's result becomes QEMU's exit status. */
#include <stdint.h>

extern uint32_t data_load[], data_start[], data_end[], bss_start[], bss_end[], handler_stack_top[];
int main(void);

static void leave(uint32_t status) {
    const uint32_t block[2] = {0x20026, status};
    register uint32_t call __asm__("r0") = 0x20; /* semihosting's SYS_EXIT_EXTENDED */
    register const uint32_t *argument __asm__("r1") = block;
    __asm__ volatile("bkpt 0xab" : "+r"(call) : "r"(argument) : "memory");
}

static void fault(void) { leave(99); }
void tick(void) __attribute__((weak, alias("fault")));

__attribute__((used)) void start(void) {
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xFu << 20;
    __asm__ volatile("dsb\nisb");
#endif
    for (volatile uint32_t *word = data_start; word < data_end; word++) *word = data_load[word - data_start];
    for (volatile uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    leave((uint32_t)main());
}

/* main runs on the process stack, as a task of an RTOS does. */
__attribute__((naked)) void reset(void) {
    __asm__("ldr r0, =task_stack_top\nmsr psp, r0\nmovs r0, #2\nmsr control, r0\nisb\nbl start\n.ltorg");
}

__attribute__((used, section(".vectors"))) static void *const vectors[16] = {
    handler_stack_top, (void *)reset, (void *)fault, (void *)fault, [15] = (void *)tick};
