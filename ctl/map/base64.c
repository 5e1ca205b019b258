#include "map/base64.h"

#include <stdint.h>
#include <string.h>

static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void base64_encode(struct bytes bytes, struct buffer *out)
{
    for (size_t at = 0; at < bytes.length; at += 3) {
        size_t left = bytes.length - at;
        uint32_t group = 0;
        for (size_t i = 0; i < 3; i++)
            group = group << 8 | (i < left ? (unsigned char)bytes.at[at + i] : 0U);
        for (size_t i = 0; i < 4; i++)
            buffer_add(out, i <= left ? &digits[group >> (18 - 6 * i) & 63] : "=", 1);
    }
}

bool base64_decode(const char *text, struct buffer *out)
{
    uint32_t bits = 0, count = 0;
    for (const char *digit; *text && (digit = strchr(digits, *text)); text++) {
        bits = bits << 6 | (uint32_t)(digit - digits);
        count += 6;
        if (count >= 8) {
            count -= 8;
            buffer_add(out, &(unsigned char){(unsigned char)(bits >> count)}, 1);
        }
    }
    return text[strspn(text, "=")] == '\0';
}
