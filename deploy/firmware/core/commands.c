/* MLPerf Tiny's commands, and ours. Each function gives the text of an error, or null. */
#include "parts.h"

#define LONGEST_COMMAND 80
#define CHECKSUM_LENGTH 5 /* A star and four digits. */
#define USUAL_TIMEOUT_MS UINT32_C(10000)

static char command[LONGEST_COMMAND + 1];
static uint16_t length, is_too_long;
/* How much of the input has come, and how much `db load` announced. A reset clears both. */
static uint32_t filled, announced;
static uint16_t has_output;

static const char *fill(uint32_t offset, uint32_t limit, const char *hex)
{
    uint16_t octet;
    uint32_t end = offset;
    for (const char *text = hex; *text; end++)
        if (!ranon_read_hex(&text, 2, &octet))
            return "bad hex";
    if (end > limit)
        return "too much input";
    while (ranon_read_hex(&hex, 2, &octet))
        ranon_poke(ranon_model_inputs, offset++, octet);
    filled = end;
    return 0;
}

static const char *db(const char *rest)
{
    uint32_t size;
    if (ranon_read_word(&rest, "load")) {
        if (!ranon_read_number(&rest, &size) || !size || size > ranon_size(ranon_model_inputs))
            return "bad size";
        announced = size;
        filled = 0;
        ranon_say("m-[Expecting ");
        ranon_say_number(size);
        ranon_say_line(" bytes]");
        return 0;
    }
    if (ranon_read_word(&rest, "print")) {
        for (uint32_t offset = 0; offset < filled; offset++) {
            ranon_say(offset % 8 ? "-" : "m-buffer-");
            ranon_say_hex(ranon_peek(ranon_model_inputs, offset), 2);
            if (offset % 8 == 7 || offset + 1 == filled)
                ranon_say_line("");
        }
        return 0;
    }
    const char *error = fill(filled, announced, rest);
    if (!error && filled == announced)
        ranon_say_line("m-load-done");
    return error;
}

static const char *results(void)
{
    const char *separator = "";
    ranon_say("m-results-[");
    for (const struct ranon_tensor *tensor = ranon_model_outputs; tensor->data; tensor++) {
        for (uint32_t index = 0; index < tensor->count; index++, separator = ",") {
            ranon_say(separator);
            ranon_say_decimal(ranon_value(tensor, index));
        }
    }
    ranon_say_line("]");
    return 0;
}

static const char *timestamp(void)
{
    ranon_say_figure("m-lap-us-", ranon_microseconds());
    return 0;
}

static const char *repeat(uint32_t count)
{
    struct ranon_inference done;
    for (done.error = 0; count && !done.error; count--) {
        ranon_infer(USUAL_TIMEOUT_MS, &done);
        ranon_microseconds();
    }
    return done.error;
}

static const char *infer(const char *rest)
{
    uint32_t count = 1, warmups = 10;
    const char *error;
    if (ranon_read_number(&rest, &count))
        ranon_read_number(&rest, &warmups);
    if (*rest || !count)
        return "bad count";
    ranon_say_figure("m-warmup-start-", warmups);
    if ((error = repeat(warmups)) != 0)
        return error;
    ranon_say_line("m-warmup-done");
    ranon_say_figure("m-infer-start-", count);
    /* Both laps are sent afterwards, so that the window holds no time on the wire. */
    uint32_t began = ranon_microseconds();
    if ((error = repeat(count)) != 0)
        return error;
    uint32_t ended = ranon_microseconds();
    ranon_say_figure("m-lap-us-", began);
    ranon_say_figure("m-lap-us-", ended);
    ranon_say_line("m-infer-done");
    return results();
}

static const char *info(void)
{
    ranon_say_figure("m-protocol-", RANON_PROTOCOL);
    ranon_say_bracketed("m-chip-", ranon_port_chip);
    ranon_say_bracketed("m-hash-", ranon_model_hash);
    ranon_say_figure("m-hertz-", ranon_port_clock_hz);
    ranon_say_figure("m-emulated-", ranon_port_is_emulated);
    ranon_say_figure("m-stuck-", ranon_is_stuck);
    return 0;
}

static const char *put(const char *rest)
{
    uint32_t offset;
    if (!ranon_read_number(&rest, &offset))
        return "bad offset";
    return offset > filled ? "input lost" : fill(offset, ranon_size(ranon_model_inputs), rest);
}

static const char *run(const char *rest)
{
    uint32_t timeout_ms;
    struct ranon_inference done;
    if (!ranon_read_number(&rest, &timeout_ms) || !timeout_ms)
        return "bad timeout";
    if (filled != ranon_size(ranon_model_inputs))
        return "input lost";
    ranon_say_line("m-running");
    ranon_infer(timeout_ms, &done);
    has_output = !done.error;
    if (!done.error)
        ranon_say_figure("m-cycles-", done.cycles);
    if (ranon_model_counts_interrupts)
        ranon_say_figure("m-interrupts-", done.interrupts);
    return done.error;
}

static const char *get(const char *rest)
{
    uint32_t offset, count, size = ranon_size(ranon_model_outputs);
    if (!ranon_read_number(&rest, &offset) || !ranon_read_number(&rest, &count))
        return "bad offset";
    if (offset > size || count > size - offset)
        return "beyond the output";
    if (!has_output)
        return "output lost";
    ranon_say("m-data-");
    while (count--)
        ranon_say_hex(ranon_peek(ranon_model_outputs, offset++), 2);
    ranon_say_line("");
    return 0;
}

static const char *obey(const char *rest, uint16_t is_checked)
{
    if (ranon_read_word(&rest, "name")) {
        ranon_say_bracketed("m-name-dut-", ranon_port_chip);
        return 0;
    }
    if (ranon_read_word(&rest, "profile")) {
        ranon_say_bracketed("m-profile-", "ranon firmware");
        ranon_say_bracketed("m-model-", ranon_model_hash);
        return 0;
    }
    if (ranon_read_word(&rest, "timestamp"))
        return timestamp();
    if (ranon_read_word(&rest, "db"))
        return db(rest);
    if (ranon_read_word(&rest, "infer"))
        return infer(rest);
    if (ranon_read_word(&rest, "results"))
        return results();
    if (ranon_read_word(&rest, "info"))
        return info();
    if (ranon_read_word(&rest, "run"))
        return run(rest);
    if (ranon_read_word(&rest, "get"))
        return get(rest);
    /* Noise that took the star away must not be able to write to the wrong place. */
    if (ranon_read_word(&rest, "put"))
        return is_checked ? put(rest) : "checksum";
    return "unknown command";
}

static void answer(void)
{
    uint16_t is_checked = length >= CHECKSUM_LENGTH && command[length - CHECKSUM_LENGTH] == '*';
    uint16_t given = 0, crc = RANON_CRC_START;
    const char *error = is_too_long ? "command too long" : 0;
    command[length] = 0;
    if (is_checked && !error) {
        const char *digits = &command[length - CHECKSUM_LENGTH + 1];
        command[length - CHECKSUM_LENGTH] = 0;
        for (const char *text = command; *text; text++)
            crc = ranon_crc(crc, (uint16_t)*text);
        if (!ranon_read_hex(&digits, 4, &given) || given != crc)
            error = "checksum";
    }
    /* The reply's checksum goes on from the command's, which ties the two together. */
    ranon_reply_crc = crc;
    if (!error)
        error = obey(command, is_checked);
    if (error)
        ranon_say_bracketed("e-", error);
    if (is_checked) {
        crc = ranon_reply_crc;
        ranon_say("m-crc-");
        ranon_say_hex(crc, 4);
        ranon_say_line("");
    }
    ranon_say_line("m-ready");
}

void ranon_take(uint16_t octet)
{
    octet &= 0xFFu;
    if (octet == '%') {
        answer();
        length = is_too_long = 0;
    } else if (octet < ' ' || octet > '~') {
        return; /* A terminal's line ends, or what a port sends as it opens. */
    } else if (length < LONGEST_COMMAND) {
        command[length++] = (char)octet;
    } else {
        is_too_long = 1;
    }
}

void ranon_boot(void)
{
    ranon_model_init();
    ranon_say_line("m-init-done");
    ranon_say_line("m-ready");
}
