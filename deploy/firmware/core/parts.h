/* What the core's files share with each other. */
#ifndef RANON_PARTS_H
#define RANON_PARTS_H

#include "ranon.h"

/* text.c. All that is sent enters ranon_reply_crc. */
#define RANON_CRC_START 0xFFFFu
extern uint16_t ranon_reply_crc;
uint16_t ranon_crc(uint16_t crc, uint16_t octet);
void ranon_say(const char *text);
void ranon_say_line(const char *text);
void ranon_say_hex(uint32_t value, uint16_t digits);
void ranon_say_number(uint32_t value);
void ranon_say_figure(const char *label, uint32_t value);
void ranon_say_bracketed(const char *label, const char *text);
void ranon_say_decimal(float value);
/* These give 1 and move the cursor on, or give 0. */
uint16_t ranon_read_word(const char **cursor, const char *word);
uint16_t ranon_read_number(const char **cursor, uint32_t *value);
uint16_t ranon_read_hex(const char **cursor, uint16_t digits, uint16_t *value);

/* tensors.c. A list of tensors is one run of octets: little-endian elements, in order. */
uint32_t ranon_size(const struct ranon_tensor *list);
uint16_t ranon_peek(const struct ranon_tensor *list, uint32_t offset);
void ranon_poke(const struct ranon_tensor *list, uint32_t offset, uint16_t octet);
float ranon_value(const struct ranon_tensor *tensor, uint32_t index);

/* timing.c */
struct ranon_inference {
    const char *error; /* Null if there was none. */
    uint32_t cycles, interrupts;
};
extern uint16_t ranon_is_stuck; /* The NPU never finished, and only a reset makes it fit for use. */
uint32_t ranon_microseconds(void);
void ranon_infer(uint32_t timeout_ms, struct ranon_inference *result);

#endif
