#include "map/dry_run.h"

#include "cli/report.h"
#include "cli/text.h"
#include "map/progress.h"

int print_commands(const struct work *work, struct source *source)
{
    int status = STATUS_OK;
    uint32_t slots = work->options->jobs ? work->options->jobs : 1, slot = 0;
    while (!is_source_exhausted(source) && !ferror(stdout)) {
        struct input *input;
        enum taking taking = take_input(source, &input);
        if (taking == NEEDS_STDIN) {
            fflush(stdout);
            await_stdin(work->reader);
        }
        if (taking != TOOK_INPUT)
            continue;
        if (input->refusal) {
            fflush(stdout);
            remark_on(input, input->refusal);
            status = STATUS_FAILED;
        } else {
            input->slot = slot = slot % slots + 1;
            print_words(stdout, words_for(work, input));
            putchar('\n');
        }
        free_input(input);
    }
    return finish_output(status);
}
