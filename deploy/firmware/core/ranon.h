/* The firmware core, and what it needs from a port and from a model. ../README.md gives the protocol.
 *
 * On a C28x, char and int are both 16 bits wide and there is no uint8_t. So the core holds an octet in the
 * low bits of a wider type, never looks at memory as bytes, and counts in uint32_t.
 */
#ifndef RANON_H
#define RANON_H

#include <stdint.h>

#define RANON_PROTOCOL 1

/* What the model's compiler keeps an 8-bit value in. */
#ifndef RANON_CELL
#define RANON_CELL char
#endif

/* The port. */
extern const char ranon_port_chip[];
extern const uint16_t ranon_port_is_emulated;
extern const uint32_t ranon_port_clock_hz; /* A whole number of megahertz. */
void ranon_port_init(void);
uint16_t ranon_port_receive(void); /* Waits for an octet. Higher bits are ignored. */
void ranon_port_send(uint16_t octet); /* Returns once it has left, so that sending never overlaps timing. */
uint32_t ranon_port_cycles(void); /* Counts up, and wraps at 2^32. */
void ranon_port_guard_start(void);
uint16_t ranon_port_guard_expired(void); /* 2^32 cycles have passed since the guard was started. */
void ranon_port_enable_npu(void); /* From now on, each NPU interrupt calls ranon_npu_interrupt. */

/* The model. */
enum ranon_type { RANON_INT8, RANON_UINT8, RANON_INT16, RANON_INT32, RANON_FLOAT32 };

struct ranon_tensor {
    void *data; /* Null ends a list. */
    uint32_t count;
    enum ranon_type type;
};

extern const struct ranon_tensor ranon_model_inputs[], ranon_model_outputs[];
extern const char ranon_model_hash[];
extern const uint16_t ranon_model_counts_interrupts;
void ranon_model_init(void);
int32_t ranon_model_start(void); /* 0 unless it failed. */
void ranon_model_continue(void); /* Acknowledges an NPU interrupt, and starts the next layer. */
uint16_t ranon_model_finished(void);

/* The core. */
void ranon_boot(void);
void ranon_take(uint16_t octet);
void ranon_npu_interrupt(void);

#endif
