#include "properties/seeded.h"

#include <stdio.h>
#include <stdlib.h>

static unsigned short state[3];
static unsigned long seed, choices;

void seed_choices(int round)
{
    const char *given = getenv("SEED");
    seed = given ? strtoul(given, NULL, 10) : 1;
    state[0] = (unsigned short)round;
    state[1] = (unsigned short)seed;
    state[2] = (unsigned short)(seed >> 16);
    choices = 0;
}

uint64_t any_bits(void)
{
    choices++;
    uint64_t high = (uint32_t)jrand48(state);
    return high << 32 | (uint32_t)jrand48(state);
}

uint32_t below(uint32_t limit)
{
    return (uint32_t)((any_bits() >> 32) * limit >> 32);
}

bool one_in(uint32_t odds)
{
    return below(odds) == 0;
}

uint64_t any_magnitude(unsigned most_bits)
{
    unsigned bits = 1 + below(most_bits);
    return any_bits() >> (64 - bits);
}

const char *where_we_are(void)
{
    static char text[80];
    snprintf(text, sizeof text, "SEED=%lu, after %lu choices", seed, choices);
    return text;
}
