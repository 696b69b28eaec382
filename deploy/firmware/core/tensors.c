/* Tensors as octets on the wire, whatever their elements take in memory. */
#include "parts.h"

union word {
    uint32_t bits;
    float real;
};

static uint32_t octets_in(enum ranon_type type)
{
    return type == RANON_INT8 || type == RANON_UINT8 ? 1u : type == RANON_INT16 ? 2u : 4u;
}

/* A cell may be wider than the value in it, so the sign is extended by arithmetic and never by a cast. */
static int32_t with_sign(uint32_t bits, uint32_t sign)
{
    int32_t magnitude = (int32_t)(bits & (sign - 1));
    return bits & sign ? magnitude - (int32_t)(sign - 1) - 1 : magnitude;
}

static uint32_t load(const struct ranon_tensor *tensor, uint32_t index)
{
    union word word;
    switch (tensor->type) {
    case RANON_INT8:
    case RANON_UINT8:
        return ((unsigned RANON_CELL *)tensor->data)[index] & 0xFFu;
    case RANON_INT16:
        return (uint32_t)((int16_t *)tensor->data)[index] & 0xFFFFu;
    case RANON_INT32:
        return (uint32_t)((int32_t *)tensor->data)[index];
    default:
        word.real = ((float *)tensor->data)[index];
        return word.bits;
    }
}

static void store(const struct ranon_tensor *tensor, uint32_t index, uint32_t bits)
{
    union word word;
    switch (tensor->type) {
    case RANON_INT8:
        ((signed RANON_CELL *)tensor->data)[index] = (signed RANON_CELL)with_sign(bits, 0x80u);
        break;
    case RANON_UINT8:
        ((unsigned RANON_CELL *)tensor->data)[index] = (unsigned RANON_CELL)bits;
        break;
    case RANON_INT16:
        ((int16_t *)tensor->data)[index] = (int16_t)with_sign(bits, 0x8000u);
        break;
    case RANON_INT32:
        ((int32_t *)tensor->data)[index] = with_sign(bits, UINT32_C(0x80000000));
        break;
    default:
        word.bits = bits;
        ((float *)tensor->data)[index] = word.real;
    }
}

uint32_t ranon_size(const struct ranon_tensor *list)
{
    uint32_t size = 0;
    for (; list->data; list++)
        size += list->count * octets_in(list->type);
    return size;
}

/* Leaves in `offset` the place within the tensor that it gives. */
static const struct ranon_tensor *holding(const struct ranon_tensor *list, uint32_t *offset)
{
    for (; *offset >= list->count * octets_in(list->type); list++)
        *offset -= list->count * octets_in(list->type);
    return list;
}

uint16_t ranon_peek(const struct ranon_tensor *list, uint32_t offset)
{
    const struct ranon_tensor *tensor = holding(list, &offset);
    uint32_t width = octets_in(tensor->type);
    return (uint16_t)((load(tensor, offset / width) >> (offset % width * 8)) & 0xFFu);
}

void ranon_poke(const struct ranon_tensor *list, uint32_t offset, uint16_t octet)
{
    const struct ranon_tensor *tensor = holding(list, &offset);
    uint32_t width = octets_in(tensor->type), shift = offset % width * 8;
    uint32_t others = load(tensor, offset / width) & ~(UINT32_C(0xFF) << shift);
    store(tensor, offset / width, others | ((uint32_t)octet << shift));
}

float ranon_value(const struct ranon_tensor *tensor, uint32_t index)
{
    union word word;
    word.bits = load(tensor, index);
    if (tensor->type == RANON_FLOAT32)
        return word.real;
    if (tensor->type == RANON_UINT8)
        return (float)word.bits;
    return (float)with_sign(word.bits, UINT32_C(1) << (octets_in(tensor->type) * 8 - 1));
}
