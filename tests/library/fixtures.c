#include "library/fixtures.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

const char *reply_text(tp_pool *pool, tp_id id)
{
    static char text[256];
    tp_result result = await_result(pool, id);
    snprintf(text, sizeof text, "%.*s", (int)result.len, (const char *)result.data);
    return text;
}

pid_t next_worker(tp_pool *pool)
{
    tp_id id = submit_text(pool, "pid", "");
    EXPECT_OUTCOME(pool, id, TP_OK);
    pid_t worker = (pid_t)strtol(reply_text(pool, id), NULL, 10);
    tp_release(pool, id);
    return worker;
}

tp_id occupy_worker(tp_pool *pool, const char *gate)
{
    tp_id id = submit_gate(pool, gate);
    await_gate_started(gate);
    return id;
}

tp_id start_alone(tp_pool *pool, const char *handler)
{
    tp_id id = submit_text(pool, handler, "");
    AWAIT(stats_of(pool).active == 1);
    return id;
}

tp_pool *start_own_pool(uint32_t workers, int (*init)(tp_module *module))
{
    tp_pool *pool;
    int rc = tp_start(NULL, SETTINGS(.given = TP_SET_CORE, .core = workers), init, &pool);
    ck_assert_msg(rc == 0, "tp_start: %s", tp_last_error());
    return pool;
}

void kill_supervisor(void)
{
    pid_t supervisor = supervisor_pid();
    ck_assert_int_gt(supervisor, 0);
    EXPECT(kill(supervisor, SIGKILL), 0);
    AWAIT(is_gone(supervisor));
}

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(memory, MAP_FAILED);
    return memory;
}

void expect_child_passes(pid_t child)
{
    int status;
    EXPECT(waitpid(child, &status, 0), child);
    ck_assert_msg(status == 0, "the child's wait status is %#x", status);
}

uint64_t ms_since(uint64_t start)
{
    return (tp_now() - start) / TP_NS_PER_MS;
}

static void *make_call(void *argument)
{
    struct blocked_call *call = argument;
    call->thread_id = gettid();
    call->rc = call->function(call);
    return NULL;
}

void begin_call(struct blocked_call *call)
{
    EXPECT(pthread_create(&call->thread, NULL, make_call, call), 0);
    AWAIT(call->thread_id && !activity_of(call->thread_id).awake);
    /* Or it might only be asleep on a lock of this thread's, or for one of the supervisor's answers. */
    for (uint64_t seen = UINT64_MAX, now; (now = activity_of(call->thread_id).switches) != seen; seen = now)
        AWAIT(is_at_rest(supervisor_pid()) && !activity_of(call->thread_id).awake);
}

int end_call(struct blocked_call *call)
{
    AWAIT(pthread_tryjoin_np(call->thread, NULL) == 0);
    return call->rc;
}

int wait_for_id(struct blocked_call *call)
{
    return tp_wait(call->pool, call->id, -1, NULL);
}

int take_next(struct blocked_call *call)
{
    return tp_next(call->pool, -1, &call->id, NULL);
}

int submit_echo(struct blocked_call *call)
{
    return tp_submit(call->pool, "echo", "late", 4, NULL, &call->id);
}

int filter_system_calls(const int *listed, size_t count, uint32_t if_listed, uint32_t otherwise)
{
    struct sock_filter code[16] = {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))};
    if (count + 3 > COUNT(code))
        return -E2BIG;
    for (size_t i = 0; i < count; i++)
        code[1 + i] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, listed[i], count - i, 0);
    code[1 + count] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, otherwise);
    code[2 + count] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, if_listed);
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){count + 3, code}) < 0)
        return -errno;
    return 0;
}
