/* A module. Its handler counts the primes below a number; input and reply are text. */
#include <tpool.h>

#include <stdio.h>
#include <stdlib.h>

static bool is_prime(long n)
{
    for (long divisor = 2; divisor <= n / divisor; divisor++)
        if (n % divisor == 0)
            return false;
    return true;
}

static int count_primes(tp_task *task, const void *in, size_t len, void *arg)
{
    (void)arg;
    char text[32], *end;
    snprintf(text, sizeof text, "%.*s", (int)len, (const char *)in); /* an input has no final NUL */
    long limit = strtol(text, &end, 10), count = 0;
    if (end == text || (*end && *end != '\n'))
        return 2;
    for (long n = 2; n < limit && !tp_interrupted(task); n++)
        count += is_prime(n);
    return tp_reply(task, text, (size_t)snprintf(text, sizeof text, "%ld\n", count));
}

int tp_module_init(tp_module *module)
{
    return tp_register(module, "primes", count_primes, NULL);
}
