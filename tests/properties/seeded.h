/* Random choices that can be repeated. Every run makes the same ones, unless SEED in the environment is
 * another number. */
#pragma once

#include "support/harness.h"

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

/* ck_assert makes a system call even when it passes, which is too slow for millions. */
#define REQUIRE(condition) ((condition) ? (void)0 : ck_abort_msg("%s: %s", where_we_are(), #condition))

/* Each test begins with this, and a loop test gives its round. */
void seed_choices(int round);

uint64_t any_bits(void);
uint32_t below(uint32_t limit);
bool one_in(uint32_t odds);

/* Small and large values are equally likely. */
uint64_t any_magnitude(unsigned most_bits);

const char *where_we_are(void);
