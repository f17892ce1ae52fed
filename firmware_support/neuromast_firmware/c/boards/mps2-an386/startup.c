/* Reset, and the few C library functions that a compiler may call. Build it with -ffreestanding. */
#include <stddef.h>
#include <stdint.h>

#define CPACR (*(volatile uint32_t *)0xe000ed88u)
#define FPU_FULL_ACCESS (0xfu << 20)

typedef uint32_t __attribute__((may_alias)) word;

extern uint8_t bss_start[], bss_end[], stack_top[];
int main(void);

void *memcpy(void *restrict to, const void *restrict from, size_t count) {
    size_t done = 0;
    if (!(((uintptr_t)to | (uintptr_t)from) & 3))
        for (; done + 4 <= count; done += 4)
            ((word *)to)[done / 4] = ((const word *)from)[done / 4];
    for (; done < count; done++) ((uint8_t *)to)[done] = ((const uint8_t *)from)[done];
    return to;
}

void *memset(void *to, int value, size_t count) {
    size_t done = 0;
    for (; !((uintptr_t)to & 3) && done + 32 <= count; done += 32) {
        word *at = (word *)to + done / 4;
        at[0] = at[1] = at[2] = at[3] = at[4] = at[5] = at[6] = at[7] =
            (uint8_t)value * 0x01010101u;
    }
    for (; done < count; done++) ((uint8_t *)to)[done] = (uint8_t)value;
    return to;
}

/* Clang calls them by the names of Arm's run-time ABI. */
#define ABI_FUNCTIONS(alignment)                                                    \
    void __aeabi_memcpy##alignment(void *to, const void *from, size_t count) {      \
        memcpy(to, from, count);                                                    \
    }                                                                               \
    void __aeabi_memset##alignment(void *to, size_t count, int value) {             \
        memset(to, value, count);                                                   \
    }                                                                               \
    void __aeabi_memclr##alignment(void *to, size_t count) { memset(to, 0, count); }
ABI_FUNCTIONS()
ABI_FUNCTIONS(4)
ABI_FUNCTIONS(8)

static void halt(void) {
    for (;;) __asm__ volatile("wfi");
}

void reset(void) {
    CPACR |= FPU_FULL_ACCESS;
    __asm__ volatile("dsb\nisb" ::: "memory");
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    main();
    halt();
}

__attribute__((section(".vectors"), used)) static const struct {
    uint8_t *stack;
    void (*handlers[3])(void); /* reset, NMI, hard fault */
} vectors = {stack_top, {reset, halt, halt}};
