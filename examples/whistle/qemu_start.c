/* All that QEMU's mps2-an386 needs before newlib's own start-up code. */
#include <stdint.h>

#define CPACR (*(volatile uint32_t *)0xE000ED88)
#define FPU_ACCESS (0xFu << 20)

void _start(void);

static void reset(void) {
    CPACR |= FPU_ACCESS;
    __asm__ volatile("dsb\n isb");
    _start();
}

__attribute__((used, section(".vectors"))) static const struct {
    uint32_t stack;
    void (*reset)(void);
} vectors = {0x00400000, reset};
