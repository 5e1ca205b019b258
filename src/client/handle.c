/* Opening and closing a handle. Runs in clients. */
#include "client/pool.h"

#include "shared/doorbell.h"
#include "shared/error.h"
#include "shared/home.h"
#include "shared/names.h"
#include "shared/ring.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#define HOLDS_BYTES (TP_SLOTS * sizeof(uint32_t))

/* Beyond the queue and the workers, a handle may keep this many results. */
enum { SPARE_RESULTS = 4096 };

/* Recovery has freed whatever the last keeper had not got accepted, so the rest is work to carry on. */
static void adopt_tasks(tp_pool *pool)
{
    for (uint32_t index = 0, count = tp_slot_count(&pool->shm); index < count; index++) {
        const struct tp_slot *slot = &pool->shm.slots[index];
        uint64_t word = tp_load(&slot->word);
        if (tp_word_phase(word) >= TP_PHASE_QUEUED && !(word & TP_WORD_DETACHED) &&
            tp_peek(&slot->submitter) == TP_KEEPER_CLIENT)
            tp_hold_begin(pool, index, 0);
    }
}

static int attach(tp_pool *pool, int dir, bool as_keeper)
{
    pool->dir = fcntl(dir, F_DUPFD_CLOEXEC, 3);
    if (pool->dir < 0)
        return tp_fail(errno, "cannot open the pool: %m");
    pool->socket = tp_connect(dir, TP_SUPERVISOR_SOCKET, SOCK_SEQPACKET);
    if (pool->socket < 0)
        return pool->socket;

    struct tp_answer answer = {0};
    int rc = tp_ask(pool->socket,
                    (struct tp_request){.verb = as_keeper ? TP_ASK_ATTACH_KEEPER : TP_ASK_ATTACH}, &answer);
    if (rc < 0)
        return rc == -EPIPE ? tp_fail(ENOENT, "the pool is not running") : rc;
    struct tp_attachment given = answer.reply.attachment;
    void *holds = MAP_FAILED;
    if (tp_shm_attach(&pool->shm, answer.fds, given.capacity) == 0)
        holds = mmap(NULL, HOLDS_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (holds == MAP_FAILED)
        return tp_fail(ENOMEM, "cannot map the pool's shared memory: %m");
    pool->holds = holds;
    pool->client = given.client;
    pool->id_base = (uint64_t)given.serial << 48;
    pool->quota = as_keeper ? TP_SLOTS : given.capacity + TP_MAX_WORKERS + SPARE_RESULTS;
    if (as_keeper)
        adopt_tasks(pool);
    return 0;
}

int tp_open_at(int dir, bool as_keeper, tp_pool **pool)
{
    tp_pool *opened = malloc(sizeof *opened);
    if (!opened)
        return tp_fail(ENOMEM, "out of memory");
    *opened = (tp_pool){
        .dir = -1,
        .socket = -1,
        .feed_fd = -1,
        .opener = getpid(),
        .worker_cpu = UINT8_MAX,
        .socket_lock = PTHREAD_MUTEX_INITIALIZER,
        .feed_lock = PTHREAD_MUTEX_INITIALIZER,
        .module_lock = PTHREAD_MUTEX_INITIALIZER,
    };
    int rc = attach(opened, dir, as_keeper);
    if (rc < 0)
        tp_close(opened);
    *pool = rc < 0 ? NULL : opened;
    return rc;
}

int tp_open(const char *name, tp_pool **pool)
{
    if (!pool)
        return tp_fail(EINVAL, "the place for the handle is NULL");
    *pool = NULL;
    name = tp_pool_name(name);
    int dir = tp_open_pool_dir(name, false);
    if (dir < 0)
        return dir;
    int rc = tp_open_at(dir, false, pool);
    close(dir);
    return rc == -ENOENT ? tp_fail(ENOENT, "pool \"%s\" is not running", name) : rc;
}

/* To the supervisor a closed handle is a dead client, so there is one well-used way to clean up. */
void tp_close(tp_pool *pool)
{
    if (!pool)
        return;
    /* A forked child may hold the socket too. It must neither keep the handle open nor close it. */
    if (pool->socket >= 0 && getpid() == pool->opener)
        shutdown(pool->socket, SHUT_RDWR);
    const int fds[] = {pool->socket, pool->dir, pool->feed_fd};
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    if (pool->spare_task)
        tp_task_destroy(pool->spare_task);
    free(pool->spare_task);
    tp_module_free(pool->module);
    if (pool->holds)
        munmap((void *)pool->holds, HOLDS_BYTES);
    if (pool->shm.segment)
        tp_shm_detach(&pool->shm);
    free(pool);
}

int tp_pool_ask(tp_pool *pool, struct tp_request request, struct tp_answer *answer)
{
    pthread_mutex_lock(&pool->socket_lock);
    int rc = tp_ask(pool->socket, request, answer);
    pthread_mutex_unlock(&pool->socket_lock);
    return rc;
}

bool tp_pool_has_ended(tp_pool *pool, uint64_t deadline)
{
    if (!tp_load(&pool->ended) && tp_await_fd(pool->socket, 0, deadline))
        tp_store(&pool->ended, true);
    return tp_load(&pool->ended);
}

union tp_ctl tp_pool_ctl(const tp_pool *pool)
{
    return tp_ctl(&pool->shm);
}

uint64_t tp_pool_grace_ms(const tp_pool *pool)
{
    return tp_load(&pool->shm.header->notices.grace_ms);
}

enum tp_job_fate tp_pool_job_fate(const tp_pool *pool)
{
    return (enum tp_job_fate)tp_load(&pool->shm.header->notices.job_fate);
}

bool tp_pool_serves(const tp_pool *pool, const char *handler)
{
    return tp_name_find(&pool->shm, handler) >= 0;
}

uint32_t tp_pool_slots(const tp_pool *pool)
{
    return tp_slot_count(&pool->shm);
}

tp_id tp_task_at(const tp_pool *pool, uint32_t slot)
{
    uint32_t hold = tp_load(&pool->holds[slot % TP_SLOTS]);
    return hold & TP_HOLD_LIVE ? tp_id_of(pool, slot % TP_SLOTS, hold) : 0;
}

uint64_t tp_job_of(const tp_pool *pool, tp_id id)
{
    return tp_peek(&pool->shm.slots[tp_id_slot(id)].tag);
}

uint64_t tp_ticket_of(const tp_pool *pool, tp_id id)
{
    return tp_word_ticket(tp_load(&pool->shm.slots[tp_id_slot(id)].word));
}

void tp_nudge(tp_pool *pool)
{
    struct tp_shm *shm = &pool->shm;
    struct tp_front front;
    tp_audit(pool);
    if (tp_ctl(shm).paused || (shm->capacity && tp_ring_front(shm, &front) == TP_RING_EMPTY))
        return;
    tp_wake_all(shm);
    tp_poke(shm);
}
