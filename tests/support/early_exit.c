/* Linked into the sanitized programs. A function that gives up and calls exit need not have kept its
 * pointers, so LeakSanitizer would take its memory for a leak, or not, by what happened to be left on the
 * stack. A return from main is still checked, whatever its status, and so is exit(0). */
#include <stdbool.h>

static bool has_given_up;

int __lsan_is_turned_off(void);
_Noreturn void __real_exit(int status);
_Noreturn void __wrap_exit(int status);

int __lsan_is_turned_off(void)
{
    return has_given_up;
}

void __wrap_exit(int status)
{
    has_given_up = status != 0;
    __real_exit(status);
}
