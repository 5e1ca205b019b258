/* Creating and mapping the shared memory. Runs in every process. */
#include "shm/shm.h"

#include "os/clock.h"
#include "shm/arena.h"
#include "shm/ring.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#define GUARD_BYTES ((size_t)64 << 20)
#define BLOCK_TABLE_BYTES (sizeof(char *) * TP_SIZE_CLASSES * TP_ARENA_BLOCKS)

void *tp_map_guarded(int fd, uint64_t offset, size_t length)
{
    char *span =
        mmap(NULL, length + 2 * GUARD_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (span == MAP_FAILED)
        return NULL;
    char *start = span + GUARD_BYTES;
    int sharing = fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    if (mmap(start, length, PROT_READ | PROT_WRITE, sharing | MAP_FIXED, fd, (off_t)offset) == MAP_FAILED) {
        tp_unmap_guarded(start, length);
        return NULL;
    }
    /* A core dump would allocate every page of the sparse file. */
    if (fd >= 0)
        madvise(start, length, MADV_DONTDUMP);
    return start;
}

void tp_unmap_guarded(void *start, size_t length)
{
    if (start)
        munmap((char *)start - GUARD_BYTES, length + 2 * GUARD_BYTES);
}

int tp_reserve(int fd, uint64_t offset, uint64_t length)
{
    /* In steps: a signal makes tmpfs undo a whole call, so under a profiler a long one would never end. */
    const uint64_t step = UINT64_C(2) << 20;
    for (uint64_t done = 0; done < length;) {
        uint64_t part = MIN(step, length - done);
        int error = posix_fallocate(fd, (off_t)(offset + done), (off_t)part);
        if (error && error != EINTR)
            return error == ENOMEM ? -ENOSPC : -error;
        if (!error)
            done += part;
    }
    return 0;
}

int tp_shm_reserve(struct tp_shm *shm, const void *start, size_t length)
{
    return tp_reserve(shm->fds[TP_FD_SEGMENT], (uint64_t)((const char *)start - (char *)shm->segment),
                      length);
}

int tp_shm_attach(struct tp_shm *shm, const int fds[TP_SHM_FDS], uint32_t capacity)
{
    *shm = (struct tp_shm){.capacity = capacity, .ring_shift = 10};
    for (int i = 0; i < TP_SHM_FDS; i++)
        shm->fds[i] = fds[i];
    while ((UINT32_C(1) << shm->ring_shift) < 2 * capacity)
        shm->ring_shift++;
    shm->ring_mask = (UINT64_C(1) << shm->ring_shift) - 1;

    void *blocks = mmap(NULL, BLOCK_TABLE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    shm->blocks = blocks == MAP_FAILED ? NULL : blocks;
    shm->segment = tp_map_guarded(fds[TP_FD_SEGMENT], 0, sizeof *shm->segment);
    if (!shm->blocks || !shm->segment) {
        tp_shm_detach(shm);
        return -ENOMEM;
    }
    shm->header = &shm->segment->header;
    shm->ring = shm->segment->ring;
    shm->slots = shm->segment->slots;
    return 0;
}

void tp_shm_detach(struct tp_shm *shm)
{
    if (shm->blocks) {
        tp_arena_unmap(shm);
        munmap((void *)shm->blocks, BLOCK_TABLE_BYTES);
    }
    tp_unmap_guarded(shm->segment, sizeof *shm->segment);
    for (int i = 0; i < TP_SHM_FDS; i++)
        close(shm->fds[i]);
    *shm = (struct tp_shm){0};
}

/* The name is random and gone at once: nobody can squat on it, and no death leaves it behind. */
static int open_nameless(void)
{
    uint64_t random = 0;
    char name[32];
    if (getrandom(&random, sizeof random, 0) < 0)
        return -1;
    snprintf(name, sizeof name, "/tpool-%016" PRIx64, random);
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd >= 0)
        shm_unlink(name);
    return fd;
}

int tp_shm_create(struct tp_shm *shm, uint32_t capacity)
{
    int fds[TP_SHM_FDS] = {open_nameless(), open_nameless(), eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
    if (fds[0] < 0 || fds[1] < 0 || fds[2] < 0 || ftruncate(fds[TP_FD_SEGMENT], sizeof *shm->segment) < 0) {
        int error = errno;
        for (int i = 0; i < TP_SHM_FDS; i++)
            if (fds[i] >= 0)
                close(fds[i]);
        return -error;
    }
    int rc = tp_shm_attach(shm, fds, capacity);
    if (rc < 0)
        return rc;
    /* Slot 0 is reserved from the start because blank cells and idle seats name it. */
    if ((rc = tp_shm_reserve(shm, shm->header, sizeof *shm->header)) < 0 ||
        (rc = tp_shm_reserve(shm, shm->ring, sizeof *shm->ring << shm->ring_shift)) < 0 ||
        (rc = tp_shm_reserve(shm, shm->slots, sizeof *shm->slots)) < 0) {
        /* The header may have no memory behind it, and tp_shm_detach would get SIGBUS reading it. */
        shm->header = NULL;
        tp_shm_detach(shm);
        return rc;
    }
    shm->header->layout_version = TP_LAYOUT_VERSION;
    tp_store(&shm->header->wake_at, TP_NEVER);
    tp_ring_init(shm);
    return 0;
}

void tp_wake_supervisor(struct tp_shm *shm)
{
    eventfd_write(shm->fds[TP_FD_WAKE], 1);
}

void tp_report_damage(struct tp_shm *shm)
{
    tp_store(&shm->header->damage_seen, 1);
    tp_wake_supervisor(shm);
}
