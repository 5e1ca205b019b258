/* Numbers, durations and sizes as people type them. Space around a value is ignored. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* These return false if the text is malformed. A value too large to hold becomes UINT64_MAX. */
bool parse_count(const char *text, uint64_t *count);
bool parse_duration(const char *text, uint64_t *ms); /* rounded up to a millisecond */
bool parse_size(const char *text, uint64_t *bytes);

/* In forms that the parsers read back. */
enum { UNIT_TEXT_BYTES = 48 };
const char *format_duration(uint64_t ms, char text[UNIT_TEXT_BYTES]);
const char *format_size(uint64_t bytes, char text[UNIT_TEXT_BYTES]);
