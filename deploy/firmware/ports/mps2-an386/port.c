/* The Cortex-M4 that `qemu-system-arm -M mps2-an386` emulates. It has no NPU: a model may play one on line 31. */
#include "ranon.h"

struct uart {
    volatile uint32_t data, state, control, interrupts, divider;
};
struct timer {
    volatile uint32_t control, value, reload, expired;
};

#define UART ((struct uart *)0x40004000)
#define CLOCK ((struct timer *)0x40000000)
#define GUARD ((struct timer *)0x40001000)
#define NVIC_ENABLE (*(volatile uint32_t *)0xE000E100)
#define COPROCESSORS (*(volatile uint32_t *)0xE000ED88)

enum { FPU_ON = 0xF << 20 };
enum { TX_FULL = 1, RX_FULL = 2 };
enum { TX_ON = 1, RX_ON = 2, RX_INTERRUPT_ON = 8 };
enum { TIMER_ON = 1, TIMER_FLAG_ON = 8 };
enum { FIRST_LINE = 16, RX_LINE = 0, NPU_LINE = 31 };

const char ranon_port_chip[] = "mps2-an386";
const uint16_t ranon_port_is_emulated = 1;
const uint32_t ranon_port_clock_hz = 25000000;

extern uint32_t data_load[], data_start[], data_end[], bss_end[], stack_top[];
int main(void);

void reset(void)
{
    const uint32_t *stored = data_load;
    for (volatile uint32_t *word = data_start; word < bss_end; word++)
        *word = word < data_end ? *stored++ : 0;
    COPROCESSORS |= FPU_ON;
    main();
}

static void halt(void)
{
    for (;;)
        __asm__ volatile("wfi");
}

static void received(void)
{
    UART->interrupts = RX_FULL;
}

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    (void (*)(void))stack_top, reset, halt, halt,
    [FIRST_LINE + RX_LINE] = received, [FIRST_LINE + NPU_LINE] = ranon_npu_interrupt,
};

static void start_timer(struct timer *timer)
{
    timer->reload = timer->value = UINT32_MAX;
    timer->expired = 1;
    timer->control = TIMER_ON | TIMER_FLAG_ON;
}

void ranon_port_init(void)
{
    UART->divider = ranon_port_clock_hz / 115200;
    UART->control = TX_ON | RX_ON | RX_INTERRUPT_ON;
    (void)UART->data; /* Only a read makes qemu look for input again. */
    NVIC_ENABLE = 1u << RX_LINE;
    start_timer(CLOCK);
}

/* It sleeps, since an emulator that polls takes a whole core of its host. */
uint16_t ranon_port_receive(void)
{
    while (!(UART->state & RX_FULL)) {
        __asm__ volatile("cpsid i");
        if (!(UART->state & RX_FULL))
            __asm__ volatile("wfi");
        __asm__ volatile("cpsie i");
    }
    return (uint16_t)UART->data;
}

void ranon_port_send(uint16_t octet)
{
    UART->data = octet;
    while (UART->state & TX_FULL) {
    }
}

uint32_t ranon_port_cycles(void)
{
    return ~CLOCK->value;
}

void ranon_port_guard_start(void)
{
    start_timer(GUARD);
}

uint16_t ranon_port_guard_expired(void)
{
    return GUARD->expired & 1;
}

void ranon_port_enable_npu(void)
{
    NVIC_ENABLE = 1u << NPU_LINE;
}
