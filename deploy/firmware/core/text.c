/* Reads and writes the protocol's text, with no C library: printf would be larger than many a model. */
#include "parts.h"

#define LARGEST_DECIMAL 4.0e9f

uint16_t ranon_reply_crc;

/* CRC-16/CCITT-FALSE */
uint16_t ranon_crc(uint16_t crc, uint16_t octet)
{
    uint32_t state = crc ^ ((uint32_t)(octet & 0xFFu) << 8);
    for (uint16_t bit = 0; bit < 8; bit++)
        state = (state << 1) ^ ((state & 0x8000u) ? 0x1021u : 0u);
    return (uint16_t)(state & 0xFFFFu);
}

static void send(char character)
{
    uint16_t octet = (uint16_t)((uint16_t)character & 0xFFu);
    ranon_reply_crc = ranon_crc(ranon_reply_crc, octet);
    ranon_port_send(octet);
}

void ranon_say(const char *text)
{
    while (*text)
        send(*text++);
}

void ranon_say_line(const char *text)
{
    ranon_say(text);
    ranon_say("\r\n");
}

void ranon_say_hex(uint32_t value, uint16_t digits)
{
    while (digits--)
        send("0123456789abcdef"[(value >> (4u * digits)) & 0xFu]);
}

void ranon_say_number(uint32_t value)
{
    uint32_t place = 1;
    while (value / place >= 10)
        place *= 10;
    for (; place; place /= 10)
        ranon_say_hex(value / place % 10, 1);
}

void ranon_say_figure(const char *label, uint32_t value)
{
    ranon_say(label);
    ranon_say_number(value);
    ranon_say_line("");
}

void ranon_say_bracketed(const char *label, const char *text)
{
    ranon_say(label);
    ranon_say("[");
    ranon_say(text);
    ranon_say_line("]");
}

void ranon_say_decimal(float value)
{
    if (value < 0) {
        ranon_say("-");
        value = -value;
    }
    if (!(value < LARGEST_DECIMAL)) {
        ranon_say(value > 0 ? "inf" : "nan");
        return;
    }
    uint32_t whole = (uint32_t)value;
    uint32_t thousandths = (uint32_t)((value - (float)whole) * 1000.0f + 0.5f);
    ranon_say_number(whole + thousandths / 1000);
    ranon_say(".");
    for (uint32_t place = 100; place; place /= 10)
        ranon_say_hex(thousandths / place % 10, 1);
}

static const char *past_spaces(const char *text)
{
    while (*text == ' ')
        text++;
    return text;
}

uint16_t ranon_read_word(const char **cursor, const char *word)
{
    const char *text = past_spaces(*cursor);
    while (*word)
        if (*text++ != *word++)
            return 0;
    if (*text && *text != ' ')
        return 0;
    *cursor = past_spaces(text);
    return 1;
}

uint16_t ranon_read_number(const char **cursor, uint32_t *value)
{
    const char *text = *cursor;
    uint32_t number = 0;
    for (; *text >= '0' && *text <= '9'; text++) {
        uint32_t digit = (uint32_t)(*text - '0');
        if (number > (UINT32_MAX - digit) / 10)
            return 0;
        number = number * 10 + digit;
    }
    if (text == *cursor || (*text && *text != ' '))
        return 0;
    *value = number;
    *cursor = past_spaces(text);
    return 1;
}

uint16_t ranon_read_hex(const char **cursor, uint16_t digits, uint16_t *value)
{
    const char *text = *cursor;
    uint32_t number = 0;
    for (; digits; digits--, text++) {
        if (*text >= '0' && *text <= '9')
            number = number * 16 + (uint32_t)(*text - '0');
        else if (*text >= 'a' && *text <= 'f')
            number = number * 16 + (uint32_t)(*text - 'a' + 10);
        else if (*text >= 'A' && *text <= 'F')
            number = number * 16 + (uint32_t)(*text - 'A' + 10);
        else
            return 0;
    }
    *value = (uint16_t)number;
    *cursor = text;
    return 1;
}
