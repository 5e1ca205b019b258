/* Base64 as in RFC 4648, with padding. Both append to `out`. */
#pragma once

#include "common/bytes.h"

void base64_encode(struct bytes bytes, struct buffer *out);

/* False if the text is not base64. */
bool base64_decode(const char *text, struct buffer *out);
