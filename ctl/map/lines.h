/* The list on stdin, one line at a time, in bounded memory and without ever blocking. */
#pragma once

#include "cli/bytes.h"

#include <stdint.h>

struct line {
    uint64_t number; /* blank lines count */
    struct bytes text;
    bool is_too_long; /* then the text is only its beginning */
};

struct lines {
    char separator; /* with NUL, every byte is kept */
    size_t longest;

    struct buffer buffer;
    size_t taken, searched;
    uint64_t number, separators_read;
    bool is_skipping; /* the rest of a line that was too long */
    bool has_ended;
    uint64_t bytes_read, file_bytes; /* the latter is 0 unless stdin is a file */
};

struct lines open_lines(char separator, size_t longest);

/* Reads once, so call it when stdin is ready. False sets errno. */
bool read_lines(struct lines *lines);

/* The text is valid until the next read. False: no whole line has been read yet. */
bool take_line(struct lines *lines, struct line *line);

static inline size_t bytes_ahead(const struct lines *lines)
{
    return lines->buffer.length - lines->taken;
}

static inline bool is_exhausted(const struct lines *lines)
{
    return lines->has_ended && bytes_ahead(lines) == 0;
}

/* About how many lines have yet to be taken, or -1 if there is no telling. */
int64_t lines_left(const struct lines *lines);
