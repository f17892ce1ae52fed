/* Reference firmware for Arm's MPS2 AN386, a Cortex-M4F: samples in and fixes out on UART 0.
 * To port it, replace the UART's two functions. */
#include "../../neuromast.h"

typedef struct {
    volatile uint32_t data, state, control, interrupts, divider;
} uart;

#define UART ((uart *)0x40004000u)
#define NVIC_ENABLE (*(volatile uint32_t *)0xe000e100u)
#define NVIC_CLEAR_PENDING (*(volatile uint32_t *)0xe000e280u)

enum { TX_FULL = 1, RX_FULL = 2 };
enum { TX_ENABLE = 1, RX_ENABLE = 2, RX_INTERRUPT_ENABLE = 8 };
enum { RX_INTERRUPT = 2, RX_IRQ = 1 };

nm_link board_link;

static void send(void *context, const uint8_t *bytes, size_t count) {
    (void)context;
    for (size_t i = 0; i < count; i++) {
        while (UART->state & TX_FULL) {}
        UART->data = bytes[i];
    }
}

/* Interrupts stay masked: a pending one only ends the sleep. */
static uint8_t receive(void) {
    while (!(UART->state & RX_FULL)) {
        UART->interrupts = RX_INTERRUPT;
        NVIC_CLEAR_PENDING = RX_IRQ;
        if (!(UART->state & RX_FULL)) __asm__ volatile("wfi");
    }
    return (uint8_t)UART->data;
}

int main(void) {
    /* Firmware that fails its self-test stays silent, and never gives a wrong fix. */
    if (nm_self_test(&board_link.state) != NM_OK) return 1;
    __asm__ volatile("cpsid i");
    UART->divider = 16;
    UART->control = TX_ENABLE | RX_ENABLE | RX_INTERRUPT_ENABLE;
    (void)UART->data; /* drops a byte from before the boot */
    NVIC_ENABLE = RX_IRQ;
    nm_link_init(&board_link, send, NULL);
    for (;;) {
        uint8_t byte = receive();
        nm_link_feed(&board_link, &byte, 1);
    }
}
