/* tpool-host: the program whose forks serve a pool of modules alone. */
#include <tpool.h>

#include <stdio.h>

int main(void)
{
    tp_serve(NULL);
    fputs("tpool-host: libtpool starts this program, and it has no use by itself\n", stderr);
    return 2;
}
