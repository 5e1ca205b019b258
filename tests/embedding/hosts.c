#include "embedding/hosts.h"

#include <poll.h>

tp_pool_options options_for(int kind)
{
    static const char *const self[] = {"/proc/self/exe", NULL}, *const host[] = {HOST_PROGRAM, NULL},
                             *const modules[] = {MODULE("embedded"), NULL};
    tp_pool_options options = {.size = sizeof options, .init = kind == CALLER ? tp_module_init : NULL};
    if (kind == NAMED_PROGRAM)
        options.argv = self;
    if (kind == MODULE_HOST) {
        options.argv = host;
        options.modules = modules;
    }
    return options;
}

tp_pool *create(int kind, const tp_settings *settings)
{
    tp_pool_options options = options_for(kind);
    options.settings = settings;
    tp_pool *pool;
    ck_assert_msg(tp_create(&options, &pool) == 0, "%s", tp_last_error());
    return pool;
}

tp_pool *create_with_one_worker(int kind, uint32_t queue)
{
    return create(kind, SETTINGS(.given = TP_SET_CORE | TP_SET_MAX | TP_SET_QUEUE | TP_SET_GRACE, .core = 1,
                                 .max = 1, .queue = queue, .grace_ms = 50));
}

pid_t pid_from(tp_pool *pool, const char *handler, const char *input)
{
    tp_id id;
    char text[512];
    ck_assert_int_eq(tp_submit(pool, handler, input, strlen(input) + 1, TASK_OPTIONS(.flags = TP_BLOCK), &id),
                     0);
    tp_result result = await_result(pool, id);
    snprintf(text, sizeof text, "%.*s", (int)result.len, result.len ? (const char *)result.data : "");
    ck_assert_msg(result.outcome == TP_OK, "outcome %d: %s", result.outcome, text);
    tp_release(pool, id);
    return (pid_t)strtol(text, NULL, 10);
}

pid_t supervisor_of(tp_pool *pool)
{
    return tp_read_process(pid_from(pool, "pid", "")).parent;
}

static size_t count_and_free(struct tp_numbers *list)
{
    size_t count = list->count;
    tp_numbers_free(list);
    return count;
}

size_t count_children(void)
{
    struct tp_numbers children = {0};
    tp_list_children(getpid(), &children);
    return count_and_free(&children);
}

size_t count_fds(void)
{
    struct tp_numbers fds = {0};
    tp_list_fds(&fds);
    return count_and_free(&fds);
}

void signal_tree(pid_t root, int signal)
{
    struct tp_numbers tree = {0};
    tp_numbers_add(&tree, root);
    for (size_t i = 0; i < tree.count; i++)
        tp_list_children(tree.at[i], &tree);
    for (size_t i = 0; i < tree.count; i++)
        kill(tree.at[i], signal);
    tp_numbers_free(&tree);
}

bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) == 1;
}
