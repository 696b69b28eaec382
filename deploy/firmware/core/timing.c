/* Runs the model once, against the chip's own clock. */
#include "parts.h"

uint16_t ranon_is_stuck;
static volatile uint32_t interrupts;

void ranon_npu_interrupt(void)
{
    interrupts++;
    ranon_model_continue();
}

/* Right for as long as it is asked once in each turn of the cycle counter. */
uint32_t ranon_microseconds(void)
{
    static uint32_t counted_cycles, microseconds;
    uint32_t each = ranon_port_clock_hz / UINT32_C(1000000);
    uint32_t passed = (ranon_port_cycles() - counted_cycles) / each;
    counted_cycles += passed * each;
    return microseconds += passed;
}

void ranon_infer(uint32_t timeout_ms, struct ranon_inference *result)
{
    uint32_t cycles_a_ms = ranon_port_clock_hz / 1000u, before = interrupts;
    ranon_port_guard_start();
    uint32_t start = ranon_port_cycles(), waited_until = start;
    int32_t status = ranon_model_start();
    /* An NPU build returns as soon as its first layer is under way. */
    while (!status && timeout_ms && !ranon_model_finished()) {
        if (ranon_port_cycles() - waited_until >= cycles_a_ms) {
            waited_until += cycles_a_ms;
            timeout_ms--;
        }
    }
    result->cycles = ranon_port_cycles() - start;
    result->interrupts = interrupts - before;
    result->error = 0;
    if (status) {
        result->error = "model failed";
    } else if (!ranon_model_finished()) {
        result->error = "npu timeout";
        ranon_is_stuck = 1;
    } else if (ranon_port_guard_expired()) {
        result->error = "timer wrapped";
    }
}
